//! `clathra inspect --packages`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::text::printable;
use footprint::packages::{self, Gain, Package, Popularity, Study, Use};
use footprint::{Analyser, Api, Question, Unresolved};
use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};
use serde_json::{Value, json};

use super::errors::{failure, unreadable};
use super::finder::{Finder, Parts};
use super::report;
use super::report::{kind_of, wrap};
use crate::arguments::InspectOptions;

/// How many gains are worked out, and how many APIs of a kind the text shows.
const SHOWN: usize = 12;

/// What the programs of all packages come to.
#[derive(Default)]
struct Findings {
    /// For each package that has a program.
    footprints: Vec<Option<BTreeSet<Api>>>,
    programs: usize,
    /// Where a call's number is unknown.
    unresolved: BTreeSet<Unresolved>,
    /// Why each program that is left out could not be analysed.
    skipped: BTreeSet<String>,
}

pub fn survey(finder: &mut Finder, options: &InspectOptions) -> Result<Vec<String>> {
    let popularity = options.popularity.as_deref().map(popularity).transpose()?;
    let packages = packages::installed(&options.admindir).map_err(failure)?;
    let findings = analyse(finder, &packages);
    let study = Study::new(&packages, &findings.footprints, popularity.as_ref());
    if study.total_weight() == 0.0 {
        let among = if popularity.is_some() { " that the popularity file counts" } else { "" };
        return Err(Error::new(format!("no installed package{among} has a program")));
    }
    let weights = if popularity.is_some() { "popularity" } else { "even" };
    let summary = Summary { study, findings: &findings, installed: packages.len(), weights };
    Ok(if options.json { vec![format!("{:#}", summary.json())] } else { summary.text() })
}

fn popularity(file: &Path) -> Result<Popularity> {
    let bytes = footprint::read(file).map_err(|error| unreadable(file, error))?;
    Popularity::parse(&String::from_utf8_lossy(&bytes)).map_err(|line| {
        Error::new(format!("line {line} of {file:?} is not a rank, a package and a count"))
            .help("the file is a popularity contest's by_inst, not compressed")
    })
}

fn analyse(finder: &mut Finder, packages: &[Package]) -> Findings {
    let mut findings = Findings { footprints: vec![None; packages.len()], ..Findings::default() };
    // Scripts of one interpreter have the same parts.
    let mut owners = HashMap::<Parts, Vec<usize>>::new();
    for (index, package) in
        packages.iter().enumerate().progress_with(bar("finding", packages.len()))
    {
        for file in &package.executables {
            match finder.parts(file, &[]) {
                Ok(Some(Parts { missing, .. })) if !missing.is_empty() => {
                    findings.skipped.insert(format!("{file:?} needs {missing:?}"));
                }
                Ok(Some(parts)) => owners.entry(parts).or_default().push(index),
                Ok(None) => {}
                Err(error) => _ = findings.skipped.insert(error.message().into()),
            }
        }
    }

    // A package's programs share libraries, which can be dropped sooner if they come together.
    let mut owners = Vec::from_iter(owners);
    owners.sort_by_key(|(_, owners)| owners[0]);
    let mut analyser = Analyser::new(owners.iter().flat_map(|(parts, _)| &parts.native));
    for (parts, owners) in owners.iter().progress_with(bar("analysing", owners.len())) {
        match report::analyse(&mut analyser, parts) {
            Ok(report::Report { footprint, .. }) => {
                for &owner in owners {
                    findings.footprints[owner]
                        .get_or_insert_default()
                        .extend(footprint.apis.clone());
                }
                findings.programs += owners.len();
                let unresolved = footprint.unresolved.into_iter();
                findings
                    .unresolved
                    .extend(unresolved.filter(|it| it.question == Question::Syscall));
            }
            Err(error) => _ = findings.skipped.insert(error.message().into()),
        }
    }
    findings
}

/// It is drawn only if standard error is a terminal.
fn bar(action: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {elapsed}");
    ProgressBar::new(length as u64)
        .with_prefix(action)
        .with_style(style.expect("the template is valid"))
}

struct Summary<'a> {
    study: Study<'a>,
    findings: &'a Findings,
    installed: usize,
    weights: &'static str,
}

impl Summary<'_> {
    fn json(&self) -> Value {
        let Self { study, findings, installed, weights } = self;
        let gain = |Gain { calls, completeness, own_completeness }| {
            json!({
                "add": names(&calls),
                "weighted_completeness": completeness,
                "without_dependencies": own_completeness,
            })
        };
        let importance = |Use { api, importance, packages }| {
            json!({
                "kind": kind_of(&api),
                "name": api.to_string(),
                "importance": importance,
                "packages": packages,
                "supported": api.support().is_some(),
            })
        };
        let package = |(name, calls): (_, Vec<_>)| json!({ "name": printable(name), "unsupported": names(&calls) });
        json!({
            "weights": weights,
            "installed": installed,
            "programs": findings.programs,
            "weighted_completeness": study.completeness(),
            "without_dependencies": study.own_completeness(),
            "gains": Vec::from_iter(study.gains().take(SHOWN).map(gain)),
            "importance": Vec::from_iter(study.uses().into_iter().map(importance)),
            "packages": Vec::from_iter(study.members().map(package)),
            "unresolved": findings.unresolved.len(),
            "skipped": Vec::from_iter(findings.skipped.iter().map(|it| printable(it))),
        })
    }

    fn text(&self) -> Vec<String> {
        let Self { study, findings, installed, weights } = self;
        let (members, programs) = (study.members().len(), findings.programs);
        let figures = |all, own| format!("  {:>8}{:>22}  ", percent(all), percent(own));
        let mut lines = vec![
            format!(
                "{members} of {installed} installed packages have programs, {programs} in all."
            ),
            String::new(),
            format!("Weighted completeness, by system calls, with {weights} weights:"),
            format!("  {:>8}{:>22}", "", "without dependencies"),
            figures(study.completeness(), study.own_completeness()) + "today",
        ];
        for Gain { calls, completeness, own_completeness } in study.gains().take(SHOWN) {
            let calls =
                wrap(&" ".repeat(34), ["+".into()].into_iter().chain(names(&calls))).join("\n");
            lines.push(figures(completeness, own_completeness) + calls.trim_start());
        }

        let lacking: Vec<_> =
            study.uses().into_iter().filter(|it| it.api.support().is_none()).collect();
        for (kind, title) in report::KINDS {
            let uses: Vec<_> = lacking.iter().filter(|it| kind_of(&it.api) == kind).collect();
            if !uses.is_empty() {
                lines.push(format!("\nUnsupported {title} ({}), by API importance:", uses.len()));
            }
            lines.extend(uses.into_iter().take(SHOWN).map(|Use { api, importance, packages }| {
                format!("  {:>8}{packages:>6} packages  {api}", percent(*importance))
            }));
        }
        lines.push(format!("\nSites whose call is unresolved: {}", findings.unresolved.len()));
        lines.push(format!("Programs left out: {}", findings.skipped.len()));
        lines.extend(findings.skipped.iter().map(|why| format!("  {}", printable(why))));
        lines
    }
}

fn names(apis: &[Api]) -> Vec<String> {
    apis.iter().map(Api::to_string).collect()
}

fn percent(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}
