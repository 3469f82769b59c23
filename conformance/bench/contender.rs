//! The ways to run a program that are compared, and the command line of each.

use std::process::Command;
use std::{env, fmt};

use clap::ValueEnum;

use crate::stage::Stage;

/// A sandbox like Clathra's default one.
const BUBBLEWRAP: &str = "--unshare-all --die-with-parent \
    --ro-bind /usr /usr --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind /lib64 /lib64 \
    --ro-bind /etc /etc --proc /proc --dev /dev --tmpfs /tmp";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    #[value(skip)]
    Linux,
    #[value(skip)]
    Clathra,
    /// Clathra, as on a host that allows no user namespaces.
    NoNamespaces,
    /// Clathra, with the working directory in a vault.
    Vault,
    /// Clathra, with the job's inputs in a bundle.
    Bundle,
    Bubblewrap,
    /// bubblewrap, Landlock and seccomp: the host's share of a sandbox, with no kernel in it.
    HostChecks,
    Gvisor,
    Wasmtime,
    Wasmer,
    Wazero,
}

/// What a Linux program is given beyond the system's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    Nothing,
    /// The working directory, to read and write.
    Directory,
    /// That, and this port of the loopback address.
    Port(u16),
    /// The directory, and leave to connect to this port of the loopback address.
    Peer(u16),
}

impl Contender {
    fn peers_command(self) -> Option<&'static str> {
        match self {
            Self::Linux | Self::Clathra | Self::NoNamespaces | Self::Vault | Self::Bundle => None,
            Self::Bubblewrap | Self::HostChecks => Some("bwrap"),
            Self::Gvisor => Some("runsc"),
            Self::Wasmtime => Some("wasmtime"),
            Self::Wasmer => Some("wasmer"),
            Self::Wazero => Some("wazero"),
        }
    }

    pub fn is_clathra(self) -> bool {
        matches!(self, Self::Clathra | Self::NoNamespaces | Self::Vault | Self::Bundle)
    }

    pub fn is_installed(self) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        self.peers_command()
            .is_none_or(|name| env::split_paths(&path).any(|it| it.join(name).is_file()))
    }

    /// Runs the Linux program that is added as the next argument.
    pub fn linux(self, stage: &Stage, grant: Grant) -> Command {
        let mut command = match self.peers_command() {
            Some(peer) => stage.command(peer),
            None if self.is_clathra() => stage.clathra(),
            None => stage.command("env"),
        };
        let (here, has_directory) = (stage.path(""), grant != Grant::Nothing);
        match self {
            Self::Clathra | Self::NoNamespaces => {
                command.arg("run");
                if self == Self::NoNamespaces {
                    command.env("CLATHRA_NAMESPACES", "off");
                }
                if let Grant::Peer(port) = grant {
                    command.args(["--connect", &format!("127.0.0.1:{port}")]);
                }
                if has_directory {
                    command.args(["--rw", "."]);
                }
                if let Grant::Port(port) = grant {
                    command.args(["--listen", &format!("127.0.0.1:{port}")]);
                }
            }
            Self::Vault => _ = command.args(["run", "-m", "vault.toml", "--"]),
            Self::Bundle => _ = command.args(["run", "--accept-policy", "./inputs.pack"]),
            Self::Bubblewrap | Self::HostChecks => {
                command.args(BUBBLEWRAP.split_whitespace());
                // Git reads every file whose owner differs from that in its index.
                if self == Self::Bubblewrap {
                    command.args(["--uid", "1000", "--gid", "1000"]);
                }
                if has_directory {
                    command.arg("--bind").args([&here, &here]);
                }
                if let Grant::Port(_) | Grant::Peer(_) = grant {
                    command.arg("--share-net");
                }
                if self == Self::HostChecks {
                    command.arg("./confine");
                }
            }
            // With any other network it changes the host's.
            Self::Gvisor => {
                let overlay = format!("--force-overlay={}", !has_directory);
                command.arg("--root").arg(stage.caches().join("runsc"));
                command.args(["--network=none", "--ignore-cgroups", "do", &overlay]);
            }
            _ => {}
        }
        command
    }

    /// Runs a WASI module with the working directory at `place`, and keeps its compiled code.
    pub fn wasi(self, stage: &Stage, module: &str, place: &str) -> Command {
        let mut command = self.peers_command().map_or(stage.clathra(), |it| stage.command(it));
        let caches = stage.caches();
        command.arg("run").env("XDG_CACHE_HOME", &caches).env("WASMER_DIR", &caches);
        match self {
            Self::Wasmer => command.args(["--volume", &format!(".:{place}"), module, "--"]),
            Self::Wazero => {
                command.arg("-cachedir").arg(caches).args([&format!("-mount=.:{place}"), module])
            }
            _ => command.args(["--dir", &format!(".::{place}"), module]),
        };
        command
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Linux => "Linux",
            Self::Clathra => "Clathra",
            Self::NoNamespaces => "Without namespaces",
            Self::Vault => "On a vault",
            Self::Bundle => "From a bundle",
            Self::Bubblewrap => "bubblewrap",
            Self::HostChecks => "Host's checks alone",
            Self::Gvisor => "gVisor",
            Self::Wasmtime => "Wasmtime",
            Self::Wasmer => "Wasmer",
            Self::Wazero => "wazero",
        })
    }
}
