//! Errands: what only a given thread can do, such as reading the memory of its address space.
//!
//! The thread runs them whenever it looks at its signals, and its guest notices nothing.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use super::{Task, Thread};
use crate::abi::{Errno, Result};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

type Errand = Box<dyn FnOnce() + Send>;

/// What a thread has been asked to do. `None` once it has ended.
pub struct Errands(Mutex<Option<Vec<Errand>>>);

impl Default for Errands {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Errands {
    /// For the thread itself.
    pub fn run(&self) {
        let due = self.0.lock().as_mut().map(core::mem::take);
        due.into_iter().flatten().for_each(|errand| errand());
    }

    fn add(&self, errand: Errand) -> Result {
        self.0.lock().as_mut().map(|errands| errands.push(errand)).ok_or(Errno::SRCH)
    }

    /// Gives up those that are waiting, and refuses later ones.
    pub(super) fn close(&self) {
        let abandoned = self.0.lock().take();
        drop(abandoned);
    }
}

struct Answer<T> {
    value: Mutex<Option<T>>,
    settled: AtomicBool,
    queue: WaitQueue,
}

/// Settles its answer when dropped, whether or not the errand has run.
struct Promise<T>(Arc<Answer<T>>);

impl<T> Promise<T> {
    fn keep(self, value: T) {
        *self.0.value.lock() = Some(value);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.settled.store(true, SeqCst);
        self.0.queue.notify_all();
    }
}

impl Thread {
    /// Has the thread run `work` soon. That may be under any lock, so it must take none.
    pub fn send_on_errand(&self, work: impl FnOnce() + Send + 'static) -> Result {
        self.errands.add(Box::new(work)).map(|()| self.alert())
    }
}

impl Task {
    /// Sends `thread` on an errand, and waits for the result. `ESRCH` if the thread ends first.
    pub fn delegate<T: Send + 'static>(
        &self,
        thread: &Thread,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let answer = Arc::new(Answer {
            value: Mutex::new(None),
            settled: false.into(),
            queue: WaitQueue::default(),
        });
        let promise = Promise(answer.clone());
        thread.send_on_errand(move || promise.keep(work()))?;
        self.wait_unless_killed(&answer.queue, || answer.settled.load(SeqCst));
        answer.value.lock().take().ok_or(Errno::SRCH)
    }
}
