//! A thread's scheduling policy, priority and affinity.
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
pub enum SchedPolicy {
    #[default]
    Normal = linux::SCHED_NORMAL,
    Fifo = linux::SCHED_FIFO,
    RoundRobin = linux::SCHED_RR,
    Batch = linux::SCHED_BATCH,
    Idle = linux::SCHED_IDLE,
    Deadline = linux::SCHED_DEADLINE,
}

impl SchedPolicy {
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
pub struct SchedParams {
    pub class: SchedPolicy,
    pub priority: u32,
    pub nice: i32,
    pub reset_on_fork: bool,
    /// For [`SchedPolicy::Deadline`]: the runtime, the deadline and the period, in nanoseconds.
    pub reservation: [u64; 3],
}

impl SchedParams {
    pub(super) fn is_valid(&self) -> bool {
        let (least, greatest) = self.class.priorities();
        let [runtime, deadline, period] = self.reservation;
        (least..=greatest).contains(&self.priority)
            && (self.class != SchedPolicy::Deadline
                || [1024, runtime, deadline, period, i64::MAX as u64].is_sorted())
    }

    /// Whether going from `old` to this plan takes `CAP_SYS_NICE`, for `thread`.
    fn is_privileged(&self, old: &Self, thread: &Thread) -> bool {
        let ceiling = thread.process.limit(Resource::RealTimePriority);
        let wakes = old.class == SchedPolicy::Idle && self.class != SchedPolicy::Idle;
        self.class == SchedPolicy::Deadline
            || (self.nice < old.nice || wakes) && !thread.may_have_nice(self.nice)
            || self.class.is_real_time() && self.class != old.class && ceiling == 0
            || self.priority > old.priority && u64::from(self.priority) > ceiling
            || old.reset_on_fork && !self.reset_on_fork
    }
}

#[derive(Clone)]
pub struct Scheduling {
    pub sched_params: SchedParams,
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
        let (sched_params, timer_slack) = (SchedParams::default(), 50_000);
        Self {
            sched_params,
            affinity: None,
            io_priority: 0,
            timer_slack,
            inherited_slack: timer_slack,
        }
    }
}

impl Scheduling {
    /// What a new thread or process starts with.
    pub fn for_child(&self) -> Self {
        let sched_params = match self.sched_params {
            SchedParams { reset_on_fork: false, .. } => self.sched_params,
            SchedParams {
                class: SchedPolicy::Fifo | SchedPolicy::RoundRobin | SchedPolicy::Deadline,
                ..
            } => SchedParams::default(),
            sched_params => {
                SchedParams { nice: sched_params.nice.max(0), reset_on_fork: false, ..sched_params }
            }
        };
        Self { sched_params, inherited_slack: self.timer_slack, ..self.clone() }
    }

    /// Zero puts back what the thread started with.
    pub fn set_timer_slack(&mut self, nanos: u64) {
        self.timer_slack = if nanos == 0 { self.inherited_slack } else { nanos };
    }
}

impl Thread {
    pub fn sched_params(&self) -> SchedParams {
        self.attributes.lock().scheduling.sched_params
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

    pub fn set_sched_params(&self, thread: &Thread, sched_params: SchedParams) -> Result {
        if !sched_params.is_valid() {
            return Err(Errno::INVAL);
        }
        self.may_schedule(thread)?;
        if sched_params.is_privileged(&thread.sched_params(), thread) {
            self.credentials().require(Capability::SYS_NICE)?;
        }
        thread.attributes.lock().scheduling.sched_params = sched_params;
        Ok(())
    }

    /// `setpriority(2)`, for one thread and a value that is in range.
    pub fn set_nice(&self, thread: &Thread, nice: i32) -> Result {
        self.may_schedule(thread)?;
        let privileged = nice < thread.sched_params().nice && !thread.may_have_nice(nice);
        if privileged && !self.credentials().has(Capability::SYS_NICE) {
            return Err(Errno::ACCES);
        }
        thread.attributes.lock().scheduling.sched_params.nice = nice;
        Ok(())
    }
}
