//! Turns the arguments of a build for Linux into clang's for wasm.
//!
//! A wasm program is always linked statically, so what concerns only ELF's dynamic linking or the
//! layout of its segments is left out.

use std::ffi::OsString;

use clathra_manifest::error::{Error, Result};

const NO_EFFECT: &[&str] = &[
    "-fPIC",
    "-fpic",
    "-fPIE",
    "-fpie",
    "-pie",
    "-no-pie",
    "-static-pie",
    "-static-libgcc",
    "-rdynamic",
    "-fno-plt",
    "-fstack-clash-protection",
    "-fcf-protection",
];

/// The linker's options, without their dashes.
const LINKER_FLAGS: &[&str] = &[
    "E",
    "export-dynamic",
    "as-needed",
    "no-as-needed",
    "start-group",
    "end-group",
    "(",
    ")",
    "Bsymbolic",
    "Bsymbolic-functions",
    "Bstatic",
    "Bdynamic",
    "no-undefined",
    "sort-common",
    "warn-common",
    "eh-frame-hdr",
    "enable-new-dtags",
    "disable-new-dtags",
];
/// Those that take a value, after `=` or as the next word.
const LINKER_OPTIONS: &[&str] =
    &["rpath", "rpath-link", "R", "hash-style", "version-script", "dynamic-list"];

pub fn for_clang(args: Vec<OsString>) -> Result<Vec<OsString>> {
    let (mut kept, mut linker) = (Vec::new(), LinkerFilter::default());
    for argument in args {
        match argument.to_str().unwrap_or_default() {
            "-shared" => {
                return Err(Error::new("a wasm program cannot load a shared library")
                    .help("build a static one: most configure scripts take --disable-shared"));
            }
            // libtool asks this, and then knows that the linker makes no shared libraries.
            "-print-prog-name=ld" => kept.push("-print-prog-name=wasm-ld".into()),
            word if NO_EFFECT.contains(&word.split_once('=').map_or(word, |it| it.0)) => {}
            word if word.starts_with("-Wl,") => {
                let words: Vec<_> =
                    word.split(',').skip(1).flat_map(|it| linker.pass(it)).collect();
                kept.extend((!words.is_empty()).then(|| format!("-Wl,{}", words.join(",")).into()));
            }
            _ => kept.push(argument),
        }
    }
    Ok(kept)
}

/// What the next of the linker's words is.
#[derive(Default)]
enum LinkerFilter {
    #[default]
    Option,
    DroppedValue,
    /// It follows `-z`.
    Keyword,
}

impl LinkerFilter {
    /// The words that replace `word`.
    fn pass<'a>(&mut self, word: &'a str) -> Vec<&'a str> {
        let name = word.trim_start_matches('-');
        match std::mem::take(self) {
            Self::Keyword if word.starts_with("stack-size=") || word == "muldefs" => {
                return vec!["-z", word];
            }
            Self::Keyword | Self::DroppedValue => {}
            Self::Option if name == word => return vec![word],
            Self::Option if name == "z" => *self = Self::Keyword,
            Self::Option if LINKER_OPTIONS.contains(&name) => *self = Self::DroppedValue,
            Self::Option if LINKER_FLAGS.contains(&name) => {}
            Self::Option
                if name.split_once('=').is_some_and(|it| LINKER_OPTIONS.contains(&it.0)) => {}
            Self::Option => return vec![word],
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::for_clang;

    fn translated(line: &str) -> String {
        let args = for_clang(line.split(' ').map(Into::into).collect()).unwrap();
        args.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn what_only_elf_has_is_left_out() {
        assert_eq!(translated("-fPIC a.c -Wl,-E -fcf-protection=full -lm"), "a.c -lm");
        assert_eq!(
            translated("-Wl,-z,relro,--gc-sections -Wl,-rpath -Wl,/lib a.o"),
            "-Wl,--gc-sections a.o"
        );
        assert_eq!(
            translated("-Wl,--rpath=/lib,E -Wl,-z -Wl,stack-size=64"),
            "-Wl,E -Wl,-z,stack-size=64"
        );
    }
}
