//! Escapes and quotes text from a user or a guest, so that it is safe to print.

use std::ffi::OsStr;
use std::io::{self};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_base::abi::Errno;

/// Escapes whatever would move the cursor, start a terminal command or reorder the line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// As [`printable`], for a message that may quote any amount of input. A long one loses its middle,
/// since the cause comes last.
pub fn abridged(text: &str) -> String {
    const START: usize = 600;
    const END: usize = 400;
    if text.len() <= START + END {
        return printable(text);
    }
    let start = &text[..text.floor_char_boundary(START)];
    let end = &text[text.ceil_char_boundary(text.len() - END)..];
    let left_out = text.len() - start.len() - end.len();
    format!("{}[{left_out} more bytes]{}", printable(start), printable(end))
}

pub(crate) fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A word that a shell reads back as exactly `text`.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+:,=@%".contains(c);
    let text = text.as_ref();
    match text.to_str() {
        Some(word) if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        Some(word) if !word.contains(is_unsafe) => format!("'{}'", word.replace('\'', r"'\''")),
        _ => format!("$'{}'", text.as_bytes().escape_ascii()),
    }
}

/// The option that shows `host` at `guest`, ready to paste.
pub fn mount_option(option: &str, host: &Path, guest: &Path) -> String {
    let mut value = host.as_os_str().to_owned();
    if host != guest {
        value.push("::");
        value.push(guest);
    }
    format!("{option} {}", shell_word(value))
}

/// An error's description without its number, to follow a colon.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}

/// As [`reason`], for one of the kernel's errors.
pub fn errno_reason(error: Errno) -> String {
    reason(&io::Error::from_raw_os_error(error.raw().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_letters_are_not() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let shown = abridged(&format!("key {}\n is unknown", "é".repeat(100_000)));
        assert!(shown.starts_with("key éé") && shown.ends_with(r"éé\n is unknown"), "{shown}");
        assert!(shown.contains("é[199016 more bytes]é") && shown.len() < 1100, "{shown}");
    }

    #[test]
    fn shell_words_are_quoted_as_far_as_they_need() {
        assert_eq!(shell_word("/srv/é.txt"), "/srv/é.txt");
        assert_eq!(shell_word(""), "''");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shell_word(OsStr::from_bytes(b"a'\n\xff")), r"$'a\'\n\xff'");
    }
}
