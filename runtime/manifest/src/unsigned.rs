//! Writes a locked manifest. It is the user's own text, with as few changes as will do.

use std::ops::Range;
use std::path::Path;

use libos_base::protected::Digest;
use toml::Spanned;

use crate::error::{Error, Result};
use crate::paths::way_back;
use crate::reader::{Reader, read};
use crate::request::Request;
use crate::schema::manifest::{Kind, Mount};
use crate::values::KeyRequest;

/// A manifest that is to be locked, signed or packed, and so is not signed already.
pub struct Draft<'a> {
    pub request: Request,
    reader: Reader<'a>,
}

/// A stretch of the text, and what takes its place.
type Edit = (Range<usize>, String);

impl<'a> Draft<'a> {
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
        let way_back = way_back(directory, self.reader.directory)?;
        let has_moved = !way_back.as_os_str().is_empty();
        let (mut edits, mut pins) = (Vec::new(), pins.iter());
        for mount in self.reader.parse()?.mount {
            if let Some(host) = mount.host.as_ref().filter(|_| has_moved) {
                edits.push((host.span(), quoted("", &way_back.join(&host.get_ref().0))?));
            }
            if let Some(key) = mount.key.as_ref().filter(|_| has_moved)
                && let KeyRequest::File(file) = &key.get_ref().0
            {
                edits.push((key.span(), quoted("file:", &way_back.join(file))?));
            }
            if let Some(pin) = (*mount.kind.get_ref() == Kind::Trusted).then(|| pins.next()) {
                edits.extend(self.pin(&mount, index, pin.expect("each mount has a pin"))?);
            }
        }
        let mut text = self.reader.document.text.clone();
        edits.sort_by_key(|(span, _)| span.start);
        edits.into_iter().rev().for_each(|(span, new)| text.replace_range(span, &new));
        Ok(text)
    }

    fn pin(&self, mount: &Mount, index: &Path, pin: &Digest) -> Result<Vec<Edit>> {
        let (index, pin) = (quoted("", index)?, format!("{:?}", hex::encode(pin)));
        if let Some((old_index, old_pin)) = mount.index.as_ref().zip(mount.sha256.as_ref()) {
            return Ok(vec![(old_index.span(), index), (old_pin.span(), pin)]);
        }
        let spans = [Some(mount.kind.span()), Some(mount.path.span())].into_iter();
        let spans = spans.chain([mount.host.as_ref().map(Spanned::span)]).flatten();
        let last = spans.map(|span| span.end).max().unwrap_or_default();
        let line = self.reader.document.text[last..].lines().next().unwrap_or_default();
        let is_inline = line.trim_start().starts_with([',', '}']);
        let (at, gap) = if is_inline { (last, ", ") } else { (last + line.len(), "\n") };
        Ok(vec![(at..at, format!("{gap}index = {index}{gap}sha256 = {pin}"))])
    }
}

fn quoted(prefix: &str, path: &Path) -> Result<String> {
    let refuse = || Error::new(format!("a manifest cannot name {path:?}, which is not UTF-8"));
    Ok(toml::Value::from(format!("{prefix}{}", path.to_str().ok_or_else(refuse)?)).to_string())
}
