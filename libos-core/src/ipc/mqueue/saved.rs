//! POSIX message queues in a checkpoint.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Cookie, OpenQueue, QueueLimits, Registration, State};
use crate::abi::Result;
use crate::abi::signal::Signal;
use crate::checkpoint::{CheckpointResult, Index, Loader, MALFORMED, Saver, at, require};
use crate::process::Pid;
use crate::sync::Mutex;

#[derive(Serialize, Deserialize)]
pub struct Queue {
    /// `None` once it has been unlinked.
    name: Option<Vec<u8>>,
    dentry_index: Index,
    capacity: usize,
    message_size: usize,
    creator: u32,
    /// In the order in which they will be taken, with their priorities.
    messages: Vec<(u32, Vec<u8>)>,
    /// With the process and the file that have asked for it.
    notification: Option<(Pid, Index, Notification)>,
}

#[derive(Serialize, Deserialize)]
enum Notification {
    Nothing,
    Signal(Signal, u64),
    Cookie(Index, [u8; 32]),
}

#[derive(Default)]
pub struct Restored(Vec<Arc<super::Queue>>);

impl Restored {
    pub fn open(&self, index: Index) -> Result<OpenQueue> {
        Ok(OpenQueue(at(&self.0, index)?.clone()))
    }
}

pub fn save_named(saver: &mut Saver<'_>) -> CheckpointResult {
    let queues = saver.task.kernel.message_queues.0.lock().clone();
    queues.into_iter().try_for_each(|(name, queue)| save(saver, Some(name), &queue).map(drop))
}

pub fn save_open(saver: &mut Saver<'_>, OpenQueue(queue): &OpenQueue) -> CheckpointResult<Index> {
    save(saver, None, queue)
}

fn save(
    saver: &mut Saver<'_>,
    name: Option<Vec<u8>>,
    queue: &Arc<super::Queue>,
) -> CheckpointResult<Index> {
    saver.once(
        queue,
        |it| &mut it.queues,
        |saver| {
            let (dentry_index, state) = (saver.dentry(&queue.dentry)?, queue.state.lock());
            let file = state.registration.as_ref().and_then(|it| it.file.upgrade());
            let notification =
                state.registered().zip(file).map(|((process, notification), file)| {
                    let notification = match notification {
                        super::Notification::Nothing => Notification::Nothing,
                        &super::Notification::Signal(signal, value) => {
                            Notification::Signal(signal, value)
                        }
                        super::Notification::Cookie(it) => {
                            Notification::Cookie(saver.file(&it.socket), it.bytes)
                        }
                    };
                    (process.pid, saver.file(&file), notification)
                });
            let messages =
                state.messages.iter().map(|((priority, _), text)| (priority.0, text.clone()));
            let (QueueLimits { capacity, message_size }, creator) = (queue.limits, queue.creator);
            Ok(Queue {
                name,
                dentry_index,
                capacity,
                message_size,
                creator,
                messages: messages.collect(),
                notification,
            })
        },
    )
}

pub fn restore(loader: &mut Loader<'_>) -> CheckpointResult {
    for saved in &loader.snapshot.queues {
        let limits = QueueLimits { capacity: saved.capacity, message_size: saved.message_size };
        require(limits.fits(QueueLimits::LARGEST))?;
        require(saved.messages.iter().all(|(_, text)| text.len() <= limits.message_size))?;
        let numbered = saved.messages.iter().zip(1..);
        let messages =
            numbered.map(|((priority, text), age)| ((Reverse(*priority), age), text.clone()));
        let state = State {
            messages: messages.collect(),
            sent: saved.messages.len() as u64,
            ..State::default()
        };
        let queue = Arc::new(super::Queue {
            dentry: loader.dentry(saved.dentry_index)?,
            limits,
            creator: saved.creator,
            state: Mutex::new(state),
            changes: Default::default(),
        });
        match &saved.name {
            Some(name) => {
                drop(loader.task.kernel.message_queues.0.lock().insert(name.clone(), queue.clone()))
            }
            None => queue.dentry.mark_removed(),
        }
        loader.queues.0.push(queue.clone());
        let Some((pid, file, notification)) = &saved.notification else { continue };
        loader.later(move |loader| {
            let file_at = |index| loader.file(index).ok_or(MALFORMED);
            let notification = match *notification {
                Notification::Nothing => super::Notification::Nothing,
                Notification::Signal(signal, value) => super::Notification::Signal(signal, value),
                Notification::Cookie(socket, bytes) => {
                    super::Notification::Cookie(Cookie::new(file_at(socket)?, bytes)?)
                }
            };
            let process = Arc::downgrade(&loader.task.kernel.process(*pid)?);
            let file = Arc::downgrade(&file_at(*file)?);
            queue.state.lock().registration = Some(Registration { process, file, notification });
            Ok(())
        });
    }
    Ok(())
}
