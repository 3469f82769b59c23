//! `clathra inspect`: the APIs that programs can use, against those that the kernel has.

mod finder;
mod packages;
mod report;

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::print;
use clathra_manifest::text::reason;
use footprint::{Analyser, Api, Failure};
use libos_base::abi::nr;

use self::finder::{Finder, Parts};
use self::report::Report;
use crate::arguments::InspectOptions;

pub fn inspect(options: InspectOptions) -> Result<ExitCode> {
    let (view, environment) = finder::host()?;
    let mut finder = Finder::new(&view, &environment);
    let lines = match options.packages {
        true => packages::survey(&mut finder, &options)?,
        false => programs(&mut finder, &options)?,
    };
    print(&lines)?;
    Ok(ExitCode::SUCCESS)
}

fn programs(finder: &mut Finder, options: &InspectOptions) -> Result<Vec<String>> {
    let find = |name: &Path| {
        let path = finder::locate(name)?;
        finder
            .parts(&path, &options.load)?
            .ok_or_else(|| refusal(&path, "it is not an ELF file, a #! script or WebAssembly"))
    };
    let found: Vec<_> =
        options.programs.iter().map(AsRef::as_ref).map(find).collect::<Result<_>>()?;
    let mut analyser = Analyser::new(found.iter().flat_map(|parts| &parts.native));
    let named = options.programs.iter().zip(&found);
    let reports = named.map(|(name, parts)| Ok((name.as_path(), report(&mut analyser, parts)?)));
    let reports: Vec<_> = reports.collect::<Result<_>>()?;
    Ok(if options.json {
        vec![format!("{:#}", report::json(&reports))]
    } else {
        report::text(&reports)
    })
}

fn report(analyser: &mut Analyser, parts: &Parts) -> Result<Report> {
    let mut report = Report { missing: parts.missing.clone(), ..Report::default() };
    for program in &parts.native {
        report.footprint.add(&analyser.footprint(program).map_err(failure)?);
        report.files.extend(program.files().map(Path::to_owned));
    }
    for file in &parts.wasm {
        let source = footprint::read(file).map_err(|error| unreadable(file, error))?;
        let imports = wasi_bridge::imports::list(&source, file);
        for import in imports.map_err(|error| refusal(file, headline(&error.to_string())))? {
            report.footprint.apis.extend(import.syscall.map(Api::Syscall));
            // WALI has rows for only some of the kernel's calls.
            report
                .withheld
                .extend(import.syscall.filter(|_| !import.is_provided).and_then(nr::name));
            report.imports.insert(import.name, import.is_provided);
        }
        report.files.insert(file.clone());
    }
    Ok(report)
}

/// An error about wasm text gives its place on a second line, and then quotes it.
fn headline(message: &str) -> String {
    Vec::from_iter(message.lines().take(2).map(str::trim)).join(" ")
}

fn refusal(file: &Path, why: impl Display) -> Error {
    Error::new(format!("cannot inspect {file:?}: {why}"))
}

fn unreadable(file: &Path, error: footprint::Error) -> Error {
    match error {
        footprint::Error::Io(error) => refusal(file, reason(&error)),
        _ => refusal(file, error),
    }
}

fn failure(Failure { file, error }: Failure) -> Error {
    unreadable(&file, error)
}

/// Lines of at most 100 columns, as far as the words allow, that start with `indent`.
fn wrap(indent: &str, words: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words.into_iter().map(|word| clathra_manifest::text::printable(word.as_ref())) {
        match lines.last_mut().filter(|line| line.len() + word.len() < 100) {
            Some(line) => line.extend([" ", &word]),
            None => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}
