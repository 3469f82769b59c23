//! The options that add to a policy, for `run`, `serve`, `learn` and `restore`.

use std::num::NonZeroU32;

use clap::Args;
use clathra_manifest::quantity::{EnclaveSize, Period, Size};
use clathra_manifest::request::Request;
use clathra_manifest::values::{GuestPath, UserRequest, Variable};
use libos_base::policy::Limits;
use libos_base::policy::network::Rule;

use super::mounts::Mounts;
use super::parsers::bytes;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyOptions {
    #[command(flatten)]
    mounts: Mounts,
    /// Leave out the read-only view of /usr, /lib, /bin and parts of /etc
    #[arg(long)]
    no_system: bool,
    /// The working directory [default: the current directory if the guest can see it, else /]
    #[arg(long, value_name = "GUEST", value_parser = bytes(|text| GuestPath::try_from(text)))]
    cwd: Option<GuestPath>,
    /// Set an environment variable; with no VALUE, pass the host's value through
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = bytes(|text| Variable::try_from(text)))]
    env: Vec<Variable>,
    /// Leave out the default environment variables
    #[arg(long)]
    clear_env: bool,
    /// The user and group IDs that the guest sees [default: the caller's]
    #[arg(long, value_name = "UID[:GID]")]
    user: Option<UserRequest>,
    /// Allow TCP and UDP sockets on a host address; PORTS is 80, 8000-8100 or *
    #[arg(long, value_name = "ADDR:PORTS")]
    listen: Vec<Rule>,
    /// Allow TCP and UDP to an address, a network or a host name; `any` allows all
    #[arg(long, value_name = "ADDR[/BITS]:PORTS")]
    connect: Vec<Rule>,
    /// Limit the memory in use, tmpfs included, as in 256M or 2G
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "COUNT")]
    max_procs: Option<NonZeroU32>,
    /// Stop the sandbox after this long, as in 500ms, 30s or 5m
    #[arg(long, value_name = "TIME")]
    pub(super) timeout: Option<Period>,
    /// The size of each SGX enclave, a power of two [default: 4G]
    #[arg(long, value_name = "SIZE")]
    enclave_size: Option<EnclaveSize>,
}

impl PolicyOptions {
    /// The options that were given, as an error message names them.
    pub fn given(&self) -> impl Iterator<Item = &'static str> {
        let options = [
            (!self.mounts.0.is_empty(), "a mount"),
            (self.no_system, "--no-system"),
            (self.cwd.is_some(), "--cwd"),
            (!self.env.is_empty(), "--env"),
            (self.clear_env, "--clear-env"),
            (self.user.is_some(), "--user"),
            (!self.listen.is_empty(), "--listen"),
            (!self.connect.is_empty(), "--connect"),
            (self.memory.is_some(), "--memory"),
            (self.max_procs.is_some(), "--max-procs"),
            (self.timeout.is_some(), "--timeout"),
            (self.enclave_size.is_some(), "--enclave-size"),
        ];
        options.into_iter().filter_map(|(is_given, option)| is_given.then_some(option))
    }

    pub fn add_to(self, request: &mut Request) {
        request.mounts.extend(self.mounts.0);
        request.no_system |= self.no_system;
        request.cwd = self.cwd.map(|path| (path, None)).or(request.cwd.take());
        request.env.extend(self.env);
        request.clear_env |= self.clear_env;
        request.user = self.user.or(request.user);
        request.network.listen.extend(self.listen);
        request.network.connect.extend(self.connect);
        request.limits = Limits {
            memory: self.memory.map(|size| size.0),
            processes: self.max_procs.map(NonZeroU32::get),
            time: self.timeout.map(|period| period.0),
        }
        .or(request.limits);
        request.enclave.size = self.enclave_size.unwrap_or(request.enclave.size);
    }
}
