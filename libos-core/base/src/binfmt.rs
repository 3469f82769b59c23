//! Telling a program's format from its first bytes, as Linux's `binfmt_script` and `binfmt_misc`
//! do.

use crate::pal::ExecError;

/// How much of a `#!` line counts.
const SCRIPT_LINE: usize = 256;

/// The interpreter and its one optional argument, from what follows `#!`.
pub fn parse_script(text: &[u8]) -> Result<(&[u8], Option<&[u8]>), ExecError> {
    fn blank(byte: &u8) -> bool {
        matches!(byte, b' ' | b'\t')
    }
    fn trim(text: &[u8]) -> &[u8] {
        let text = &text[text.iter().take_while(|byte| blank(byte)).count()..];
        &text[..text.len() - text.iter().rev().take_while(|byte| blank(byte)).count()]
    }
    let text = &text[..text.len().min(SCRIPT_LINE - 3)];
    let end = text.iter().position(|&byte| matches!(byte, b'\n' | 0));
    let line = trim(&text[..end.unwrap_or(text.len())]);
    let cut = end.is_none() && text.len() == SCRIPT_LINE - 3;
    match line.iter().position(blank) {
        Some(gap) => Ok((&line[..gap], Some(trim(&line[gap..])))),
        None if line.is_empty() => Err(ExecError::flawed("names no interpreter after #!")),
        None if cut => Err(ExecError::flawed("has too long a #! line")),
        None => Ok((line, None)),
    }
}

/// Whether a file that starts so is WebAssembly, in binary or as text. A shell script with no `#!`
/// may start with a parenthesis too, but never with one of these.
pub fn is_wasm(head: &[u8]) -> bool {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let form = text.strip_prefix(b"(").map(<[u8]>::trim_ascii_start).unwrap_or_default();
    let is_keyword = |word: &[u8]| {
        form.strip_prefix(word)
            .is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
    };
    head.starts_with(b"\0asm")
        || text.starts_with(b";;")
        || form.starts_with(b";")
        || is_keyword(b"module")
        || is_keyword(b"component")
}

/// Whether a file that starts so is the output of `wasmtime compile`, an ELF file with an `EI_OSABI`
/// of its own.
pub fn is_precompiled(head: &[u8]) -> bool {
    matches!(head, [0x7f, b'E', b'L', b'F', _, _, _, 200, ..])
}

#[cfg(test)]
mod tests {
    use super::{is_wasm, parse_script};

    #[test]
    fn wasm_text_is_told_from_shell_text() {
        for wasm in ["(module)", "\u{feff}\r\n( module\n", ";; hello", "(; a ;)", "\0asm\x01"] {
            assert!(is_wasm(wasm.as_bytes()), "{wasm:?}");
        }
        for shell in ["(cd /; ls)", "(modules list)", "echo", ""] {
            assert!(!is_wasm(shell.as_bytes()), "{shell:?}");
        }
    }

    #[test]
    fn a_script_line_has_at_most_one_argument() {
        let expected = (&b"/bin/sh"[..], Some(&b"-e  -u"[..]));
        assert_eq!(parse_script(b" /bin/sh\t-e  -u \necho").ok(), Some(expected));
        assert_eq!(parse_script(b"/bin/sh").ok(), Some((&b"/bin/sh"[..], None)));
        assert!(parse_script(b"  \n/bin/sh").is_err());
        assert!(parse_script(&[b'x'; 300]).is_err());
    }
}
