//! System V IPC: message queues, semaphores and shared memory. Keys are private to the sandbox.
//!
//! `Registry::table` is locked before any `Object::state`.

mod memory;
mod queues;
mod registry;
pub mod saved;
mod semaphores;

pub use memory::Segment;
pub use queues::{Message, Queue, Selector};
pub use registry::{Kind, Object, Registry};
pub use semaphores::Set;

#[derive(Default)]
pub struct SystemV {
    pub queues: Registry<Queue>,
    pub sets: Registry<Set>,
    pub segments: Registry<Segment>,
}

/// The time that objects are stamped with.
fn now() -> i64 {
    crate::time::timestamp().seconds
}
