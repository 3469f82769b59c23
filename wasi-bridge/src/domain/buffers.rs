//! Buffer capabilities: ranges of one principal's memory that others may read or write, by copying.
//!
//! A handle is an index into the thread's table and 46 unpredictable bits. It works only for
//! its maker, and for those to whom a holder has passed it as an argument or a result. Those bits
//! make a stale handle useless, and keep a principal from naming another's handle to a common
//! callee.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use super::fault::{Fault, Result};
use crate::memory::Span;

pub const READ: u32 = 1;
pub const WRITE: u32 = 2;
/// It outlasts the call that it is passed to.
pub const ASYNC: u32 = 4;

/// How many capabilities of one principal's making can exist at once.
const QUOTA: u32 = 1024;
const INDEX_BITS: u32 = 16;

/// Who can hold a capability: the program on one thread, or one instance of a domain.
pub struct Principal {
    /// `None` for the program.
    pub domain: Option<usize>,
    /// Its linear memory. While any capability exists, this is renewed whenever the principal
    /// stops.
    pub memory: Cell<Span>,
    pub last_fault: Cell<Option<Fault>>,
    made: Cell<u32>,
}

impl Principal {
    pub fn new(domain: Option<usize>) -> Rc<Self> {
        let (last_fault, made) = Default::default();
        Rc::new(Self { domain, memory: Span::EMPTY.into(), last_fault, made })
    }
}

/// What a capability's offsets count from.
#[derive(Clone)]
pub enum Origin {
    Linear(Rc<Principal>),
    /// Memory of a native caller, who keeps it valid for as long as the capability lasts.
    Native(Span),
}

impl Origin {
    fn span(&self) -> Span {
        match self {
            Self::Linear(principal) => principal.memory.get(),
            Self::Native(span) => *span,
        }
    }
}

struct Capability {
    handle: u64,
    maker: Rc<Principal>,
    /// Beside its maker.
    holders: Vec<Rc<Principal>>,
    origin: Origin,
    start: u32,
    len: u32,
    flags: u32,
    parent: Option<u64>,
    children: Vec<u64>,
    /// Whether a call that has not returned will end it.
    is_carried: bool,
}

impl Capability {
    fn is_held_by(&self, principal: &Rc<Principal>) -> bool {
        Rc::ptr_eq(&self.maker, principal)
            || self.holders.iter().any(|it| Rc::ptr_eq(it, principal))
    }

    /// Where a part of it starts, if it has that part and all of `flags`.
    fn permit(&self, offset: u32, len: u32, flags: u32) -> Result<u32> {
        if flags & !self.flags != 0 {
            return Err(Fault::Denied);
        }
        match offset.checked_add(len) {
            Some(end) if end <= self.len => self.start.checked_add(offset).ok_or(Fault::Range),
            _ => Err(Fault::Range),
        }
    }
}

/// One thread's capabilities.
#[derive(Default)]
pub struct Buffers {
    table: Vec<Option<Capability>>,
    free: Vec<usize>,
    secret: RandomState,
    /// How many have ever been made.
    serial: u64,
    /// The synchronous ones, by serial number.
    synchronous: Vec<(u64, u64)>,
    /// Those that are ended by the calls in progress, the innermost's last.
    carried: Vec<u64>,
}

/// The state of things as a call began.
pub struct Scope {
    serial: u64,
    carried: usize,
}

impl Buffers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.len() == self.table.len()
    }

    pub fn create(
        &mut self,
        maker: &Rc<Principal>,
        origin: Origin,
        (start, len): (u32, u32),
        flags: u32,
    ) -> Result<u64> {
        origin.span().part(start, len).map_err(|_| Fault::Range)?;
        self.insert(maker, origin, (start, len), flags, None)
    }

    pub fn narrow(
        &mut self,
        holder: &Rc<Principal>,
        handle: u64,
        (offset, len): (u32, u32),
        flags: u32,
    ) -> Result<u64> {
        let parent = self.held(holder, handle)?;
        let (origin, start) = (parent.origin.clone(), parent.permit(offset, len, flags)?);
        let child = self.insert(holder, origin, (start, len), flags, Some(handle))?;
        self.held(holder, handle)?.children.push(child);
        Ok(child)
    }

    pub fn size(&mut self, holder: &Rc<Principal>, handle: u64) -> Result<u64> {
        Ok(self.held(holder, handle)?.len.into())
    }

    /// Copies between `own` and the buffer, from its `offset`. `right` is [`READ`] or [`WRITE`].
    pub fn copy(
        &mut self,
        holder: &Rc<Principal>,
        handle: u64,
        offset: u32,
        own: Span,
        right: u32,
    ) -> Result {
        let len = u32::try_from(own.len()).map_err(|_| Fault::Range)?;
        let capability = self.held(holder, handle)?;
        let start = capability.permit(offset, len, right)?;
        let part = capability.origin.span().part(start, len).map_err(|_| Fault::Range)?;
        if right == READ {
            own.copy_from(part)
        } else {
            part.copy_from(own)
        }
        Ok(())
    }

    pub fn revoke(&mut self, maker: &Rc<Principal>, handle: u64) -> Result {
        if !Rc::ptr_eq(&self.held(maker, handle)?.maker, maker) {
            return Err(Fault::Denied);
        }
        self.end(handle);
        Ok(())
    }

    /// Begins a call with these i64 arguments, whether or not it will reach its callee.
    #[inline]
    pub fn open(&mut self, caller: &Rc<Principal>, arguments: impl Iterator<Item = u64>) -> Scope {
        let scope = Scope { serial: self.serial, carried: self.carried.len() };
        for handle in arguments.take(if self.synchronous.is_empty() { 0 } else { usize::MAX }) {
            let Some(capability) = self.find(handle) else { continue };
            let is_synchronous = capability.flags & ASYNC == 0;
            if is_synchronous && !capability.is_carried && Rc::ptr_eq(&capability.maker, caller) {
                capability.is_carried = true;
                self.carried.push(handle);
            }
        }
        scope
    }

    /// Ends the synchronous capabilities that were made for the call, or in it.
    #[inline]
    pub fn close(&mut self, scope: Scope) {
        while self.carried.len() > scope.carried {
            self.carried.pop().into_iter().for_each(|handle| self.end(handle));
        }
        while let Some(&(_, handle)) = self.synchronous.last().filter(|it| it.0 >= scope.serial) {
            self.end(handle);
        }
    }

    /// Lets `to` use each of `values` that is a capability of `from`'s.
    pub fn pass(
        &mut self,
        from: &Rc<Principal>,
        to: &Rc<Principal>,
        values: impl Iterator<Item = u64>,
    ) {
        for handle in values {
            if let Some(capability) = self.held(from, handle).ok().filter(|it| !it.is_held_by(to)) {
                capability.holders.push(to.clone());
            }
        }
    }

    /// Takes all that a principal holds, and ends all that it has made.
    pub fn forget(&mut self, principal: &Rc<Principal>) {
        for index in 0..self.table.len() {
            let Some(capability) = &mut self.table[index] else { continue };
            capability.holders.retain(|holder| !Rc::ptr_eq(holder, principal));
            if Rc::ptr_eq(&capability.maker, principal) {
                let handle = capability.handle;
                self.end(handle);
            }
        }
    }

    fn insert(
        &mut self,
        maker: &Rc<Principal>,
        origin: Origin,
        (start, len): (u32, u32),
        flags: u32,
        parent: Option<u64>,
    ) -> Result<u64> {
        if flags & !(READ | WRITE | ASYNC) != 0 {
            return Err(Fault::Invalid);
        }
        let is_full = self.free.is_empty() && self.table.len() == 1 << INDEX_BITS;
        if is_full || maker.made.get() == QUOTA {
            return Err(Fault::Full);
        }
        let index = self.free.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() - 1
        });
        // The top bit is clear, so that it is no error, and the next is set, so that it is not 0.
        let tag = self.secret.hash_one(self.serial) >> 1 | 1 << 62;
        let handle = tag >> INDEX_BITS << INDEX_BITS | index as u64;
        if flags & ASYNC == 0 {
            self.synchronous.push((self.serial, handle));
        }
        self.serial += 1;
        maker.made.set(maker.made.get() + 1);
        let (maker, holders, children) = (maker.clone(), Vec::new(), Vec::new());
        self.table[index] = Some(Capability {
            handle,
            maker,
            holders,
            origin,
            start,
            len,
            flags,
            parent,
            children,
            is_carried: false,
        });
        Ok(handle)
    }

    fn find(&mut self, handle: u64) -> Option<&mut Capability> {
        self.table.get_mut(index_of(handle))?.as_mut().filter(|it| it.handle == handle)
    }

    /// Another's capability is no different from none.
    fn held(&mut self, principal: &Rc<Principal>, handle: u64) -> Result<&mut Capability> {
        self.find(handle).filter(|it| it.is_held_by(principal)).ok_or(Fault::Invalid)
    }

    /// Ends a capability, if it still exists, and all that derives from it.
    fn end(&mut self, handle: u64) {
        let (mut next, mut dead) = (Some(handle), Vec::new());
        while let Some(handle) = next.take().or_else(|| dead.pop()) {
            let slot = self.table.get_mut(index_of(handle));
            let Some(mut ended) = slot.and_then(|it| it.take_if(|it| it.handle == handle)) else {
                continue;
            };
            self.free.push(index_of(handle));
            ended.maker.made.set(ended.maker.made.get() - 1);
            dead.append(&mut ended.children);
            if let Some(parent) = ended.parent.and_then(|parent| self.find(parent)) {
                parent.children.retain(|&child| child != handle);
            }
            if let Some(place) = self.synchronous.iter().rposition(|it| it.1 == handle) {
                self.synchronous.remove(place);
            }
        }
    }
}

fn index_of(handle: u64) -> usize {
    (handle % (1 << INDEX_BITS)) as usize
}
