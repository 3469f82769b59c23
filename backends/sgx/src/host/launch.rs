//! What the caller gives the untrusted half: an enclave to build, and a policy to confine it by.

use clathra_protocol::enclave::Additions;
use libos_base::policy::Config;
use sgx_isa::Sigstruct;

use crate::Blueprint;
use crate::machine::Machine;

/// What to run.
pub struct Launch {
    pub machine: Machine,
    pub blueprint: Blueprint,
    pub sigstruct: Sigstruct,
    /// The measured config's, but with the host's own paths. The host enforces its policy too.
    pub config: Config,
    pub additions: Additions,
}
