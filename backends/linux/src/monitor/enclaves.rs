//! What the monitor does only for an [enclave host](crate::enclave_host).

use std::os::fd::AsFd;
use std::sync::mpsc::{self, SyncSender};
use std::{io, thread};

use clathra_protocol::monitor::{Answer, MAX_MESSAGE};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;

use crate::channel::Responder;
use crate::privilege::unprivileged;

/// Makes quotes, outside both the sandbox and the monitor's filter. What it is given is the
/// sandbox's, and may be anything.
pub type Quoter = Box<dyn FnMut(&[u8]) -> io::Result<Vec<u8>> + Send>;

/// How many requests may wait for the quoter.
const MOST_REQUESTS: usize = 16;
/// This leaves room in a message for the rest of a reply.
const LONGEST_QUOTE: usize = MAX_MESSAGE - 64;

pub struct Enclaves {
    /// The quoter's thread ends when this is dropped.
    quotes: Option<SyncSender<(Vec<u8>, Responder)>>,
}

impl Enclaves {
    /// Called before the monitor's filter is installed, which a thread would inherit.
    pub fn new(quoter: Option<Quoter>) -> io::Result<Self> {
        let Some(mut quoter) = quoter else { return Ok(Self { quotes: None }) };
        let (quotes, requests) = mpsc::sync_channel::<(Vec<u8>, Responder)>(MOST_REQUESTS);
        thread::Builder::new().spawn(move || {
            for (report, responder) in requests {
                responder.answer(match quoter(&report) {
                    Ok(quote) if quote.len() > LONGEST_QUOTE => Err(Errno::MSGSIZE),
                    Ok(quote) => Ok(Answer::Bytes(quote)),
                    Err(error) => Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)),
                });
            }
        })?;
        Ok(Self { quotes: Some(quotes) })
    }

    pub fn open_device(&self, responder: &Responder) {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        match unprivileged(|| open(c"/dev/sgx_enclave", flags, Mode::empty())) {
            Ok(device) => responder.answer_with(device.as_fd()),
            Err(error) => responder.answer(Err(error)),
        }
    }

    pub fn quote(&self, report: Vec<u8>, responder: &Responder) {
        let Some(quotes) = &self.quotes else { return responder.answer(Err(Errno::NODEV)) };
        if quotes.try_send((report, responder.clone())).is_err() {
            responder.answer(Err(Errno::AGAIN));
        }
    }
}
