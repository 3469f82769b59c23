//! What `linux.resources` means in the files of either version of cgroups.

use clathra_linux::cgroup::{Cgroup, Setting};
use clathra_manifest::error::Result;
use clathra_manifest::text::reason;

use crate::config::Resources;
use crate::errors::refusal;

/// What to do about a setting for which there is no cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Otherwise {
    /// It only steers the host's choices, or says that there is no limit.
    Skip,
    OwnLimit,
    Refuse,
}

struct Limit {
    /// In `linux.resources`.
    field: &'static str,
    otherwise: Otherwise,
    setting: Setting,
}

/// Whether a container with no `cgroupsPath` has a use for a cgroup.
pub fn is_needed_for(resources: &Resources) -> bool {
    !limits(resources).is_empty()
}

/// Sets the limits. Returns whether none is left for Clathra to enforce by itself.
pub fn limit(cgroup: &Cgroup, resources: &Resources) -> Result<bool> {
    let mut limits = limits(resources);
    // One limit may be bounded by another that is yet to be raised, so each gets two tries.
    limits.retain(|limit| !matches!(cgroup.set(&limit.setting), Some(Ok(()))));
    let mut is_complete = true;
    for Limit { field, otherwise, setting } in limits {
        let refuse = |why| Err(refusal(format!("linux.resources.{field}"), why));
        match (cgroup.set(&setting), otherwise) {
            (Some(Ok(())), _) | (None, Otherwise::Skip) => {}
            (Some(Err(error)), _) => {
                return refuse(format!("is refused by the host: {}", reason(&error)));
            }
            (None, Otherwise::OwnLimit) => is_complete = false,
            (None, Otherwise::Refuse) => {
                return refuse(format!(
                    "needs a cgroup that has the {} controller",
                    setting.controller
                ));
            }
        }
    }
    Ok(is_complete)
}

fn limits(resources: &Resources) -> Vec<Limit> {
    use Otherwise::{OwnLimit, Refuse, Skip};
    let Resources { memory, cpu, pids, unified, .. } = resources;
    let mut all = Vec::new();
    let mut add = |is_set: bool, field, otherwise, forms: [(&str, String); 2]| {
        let forms = forms.map(|(file, text)| (!file.is_empty()).then(|| (file.to_owned(), text)));
        let (file, _) = forms.iter().flatten().next().expect("a setting has a form");
        let controller = file.split('.').next().unwrap_or_default().into();
        all.extend(is_set.then_some(Limit {
            field,
            otherwise,
            setting: Setting { controller, forms },
        }));
    };
    let none = || ("", String::new());
    let or_max = |limit: i64| if limit > 0 { limit.to_string() } else { "max".into() };
    let if_limited = |limit: i64, otherwise| if limit > 0 { otherwise } else { Skip };
    let alike = |old, new, text: String| [(old, text.clone()), (new, text)];
    let bytes = |old, new, limit: i64| [(old, limit.max(-1).to_string()), (new, or_max(limit))];

    let forms = bytes("memory.limit_in_bytes", "memory.max", memory.limit);
    add(memory.limit != 0, "memory.limit", if_limited(memory.limit, OwnLimit), forms);
    let forms = bytes("memory.soft_limit_in_bytes", "memory.low", memory.reservation);
    add(memory.reservation != 0, "memory.reservation", Skip, forms);
    let mut forms = bytes("memory.memsw.limit_in_bytes", "memory.swap.max", memory.swap);
    if memory.swap > 0 {
        forms[1].1 = (memory.swap - memory.limit.max(0)).to_string();
    }
    // Clathra's own limit counts swap as memory, and a host that cannot swap lacks the files.
    add(memory.swap != 0, "memory.swap", Skip, forms);
    let forms = [("memory.swappiness", memory.swappiness.unwrap_or(0).to_string()), none()];
    add(memory.swappiness.is_some_and(|it| it <= 200), "memory.swappiness", Skip, forms);

    let forms = alike("pids.max", "pids.max", or_max(pids.limit));
    add(pids.limit != 0, "pids.limit", if_limited(pids.limit, OwnLimit), forms);

    let weight = 1 + (cpu.shares.clamp(2, 262_144) - 2) * 9999 / 262_142;
    let forms = [("cpu.shares", cpu.shares.to_string()), ("cpu.weight", weight.to_string())];
    add(cpu.shares != 0, "cpu.shares", Skip, forms);
    let forms = [("cpu.cfs_period_us", cpu.period.to_string()), none()];
    add(cpu.period != 0, "cpu.period", Skip, forms);
    let mut forms = bytes("cpu.cfs_quota_us", "cpu.max", cpu.quota);
    if cpu.period != 0 {
        forms[1].1 += &format!(" {}", cpu.period);
    }
    add(cpu.quota != 0, "cpu.quota", if_limited(cpu.quota, Refuse), forms);
    let forms = alike("cpu.cfs_burst_us", "cpu.max.burst", cpu.burst.to_string());
    add(cpu.burst != 0, "cpu.burst", Skip, forms);
    add(cpu.idle != 0, "cpu.idle", Skip, alike("cpu.idle", "cpu.idle", cpu.idle.to_string()));
    let forms = alike("cpuset.cpus", "cpuset.cpus", cpu.cpus.clone());
    add(!cpu.cpus.is_empty(), "cpu.cpus", Refuse, forms);
    let forms = alike("cpuset.mems", "cpuset.mems", cpu.mems.clone());
    add(!cpu.mems.is_empty(), "cpu.mems", Refuse, forms);

    for (file, text) in unified.iter().filter(|(file, _)| !file.is_empty()) {
        add(true, "unified", Refuse, [none(), (file, text.clone())]);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_has_its_own_spelling() {
        let resources = r#"{"memory": {"limit": 100, "swap": 150}, "pids": {"limit": -1},
            "cpu": {"shares": 1024, "quota": 5000, "period": 10000}}"#;
        let all = limits(&serde_json::from_str(resources).unwrap());
        let lines = |version: usize| {
            let forms = all.iter().filter_map(|limit| limit.setting.forms[version].as_ref());
            forms.map(|(file, text)| format!("{file}={text}")).collect::<Vec<_>>().join(", ")
        };
        let old = "memory.limit_in_bytes=100, memory.memsw.limit_in_bytes=150, pids.max=max, \
                   cpu.shares=1024, cpu.cfs_period_us=10000, cpu.cfs_quota_us=5000";
        let new = "memory.max=100, memory.swap.max=50, pids.max=max, cpu.weight=39, \
                   cpu.max=5000 10000";
        assert_eq!([lines(0), lines(1)], [old, new]);
    }
}
