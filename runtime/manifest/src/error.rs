//! Clathra's error type: what happened, where, and what to do.

use std::fmt;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::text::{abridged, printable};

pub type Result<T> = std::result::Result<T, Error>;

/// The exit statuses that are not the guest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    TimedOut = 124,
    Failed = 125,
    CannotRun = 126,
    NotFound = 127,
    /// As if by `SIGABRT`.
    Aborted = 134,
    /// As if by `SIGKILL`.
    Killed = 137,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// A file that errors can quote.
#[derive(Debug)]
pub struct Document {
    pub name: String,
    pub text: String,
}

/// A stretch of a document, in bytes.
#[derive(Clone, Debug)]
pub struct Location {
    pub document: Arc<Document>,
    pub span: Range<usize>,
}

#[derive(Debug)]
pub struct Error {
    status: Status,
    message: String,
    location: Option<Location>,
    items: Vec<String>,
    help: Option<String>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        let (location, items, help) = Default::default();
        Self { status: Status::Failed, message: message.into(), location, items, help }
    }

    pub fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    pub fn at(self, location: impl Into<Option<Location>>) -> Self {
        Self { location: location.into(), ..self }
    }

    /// Adds a line under the message for each of `items`.
    pub fn list(self, items: Vec<String>) -> Self {
        Self { items, ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        self.maybe_help(Some(help))
    }

    pub fn maybe_help(self, help: Option<impl Into<String>>) -> Self {
        Self { help: help.map(Into::into), ..self }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// The message and its help, on one line.
    pub fn summary(&self) -> String {
        let help = self.help.iter().map(|help| format!("; {help}"));
        abridged(&help.fold(self.message.clone(), |line, help| line + &help))
    }

    pub fn status(&self) -> Status {
        self.status
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snippet = self.location.as_ref().map(|Location { document, span }| {
            // The renderer lets C1 controls through. Their stand-in is as long, so spans hold.
            Snippet::source(document.text.replace(|c| matches!(c, '\u{80}'..='\u{9f}'), "¿"))
                .path(printable(&document.name))
                .annotation(AnnotationKind::Primary.span(span.clone()))
        });
        let title = Level::ERROR.primary_title(printable(&self.message));
        let text = Renderer::plain().render(&[Group::with_title(title).elements(snippet)]);
        // The renderer cuts a line of the document by its width, and some characters have none.
        f.write_str(&text.split('\n').map(abridged).collect::<Vec<_>>().join("\n"))?;
        self.items.iter().try_for_each(|item| write!(f, "\n    {}", abridged(item)))?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {}", abridged(help)))
    }
}
