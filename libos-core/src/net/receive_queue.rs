//! A socket's receive queue, like Linux's `sk_receive_queue`. It holds bytes in runs, each of which
//! has [`AncillaryData`], as an `sk_buff` does.
//!
//! A run is one message, or as much of a stream as came from one sender with nothing attached.

use alloc::collections::VecDeque;

use super::unix::ScmRights;
use super::{AncillaryData, Incoming};
use crate::abi::net::MessageFlags;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::ipc::ring::Ring;

/// What each run counts for beside its bytes, so that empty ones cannot pile up without end.
const RUN_COST: usize = 256;

#[derive(Default)]
pub struct ReceiveQueue {
    pub(super) bytes: Ring,
    pub(super) runs: VecDeque<Run>,
    /// How many bytes come before the urgent one, which is a run of its own.
    pub(super) mark: Option<usize>,
    /// The urgent byte has been received out of band.
    pub(super) urgent_taken: bool,
}

/// The counterpart of an `sk_buff`, but for its bytes.
pub(super) struct Run {
    pub(super) length: usize,
    pub(super) ancillary: AncillaryData,
}

/// How a socket reads a stream.
#[derive(Clone, Copy)]
pub struct ReadMode {
    pub flags: MessageFlags,
    /// `SO_OOBINLINE`
    pub urgent_inline: bool,
    /// `SO_PASSCRED`: bytes from different senders are never read together.
    pub by_sender: bool,
}

impl ReceiveQueue {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// How much of its socket's buffer this takes up.
    pub fn cost(&self) -> usize {
        self.bytes.len() + self.runs.len() * RUN_COST
    }

    pub fn first_length(&self) -> usize {
        self.runs.front().map_or(0, |run| run.length)
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &ScmRights> {
        self.runs.iter().filter_map(|run| run.ancillary.scm_rights.as_deref())
    }

    /// Takes all of `from` as one message, or none of it.
    pub fn push_message(
        &mut self,
        from: &mut Source<'_>,
        ancillary: AncillaryData,
    ) -> Result<usize> {
        let (before, length) = (self.bytes.len(), from.remaining());
        if self.bytes.push(from, length)? < length {
            self.bytes.truncate(before);
            return Err(Errno::FAULT);
        }
        self.runs.push_back(Run { length, ancillary });
        Ok(length)
    }

    /// The first message, of which what does not fit is lost.
    pub fn take_message(&mut self, into: &mut Sink<'_>, flags: MessageFlags) -> Result<Incoming> {
        let Run { length, ancillary } = self.runs.front().ok_or(Errno::AGAIN)?;
        let wanted = into.remaining().min(*length);
        if self.bytes.peek(into, 0, wanted)? < wanted {
            return Err(Errno::FAULT);
        }
        let message =
            Incoming { count: wanted, lost: length - wanted, ancillary: ancillary.clone() };
        if !flags.contains(MessageFlags::PEEK) {
            self.bytes.discard(*length);
            self.runs.pop_front();
        }
        Ok(message)
    }

    /// Takes at most `limit` bytes of a stream. If `urgent`, the last byte of `from` is.
    pub fn push_stream(
        &mut self,
        from: &mut Source<'_>,
        limit: usize,
        ancillary: &AncillaryData,
        urgent: bool,
    ) -> Result<usize> {
        let after_mark = self.mark.is_some_and(|mark| mark + 1 == self.bytes.len());
        let count = self.bytes.push(from, limit)?;
        let marks = urgent && count > 0 && from.remaining() == 0;
        let length = count - usize::from(marks);
        let is_plain =
            |other: &AncillaryData| other.scm_rights.is_none() && other.sender == ancillary.sender;
        match self.runs.back_mut() {
            _ if length == 0 => {}
            Some(last) if !after_mark && is_plain(&last.ancillary) && is_plain(ancillary) => {
                last.length += length;
            }
            _ => self.runs.push_back(Run { length, ancillary: ancillary.clone() }),
        }
        if marks {
            let ancillary = AncillaryData { scm_rights: None, ..ancillary.clone() };
            self.runs.push_back(Run { length: 1, ancillary });
            (self.mark, self.urgent_taken) = (Some(self.bytes.len() - 1), false);
        }
        Ok(count)
    }

    /// Reads a stream up to the urgent byte, or to the end of a run that has an `SCM_RIGHTS`
    /// message.
    pub fn take_stream(&mut self, into: &mut Sink<'_>, reading: ReadMode) -> Result<Incoming> {
        let skipped = usize::from(self.is_at_mark() && !reading.urgent_inline);
        let first = self.runs.get(skipped).ok_or(Errno::AGAIN)?;
        let mut ancillary = first.ancillary.clone();
        let mut end = skipped;
        for run in self.runs.iter().skip(skipped) {
            let is_apart = end > skipped && self.mark == Some(end)
                || reading.by_sender && run.ancillary.sender != ancillary.sender;
            if is_apart || end - skipped >= into.remaining() {
                break;
            }
            end += run.length;
            if run.ancillary.scm_rights.is_some() {
                break;
            }
        }
        let count = if reading.flags.contains(MessageFlags::TRUNC) {
            into.remaining().min(end - skipped)
        } else {
            self.bytes.peek(into, skipped, end - skipped)?
        };
        ancillary.scm_rights =
            self.last_run_within(skipped + count).and_then(|run| run.scm_rights.clone());
        if !reading.flags.contains(MessageFlags::PEEK) {
            self.consume(skipped + count);
        }
        Ok(Incoming { count, lost: 0, ancillary })
    }

    fn last_run_within(&self, count: usize) -> Option<&AncillaryData> {
        let mut start = 0;
        let begun = self.runs.iter().take_while(|run| {
            start += run.length;
            start - run.length < count
        });
        begun.last().map(|run| &run.ancillary)
    }

    fn consume(&mut self, mut count: usize) {
        self.bytes.discard(count);
        self.mark = self.mark.and_then(|mark| mark.checked_sub(count));
        while let Some(run) = self.runs.pop_front_if(|run| run.length <= count) {
            count -= run.length;
        }
        if let Some(run) = self.runs.front_mut().filter(|_| count > 0) {
            run.length -= count;
            run.ancillary.scm_rights = None;
        }
    }

    /// `MSG_OOB`
    pub fn take_urgent(&mut self, into: &mut Sink<'_>, reading: ReadMode) -> Result<Incoming> {
        let mark = self.mark.filter(|_| !self.urgent_taken && !reading.urgent_inline);
        let count = self.bytes.peek(into, mark.ok_or(Errno::INVAL)?, 1)?;
        self.urgent_taken = !reading.flags.contains(MessageFlags::PEEK);
        Ok(Incoming::of(count))
    }

    pub fn has_urgent(&self) -> bool {
        self.mark.is_some() && !self.urgent_taken
    }

    pub fn is_at_mark(&self) -> bool {
        self.mark == Some(0)
    }

    /// Whether an ordinary read would find anything.
    pub fn is_readable(&self, urgent_inline: bool) -> bool {
        self.runs.len() > usize::from(self.is_at_mark() && !urgent_inline)
    }
}
