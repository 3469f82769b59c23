//! `clathra check`: what a manifest grants on this host, defaults included.

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitCode;

use clathra_bundle::is_bundle;
use clathra_manifest::error::Result;
use clathra_manifest::output::{print, say};
use clathra_manifest::paths::{as_path, to_bytes};
use clathra_manifest::plan::Plan;
use clathra_manifest::quantity::{Period, Size};
use clathra_manifest::request::{MountKind, Request};
use clathra_manifest::schema::signed::Signed;
use clathra_manifest::text::{abridged, shell_word};
use libos_base::policy::network::Rule;
use libos_base::policy::{Config, HostAccess, Mount, Service, Source};

use super::sections::{domains, limits, table, word};

pub fn check(file: &Path) -> Result<ExitCode> {
    if is_bundle(file) {
        return super::pack::check(file);
    }
    let request = clathra_manifest::load(file)?;
    if let Some(signed) = request.signed() {
        return check_signed(signed, Plan::new(&request)?.config);
    }
    let Config { policy, program, service, .. } = Plan::new(&request)?.config;
    let words = |items: &[Vec<u8>]| items.iter().map(|item| word(item)).collect::<Vec<_>>();
    let sections = [
        ("program", vec![word(&program.path)]),
        ("arguments", vec![words(&program.args).join(" ")]),
        ("directory", vec![word(&program.cwd)]),
        ("user", vec![format!("{}:{}", policy.user.uid, policy.user.gid)]),
        ("variables", variables(&request, &program.env)),
        ("mounts", policy.mounts.iter().map(mount).collect()),
        ("preopens", policy.preopens.iter().map(|preopen| word(&preopen.name)).collect()),
        ("listen", rules(&policy.network.listen)),
        ("connect", rules(&policy.network.connect)),
        ("limits", limits(policy.limits)),
    ];
    let sections = sections.into_iter().chain(service.map(|it| ("serve", serving(it))));
    let sections = sections.chain(domains(&policy.domains));
    print(&table(sections).chain(warnings(&request)).collect::<Vec<_>>())?;
    Ok(ExitCode::SUCCESS)
}

/// For a manifest that has just been written, and is worth having even if its files are yet to come.
pub fn warn_if_unrunnable(file: &Path) {
    if let Err(error) = clathra_manifest::load(file).and_then(|request| Plan::new(&request)) {
        say(format!("warning: it will not run yet: {}", abridged(error.message())));
    }
}

/// Who the enclave is, and what it asks of the host. The rest is inside its pages.
fn check_signed(signed: &Signed, Config { policy, .. }: Config) -> Result<ExitCode> {
    let additions = [(signed.host_args, "arguments"), (signed.host_env, "variables")];
    let outer = policy.mounts.iter().filter(|it| !it.source.host_paths().is_empty());
    let sections = [
        ("program", vec![shell_word(&signed.program)]),
        ("host adds", additions.iter().filter(|it| it.0).map(|it| it.1.into()).collect()),
        ("passed", signed.pass_env.iter().map(shell_word).collect()),
        ("mounts", outer.map(mount).collect()),
        ("listen", rules(&policy.network.listen)),
        ("connect", rules(&policy.network.connect)),
        ("limits", limits(policy.limits)),
    ];
    let identity = super::sgx::identity(signed)?;
    print(&table(identity.into_iter().chain(sections)).collect::<Vec<_>>())?;
    Ok(ExitCode::SUCCESS)
}

fn rules(rules: &[Rule]) -> Vec<String> {
    rules.iter().map(Rule::to_string).collect()
}

fn warnings(request: &Request) -> impl Iterator<Item = String> {
    let mounts = request.mounts.iter();
    mounts.filter(|it| matches!(it.kind, MountKind::Trusted { pin: None, .. })).map(|mount| {
        let path = shell_word(&mount.path);
        format!("{:11}trusted mount {path} acts as ro until `clathra lock` pins it", "warning")
    })
}

/// A value that is passed on from the caller may be a secret, and is not shown.
fn variables(request: &Request, entries: &[Vec<u8>]) -> Vec<String> {
    let passed = request.env.iter().filter(|variable| variable.value.is_none());
    let passed: HashSet<_> = passed.map(|variable| to_bytes(&variable.name)).collect();
    let describe = |entry: &Vec<u8>| match entry.split(|&byte| byte == b'=').next() {
        Some(name) if passed.contains(name) => format!("{}, from the caller", word(name)),
        _ => word(entry),
    };
    entries.iter().map(describe).collect()
}

fn mount(mount: &Mount) -> String {
    let (kind, origin) = match &mount.source {
        Source::Host { path, access } => {
            let kind = match access {
                HostAccess::System => "system",
                HostAccess::ReadOnly => "ro",
                HostAccess::ReadWrite => "rw",
            };
            (kind, (*path != mount.path).then(|| format!(" from {}", word(path))))
        }
        Source::Trusted { path, pin, .. } => {
            ("trusted", Some(format!(" from {}, sha256 {}", word(path), hex::encode(pin))))
        }
        Source::Packed { bundle, .. } => ("packed", Some(format!(" in {}", word(bundle)))),
        Source::Encrypted { store, .. } => (
            "encrypted",
            as_path(store).parent().map(|vault| format!(" from {}", shell_word(vault))),
        ),
        Source::Symlink { target } => ("link", Some(format!(" to {}", word(target)))),
        Source::Outline(outline) => (if outline.names.is_empty() { "stat" } else { "list" }, None),
        Source::Tmpfs { .. } => ("tmpfs", None),
        Source::Text(_) | Source::Proc | Source::Sys | Source::Dev => ("kernel", None),
    };
    format!("{kind:6} {}{}", word(&mount.path), origin.unwrap_or_default())
}

fn serving(service: Service) -> Vec<String> {
    vec![
        format!("http://{}", service.address),
        format!("deadline {}", Period(service.deadline)),
        format!("request memory {}", Size(service.request_memory)),
        format!("max requests {}", service.max_requests),
    ]
}
