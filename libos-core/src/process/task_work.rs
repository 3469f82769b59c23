//! Work that only a given thread can do, such as reading the memory of its address space. Linux's
//! counterpart is `kernel/task_work.c`.
//!
//! The thread runs it whenever it looks at its signals, and its guest notices nothing.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use super::{Task, Thread};
use crate::abi::{Errno, Result};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

type TaskWork = Box<dyn FnOnce() + Send>;

/// What a thread has been asked to do. `None` once it has ended.
pub struct TaskWorkQueue(Mutex<Option<Vec<TaskWork>>>);

impl Default for TaskWorkQueue {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl TaskWorkQueue {
    /// For the thread itself.
    pub fn run(&self) {
        let due = self.0.lock().as_mut().map(core::mem::take);
        due.into_iter().flatten().for_each(|task_work| task_work());
    }

    fn add(&self, task_work: TaskWork) -> Result {
        self.0.lock().as_mut().map(|task_works| task_works.push(task_work)).ok_or(Errno::SRCH)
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

/// Completes its [`Answer`] when dropped, whether or not the task work has run.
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
    pub fn add_task_work(&self, work: impl FnOnce() + Send + 'static) -> Result {
        self.task_works.add(Box::new(work)).map(|()| self.alert())
    }
}

impl Task {
    /// Has `thread` run task work, and waits for the result. `ESRCH` if the thread ends first.
    pub fn run_task_work<T: Send + 'static>(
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
        thread.add_task_work(move || promise.keep(work()))?;
        self.wait_unless_killed(&answer.queue, || answer.settled.load(SeqCst));
        answer.value.lock().take().ok_or(Errno::SRCH)
    }
}
