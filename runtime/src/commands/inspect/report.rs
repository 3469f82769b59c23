//! Analyses one program, and formats its footprint as text or JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use clathra_manifest::text::printable;
use footprint::{Analyser, Api, Footprint, Question, Support, Unresolved, Vector};
use libos_base::abi::nr;
use serde_json::{Value, json};

use super::errors::{failure, refusal, unreadable};
use super::finder::Parts;

#[derive(Default)]
pub struct Report {
    pub footprint: Footprint,
    /// A wasm guest's imports, and whether each is provided.
    pub imports: BTreeMap<String, bool>,
    /// System calls that a wasm guest cannot make, whether or not the kernel has them.
    pub withheld: BTreeSet<&'static str>,
    pub files: BTreeSet<PathBuf>,
    pub missing: BTreeSet<PathBuf>,
}

/// The APIs of one kind, by name.
#[derive(Default)]
struct Group {
    used: BTreeSet<String>,
    partial: BTreeSet<String>,
    unsupported: BTreeSet<String>,
}

/// The key in JSON and the title of each kind.
pub const KINDS: [(&str, &str); 6] = [
    ("syscalls", "system calls"),
    ("ioctl", "ioctl codes"),
    ("fcntl", "fcntl codes"),
    ("prctl", "prctl codes"),
    ("pseudo_files", "pseudo-files"),
    ("imports", "imports"),
];

pub fn kind_of(api: &Api) -> &'static str {
    match api {
        Api::Syscall(_) => "syscalls",
        Api::Code(Vector::Ioctl, _) => "ioctl",
        Api::Code(Vector::Fcntl, _) => "fcntl",
        Api::Code(Vector::Prctl, _) => "prctl",
        Api::PseudoFile(_) => "pseudo_files",
    }
}

fn topic(question: Question) -> &'static str {
    match question {
        Question::Syscall => "syscall",
        Question::Code(vector) => kind_of(&Api::Code(vector, 0)),
        Question::Dlopen => "dlopen",
        Question::Dlsym => "dlsym",
    }
}

pub fn analyse(analyser: &mut Analyser, parts: &Parts) -> Result<Report> {
    let mut report = Report { missing: parts.missing.clone(), ..Report::default() };
    for program in &parts.native {
        report.footprint.add(&analyser.footprint(program).map_err(failure)?);
        report.files.extend(program.files().map(Path::to_owned));
    }
    for file in &parts.wasm {
        let source = footprint::read(file).map_err(|error| unreadable(file, error))?;
        let imports = wasi_bridge::imports::list(&source, file, |number| {
            footprint::support(number).is_some()
        });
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

/// Lines of at most 100 columns, as far as the words allow, that start with `indent`.
pub fn wrap(indent: &str, words: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words.into_iter().map(|word| printable(word.as_ref())) {
        match lines.last_mut().filter(|line| line.len() + word.len() < 100) {
            Some(line) => line.extend([" ", &word]),
            None => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}

/// The union of all reports, with each of them under `programs`.
pub fn json(reports: &[(&Path, Report)]) -> Value {
    let mut all = Report::default();
    reports.iter().for_each(|(_, report)| all.add(report));
    let named = |(name, report): &(&Path, Report)| {
        let mut json = report.json();
        json["program"] = shown(name).into();
        json
    };
    let mut json = all.json();
    json["programs"] = reports.iter().map(named).collect();
    json
}

pub fn text(reports: &[(&Path, Report)]) -> Vec<String> {
    let each = reports.iter().map(|(name, report)| [vec![shown(name)], report.text()].concat());
    each.collect::<Vec<_>>().join(&String::new())
}

impl Report {
    fn add(&mut self, other: &Self) {
        self.footprint.add(&other.footprint);
        self.imports.extend(other.imports.clone());
        self.withheld.extend(&other.withheld);
        self.files.extend(other.files.iter().cloned());
        self.missing.extend(other.missing.iter().cloned());
    }

    fn group(&self, kind: &str) -> Group {
        let apis = self.footprint.apis.iter().filter(|api| kind_of(api) == kind);
        let imports = self.imports.iter().filter(|_| kind == "imports");
        let rows = (apis.map(|api| (api.to_string(), api.support()))).chain(
            imports.map(|(name, is_there)| (printable(name), is_there.then_some(Support::Full))),
        );
        let mut group = Group::default();
        for (name, support) in rows {
            match support.filter(|_| !self.withheld.contains(&*name)) {
                None => _ = group.unsupported.insert(name.clone()),
                Some(Support::Partial(_)) => _ = group.partial.insert(name.clone()),
                Some(Support::Full) => {}
            }
            group.used.insert(name);
        }
        group
    }

    fn json(&self) -> Value {
        let unresolved = |Unresolved { question, file, address }: &Unresolved| {
            let address = address.map(|address| format!("{address:#x}"));
            json!({ "kind": topic(*question), "file": shown(file), "address": address })
        };
        let Group { used, partial, unsupported } = self.group("syscalls");
        let mut json = json!({
            "syscalls": used,
            "partial": partial,
            "unsupported": unsupported,
            "unresolved": Vec::from_iter(self.footprint.unresolved.iter().map(unresolved)),
            "may_load": Vec::from_iter(self.footprint.may_load.iter().map(|it| printable(it))),
            "files": Vec::from_iter(self.files.iter().map(|it| shown(it))),
            "missing": Vec::from_iter(self.missing.iter().map(|it| shown(it))),
        });
        for (kind, _) in &KINDS[1..] {
            let Group { used, unsupported, .. } = self.group(kind);
            json[kind] = json!({ "used": used, "unsupported": unsupported });
        }
        json
    }

    fn text(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut list = |title: String, words: Vec<String>| {
            if !words.is_empty() {
                lines.push(format!("  {title} ({})", words.len()));
                lines.extend(wrap("    ", words));
            }
        };
        for (kind, title) in KINDS {
            let Group { used, partial, unsupported } = self.group(kind);
            let full = &(&used - &partial) - &unsupported;
            list(format!("{title}, supported"), Vec::from_iter(full));
            list(format!("{title}, supported in part"), Vec::from_iter(partial));
            list(format!("{title}, UNSUPPORTED"), Vec::from_iter(unsupported));
        }
        list("may load, and not counted".into(), Vec::from_iter(self.footprint.may_load.clone()));
        list(
            "not found, and not counted".into(),
            self.missing.iter().map(|it| shown(it)).collect(),
        );

        let mut counts = BTreeMap::<_, usize>::new();
        for Unresolved { question, file, .. } in &self.footprint.unresolved {
            *counts.entry((*question, file)).or_default() += 1;
        }
        if !counts.is_empty() {
            lines.push(format!("  unresolved sites ({})", self.footprint.unresolved.len()));
        }
        let row = |((question, file), count): ((_, &PathBuf), _)| {
            format!("    {:8}{count:>4} in {}", topic(question), shown(file))
        };
        lines.extend(counts.into_iter().map(row));
        lines
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
