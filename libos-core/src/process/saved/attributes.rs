//! A thread's credentials, scheduling and seccomp filters, in a checkpoint.

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::abi::Result;
use crate::checkpoint::{CheckpointResult, Index, MALFORMED, Raw, Saver, at, require};
use crate::process::bpf::{Program, SockFilter};
use crate::process::seccomp::Seccomp;
use crate::process::{self, Capability, Ids, SchedParams, SchedPolicy, Scheduling, SecureBits};

#[derive(Serialize, Deserialize)]
pub struct Credentials {
    /// Real, effective, saved, and for files.
    uid: [u32; 4],
    gid: [u32; 4],
    groups: Vec<u32>,
    /// Effective, permitted, inheritable, bounding and ambient.
    capabilities: [u64; 5],
    secure_bits: u64,
    no_new_privileges: bool,
}

impl Credentials {
    pub fn save(who: &process::Credentials) -> Self {
        let ids = |ids: Ids| [ids.real, ids.effective, ids.saved, ids.fs];
        let sets = [who.effective, who.permitted, who.inheritable, who.bounding, who.ambient];
        Self {
            uid: ids(who.uid),
            gid: ids(who.gid),
            groups: who.groups.clone(),
            capabilities: sets.map(|set| set.bits()),
            secure_bits: who.secure_bits.bits(),
            no_new_privileges: who.no_new_privileges,
        }
    }

    pub fn restore(&self) -> Arc<process::Credentials> {
        let ids = |[real, effective, saved, fs]: [u32; 4]| Ids { real, effective, saved, fs };
        let [effective, permitted, inheritable, bounding, ambient] =
            self.capabilities.map(Capability::from_bits_truncate);
        Arc::new(process::Credentials {
            uid: ids(self.uid),
            gid: ids(self.gid),
            groups: self.groups.clone(),
            effective,
            permitted,
            inheritable,
            bounding,
            ambient,
            secure_bits: SecureBits::from_bits_truncate(self.secure_bits),
            no_new_privileges: self.no_new_privileges,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Filter(Vec<Raw<SockFilter>>);

impl Filter {
    pub fn restore(&self) -> Result<Arc<Program>> {
        let code: Vec<_> = self.0.iter().map(|instruction| instruction.0).collect();
        Program::new(&code).map(Arc::new).map_err(|_| MALFORMED)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ThreadAttributes {
    credentials: Credentials,
    name: Vec<u8>,
    class: u32,
    priority: u32,
    nice: i32,
    reset_on_fork: bool,
    reservation: [u64; 3],
    io_priority: u16,
    /// Its own, and the one that it started with.
    timer_slack: [u64; 2],
    /// `None` in strict mode.
    filters: Option<Vec<Index>>,
}

impl ThreadAttributes {
    /// Affinity is left out, since it names the processors of this machine.
    pub fn save(
        saver: &mut Saver<'_>,
        attributes: &process::ThreadAttributes,
    ) -> CheckpointResult<Self> {
        let Scheduling { sched_params, io_priority, timer_slack, inherited_slack, .. } =
            attributes.scheduling;
        let SchedParams { class, priority, nice, reset_on_fork, reservation } = sched_params;
        let save = |program: &Arc<Program>| {
            let filter = Filter(program.code.iter().copied().map(Raw).collect());
            saver.once(program, |it| &mut it.processes.filters, |_| Ok(filter))
        };
        Ok(Self {
            credentials: Credentials::save(&attributes.credentials),
            name: attributes.name.clone(),
            class: class as u32,
            priority,
            nice,
            reset_on_fork,
            reservation,
            io_priority,
            timer_slack: [timer_slack, inherited_slack],
            filters: match &attributes.seccomp {
                Seccomp::Strict => None,
                Seccomp::Off => Some(Vec::new()),
                Seccomp::Filters(filters) => {
                    Some(filters.iter().map(save).collect::<CheckpointResult<_>>()?)
                }
            },
        })
    }

    pub fn restore(&self, filters: &[Arc<Program>]) -> Result<process::ThreadAttributes> {
        let &Self { priority, nice, reset_on_fork, reservation, io_priority, .. } = self;
        let class = SchedPolicy::new(self.class).map_err(|_| MALFORMED)?;
        let sched_params = SchedParams { class, priority, nice, reset_on_fork, reservation };
        require(sched_params.is_valid() && (-20..20).contains(&nice) && self.name.len() < 16)?;
        let [timer_slack, inherited_slack] = self.timer_slack;
        let filter = |&index: &Index| at(filters, index).cloned();
        Ok(process::ThreadAttributes {
            credentials: self.credentials.restore(),
            name: self.name.clone(),
            scheduling: Scheduling {
                sched_params,
                affinity: None,
                io_priority,
                timer_slack,
                inherited_slack,
            },
            seccomp: match self.filters.as_deref() {
                None => Seccomp::Strict,
                Some([]) => Seccomp::Off,
                Some(list) => Seccomp::Filters(list.iter().map(filter).collect::<Result<_>>()?),
            },
        })
    }
}
