//! System V objects in a checkpoint. They keep their IDs.

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::semaphores::Semaphore;
use super::{Kind, Message, Registry};
use crate::abi::Errno;
use crate::abi::ipc::{Permissions, QueueStatus, SegmentStatus};
use crate::checkpoint::{CheckpointResult, Index, Loader, Raw, Saver, require};
use crate::process::Pid;

#[derive(Default, Serialize, Deserialize)]
pub struct SystemV {
    queues: Vec<Object<Queue>>,
    sets: Vec<Object<Set>>,
    segments: Vec<Object<Segment>>,
}

#[derive(Serialize, Deserialize)]
struct Object<T> {
    id: i32,
    permissions: Raw<Permissions>,
    changed: i64,
    body: T,
}

#[derive(Serialize, Deserialize)]
struct Queue {
    status: Raw<QueueStatus>,
    messages: Vec<(i64, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
struct Set {
    /// Each with its last user.
    values: Vec<(u16, Pid)>,
    adjustments: Vec<((Pid, u16), i16)>,
    operated: i64,
}

#[derive(Serialize, Deserialize)]
struct Segment {
    status: Raw<SegmentStatus>,
    dentry_index: Index,
    is_removed: bool,
}

impl<T: Kind> Registry<T> {
    fn save<R>(
        &self,
        mut body: impl FnMut(&T) -> CheckpointResult<R>,
    ) -> CheckpointResult<Vec<Object<R>>> {
        let save = |object: &Arc<super::Object<T>>| {
            let (id, state) = (object.id, object.lock()?);
            let (permissions, changed) = (Raw(state.permissions), state.changed);
            Ok(Object { id, permissions, changed, body: body(&state.body)? })
        };
        self.all().iter().map(save).collect()
    }

    /// `body` also says whether the object has outlived `IPC_RMID`.
    fn restore<R>(
        &self,
        saved: &[Object<R>],
        body: impl Fn(&R) -> CheckpointResult<(T, bool)>,
    ) -> CheckpointResult {
        saved.iter().try_for_each(|object| {
            require(object.id >= 0)?;
            let (body, lingers) = body(&object.body)?;
            self.reinstate(object.id, object.permissions.0, object.changed, body, lingers);
            Ok(())
        })
    }
}

pub fn save(saver: &mut Saver<'_>) -> CheckpointResult {
    let super::SystemV { queues, sets, segments } = &saver.task.kernel.system_v;
    let queues = queues.save(|queue| {
        let messages = queue.messages.iter().map(|it| (it.kind, it.text.clone())).collect();
        Ok(Queue { status: Raw(queue.status), messages })
    })?;
    let sets = sets.save(|set| {
        let values = set.semaphores.iter().map(|it| (it.value, it.last_user)).collect();
        let adjustments = set.adjustments.clone().into_iter().collect();
        Ok(Set { values, adjustments, operated: set.operated })
    })?;
    let segments = segments.save(|segment| {
        let dentry_index = saver.dentry(&segment.file.upgrade().ok_or(Errno::IDRM)?)?;
        Ok(Segment {
            status: Raw(segment.status),
            dentry_index,
            is_removed: segment.anchor.is_none(),
        })
    })?;
    saver.snapshot.system_v = SystemV { queues, sets, segments };
    Ok(())
}

pub fn restore(loader: &Loader<'_>) -> CheckpointResult {
    let (system_v, saved) = (&loader.task.kernel.system_v, &loader.snapshot.system_v);
    system_v.queues.restore(&saved.queues, |Queue { status, messages }| {
        let bytes = messages.iter().map(|(_, text)| text.len() as u64).sum();
        let messages =
            messages.iter().cloned().map(|(kind, text)| Message { kind, text }).collect();
        Ok((super::Queue { messages, status: QueueStatus { bytes, ..status.0 } }, false))
    })?;
    system_v.sets.restore(&saved.sets, |Set { values, adjustments, operated }| {
        require(adjustments.iter().all(|((_, index), _)| usize::from(*index) < values.len()))?;
        let mut set = super::Set::default();
        set.semaphores
            .extend(values.iter().map(|&(value, last_user)| Semaphore { value, last_user }));
        set.adjustments.extend(adjustments.iter().copied());
        set.operated = *operated;
        Ok((set, false))
    })?;
    system_v.segments.restore(&saved.segments, |&Segment { status, dentry_index, is_removed }| {
        let dentry = loader.dentry(dentry_index)?;
        let (file, id) = (Arc::downgrade(&dentry), dentry.inode.id());
        let anchor = Some(dentry).filter(|_| !is_removed);
        Ok((super::Segment { file, id, anchor, status: status.0 }, is_removed))
    })
}
