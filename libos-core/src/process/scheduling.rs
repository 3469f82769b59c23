//! What a thread has asked of the scheduler.
//!
//! It is checked, reads back and is inherited as on Linux. None of it reaches the host, whose
//! scheduler treats all of a sandbox's threads alike.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;
use zerocopy::TryFromBytes;

use super::{Capability, Resource, Task, Thread};
use crate::abi::{Errno, Result};

/// `SCHED_*`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
#[allow(dead_code, reason = "a guest names them by number")]
pub enum Class {
    #[default]
    Normal = linux::SCHED_NORMAL,
    Fifo = linux::SCHED_FIFO,
    RoundRobin = linux::SCHED_RR,
    Batch = linux::SCHED_BATCH,
    Idle = linux::SCHED_IDLE,
    Deadline = linux::SCHED_DEADLINE,
}

impl Class {
    pub fn new(number: u32) -> Result<Self> {
        Self::try_read_from_bytes(&number.to_ne_bytes()).or(Err(Errno::INVAL))
    }

    pub fn is_real_time(self) -> bool {
        matches!(self, Self::Fifo | Self::RoundRobin)
    }

    /// The least and the greatest static priority.
    pub fn priorities(self) -> (u32, u32) {
        if self.is_real_time() { (1, 99) } else { (0, 0) }
    }
}

/// A scheduling policy with its parameters.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub class: Class,
    pub priority: u32,
    pub nice: i32,
    pub reset_on_fork: bool,
    /// For [`Class::Deadline`]: the runtime, the deadline and the period, in nanoseconds.
    pub reservation: [u64; 3],
}

impl Plan {
    pub(super) fn is_valid(&self) -> bool {
        let (least, greatest) = self.class.priorities();
        let [runtime, deadline, period] = self.reservation;
        (least..=greatest).contains(&self.priority)
            && (self.class != Class::Deadline
                || [1024, runtime, deadline, period, i64::MAX as u64].is_sorted())
    }

    /// Whether going from `old` to this plan takes `CAP_SYS_NICE`, for `thread`.
    fn is_privileged(&self, old: &Self, thread: &Thread) -> bool {
        let ceiling = thread.process.limit(Resource::RealTimePriority);
        let wakes = old.class == Class::Idle && self.class != Class::Idle;
        self.class == Class::Deadline
            || (self.nice < old.nice || wakes) && !thread.may_have_nice(self.nice)
            || self.class.is_real_time() && self.class != old.class && ceiling == 0
            || self.priority > old.priority && u64::from(self.priority) > ceiling
            || old.reset_on_fork && !self.reset_on_fork
    }
}

#[derive(Clone)]
pub struct Scheduling {
    pub plan: Plan,
    /// The processors that it wants, in order. `None` is all of them.
    pub affinity: Option<Arc<[u32]>>,
    /// As `ioprio_set` takes it.
    pub io_priority: u16,
    /// In nanoseconds.
    pub timer_slack: u64,
    pub(super) inherited_slack: u64,
}

impl Default for Scheduling {
    fn default() -> Self {
        let (plan, timer_slack) = (Plan::default(), 50_000);
        Self { plan, affinity: None, io_priority: 0, timer_slack, inherited_slack: timer_slack }
    }
}

impl Scheduling {
    /// What a new thread or process starts with.
    pub fn for_child(&self) -> Self {
        let plan = match self.plan {
            Plan { reset_on_fork: false, .. } => self.plan,
            Plan { class: Class::Fifo | Class::RoundRobin | Class::Deadline, .. } => {
                Plan::default()
            }
            plan => Plan { nice: plan.nice.max(0), reset_on_fork: false, ..plan },
        };
        Self { plan, inherited_slack: self.timer_slack, ..self.clone() }
    }

    /// Zero puts back what the thread started with.
    pub fn set_timer_slack(&mut self, nanos: u64) {
        self.timer_slack = if nanos == 0 { self.inherited_slack } else { nanos };
    }
}

impl Thread {
    pub fn plan(&self) -> Plan {
        self.attributes.lock().scheduling.plan
    }

    /// Whether `RLIMIT_NICE` allows `nice`.
    fn may_have_nice(&self, nice: i32) -> bool {
        (20 - nice) as u64 <= self.process.limit(Resource::Nice)
    }
}

impl Task {
    /// Refuses a caller that may not change how `thread` is scheduled.
    pub fn may_schedule(&self, thread: &Thread) -> Result {
        let (who, owner) = (self.credentials(), thread.credentials());
        let owns = [owner.uid.real, owner.uid.effective].contains(&who.uid.effective);
        if owns && who.permitted.contains(owner.permitted) {
            return Ok(());
        }
        who.require(Capability::SYS_NICE)
    }

    pub fn set_plan(&self, thread: &Thread, plan: Plan) -> Result {
        if !plan.is_valid() {
            return Err(Errno::INVAL);
        }
        self.may_schedule(thread)?;
        if plan.is_privileged(&thread.plan(), thread) {
            self.credentials().require(Capability::SYS_NICE)?;
        }
        thread.attributes.lock().scheduling.plan = plan;
        Ok(())
    }

    /// `setpriority(2)`, for one thread and a value that is in range.
    pub fn set_nice(&self, thread: &Thread, nice: i32) -> Result {
        self.may_schedule(thread)?;
        let privileged = nice < thread.plan().nice && !thread.may_have_nice(nice);
        if privileged && !self.credentials().has(Capability::SYS_NICE) {
            return Err(Errno::ACCES);
        }
        thread.attributes.lock().scheduling.plan.nice = nice;
        Ok(())
    }
}
