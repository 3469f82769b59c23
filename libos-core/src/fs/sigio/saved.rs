//! A file's owner (`F_SETOWN`), in a checkpoint.

use serde::{Deserialize, Serialize};

use super::{Recipient, Settings};
use crate::abi::fs::Fd;
use crate::abi::signal::Signal;
use crate::fs::File;
use crate::process::Task;
use crate::process::saved::Credentials;

#[derive(Serialize, Deserialize)]
pub struct Owner {
    recipient: Recipient,
    credentials: Credentials,
    signal: Option<Signal>,
    fd: i32,
}

impl Owner {
    pub fn save(file: &File) -> Option<Self> {
        let Settings { recipient, credentials, signal, fd } =
            file.sigio.existing_sender()?.settings.lock().clone();
        Some(Self { recipient, credentials: Credentials::save(&credentials), signal, fd: fd.0 })
    }

    pub fn restore(&self, task: &Task, file: &File) {
        let &Self { recipient, signal, fd, .. } = self;
        let settings =
            Settings { recipient, credentials: self.credentials.restore(), signal, fd: Fd(fd) };
        *file.sigio.sender(task).settings.lock() = settings;
        file.renew_async(task);
    }
}
