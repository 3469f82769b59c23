//! System V message queues, like Linux's `ipc/msg.c`.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Kind, Object, Registry, now};
use crate::abi::fs::Access;
use crate::abi::ipc::{GetFlags, MessageFlags, QueueStatus};
use crate::abi::{Errno, Result};
use crate::process::{Capability, Credentials, Task};
use crate::wait::unless_handled;

pub struct Queue {
    pub(super) messages: VecDeque<Message>,
    /// All but what the registry keeps.
    pub(super) status: QueueStatus,
}

pub struct Message {
    pub kind: i64,
    pub text: Vec<u8>,
}

/// Which message a receiver wants. Of several, it gets the oldest.
#[derive(Clone, Copy)]
pub enum Selector {
    Any,
    Of(i64),
    Except(i64),
    /// That of the lowest kind, up to this one.
    Lowest(i64),
}

impl Kind for Queue {
    const MOST: u32 = 32000;
}

impl Queue {
    /// `MSGMAX`
    pub const MESSAGE_SIZE: u32 = 8192;
    /// `MSGMNB`
    pub const CAPACITY: u32 = 16384;

    pub fn set_capacity(&mut self, who: &Credentials, capacity: u64) -> Result {
        if capacity > Self::CAPACITY.into() {
            who.require(Capability::SYS_RESOURCE)?;
        }
        self.status.capacity = capacity;
        Ok(())
    }

    /// Empty messages are limited too, by counting each against the capacity.
    fn has_room(&self, length: usize) -> bool {
        let QueueStatus { bytes, capacity, .. } = self.status;
        bytes + length as u64 <= capacity && (self.messages.len() as u64) < capacity
    }

    fn find(&self, selector: Selector) -> Option<usize> {
        let mut kinds = self.messages.iter().map(|message| message.kind);
        match selector {
            Selector::Any => kinds.next().map(|_| 0),
            Selector::Of(wanted) => kinds.position(|kind| kind == wanted),
            Selector::Except(unwanted) => kinds.position(|kind| kind != unwanted),
            Selector::Lowest(most) => {
                kinds.zip(0..).min().filter(|&(kind, _)| kind <= most).map(|(_, index)| index)
            }
        }
    }
}

impl Registry<Queue> {
    /// `msgget(2)`
    pub fn open_queue(&self, task: &Task, key: i32, flags: GetFlags) -> Result<i32> {
        let status = QueueStatus { capacity: Queue::CAPACITY.into(), ..QueueStatus::default() };
        self.open(task, (key, flags), |_| true, || Ok(Queue { messages: VecDeque::new(), status }))
    }
}

impl Object<Queue> {
    pub fn status(&self) -> Result<QueueStatus> {
        let state = self.lock()?;
        Ok(QueueStatus {
            permissions: state.permissions,
            changed: state.changed,
            messages: state.body.messages.len() as u64,
            ..state.body.status
        })
    }

    pub fn send(&self, task: &Task, mut message: Message, flags: MessageFlags) -> Result {
        self.transfer(task, Access::WRITE, flags, Errno::AGAIN, |queue| {
            if !queue.has_room(message.text.len()) {
                return None;
            }
            queue.status.bytes += message.text.len() as u64;
            (queue.status.sender, queue.status.sent) = (task.process.pid, now());
            let text = core::mem::take(&mut message.text);
            queue.messages.push_back(Message { kind: message.kind, text });
            Some(Ok(()))
        })
    }

    /// Takes a message, whose text is cut to `room` bytes if `flags` allow that.
    pub fn receive(
        &self,
        task: &Task,
        selector: Selector,
        room: usize,
        flags: MessageFlags,
    ) -> Result<Message> {
        self.transfer(task, Access::READ, flags, Errno::NOMSG, |queue| {
            let index = queue.find(selector)?;
            if queue.messages[index].text.len() > room && !flags.contains(MessageFlags::NOERROR) {
                return Some(Err(Errno::TOOBIG));
            }
            let mut message = queue.messages.remove(index)?;
            queue.status.bytes -= message.text.len() as u64;
            (queue.status.receiver, queue.status.received) = (task.process.pid, now());
            message.text.truncate(room);
            Some(Ok(message))
        })
    }

    /// `MSG_COPY`: the message at `index`, which stays in the queue.
    pub fn copy(&self, task: &Task, index: usize) -> Result<Message> {
        let state = self.lock_for(task, Access::READ)?;
        let Message { kind, text } = state.body.messages.get(index).ok_or(Errno::NOMSG)?;
        Ok(Message { kind: *kind, text: text.clone() })
    }

    /// Waits until `attempt` gives something; or, if `flags` forbid that, fails with `refusal`.
    fn transfer<T>(
        &self,
        task: &Task,
        access: Access,
        flags: MessageFlags,
        refusal: Errno,
        mut attempt: impl FnMut(&mut Queue) -> Option<Result<T>>,
    ) -> Result<T> {
        let check = || match self.lock_for(task, access) {
            Ok(mut state) => attempt(&mut state.body)
                .or(flags.contains(MessageFlags::NOWAIT).then_some(Err(refusal))),
            Err(error) => Some(Err(error)),
        };
        let value = task.wait_until(&self.changes, None, check).map_err(unless_handled)??;
        self.changes.notify_all();
        Ok(value)
    }
}
