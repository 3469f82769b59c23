//! POSIX message queues in a checkpoint.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Cookie, OpenQueue, Registration, Shape, State};
use crate::abi::Result;
use crate::abi::signal::Signal;
use crate::checkpoint::{Attempt, Index, Loader, MALFORMED, Saver, at, require};
use crate::process::Pid;
use crate::sync::Mutex;

#[derive(Serialize, Deserialize)]
pub struct Queue {
    /// `None` once it has been unlinked.
    name: Option<Vec<u8>>,
    place: Index,
    capacity: usize,
    message_size: usize,
    creator: u32,
    /// In the order in which they will be taken, with their priorities.
    messages: Vec<(u32, Vec<u8>)>,
    /// With the process and the file that have asked for it.
    notice: Option<(Pid, Index, Notice)>,
}

#[derive(Serialize, Deserialize)]
enum Notice {
    Nothing,
    Signal(Signal, u64),
    Cookie(Index, [u8; 32]),
}

#[derive(Default)]
pub struct Made(Vec<Arc<super::Queue>>);

impl Made {
    pub fn open(&self, index: Index) -> Result<OpenQueue> {
        Ok(OpenQueue(at(&self.0, index)?.clone()))
    }
}

pub fn save_named(saver: &mut Saver<'_>) -> Attempt {
    let queues = saver.task.kernel.message_queues.0.lock().clone();
    queues.into_iter().try_for_each(|(name, queue)| save(saver, Some(name), &queue).map(drop))
}

pub fn save_open(saver: &mut Saver<'_>, OpenQueue(queue): &OpenQueue) -> Attempt<Index> {
    save(saver, None, queue)
}

fn save(saver: &mut Saver<'_>, name: Option<Vec<u8>>, queue: &Arc<super::Queue>) -> Attempt<Index> {
    saver.once(
        queue,
        |it| &mut it.queues,
        |saver| {
            let (place, state) = (saver.place(&queue.dentry)?, queue.state.lock());
            let file = state.registration.as_ref().and_then(|it| it.file.upgrade());
            let notice = state.registered().zip(file).map(|((process, notice), file)| {
                let notice = match notice {
                    super::Notice::Nothing => Notice::Nothing,
                    &super::Notice::Signal(signal, value) => Notice::Signal(signal, value),
                    super::Notice::Cookie(it) => Notice::Cookie(saver.file(&it.socket), it.bytes),
                };
                (process.pid, saver.file(&file), notice)
            });
            let messages =
                state.messages.iter().map(|((priority, _), text)| (priority.0, text.clone()));
            let (Shape { capacity, message_size }, creator) = (queue.shape, queue.creator);
            Ok(Queue {
                name,
                place,
                capacity,
                message_size,
                creator,
                messages: messages.collect(),
                notice,
            })
        },
    )
}

pub fn restore(loader: &mut Loader<'_>) -> Attempt {
    for saved in &loader.snapshot.queues {
        let shape = Shape { capacity: saved.capacity, message_size: saved.message_size };
        require(shape.fits(Shape::LARGEST))?;
        require(saved.messages.iter().all(|(_, text)| text.len() <= shape.message_size))?;
        let numbered = saved.messages.iter().zip(1..);
        let messages =
            numbered.map(|((priority, text), age)| ((Reverse(*priority), age), text.clone()));
        let state = State {
            messages: messages.collect(),
            sent: saved.messages.len() as u64,
            ..State::default()
        };
        let queue = Arc::new(super::Queue {
            dentry: loader.place(saved.place)?,
            shape,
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
        let Some((pid, file, notice)) = &saved.notice else { continue };
        loader.later(move |loader| {
            let file_at = |index| loader.file(index).ok_or(MALFORMED);
            let notice = match *notice {
                Notice::Nothing => super::Notice::Nothing,
                Notice::Signal(signal, value) => super::Notice::Signal(signal, value),
                Notice::Cookie(socket, bytes) => {
                    super::Notice::Cookie(Cookie::new(file_at(socket)?, bytes)?)
                }
            };
            let process = Arc::downgrade(&loader.task.kernel.process(*pid)?);
            let file = Arc::downgrade(&file_at(*file)?);
            queue.state.lock().registration = Some(Registration { process, file, notice });
            Ok(())
        });
    }
    Ok(())
}
