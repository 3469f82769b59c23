//! Reads a wasm file, which is in the binary format or the text format.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use libos_base::engine::Launch;
use wast::Wat;
use wast::parser::{self, ParseBuffer};

use crate::LoadError;
use crate::message::brief;

/// How many characters of the text an error quotes.
const EXCERPT: usize = 60;

pub fn read(file: File) -> Result<Vec<u8>, LoadError> {
    let (size, mut source) = (file.metadata()?.len(), Vec::new());
    // A pipe has no start to go back to.
    let _ = (&file).rewind();
    if size <= Launch::MAX_FILE_SIZE {
        source.reserve_exact(size as usize);
        // It may be a pipe, or may grow.
        file.take(Launch::MAX_FILE_SIZE + 1).read_to_end(&mut source)?;
    }
    if size.max(source.len() as u64) > Launch::MAX_FILE_SIZE {
        return Err(LoadError::TooLarge);
    }
    Ok(source)
}

/// `path` names the file in messages about its text.
pub fn to_binary<'a>(source: &'a [u8], path: Option<&Path>) -> Result<Cow<'a, [u8]>, LoadError> {
    if source.starts_with(b"\0asm") {
        return Ok(source.into());
    }
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
    let text = str::from_utf8(source)
        .map_err(|error| syntax_error("it is not UTF-8", source, error.valid_up_to(), path))?;
    let binary = ParseBuffer::new(text).and_then(|buffer| parser::parse::<Wat>(&buffer)?.encode());
    binary
        .map(Cow::from)
        .map_err(|error| syntax_error(&error.message(), source, error.span().offset(), path))
}

/// The parser's own error quotes a whole line, which may be the whole file.
fn syntax_error(message: &str, source: &[u8], offset: usize, path: Option<&Path>) -> LoadError {
    let (before, after) = source.split_at(offset.min(source.len()));
    let (before, after) = (String::from_utf8_lossy(before), String::from_utf8_lossy(after));
    let line = before.split('\n').count();
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    let excerpt: String = after.lines().next().unwrap_or_default().chars().take(EXCERPT).collect();
    let (message, file) = (brief(message), brief(path.unwrap_or("-".as_ref()).display()));
    LoadError::Text(format!("{message}\n  --> {file}:{line}:{column}: {excerpt:?}"))
}
