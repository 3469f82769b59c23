//! Warnings about file attributes that an import or an export could not copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clathra_manifest::output::say;
use clathra_manifest::text::printable;

/// For each kind of thing, the first file that has lost it, and how many others have.
#[derive(Default)]
pub struct Omissions(BTreeMap<&'static str, (PathBuf, u64)>);

impl Omissions {
    pub fn note(&mut self, what: &'static str, path: &Path) {
        self.0
            .entry(what)
            .and_modify(|(_, others)| *others += 1)
            .or_insert_with(|| (path.into(), 0));
    }

    /// Prints a line for each kind.
    pub fn report(self) {
        for (what, (path, others)) in self.0 {
            let more = if others == 0 { String::new() } else { format!(" and {others} more") };
            say(printable(&format!("warning: {what} not copied: {path:?}{more}")));
        }
    }
}
