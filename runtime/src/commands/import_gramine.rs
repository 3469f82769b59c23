//! `clathra import-gramine`

use std::process::ExitCode;

use crate::arguments::ImportOptions;
use crate::error::{Error, Result};
use crate::gramine::{self, Conversion};
use crate::manifest::{self, Remarks};
use crate::pinning::{locate_writable, replace};
use crate::plan::Plan;
use crate::text::{printable, say};

pub fn import_gramine(options: ImportOptions) -> Result<ExitCode> {
    let ImportOptions { file, definitions, output } = options;
    let (directory, output) = locate_writable(&output)?;
    if file.canonicalize().is_ok_and(|file| file == output) {
        return Err(Error::new(format!("the output would replace {file:?}")));
    }
    let Conversion { request, notes } = gramine::convert(&file, &definitions, &directory)?;
    let mut heading =
        vec![format!("Converted from {file:?} by `clathra import-gramine`."), "".into()];
    heading.extend(notes.iter().cloned());
    let text = manifest::write(&request, &Remarks { heading, ..Remarks::default() })?;
    replace(&output, text.as_bytes())?;

    notes.iter().for_each(|note| say(printable(note)));
    // A program is often built after its manifest, so this is no reason to withhold one.
    if let Err(error) = manifest::parse(&output, text.as_bytes()).and_then(|it| Plan::new(&it)) {
        say(format!("warning: it will not run yet: {}", printable(error.message())));
    }
    Ok(ExitCode::SUCCESS)
}
