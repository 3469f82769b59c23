//! System V IPC, and POSIX message queues.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// `IPC_PRIVATE`
pub const PRIVATE_KEY: i32 = 0;

/// The commands of `msgctl`, `semctl` and `shmctl`.
pub mod command {
    pub const IPC_RMID: i32 = 0;
    pub const IPC_SET: i32 = 1;
    pub const IPC_STAT: i32 = 2;
    pub const IPC_INFO: i32 = 3;

    pub const MSG_STAT: i32 = 11;
    pub const MSG_INFO: i32 = 12;
    pub const MSG_STAT_ANY: i32 = 13;

    pub const GETPID: i32 = 11;
    pub const GETVAL: i32 = 12;
    pub const GETALL: i32 = 13;
    pub const GETNCNT: i32 = 14;
    pub const GETZCNT: i32 = 15;
    pub const SETVAL: i32 = 16;
    pub const SETALL: i32 = 17;
    pub const SEM_STAT: i32 = 18;
    pub const SEM_INFO: i32 = 19;
    pub const SEM_STAT_ANY: i32 = 20;

    pub const SHM_LOCK: i32 = 11;
    pub const SHM_UNLOCK: i32 = 12;
    pub const SHM_STAT: i32 = 13;
    pub const SHM_INFO: i32 = 14;
    pub const SHM_STAT_ANY: i32 = 15;
}

bitflags::bitflags! {
    /// For `msgget`, `semget` and `shmget`. The low nine bits are a mode.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct GetFlags: u32 {
        const CREAT = 0o1000;
        const EXCL = 0o2000;
        const HUGETLB = 0o4000;
    }

    /// For `msgsnd` and `msgrcv`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MessageFlags: u32 {
        const NOWAIT = 0o4000;
        const NOERROR = 0o10000;
        const EXCEPT = 0o20000;
        const COPY = 0o40000;
    }

    /// For `shmat`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AttachFlags: u32 {
        const RDONLY = 0o10000;
        const RND = 0o20000;
        const REMAP = 0o40000;
        const EXEC = 0o100000;
    }
}

/// `struct ipc64_perm`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Permissions {
    pub key: i32,
    pub uid: u32,
    pub gid: u32,
    pub creator_uid: u32,
    pub creator_gid: u32,
    pub mode: u32,
    pub sequence: u32,
    pub unused: [u32; 5],
}

/// `struct msqid64_ds`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct QueueStatus {
    pub permissions: Permissions,
    pub sent: i64,
    pub received: i64,
    pub changed: i64,
    pub bytes: u64,
    pub messages: u64,
    pub capacity: u64,
    pub sender: i32,
    pub receiver: i32,
    pub unused: [u64; 2],
}

/// `struct msginfo`. For `MSG_INFO`, `pool`, `map` and `total` count queues, messages and bytes.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueueLimits {
    pub pool: u32,
    pub map: u32,
    pub message_size: u32,
    pub capacity: u32,
    pub queues: u32,
    pub segment_size: u32,
    pub total: u32,
    pub segments: u32,
}

/// `struct semid64_ds`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SetStatus {
    pub permissions: Permissions,
    pub operated: i64,
    pub unused_time: u64,
    pub changed: i64,
    pub unused_change: u64,
    pub count: u64,
    pub unused: [u64; 2],
}

/// `struct seminfo`. For `SEM_INFO`, the last size and adjustment count sets and semaphores.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct SetLimits {
    pub map: u32,
    pub sets: u32,
    pub semaphores: u32,
    pub undo_records: u32,
    pub set_size: u32,
    pub operations: u32,
    pub undo_entries: u32,
    pub undo_size: u32,
    pub value: u32,
    pub adjustment: u32,
}

/// `struct sembuf`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Operation {
    pub index: u16,
    /// Zero waits for zero.
    pub change: i16,
    flags: u16,
}

impl Operation {
    /// Whether it lacks `IPC_NOWAIT`.
    pub fn waits(self) -> bool {
        self.flags & 0o4000 == 0
    }

    /// Whether it has `SEM_UNDO`.
    pub fn is_undone(self) -> bool {
        self.flags & 0o10000 != 0
    }
}

/// `struct shmid64_ds`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SegmentStatus {
    pub permissions: Permissions,
    pub size: u64,
    pub attached: i64,
    pub detached: i64,
    pub changed: i64,
    pub creator: i32,
    pub last_user: i32,
    pub attachments: u64,
    pub unused: [u64; 2],
}

/// `struct shminfo64`
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct SegmentLimits {
    pub largest: u64,
    pub smallest: u64,
    pub segments: u64,
    pub segments_per_process: u64,
    pub pages: u64,
    pub unused: [u64; 4],
}

/// `struct shm_info`
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct SegmentUsage {
    pub segments: u64,
    pub pages: u64,
    pub resident_pages: u64,
    pub swap: [u64; 3],
}

/// `struct mq_attr`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct QueueAttributes {
    pub flags: u64,
    pub capacity: i64,
    pub message_size: i64,
    pub messages: i64,
    pub unused: [u64; 4],
}
