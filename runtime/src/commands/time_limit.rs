//! `--timeout`, which counts from the start of the command.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clathra_manifest::error::Status;
use clathra_manifest::outcome;
use libos_base::policy::{Limit, Limits};

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Comes at the start, and again whenever more is known of the policy.
pub fn set(time: Option<Duration>, has_vault: bool) {
    let started = *STARTED;
    if let Some(deadline) = time.and_then(|time| started.checked_add(time)) {
        let error = outcome::exceeded(Limit::Time, Limits { time, ..Limits::default() });
        let status = Status::TimedOut as u8;
        clathra_linux::deadline::set(deadline, has_vault, status, &format!("{error}\n"));
    }
}
