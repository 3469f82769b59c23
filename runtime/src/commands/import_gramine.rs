//! `clathra import-gramine`

use std::process::ExitCode;

use clathra_gramine::{Conversion, convert};
use clathra_linux::Namespaces;
use clathra_manifest::Comments;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::files::{locate_writable, replace};
use clathra_manifest::output::say;
use clathra_manifest::text::abridged;

use super::check::warn_if_unrunnable;
use crate::arguments::ImportOptions;

pub fn import_gramine(options: ImportOptions) -> Result<ExitCode> {
    let ImportOptions { file, definitions, output } = options;
    let (directory, output) = locate_writable(&output)?;
    if file.canonicalize().is_ok_and(|file| file == output) {
        return Err(Error::new(format!("the output would replace {file:?}")));
    }
    let has_namespaces = matches!(clathra_linux::probe().namespaces, Namespaces::Available);
    let Conversion { request, notes } = convert(&file, &definitions, &directory, has_namespaces)?;
    let mut heading =
        vec![format!("Converted from {file:?} by `clathra import-gramine`."), "".into()];
    heading.extend(notes.iter().cloned());
    let text = clathra_manifest::write(&request, &Comments { heading, ..Comments::default() })?;
    replace(&output, text.as_bytes())?;

    notes.iter().for_each(|note| say(abridged(note)));
    warn_if_unrunnable(&output);
    Ok(ExitCode::SUCCESS)
}
