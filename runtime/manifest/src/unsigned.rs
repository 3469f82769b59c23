//! An unsigned manifest with its source text, and the edits that `clathra lock` makes to that text.

use std::path::Path;

use libos_base::protected::Digest;
use toml_edit::{DocumentMut, Item, TableLike, Value};

use crate::error::{Error, Result};
use crate::paths::relative_path;
use crate::reader::{Reader, read};
use crate::request::Request;
use crate::schema::manifest::Kind;
use crate::values::KeyRequest;

/// A manifest that is to be locked, signed or packed, and so is not signed already.
pub struct UnsignedManifest<'a> {
    pub request: Request,
    reader: Reader<'a>,
}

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
        let mut document: DocumentMut = self.text().parse().expect("it has been parsed before");
        let mut pins = pins.iter();
        for (position, mount) in self.reader.parse()?.mount.into_iter().enumerate() {
            let table = &mut document["mount"][position];
            if let Some(host) = mount.host.filter(|_| has_moved) {
                set(table, "host", text_of(&relative_path.join(&host.get_ref().0))?);
            }
            if let Some(key) = mount.key.filter(|_| has_moved)
                && let KeyRequest::File(file) = &key.get_ref().0
            {
                set(table, "key", &format!("file:{}", text_of(&relative_path.join(file))?));
            }
            if *mount.kind.get_ref() == Kind::Trusted {
                set(table, "index", text_of(index)?);
                set(table, "sha256", &hex::encode(pins.next().expect("each mount has a pin")));
            }
        }
        Ok(document.to_string())
    }
}

/// Gives `key` the value `text`, and keeps the spaces and comments around the old one.
fn set(table: &mut Item, key: &str, text: &str) {
    let is_inline = table.is_inline_table();
    let table: &mut dyn TableLike = table.as_table_like_mut().expect("a mount is a table");
    let mut new = Value::from(text);
    if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
        *new.decor_mut() = old.decor().clone();
        *old = new;
        return;
    }
    // What comes before an inline table's closing brace belongs to its last value.
    if is_inline
        && let Some(last) = table.iter_mut().last().and_then(|(_, last)| last.as_value_mut())
    {
        new.decor_mut().set_suffix(last.decor().suffix().cloned().unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    table.insert(key, new.into());
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::new(format!("a manifest cannot name {path:?}, which is not UTF-8")))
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
    fn comments_and_spacing_stay() {
        let text = "version = 1\nprogram.path = 'sh'\nprogram.cwd = '/'\n\
                    [[mount]]\nkind='trusted'\npath='/a' # Why.";
        assert_eq!(locked(text), format!("{text}\nindex = \"i\"\nsha256 = \"PIN\"\n"));
    }

    #[test]
    fn an_inline_table_may_span_lines() {
        let start = "version = 1\nprogram.path = 'sh'\nmount = [{\nkind = 'trusted',\npath = '/a'";
        let expected = format!("{start}, index = \"i\", sha256 = \"PIN\" # Why.\n}}]\n");
        assert_eq!(locked(&format!("{start} # Why.\n}}]")), expected);
    }
}
