//! Keys, IDs, owners and removal of System V objects, like Linux's `ipc_ids` and `ipc/util.c`.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::now;
use crate::abi::fs::Access;
use crate::abi::ipc::{GetFlags, PRIVATE_KEY, Permissions};
use crate::abi::{Errno, Result};
use crate::process::{Capability, Credentials, Task};
use crate::sync::{Mutex, MutexGuard};
use crate::wait::WaitQueue;

/// An ID is an index below this, plus a multiple of it that tells the index's successive objects
/// apart.
const INDEXES: i32 = 1 << 15;

pub trait Kind: Sized {
    /// How many there may be at once.
    const MOST: u32;

    /// Acts on `IPC_RMID`, and returns whether the object ends at once.
    fn remove(_state: &mut State<Self>) -> bool {
        true
    }

    /// Whether an object that outlived `IPC_RMID` has ended since.
    fn has_lapsed(&self) -> bool {
        false
    }
}

pub struct Object<T> {
    pub id: i32,
    state: Mutex<State<T>>,
    pub(super) changes: WaitQueue,
}

pub struct State<T> {
    pub permissions: Permissions,
    pub changed: i64,
    pub body: T,
    removed: bool,
}

impl<T: Kind> Object<T> {
    /// The object's state, or `EIDRM`.
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State<T>>> {
        Some(self.state.lock()).filter(|state| !state.removed).ok_or(Errno::IDRM)
    }

    /// As [`lock`](Self::lock), if the mode allows the caller `access`.
    pub(super) fn lock_for(&self, task: &Task, access: Access) -> Result<MutexGuard<'_, State<T>>> {
        let state = self.lock()?;
        state.permit(&task.credentials(), access)?;
        Ok(state)
    }

    pub fn permit(&self, task: &Task, access: Access) -> Result {
        self.lock_for(task, access).map(drop)
    }

    /// `IPC_SET`. `more` changes what only this kind has.
    pub fn set(
        &self,
        task: &Task,
        new: Permissions,
        more: impl FnOnce(&mut T) -> Result,
    ) -> Result {
        let mut state = self.lock()?;
        state.permit_owner(&task.credentials(), Capability::SYS_ADMIN)?;
        if new.uid == u32::MAX || new.gid == u32::MAX {
            return Err(Errno::INVAL);
        }
        more(&mut state.body)?;
        let mode = state.permissions.mode & !0o777 | new.mode & 0o777;
        state.permissions = Permissions { uid: new.uid, gid: new.gid, mode, ..state.permissions };
        state.changed = now();
        drop(state);
        self.changes.notify_all();
        Ok(())
    }

    fn has_lapsed(&self) -> bool {
        self.state.lock().body.has_lapsed()
    }
}

impl<T> State<T> {
    fn is_owned_by(&self, who: &Credentials) -> bool {
        [self.permissions.uid, self.permissions.creator_uid].contains(&who.uid.effective)
    }

    fn permit(&self, who: &Credentials, access: Access) -> Result {
        let Permissions { gid, creator_gid, mode, .. } = self.permissions;
        let shift = match () {
            () if self.is_owned_by(who) => 6,
            () if who.in_group(gid) || who.in_group(creator_gid) => 3,
            () => 0,
        };
        let granted = Access::from_bits_truncate(mode >> shift).contains(access);
        if granted || who.has(Capability::IPC_OWNER) { Ok(()) } else { Err(Errno::ACCES) }
    }

    /// Refuses one who neither owns the object nor has `capability`.
    pub(super) fn permit_owner(&self, who: &Credentials, capability: Capability) -> Result {
        if self.is_owned_by(who) { Ok(()) } else { who.require(capability) }
    }
}

/// All the objects of one kind.
pub struct Registry<T> {
    table: Mutex<Table<T>>,
}

struct Table<T> {
    by_index: BTreeMap<i32, Arc<Object<T>>>,
    by_key: BTreeMap<i32, Arc<Object<T>>>,
    /// The indexes of those that have outlived `IPC_RMID`.
    lingering: Vec<i32>,
    next_id: i32,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        let (by_index, by_key) = Default::default();
        Self { table: Mutex::new(Table { by_index, by_key, lingering: Vec::new(), next_id: 0 }) }
    }
}

impl<T: Kind> Registry<T> {
    /// The table, without the objects that have lapsed.
    fn table(&self) -> MutexGuard<'_, Table<T>> {
        let mut table = self.table.lock();
        let Table { by_index, lingering, .. } = &mut *table;
        lingering.retain(|index| {
            if by_index.get(index).is_some_and(|object| object.has_lapsed()) {
                by_index.remove(index);
            }
            by_index.contains_key(index)
        });
        table
    }

    /// The ID for `key`: that of an object which `suits` the caller, or of one that it may `make`.
    pub(super) fn open(
        &self,
        task: &Task,
        (key, flags): (i32, GetFlags),
        suits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<i32> {
        let (who, mode) = (task.credentials(), flags.bits() & 0o777);
        let mut table = self.table();
        if let Some(object) = table.by_key.get(&key) {
            let state = object.lock()?;
            if flags.contains(GetFlags::CREAT | GetFlags::EXCL) {
                return Err(Errno::EXIST);
            }
            if !suits(&state.body) {
                return Err(Errno::INVAL);
            }
            state.permit(&who, Access::from_bits_truncate(mode >> 6 | mode >> 3 | mode))?;
            return Ok(object.id);
        }
        if key != PRIVATE_KEY && !flags.contains(GetFlags::CREAT) {
            return Err(Errno::NOENT);
        }

        let body = make()?;
        let id = table.allocate()?;
        let (uid, gid) = (who.uid.effective, who.gid.effective);
        let permissions = Permissions {
            key,
            uid,
            gid,
            creator_uid: uid,
            creator_gid: gid,
            mode,
            sequence: (id / INDEXES) as u32,
            ..Permissions::default()
        };
        table.insert(id, permissions, now(), body);
        Ok(id)
    }

    /// Puts back an object from a checkpoint. One that has outlived `IPC_RMID` `lingers`.
    pub(super) fn reinstate(
        &self,
        id: i32,
        permissions: Permissions,
        changed: i64,
        body: T,
        lingers: bool,
    ) {
        let mut table = self.table.lock();
        table.insert(id, permissions, changed, body);
        table.lingering.extend(lingers.then_some(id % INDEXES));
        table.next_id = table.next_id.max(id.saturating_add(1));
    }

    pub fn get(&self, id: i32) -> Result<Arc<Object<T>>> {
        self.at(id).ok().filter(|object| object.id == id).ok_or(Errno::INVAL)
    }

    /// The object at an index, as `ipcs` walks them.
    pub fn at(&self, index: i32) -> Result<Arc<Object<T>>> {
        self.table().by_index.get(&(index % INDEXES)).cloned().ok_or(Errno::INVAL)
    }

    pub fn highest_index(&self) -> i32 {
        self.table().by_index.last_key_value().map_or(0, |(&index, _)| index)
    }

    pub fn all(&self) -> Vec<Arc<Object<T>>> {
        self.table().by_index.values().cloned().collect()
    }

    /// `IPC_RMID`
    pub fn remove(&self, task: &Task, id: i32) -> Result {
        let object = self.get(id)?;
        let mut table = self.table();
        let mut state = object.lock()?;
        state.permit_owner(&task.credentials(), Capability::SYS_ADMIN)?;
        table.by_key.remove(&core::mem::replace(&mut state.permissions.key, PRIVATE_KEY));
        state.removed = T::remove(&mut state);
        if state.removed {
            table.by_index.remove(&(id % INDEXES));
        } else if !table.lingering.contains(&(id % INDEXES)) {
            table.lingering.push(id % INDEXES);
        }
        drop((state, table));
        object.changes.notify_all();
        Ok(())
    }
}

impl<T: Kind> Table<T> {
    fn insert(&mut self, id: i32, permissions: Permissions, changed: i64, body: T) {
        let state = Mutex::new(State { permissions, changed, body, removed: false });
        let object = Arc::new(Object { id, state, changes: WaitQueue::default() });
        if permissions.key != PRIVATE_KEY {
            self.by_key.insert(permissions.key, object.clone());
        }
        self.by_index.insert(id % INDEXES, object);
    }

    /// An ID at the lowest free index, so that `ipcs` has few to try, that has not been used
    /// lately.
    fn allocate(&mut self) -> Result<i32> {
        let count = self.by_index.len() as i32;
        if count as u32 >= T::MOST {
            return Err(Errno::NOSPC);
        }
        let dense = self.by_index.last_key_value().is_none_or(|(&last, _)| last == count - 1);
        let gap = || (0..).zip(self.by_index.keys()).find(|(free, used)| free != *used);
        let index = if dense { count } else { gap().map_or(count, |(free, _)| free) };
        let round = self.next_id / INDEXES + i32::from(index < self.next_id % INDEXES);
        let id = round.checked_mul(INDEXES).unwrap_or(0) + index;
        self.next_id = id + 1;
        Ok(id)
    }
}
