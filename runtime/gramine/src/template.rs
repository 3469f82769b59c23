//! Renders a template as `gramine-manifest` does, and remembers where each part of the text is from.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use clathra_manifest::error::{Document, Error, Location, Result};
use clathra_manifest::text::reason;
use clathra_manifest::to_text;
use minijinja::{Environment, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior, Value};

use crate::globals;
use crate::limits::{FUEL, MAX_BYTES};

const MAX_RECURSION: usize = 100;

pub struct Rendered {
    pub text: String,
    template: Arc<Document>,
    origins: Vec<OutputSpan>,
}

impl Rendered {
    /// Each of `definitions` is `KEY=VALUE`, or a `KEY` that is true.
    pub fn new(file: &Path, definitions: &[String]) -> Result<Self> {
        let template = Arc::new(Document { name: file.display().to_string(), text: read(file)? });
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(MAX_RECURSION);
        // Without this, an error does not know the name that was undefined.
        environment.set_debug(true);
        globals::add_to(&mut environment);
        let variables = Value::from_pairs(definitions.iter().map(|it| match it.split_once('=') {
            Some((key, value)) => (key, Value::from(value)),
            None => (it.as_str(), Value::from(true)),
        }));
        let parsed = environment.template_from_str(&template.text);
        let rendered = parsed.and_then(|parsed| parsed.render_with_spans(variables));
        let (text, origins) = rendered.map_err(|error| describe(&error, &template))?;
        if text.len() > MAX_BYTES {
            return Err(Error::new(format!("{file:?} gives more than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(Self { text, template: Arc::clone(&template), origins })
    }

    /// The place in the template that gave this part of the text.
    pub fn locate(&self, span: Range<usize>) -> Option<Location> {
        let origin = self.origins.iter().rfind(|it| it.output_range().start <= span.start)?;
        let (output, source) = (origin.output_range(), origin.source_range());
        let shifted = |at: usize| source.end.min(source.start + (at - output.start));
        let span = match origin.kind() {
            OutputSpanKind::Expression => source.clone(),
            _ => shifted(span.start)..shifted(span.end),
        };
        self.template.text.get(span.clone())?;
        Some(Location { document: Arc::clone(&self.template), span })
    }
}

fn read(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(format!("cannot read {file:?}: {}", reason(&error))))?;
    to_text(file, &bytes, MAX_BYTES as u64)
}

fn describe(error: &minijinja::Error, template: &Arc<Document>) -> Error {
    let detail = error.detail().map_or_else(|| error.kind().to_string(), Into::into);
    let described = match error.kind() {
        ErrorKind::UndefinedError => {
            let name = detail.split('`').nth(1).unwrap_or("KEY");
            let help = match name.split_once(['.', '[']) {
                None => Some(format!("give it a value with -D {name}=VALUE")),
                Some(("env", _)) => {
                    Some("set that variable, or use `env.get(NAME, DEFAULT)`".into())
                }
                Some(_) => None,
            };
            Error::new(format!("unknown template variable: {detail}")).maybe_help(help)
        }
        ErrorKind::OutOfFuel => Error::new("the template takes too many steps, or too much memory"),
        _ => Error::new(format!("in the template: {detail}")),
    };
    described.at(error.range().map(|span| Location { document: Arc::clone(template), span }))
}
