//! `clathra doctor`: this host's sandboxing features, and their consequences.

use std::process::ExitCode;

use clathra_linux::{CGROUP_VARIABLE, HostFeatures, NAMESPACES_VARIABLE, Namespaces};
use clathra_manifest::error::{Result, Status};
use clathra_manifest::output::print;
use clathra_manifest::text::{reason, shell_word};

use super::sgx;

/// The first Landlock ABI that stops truncation.
const LANDLOCK_FOR_FILES: u32 = 3;

pub fn doctor() -> Result<ExitCode> {
    let host = clathra_linux::probe();
    let missing_features = missing_features(&host);
    let mut lines = findings(&host);
    lines.push(String::new());
    if missing_features.is_empty() {
        lines.extend(consequences(&host).iter().map(|&line| line.into()));
        lines.extend(limits(&host));
        lines.extend(sgx::advice().map(String::from));
    } else {
        lines.push("Sandboxes cannot run here. They need:".into());
        lines.extend(missing_features.iter().map(|need| format!("- {need}")));
    }
    print(&lines)?;
    Ok(if missing_features.is_empty() { ExitCode::SUCCESS } else { Status::Failed.into() })
}

fn findings(host: &HostFeatures) -> Vec<String> {
    let answer = |is_there| String::from(if is_there { "yes" } else { "no" });
    let landlock = match host.landlock_abi {
        0 => answer(false),
        abi => format!("yes, ABI {abi}"),
    };
    let namespaces = match &host.namespaces {
        Namespaces::Available => answer(true),
        Namespaces::SwitchedOff => format!("no: switched off by {NAMESPACES_VARIABLE}"),
        Namespaces::Refused(error) => format!("no: {}", reason(error)),
    };
    let cgroup = match &host.cgroup {
        Ok(Some(directory)) => format!("yes, {}", shell_word(directory)),
        Ok(None) => answer(false),
        Err(error) => format!("no: {error}"),
    };
    let [hardware, simulator] = sgx::availability();
    let rows = [
        ("seccomp", answer(host.seccomp)),
        ("Syscall User Dispatch", answer(host.syscall_user_dispatch)),
        ("FSGSBASE", answer(host.fsgsbase)),
        ("Landlock", landlock),
        ("namespaces", namespaces),
        ("delegated cgroup", cgroup),
        ("SGX", hardware),
        ("SGX simulator", simulator),
    ];
    rows.map(|(feature, finding)| format!("{feature:23}{finding}")).into()
}

/// What a sandbox needs and this host lacks.
fn missing_features(host: &HostFeatures) -> Vec<&'static str> {
    let confines_files = has_namespaces(host) || host.landlock_abi >= LANDLOCK_FOR_FILES;
    let needs = [
        (host.seccomp, "a kernel built with CONFIG_SECCOMP_FILTER"),
        (host.syscall_user_dispatch, "Syscall User Dispatch, which came with Linux 5.11"),
        (host.fsgsbase, "the FSGSBASE instructions, and a kernel booted without `nofsgsbase`"),
        (confines_files, "unprivileged user namespaces, or Landlock ABI 3 (Linux 6.2)"),
    ];
    needs.into_iter().filter(|&(is_met, _)| !is_met).map(|(_, need)| need).collect()
}

fn consequences(host: &HostFeatures) -> &'static [&'static str] {
    match (has_namespaces(host), host.landlock_abi) {
        (true, 0) => &["Sandboxes can run. Namespaces alone hide the host's files and processes."],
        (true, _) => &["Sandboxes can run, confined by seccomp, namespaces and Landlock."],
        (false, _) => &[
            "Sandboxes can run, confined by seccomp and Landlock. Without namespaces:",
            "- The names and metadata of files outside the view are not secret from a hostile guest.",
            "- A read-only mount inside a writable one is refused.",
        ],
    }
}

fn limits(host: &HostFeatures) -> Vec<String> {
    match host.cgroup {
        Ok(Some(_)) => vec!["The host enforces --memory, --max-procs and --timeout.".into()],
        _ => vec![
            "--timeout is enforced for any guest. With no delegated cgroup:".into(),
            "- --memory is checked by sampling, so a guest can exceed it briefly.".into(),
            "- A guest that has taken over Clathra's kernel can evade --memory and --max-procs."
                .into(),
            format!("  Set {CGROUP_VARIABLE} to have the host enforce them."),
        ],
    }
}

fn has_namespaces(host: &HostFeatures) -> bool {
    matches!(host.namespaces, Namespaces::Available)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(landlock_abi: u32, namespaces: Namespaces) -> HostFeatures {
        HostFeatures {
            seccomp: true,
            syscall_user_dispatch: true,
            landlock_abi,
            namespaces,
            cgroup: Ok(None),
            fsgsbase: true,
        }
    }

    #[test]
    fn files_need_namespaces_or_landlock_3() {
        assert!(missing_features(&host(0, Namespaces::Available)).is_empty());
        assert!(missing_features(&host(3, Namespaces::SwitchedOff)).is_empty());
        assert_eq!(missing_features(&host(2, Namespaces::SwitchedOff)).len(), 1);
    }
}
