//! `linux.resources`. As for runc, a limit of 0 is not set, and one of -1 is none.

use std::collections::BTreeMap;

use clathra_manifest::error::Result;
use libos_base::policy::Limits;
use serde::Deserialize;

use crate::fields::{Ignored, Refused, refuse};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Resources {
    pub memory: Memory,
    pub cpu: Cpu,
    pub pids: Pids,
    pub unified: BTreeMap<String, String>,
    devices: Ignored,
    hugepage_limits: Ignored,
    rdma: Ignored,
    #[serde(rename = "blockIO")]
    block_io: Refused,
    network: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Memory {
    pub limit: i64,
    pub reservation: i64,
    /// Memory and swap together.
    pub swap: i64,
    pub swappiness: Option<u64>,
    check_before_update: Ignored,
    kernel: Ignored,
    use_hierarchy: Ignored,
    #[serde(rename = "disableOOMKiller")]
    disable_oom_killer: Refused,
    #[serde(rename = "kernelTCP")]
    kernel_tcp: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Cpu {
    pub shares: u64,
    pub quota: i64,
    pub period: u64,
    pub burst: u64,
    pub idle: i64,
    pub cpus: String,
    pub mems: String,
    realtime_period: Ignored,
    realtime_runtime: Ignored,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pids {
    pub limit: i64,
}

impl Resources {
    pub fn check(&self) -> Result<()> {
        refuse(&[
            ("linux.resources.blockIO", self.block_io),
            ("linux.resources.network", self.network),
            ("linux.resources.memory.disableOOMKiller", self.memory.disable_oom_killer),
            ("linux.resources.memory.kernelTCP", self.memory.kernel_tcp),
        ])
    }

    /// Those that Clathra can keep to without a cgroup.
    pub fn limits(&self) -> Limits {
        let positive = |limit: i64| (limit > 0).then_some(limit as u64);
        Limits {
            memory: positive(self.memory.limit),
            processes: positive(self.pids.limit).and_then(|count| count.try_into().ok()),
            time: None,
        }
    }
}
