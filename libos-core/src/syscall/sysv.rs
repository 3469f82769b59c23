//! `msgget`, `semget`, `shmget` and the other calls of System V IPC.

use alloc::vec::Vec;

use zerocopy::{Immutable, IntoBytes};

use crate::abi::fs::Access;
use crate::abi::ipc::command::*;
use crate::abi::ipc::{
    AttachFlags, GetFlags, MessageFlags, Operation, QueueLimits, QueueStatus, SegmentLimits,
    SegmentStatus, SegmentUsage, SetLimits, SetStatus,
};
use crate::abi::memory::{PAGE_SIZE, Protection, page_down};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::ipc::sysv::{Kind, Message, Object, Queue, Registry, Segment, Selector, Set};
use crate::memory::Placement;
use crate::process::Task;

calls! {
    msgget: Full,
    msgsnd: Full,
    msgrcv: Full,
    msgctl: Full,
    semget: Full,
    semop: Partial("Only threads share adjustments: `CLONE_SYSVSEM` does not join two processes."),
    semtimedop: Partial("As `semop`."),
    semctl: Full,
    shmget: Partial("No huge pages."),
    shmat: Full,
    shmdt: Full,
    shmctl: Partial("`SHM_LOCK` only marks a segment. Only `shmat` and `shmdt` set its times."),
}

flag_arguments!(AttachFlags, GetFlags, MessageFlags);

/// How a request for an object's status names the object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    Id,
    Index,
    /// By index, and whatever its mode.
    AnyIndex,
}

/// `IPC_STAT` and its like. Those that name an index return the ID.
fn stat<T: Kind, S: IntoBytes + Immutable>(
    task: &Task,
    (registry, naming, number): (&Registry<T>, Naming, i32),
    into: u64,
    status: impl FnOnce(&Object<T>) -> Result<S>,
) -> Result<i32> {
    let object = if naming == Naming::Id { registry.get(number)? } else { registry.at(number)? };
    if naming != Naming::AnyIndex {
        object.permit(task, Access::READ)?;
    }
    Ptr::new(into).write(&status(&object)?)?;
    Ok(if naming == Naming::Id { 0 } else { object.id })
}

/// `msgget(2)`
fn msgget(task: &Task, key: i32, flags: GetFlags) -> Result<i32> {
    task.kernel.system_v.queues.open_queue(task, key, flags)
}

/// `msgsnd(2)`
fn msgsnd(task: &Task, id: i32, message: Ptr<i64>, size: usize, flags: MessageFlags) -> Result {
    let kind = message.read()?;
    if size > Queue::MESSAGE_SIZE as usize || kind < 1 {
        return Err(Errno::INVAL);
    }
    let text = message.at(1).cast().read_array(size)?;
    task.kernel.system_v.queues.get(id)?.send(task, Message { kind, text }, flags)
}

/// `msgrcv(2)`
fn msgrcv(
    task: &Task,
    id: i32,
    into: Ptr<i64>,
    room: i64,
    kind: i64,
    flags: MessageFlags,
) -> Result<usize> {
    let room = usize::try_from(room).or(Err(Errno::INVAL))?;
    let queue = task.kernel.system_v.queues.get(id)?;
    let message = if flags.contains(MessageFlags::COPY) {
        if flags.contains(MessageFlags::EXCEPT) || !flags.contains(MessageFlags::NOWAIT) {
            return Err(Errno::INVAL);
        }
        match queue.copy(task, kind as usize)? {
            message if message.text.len() <= room => message,
            _ if flags.contains(MessageFlags::NOERROR) => return Err(Errno::INVAL),
            _ => return Err(Errno::TOOBIG),
        }
    } else {
        let selector = match kind {
            0 => Selector::Any,
            ..0 => Selector::Lowest(kind.saturating_neg()),
            _ if flags.contains(MessageFlags::EXCEPT) => Selector::Except(kind),
            _ => Selector::Of(kind),
        };
        queue.receive(task, selector, room, flags)?
    };
    into.write(&message.kind)?;
    into.at(1).cast().write_array(&message.text)?;
    Ok(message.text.len())
}

/// `msgctl(2)`
fn msgctl(task: &Task, id: i32, command: i32, buffer: u64) -> Result<i32> {
    let queues = &task.kernel.system_v.queues;
    let stat = |naming| stat(task, (queues, naming, id), buffer, Object::<Queue>::status);
    match command {
        _ if id < 0 => Err(Errno::INVAL),
        IPC_RMID => queues.remove(task, id).map(|()| 0),
        IPC_SET => {
            let new = Ptr::<QueueStatus>::new(buffer).read()?;
            let resize = |queue: &mut Queue| queue.set_capacity(&task.credentials(), new.capacity);
            queues.get(id)?.set(task, new.permissions, resize).map(|()| 0)
        }
        IPC_STAT => stat(Naming::Id),
        MSG_STAT => stat(Naming::Index),
        MSG_STAT_ANY => stat(Naming::AnyIndex),
        IPC_INFO | MSG_INFO => {
            Ptr::new(buffer).write(&queue_limits(queues, command == MSG_INFO))?;
            Ok(queues.highest_index())
        }
        _ => Err(Errno::INVAL),
    }
}

fn queue_limits(queues: &Registry<Queue>, with_usage: bool) -> QueueLimits {
    let limits = QueueLimits {
        pool: Queue::MOST * (Queue::CAPACITY / 1024),
        map: Queue::CAPACITY,
        message_size: Queue::MESSAGE_SIZE,
        capacity: Queue::CAPACITY,
        queues: Queue::MOST,
        segment_size: 16,
        total: Queue::CAPACITY,
        segments: u16::MAX.into(),
    };
    if !with_usage {
        return limits;
    }
    let all: Vec<_> = queues.all().iter().flat_map(|queue| queue.status()).collect();
    let sum = |part: fn(&QueueStatus) -> u64| all.iter().map(part).sum::<u64>() as u32;
    QueueLimits {
        pool: sum(|_| 1),
        map: sum(|it| it.messages),
        total: sum(|it| it.bytes),
        ..limits
    }
}

/// `semget(2)`
fn semget(task: &Task, key: i32, count: u32, flags: GetFlags) -> Result<i32> {
    task.kernel.system_v.sets.open_set(task, key, count, flags)
}

/// `semop(2)`
fn semop(task: &Task, id: i32, operations: Ptr<Operation>, count: u32) -> Result {
    semtimedop(task, id, operations, count, Ptr::default())
}

/// `semtimedop(2)`
fn semtimedop(
    task: &Task,
    id: i32,
    operations: Ptr<Operation>,
    count: u32,
    timeout: Ptr<Timespec>,
) -> Result {
    let timeout = timeout.read_optional()?.map(Timespec::duration).transpose()?;
    let operations = match count {
        0 => return Err(Errno::INVAL),
        1..=Set::OPERATIONS => operations.read_array(count as usize)?,
        _ => return Err(Errno::TOOBIG),
    };
    let deadline = timeout.map(|timeout| task.deadline(timeout));
    task.kernel.system_v.sets.get(id)?.operate(task, operations, deadline)
}

/// `semctl(2)`
fn semctl(task: &Task, id: i32, index: u32, command: i32, argument: u64) -> Result<i32> {
    let (sets, index) = (&task.kernel.system_v.sets, index as usize);
    let stat = |naming| stat(task, (sets, naming, id), argument, Object::<Set>::status);
    match command {
        _ if id < 0 => Err(Errno::INVAL),
        IPC_RMID => sets.remove(task, id).map(|()| 0),
        IPC_SET => {
            let new = Ptr::<SetStatus>::new(argument).read()?;
            sets.get(id)?.set(task, new.permissions, |_| Ok(())).map(|()| 0)
        }
        IPC_STAT => stat(Naming::Id),
        SEM_STAT => stat(Naming::Index),
        SEM_STAT_ANY => stat(Naming::AnyIndex),
        IPC_INFO | SEM_INFO => {
            Ptr::new(argument).write(&set_limits(sets, command == SEM_INFO))?;
            Ok(sets.highest_index())
        }
        GETPID => Ok(sets.get(id)?.semaphore(task, index)?.last_user),
        GETVAL => Ok(sets.get(id)?.semaphore(task, index)?.value.into()),
        GETNCNT | GETZCNT => Ok(sets.get(id)?.waiters(task, index, command == GETZCNT)? as i32),
        GETALL => Ptr::new(argument).write_array(&sets.get(id)?.values(task)?).map(|()| 0),
        SETVAL => {
            let value = u16::try_from(argument as i32).or(Err(Errno::RANGE))?;
            sets.get(id)?.set_values(task, index, &[value]).map(|()| 0)
        }
        SETALL => {
            let set = sets.get(id)?;
            let values = Ptr::new(argument).read_array(set.status()?.count as usize)?;
            set.set_values(task, 0, &values).map(|()| 0)
        }
        _ => Err(Errno::INVAL),
    }
}

fn set_limits(sets: &Registry<Set>, with_usage: bool) -> SetLimits {
    let semaphores = Set::MOST * Set::SIZE;
    let limits = SetLimits {
        map: semaphores,
        sets: Set::MOST,
        semaphores,
        undo_records: semaphores,
        set_size: Set::SIZE,
        operations: Set::OPERATIONS,
        undo_entries: Set::OPERATIONS,
        undo_size: 20,
        value: Set::VALUE.into(),
        adjustment: Set::VALUE.into(),
    };
    if !with_usage {
        return limits;
    }
    let all = sets.all();
    let in_use = all.iter().flat_map(|set| set.status()).map(|status| status.count as u32).sum();
    SetLimits { undo_size: all.len() as u32, adjustment: in_use, ..limits }
}

/// `shmget(2)`
fn shmget(task: &Task, key: i32, size: u64, flags: GetFlags) -> Result<i32> {
    task.kernel.system_v.segments.open_segment(task, key, size, flags)
}

/// `shmat(2)`
fn shmat(task: &Task, id: i32, address: u64, flags: AttachFlags) -> Result<u64> {
    let start = if flags.contains(AttachFlags::RND) { page_down(address) } else { address };
    let place = match (start, flags.contains(AttachFlags::REMAP)) {
        (0, true) => return Err(Errno::INVAL),
        (_, true) => Placement::Over(start),
        _ if address == 0 => Placement::Near(0),
        _ => Placement::At(start),
    };
    let mut protection = Protection::READ;
    protection.set(Protection::WRITE, !flags.contains(AttachFlags::RDONLY));
    protection.set(Protection::EXEC, flags.contains(AttachFlags::EXEC));
    match task.kernel.system_v.segments.get(id)?.attach(task, place, protection) {
        Err(Errno::EXIST) => Err(Errno::INVAL),
        outcome => outcome,
    }
}

/// `shmdt(2)`
fn shmdt(task: &Task, address: u64) -> Result {
    task.kernel.system_v.segments.detach(task, address)
}

/// `shmctl(2)`
fn shmctl(task: &Task, id: i32, command: i32, buffer: u64) -> Result<i32> {
    let segments = &task.kernel.system_v.segments;
    let stat = |naming| stat(task, (segments, naming, id), buffer, |it| it.status(&task.kernel));
    match command {
        _ if id < 0 => Err(Errno::INVAL),
        IPC_RMID => segments.remove(task, id).map(|()| 0),
        IPC_SET => {
            let new = Ptr::<SegmentStatus>::new(buffer).read()?;
            segments.get(id)?.set(task, new.permissions, |_| Ok(())).map(|()| 0)
        }
        IPC_STAT => stat(Naming::Id),
        SHM_STAT => stat(Naming::Index),
        SHM_STAT_ANY => stat(Naming::AnyIndex),
        IPC_INFO => {
            let limits = SegmentLimits {
                largest: Segment::SIZE,
                smallest: 1,
                segments: Segment::MOST.into(),
                segments_per_process: Segment::MOST.into(),
                pages: Segment::SIZE,
                ..SegmentLimits::default()
            };
            Ptr::new(buffer).write(&limits).map(|()| segments.highest_index())
        }
        SHM_INFO => {
            Ptr::new(buffer).write(&segment_usage(segments)).map(|()| segments.highest_index())
        }
        SHM_LOCK | SHM_UNLOCK => {
            segments.get(id)?.set_locked(task, command == SHM_LOCK).map(|()| 0)
        }
        _ => Err(Errno::INVAL),
    }
}

fn segment_usage(segments: &Registry<Segment>) -> SegmentUsage {
    let all = segments.all();
    let pages = |bytes: fn(&Object<Segment>) -> Result<u64>| {
        let each = all.iter().flat_map(|segment| bytes(segment));
        each.map(|bytes| bytes.div_ceil(PAGE_SIZE)).fold(0, u64::saturating_add)
    };
    SegmentUsage {
        segments: all.len() as u64,
        pages: pages(Object::size),
        resident_pages: pages(Object::resident),
        ..SegmentUsage::default()
    }
}
