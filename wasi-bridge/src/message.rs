//! Escapes and truncates untrusted text, from a wasm file or a client, for one line of a message.

use std::fmt::Display;

/// About how many bytes of it are shown.
const LENGTH: usize = 300;

/// The start of `text`, with its control characters escaped.
pub fn brief(text: impl Display) -> String {
    let (text, mut shown) = (text.to_string(), String::new());
    for character in text.chars() {
        match character {
            _ if shown.len() >= LENGTH => return shown + "...",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// The start of a name, in quotes.
pub fn quoted(name: &str) -> String {
    brief(format_args!("{name:?}"))
}

/// The name of an entry of the environment. Its value may be a secret.
pub fn variable_name(entry: &[u8]) -> String {
    String::from_utf8_lossy(entry.split(|&byte| byte == b'=').next().unwrap_or_default()).into()
}
