//! The strings that say something about a program's needs.

use crate::elf::{Image, Name};

const MAX_LENGTH: u64 = 256;

pub enum Text {
    PseudoFile(String),
    /// The name of a shared library, which the program may load.
    Library(String),
    /// In a loader, a name that it may look up, as glibc's does `malloc`.
    Symbol(Name),
}

impl Text {
    /// The string at `address`. `next` is the next address that the file refers to.
    pub fn at(image: &Image, address: u64, next: u64, is_loader: bool) -> Option<Self> {
        let bytes = image.bytes(&(address..address + MAX_LENGTH));
        let is_path = [&b"/proc"[..], b"/sys", b"/dev"].iter().any(|top| bytes.starts_with(top));
        if !(is_path || bytes.starts_with(b"lib") || is_loader) {
            return None;
        }
        let is_plain = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/%._-+*".contains(byte);
        let plain = &bytes[..bytes.iter().take_while(is_plain).count()];
        // Go and Rust put nothing between their strings. In C, another may be the tail of this one.
        let follows_text = image.bytes_at(address - 1).first().is_some_and(u8::is_ascii_graphic);
        let is_terminated = bytes.get(plain.len()) == Some(&0);
        let room = if is_terminated && !follows_text { MAX_LENGTH } else { next - address };
        let text = str::from_utf8(&plain[..plain.len().min(room as usize)]).ok()?;
        // What goes on with other characters is a message.
        if text.len() as u64 != room && !is_terminated {
            return None;
        }

        if ["/proc/", "/sys/", "/dev/"].iter().any(|top| format!("{text}/").starts_with(top)) {
            Some(Self::PseudoFile(text.into()))
        } else if text.starts_with("lib")
            && text.contains(".so")
            && !text.ends_with('.')
            && !is_loader
        {
            Some(Self::Library(text.into()))
        } else {
            is_loader.then(|| Self::Symbol(Name::new(text.as_bytes())))
        }
    }
}
