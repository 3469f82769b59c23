//! Rewords serde's errors in manifest terms, and suggests the nearest known name.

use crate::error::Error;

/// No known name is near a longer one, and comparing costs time.
const MAX_TYPO: usize = 64;

pub fn reword(message: &str) -> Error {
    unknown(message, "unknown field `", "key")
        .or_else(|| unknown(message, "unknown variant `", "kind"))
        .unwrap_or_else(|| {
            let message = message.replacen("missing field", "missing key", 1);
            let message = message.replace("a nonzero u32", "a whole number above zero");
            let message = message.replace("expected u16", "expected a whole number up to 65535");
            Error::new(message.replace("expected a sequence", "expected an array"))
        })
}

/// Reads "unknown field `x`, expected one of `a`, `b`", which serde gives only as text.
fn unknown(message: &str, opening: &str, noun: &str) -> Option<Error> {
    let (name, expected) = message.strip_prefix(opening)?.rsplit_once("`, expected ")?;
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let typed = name.chars().take(MAX_TYPO).collect::<String>().to_lowercase();
    let nearest = known.iter().min_by_key(|known| strsim::osa_distance(&typed, known))?;
    let help = format!("the nearest known {noun} is `{nearest}`, of: {}", known.join(", "));
    Some(Error::new(format!("unknown {noun} `{name}`")).help(help))
}
