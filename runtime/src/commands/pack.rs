//! `clathra pack`, and what `run` and `check` do with a bundle.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use clathra_bundle::consent::Consent;
use clathra_bundle::{Bundle, PackJob, TreeStats, consent, is_bundle, keys};
use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::{print, say};
use clathra_manifest::plan;
use clathra_manifest::request::{MountKind, Request};
use clathra_manifest::text::{abridged, shell_word};
use libos_base::policy::Source;

use super::sections::{domains, limits, table};
use crate::arguments::{PackOptions, RunOptions};

pub fn pack(options: PackOptions) -> Result<ExitCode> {
    let PackOptions { file, output, key, no_precompile } = &options;
    let key = key.as_deref().map(|file| keys::signing(file).map(|key| (key, file))).transpose()?;
    let job = PackJob { manifest: file, output, key, precompile: !no_precompile };
    for warning in clathra_bundle::pack(job)? {
        say(format_args!("warning: {}", abridged(&warning)));
    }
    Ok(ExitCode::SUCCESS)
}

/// The bundle that is given as the program or as the manifest, if one is.
pub fn named_by(options: &RunOptions) -> Result<Option<Bundle>> {
    let program = options.command.first().map(Path::new);
    let Some(name) = options.manifest.as_deref().or(program) else { return Ok(None) };
    // A file that lies in the caller's directory must not stand in for `make`.
    let is_bare = options.manifest.is_none() && !name.as_os_str().as_bytes().contains(&b'/');
    if is_bundle(name) && !(is_bare && plan::is_a_command(name)) {
        return Bundle::open(name).map(Some);
    }
    if !options.consent.trust.is_empty() {
        return Err(Error::new(format!("{name:?} is not a bundle, so it has no signature"))
            .help("`clathra pack --key KEY` makes one that --trust can check"));
    }
    Ok(None)
}

/// The bundle's request, if the user consents to what it asks beyond their `own`.
pub fn admit(bundle: &Bundle, own: &Request, consent: &Consent) -> Result<Request> {
    let mut request = bundle.request()?;
    consent::remove_overridden(&mut request, own);
    let subject = format!("bundle {:?}", bundle.name);
    consent.check(&subject, bundle.signer.as_ref(), consent::requested_access(&request, own))?;
    Ok(request)
}

/// Prints what a bundle holds and asks for. Nothing that it names need be on this host.
pub fn check(file: &Path) -> Result<ExitCode> {
    let bundle = Bundle::open(file)?;
    bundle.verify()?;
    let request = bundle.request()?;
    let Request { program, cwd, env, .. } = &request;
    let set = env.iter().filter_map(|it| Some([&*it.name, it.value.as_ref()?].join("=".as_ref())));
    let arguments = program.args.iter().map(shell_word).collect::<Vec<_>>().join(" ");
    let compiled = bundle.compiled_modules()?;
    let sections = [
        ("bundle", vec![format!("version {}, {} bytes", clathra_bundle::VERSION, bundle.size)]),
        ("sha256", vec![hex::encode(bundle.pin)]),
        ("signer", bundle.signer.iter().map(|key| hex::encode(key.fingerprint())).collect()),
        ("program", vec![shell_word(&program.name)]),
        ("arguments", Some(arguments).filter(|it| !it.is_empty()).into_iter().collect()),
        ("directory", vec![cwd.as_ref().map_or("/".into(), |(cwd, _)| shell_word(&cwd.0))]),
        ("variables", set.map(shell_word).collect()),
        ("holds", contents(&bundle, &request)?),
        ("compiled", (compiled > 0).then(|| counted(compiled, "module")).into_iter().collect()),
        ("asks for", consent::requested_access(&request, &Request::default())),
        ("limits", limits(request.limits)),
    ];
    let sections = sections.into_iter().chain(domains(&request.domains.policy));
    print(&table(sections).collect::<Vec<_>>())?;
    Ok(ExitCode::SUCCESS)
}

fn contents(bundle: &Bundle, request: &Request) -> Result<Vec<String>> {
    let system = request.bundled.iter().flat_map(|bundled| bundled.system.iter().flatten());
    let own = request.mounts.iter().filter_map(|mount| match &mount.kind {
        MountKind::Packed(source) => Some((&mount.path, source)),
        _ => None,
    });
    let mut rows = Vec::new();
    for (path, source) in system.map(|(path, source)| (path, source)).chain(own) {
        if let Source::Packed { top, .. } = source {
            let TreeStats { files, bytes, .. } = bundle.stats(&top.entry)?;
            let (files, bytes) = (counted(files, "file"), counted(bytes, "byte"));
            rows.push(format!("{}: {files}, {bytes}", shell_word(path)));
        }
    }
    Ok(rows)
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
