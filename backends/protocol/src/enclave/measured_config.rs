//! An enclave's configuration: the part that is measured into `MRENCLAVE`, and the boot parameters
//! that the host may add.

use alloc::vec::Vec;

use libos_base::pal::Resources;
use libos_base::policy::{Config, KeySource, Source, User};
use libos_base::protected::vault::Key;
use serde::{Deserialize, Serialize};

/// What is measured along with the image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MeasuredConfig {
    pub config: Config,
    /// Whether the host may add arguments.
    pub host_args: bool,
    /// Whether the host may add variables.
    pub host_env: bool,
}

/// What the host would like to add to a [`MeasuredConfig`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Additions {
    pub args: Vec<Vec<u8>>,
    /// As `NAME=VALUE`.
    pub env: Vec<Vec<u8>>,
    /// One for each mount whose key is [withheld](KeySource::Withheld), in order.
    pub keys: Vec<Key>,
    pub trace: bool,
    pub explain: bool,
}

impl MeasuredConfig {
    /// The kernel's configuration. An error names an addition that the host may not make.
    pub fn with_additions(self, additions: Additions, debug: bool) -> Result<Config, &'static str> {
        let Self { mut config, host_args, host_env } = self;
        let Additions { args, env, keys, trace, explain } = additions;
        if !args.is_empty() && !host_args {
            return Err("arguments");
        }
        if !env.is_empty() && !host_env {
            return Err("variables");
        }
        if (trace || explain) && !debug {
            return Err("a trace");
        }
        if args.iter().chain(&env).any(|word| word.contains(&0)) {
            return Err("a string that holds NUL");
        }
        // Of two variables with one name, some programs take the first and some the last.
        if env.iter().any(|new| config.program.env.iter().any(|own| name(own) == name(new))) {
            return Err("a variable that the manifest sets");
        }
        config.program.args.extend(args);
        config.program.env.extend(env);

        let mut keys = keys.into_iter();
        for mount in &mut config.policy.mounts {
            if let Source::Encrypted { key: key @ KeySource::Withheld, .. } = &mut mount.source {
                *key = KeySource::Given(keys.next().ok_or("a vault with no key")?);
            }
        }
        Ok(Config { trace, explain, ..config })
    }
}

fn name(variable: &[u8]) -> Option<&[u8]> {
    variable.split(|&byte| byte == b'=').next()
}

/// All that the host tells an enclave at its start. A child enclave uses only `cpuid`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BootParams {
    pub cpuid: Vec<CpuidLeaf>,
    pub additions: Additions,
    /// For each host path of the policy: its name in its directory, if it is a file. The
    /// directories have the handles from [`FIRST_ROOT`] on.
    pub roots: Vec<Option<Vec<u8>>>,
    /// The flags of handles 0 to 2, or `None` for one that the guest must find closed.
    pub stdio: [Option<u32>; 3],
    pub caller: User,
    pub overflow: Option<User>,
    pub resources: Resources,
    /// How many workers the host will send in.
    pub workers: u32,
}

pub const FIRST_ROOT: u64 = 3;

/// One answer of `CPUID`, which an enclave cannot ask for itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuidLeaf {
    pub leaf: u32,
    /// `None` if the leaf has no subleaves.
    pub subleaf: Option<u32>,
    pub registers: [u32; 4],
}
