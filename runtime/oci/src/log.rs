//! The `--log` file, from which a container engine reads errors and warnings.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use chrono::{DateTime, SecondsFormat};
use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::say;
use clathra_manifest::text::abridged;

use crate::errors::cannot;
use crate::options::LogFormat;

#[derive(Default)]
pub struct Log(Option<(File, LogFormat)>);

impl Log {
    pub fn open(path: Option<&Path>, format: LogFormat) -> Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        let file = File::options().create(true).append(true).mode(0o644).open(path);
        Ok(Self(Some((file.map_err(cannot(format!("open the log {path:?}")))?, format))))
    }

    /// Standard error may be a container's, so it is spared if there is a file.
    pub fn warn(&self, message: &str) {
        match self.0 {
            Some(_) => self.add("warning", message),
            None => say(format!("warning: {}", abridged(message))),
        }
    }

    /// Returns the status to exit with.
    pub fn fail(&self, error: &Error) -> u8 {
        self.add("error", &error.summary());
        say(error);
        error.status() as u8
    }

    fn add(&self, level: &str, message: &str) {
        let Some((file, format)) = &self.0 else { return };
        let time = now();
        let line = match format {
            LogFormat::Json => {
                format!("{}\n", serde_json::json!({"level": level, "msg": message, "time": time}))
            }
            LogFormat::Text => format!("time={time:?} level={level} msg={message:?}\n"),
        };
        // There is nowhere else to say that this has failed.
        let _ = (&*file).write_all(line.as_bytes());
    }
}

/// The time, as RFC 3339 writes it.
pub fn now() -> String {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let time = DateTime::from_timestamp(since.as_secs() as i64, since.subsec_nanos());
    time.unwrap_or_default().to_rfc3339_opts(SecondsFormat::Nanos, true)
}
