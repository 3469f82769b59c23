//! Reads a manifest's text and parses it, with errors that quote their line.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::hints;
use crate::error::{Document, Error, Location, Result};
use crate::schema::manifest::{Manifest, VERSION};
use crate::schema::signed::VERSION_KEY;
use crate::text::reason;

pub const MAX_BYTES: u64 = 1 << 20;

pub fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(file, &reason(&error)))?;
    Ok(bytes)
}

fn unreadable(file: &Path, why: &str) -> Error {
    Error::new(format!("cannot read manifest {file:?}: {why}"))
}

/// The text of a manifest of at most `limit` bytes, however it was saved.
pub fn to_text(file: &Path, bytes: &[u8], limit: u64) -> Result<String> {
    let refuse = |why: &str| unreadable(file, why);
    if bytes.len() as u64 > limit {
        return Err(refuse(&format!("it is larger than {} MiB", limit >> 20)));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        refuse(&format!("line {line} is not UTF-8")).help("save the file as UTF-8")
    })?;
    // A multi-line string would otherwise keep its carriage returns.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub struct Reader<'a> {
    pub document: Arc<Document>,
    /// Where relative host paths start.
    pub directory: &'a Path,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Path, bytes: &[u8]) -> Result<Self> {
        let document = Arc::new(Document {
            name: file.display().to_string(),
            text: to_text(file, bytes, MAX_BYTES)?,
        });
        Ok(Self { document, directory: file.parent().unwrap_or(file) })
    }

    pub fn location(&self, span: Range<usize>) -> Location {
        Location { document: Arc::clone(&self.document), span }
    }

    pub fn describe(&self, error: toml::de::Error) -> Error {
        hints::reword(error.message()).at(error.span().map(|span| self.location(span)))
    }

    pub fn table(&self) -> Result<Spanned<DeTable<'_>>> {
        DeTable::parse(&self.document.text).map_err(|error| self.describe(error))
    }

    pub fn manifest(&self, mut table: Spanned<DeTable>) -> Result<Manifest> {
        self.take_version(table.get_mut())?;
        Manifest::deserialize(Deserializer::from(table)).map_err(|error| self.describe(error))
    }

    /// For a manifest that is to be changed, which a signed one cannot be.
    pub fn parse(&self) -> Result<Manifest> {
        let table = self.table()?;
        if table.get_ref().contains_key(VERSION_KEY) {
            return Err(Error::new(format!("{:?} is signed already", self.document.name)));
        }
        self.manifest(table)
    }

    /// The version is judged first, since another version may have other keys.
    fn take_version(&self, table: &mut DeTable) -> Result<()> {
        let help = format!("a manifest starts with `version = {VERSION}`");
        let Some(version) = table.remove("version") else {
            return Err(Error::new("missing key `version`").at(self.location(0..0)).help(help));
        };
        let error = match version.get_ref().as_integer() {
            Some(number) if number.as_str() == VERSION => return Ok(()),
            Some(number) => Error::new(format!("unknown manifest version {number}"))
                .help(format!("this Clathra reads version {VERSION}")),
            None => Error::new("`version` must be a whole number").help(help),
        };
        Err(error.at(self.location(version.span())))
    }
}
