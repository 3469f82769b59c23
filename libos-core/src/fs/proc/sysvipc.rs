//! `/proc/sysvipc`, and the limits on IPC objects that `/proc/sys` shows.

use super::{Entry, Target};
use crate::abi::Result;
use crate::abi::ipc::{Permissions, QueueStatus, SegmentStatus, SetStatus};
use crate::fs::synthetic::Text;
use crate::ipc::mqueue::{QueueLimits, Queues};
use crate::ipc::sysv::{Kind, Queue, Segment, Set};
use crate::process::Task;

pub static TABLES: &[Entry] =
    &[Entry::text("msg", queues), Entry::text("sem", sets), Entry::text("shm", segments)];

/// For `/proc/sys/kernel`.
pub static LIMITS: &[Entry] = &[
    Entry::number("msgmax", Queue::MESSAGE_SIZE as u64),
    Entry::number("msgmnb", Queue::CAPACITY as u64),
    Entry::number("msgmni", Queue::MOST as u64),
    Entry::text("sem", |_, _, text| {
        let (size, sets) = (Set::SIZE, Set::MOST);
        text.line(format_args!("{size}\t{}\t{}\t{sets}", size * sets, Set::OPERATIONS))
    }),
    Entry::number("shmall", Segment::SIZE),
    Entry::number("shmmax", Segment::SIZE),
    Entry::number("shmmni", Segment::MOST as u64),
];

/// `/proc/sys/fs/mqueue`
pub static MESSAGE_QUEUE_LIMITS: &[Entry] = &[
    Entry::number("msg_default", QueueLimits::USUAL.capacity as u64),
    Entry::number("msg_max", QueueLimits::USUAL.capacity as u64),
    Entry::number("msgsize_default", QueueLimits::USUAL.message_size as u64),
    Entry::number("msgsize_max", QueueLimits::USUAL.message_size as u64),
    Entry::number("queues_max", Queues::MOST as u64),
];

fn queues(task: &Task, _: Target, text: &mut Text) -> Result {
    text.line(concat!(
        "       key      msqid perms      cbytes       qnum lspid lrpid",
        "   uid   gid  cuid  cgid      stime      rtime      ctime",
    ))?;
    for queue in task.kernel.system_v.queues.all() {
        let Ok(status) = queue.status() else { continue };
        let QueueStatus { bytes, messages, sender, receiver, sent, received, changed, .. } = status;
        show_identity(queue.id, status.permissions, text);
        write!(text, "  {bytes:10} {messages:10} {sender:5} {receiver:5}");
        show_owners(status.permissions, text);
        writeln!(text, " {sent:10} {received:10} {changed:10}");
    }
    Ok(())
}

fn sets(task: &Task, _: Target, text: &mut Text) -> Result {
    text.line(concat!(
        "       key      semid perms      nsems",
        "   uid   gid  cuid  cgid      otime      ctime",
    ))?;
    for set in task.kernel.system_v.sets.all() {
        let Ok(SetStatus { permissions, count, operated, changed, .. }) = set.status() else {
            continue;
        };
        show_identity(set.id, permissions, text);
        write!(text, " {count:10}");
        show_owners(permissions, text);
        writeln!(text, " {operated:10} {changed:10}");
    }
    Ok(())
}

fn segments(task: &Task, _: Target, text: &mut Text) -> Result {
    text.line(concat!(
        "       key      shmid perms                  size  cpid  lpid nattch",
        "   uid   gid  cuid  cgid      atime      dtime      ctime",
        "                   rss                  swap",
    ))?;
    for segment in task.kernel.system_v.segments.all() {
        let (Ok(status), Ok(resident)) = (segment.status(&task.kernel), segment.resident()) else {
            continue;
        };
        let SegmentStatus { size, creator, last_user, attachments, .. } = status;
        let SegmentStatus { attached, detached, changed, .. } = status;
        show_identity(segment.id, status.permissions, text);
        write!(text, " {size:21} {creator:5} {last_user:5}  {attachments:5}");
        show_owners(status.permissions, text);
        writeln!(text, " {attached:10} {detached:10} {changed:10} {resident:21} {:21}", 0);
    }
    Ok(())
}

fn show_identity(id: i32, Permissions { key, mode, .. }: Permissions, text: &mut Text) {
    write!(text, "{key:10} {id:10}  {mode:4o}");
}

fn show_owners(owners: Permissions, text: &mut Text) {
    for id in [owners.uid, owners.gid, owners.creator_uid, owners.creator_gid] {
        write!(text, " {id:5}");
    }
}
