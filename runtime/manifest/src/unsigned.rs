//! An unsigned manifest with its source text, and the edits that `clathra lock` makes to that text.
//!
//! Edits go at the parser's spans, so every other byte stays as the user wrote it. `toml_edit` would
//! regroup dotted keys.

use std::ops::Range;
use std::path::Path;

use libos_base::protected::Digest;
use toml::Spanned;

use crate::error::{Error, Result};
use crate::paths::relative_path;
use crate::reader::{Reader, read};
use crate::request::Request;
use crate::schema::manifest::{Kind, Mount};
use crate::values::KeyRequest;

/// A manifest that is to be locked, signed or packed, and so is not signed already.
pub struct UnsignedManifest<'a> {
    pub request: Request,
    reader: Reader<'a>,
}

/// A stretch of the text, and what takes its place.
type Edit = (Range<usize>, String);

impl<'a> UnsignedManifest<'a> {
    pub fn load(file: &'a Path) -> Result<Self> {
        Self::parse(file, &read(file)?)
    }

    pub fn parse(file: &'a Path, bytes: &[u8]) -> Result<Self> {
        let reader = Reader::new(file, bytes)?;
        Ok(Self { request: reader.request(reader.parse()?)?, reader })
    }

    /// With no byte order mark, and with LF line ends.
    pub fn text(&self) -> &str {
        &self.reader.document.text
    }

    /// The text for a manifest in `directory`, with one of `pins` for each trusted mount.
    pub fn locked(&self, directory: &Path, index: &Path, pins: &[Digest]) -> Result<String> {
        let relative_path = relative_path(directory, self.reader.directory)?;
        let has_moved = !relative_path.as_os_str().is_empty();
        let (mut edits, mut pins) = (Vec::new(), pins.iter());
        let is_inline = self.has_inline_mounts()?;
        for mount in self.reader.parse()?.mount {
            if let Some(host) = mount.host.as_ref().filter(|_| has_moved) {
                edits.push((host.span(), quoted("", &relative_path.join(&host.get_ref().0))?));
            }
            if let Some(key) = mount.key.as_ref().filter(|_| has_moved)
                && let KeyRequest::File(file) = &key.get_ref().0
            {
                edits.push((key.span(), quoted("file:", &relative_path.join(file))?));
            }
            if let Some(pin) = (*mount.kind.get_ref() == Kind::Trusted).then(|| pins.next()) {
                edits.extend(self.pin(
                    &mount,
                    index,
                    pin.expect("each mount has a pin"),
                    is_inline,
                )?);
            }
        }
        let mut text = self.reader.document.text.clone();
        edits.sort_by_key(|(span, _)| span.start);
        edits.into_iter().rev().for_each(|(span, new)| text.replace_range(span, &new));
        Ok(text)
    }

    /// Whether the mounts are written as `mount = [{ ... }]`, and not as `[[mount]]` tables.
    fn has_inline_mounts(&self) -> Result<bool> {
        let table = self.reader.table()?;
        let first = table.get_ref().get("mount").and_then(|it| it.get_ref().as_array()?.first());
        Ok(first.is_some_and(|mount| self.text()[mount.span()].starts_with('{')))
    }

    fn pin(&self, mount: &Mount, index: &Path, pin: &Digest, is_inline: bool) -> Result<Vec<Edit>> {
        let (index, pin) = (quoted("", index)?, format!("{:?}", hex::encode(pin)));
        if let Some((old_index, old_pin)) = mount.index.as_ref().zip(mount.sha256.as_ref()) {
            return Ok(vec![(old_index.span(), index), (old_pin.span(), pin)]);
        }
        let spans = [Some(mount.kind.span()), Some(mount.path.span())].into_iter();
        let spans = spans.chain([mount.host.as_ref().map(Spanned::span)]).flatten();
        let last = spans.map(|span| span.end).max().unwrap_or_default();
        let line = self.reader.document.text[last..].lines().next().unwrap_or_default();
        let (at, gap) = if is_inline { (last, ", ") } else { (last + line.len(), "\n") };
        Ok(vec![(at..at, format!("{gap}index = {index}{gap}sha256 = {pin}"))])
    }
}

fn quoted(prefix: &str, path: &Path) -> Result<String> {
    let refuse = || Error::new(format!("a manifest cannot name {path:?}, which is not UTF-8"));
    Ok(toml::Value::from(format!("{prefix}{}", path.to_str().ok_or_else(refuse)?)).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text with one pin added, whose hash is shown as `PIN`.
    fn locked(text: &str) -> String {
        let manifest = UnsignedManifest::parse(Path::new("/app.toml"), text.as_bytes()).unwrap();
        let text = manifest.locked(Path::new("/"), Path::new("i"), &[[0; 32]]).unwrap();
        UnsignedManifest::parse(Path::new("/app.toml"), text.as_bytes()).unwrap();
        text.replace(&"0".repeat(64), "PIN")
    }

    #[test]
    fn comments_and_the_order_of_dotted_keys_stay() {
        let text = "program.path = 'sh'\nversion = 1\nprogram.cwd = '/'\n\
                    [[mount]]\nkind='trusted'\npath='/a' # Why.";
        assert_eq!(locked(text), format!("{text}\nindex = \"i\"\nsha256 = \"PIN\""));
    }

    #[test]
    fn an_inline_table_may_span_lines() {
        let start = "version = 1\nprogram.path = 'sh'\nmount = [{\nkind = 'trusted',\npath = '/a'";
        let expected = format!("{start}, index = \"i\", sha256 = \"PIN\" # Why.\n}}]");
        assert_eq!(locked(&format!("{start} # Why.\n}}]")), expected);
    }
}
