//! The commands that only print: `state`, `list`, `ps` and `features`.

use std::fs;

use clathra_manifest::error::Result;
use clathra_manifest::output::print;
use clathra_manifest::text::printable;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::config::SPECIFICATION;
use crate::options::Format;
use crate::runtime::Runtime;
use crate::state::{Status, stat_field};
use crate::{mounts, seccomp};

impl Runtime {
    pub fn state(&self, id: &str) -> Result<()> {
        print(&[format!("{:#}", self.root.open(id)?.record()?.describe(id))])
    }

    pub fn list(&self, format: Format, quiet: bool) -> Result<()> {
        let describe = |id: &String| {
            let record =
                self.root.find(id).and_then(|it| it.map_or(Ok(None), |it| it.find_record()));
            let record = record.inspect_err(|error| self.log.warn(&error.summary()));
            Some(record.ok()??.describe(id))
        };
        let states: Vec<Value> = self.root.ids()?.iter().filter_map(describe).collect();
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), printable);
        match format {
            _ if quiet && states.is_empty() => Ok(()),
            _ if quiet => print(&states.iter().map(|state| cell(&state["id"])).collect::<Vec<_>>()),
            Format::Json => print(&[Value::from(states).to_string()]),
            Format::Table => {
                let columns = ["id", "pid", "status", "bundle", "created"];
                let rows = states.iter().map(|state| columns.map(|name| cell(&state[name])));
                print(&table(
                    &[columns.map(str::to_uppercase)].into_iter().chain(rows).collect::<Vec<_>>(),
                ))
            }
        }
    }

    pub fn processes(&self, id: &str, format: Format) -> Result<()> {
        let record = self.root.open(id)?.record()?;
        let is_alive = record.status() != Status::Stopped;
        let pids = if is_alive { process_tree(record.monitor.pid) } else { Vec::new() };
        match format {
            Format::Json => print(&[json!(pids).to_string()]),
            Format::Table => print(
                &["PID".into()]
                    .into_iter()
                    .chain(pids.iter().map(i32::to_string))
                    .collect::<Vec<_>>(),
            ),
        }
    }
}

/// A process and its descendants.
fn process_tree(head: i32) -> Vec<i32> {
    const PARENT: usize = 4;
    let with_parent = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((pid, stat_field(pid, PARENT)? as i32))
    };
    let mut others: Vec<_> =
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let mut process_tree = vec![head];
    loop {
        let children: Vec<_> =
            others.extract_if(.., |(_, parent)| process_tree.contains(parent)).collect();
        if children.is_empty() {
            return process_tree;
        }
        process_tree.extend(children.iter().map(|(pid, _)| pid));
    }
}

fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn features() -> Result<()> {
    let capabilities = CapabilitySet::all().iter_names().map(|(name, _)| format!("CAP_{name}"));
    let off = json!({"enabled": false});
    let features = json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": SPECIFICATION,
        "hooks": ["prestart", "createRuntime", "poststart", "poststop"],
        "mountOptions": ([&mounts::OPTIONS[..], &mounts::IGNORED_OPTIONS].concat()),
        "linux": {
            "namespaces": ["cgroup", "ipc", "mount", "network", "pid", "uts"],
            "capabilities": capabilities.collect::<Vec<_>>(),
            "cgroup": {"v1": true, "v2": true, "systemd": false, "systemdUser": false, "rdma": false},
            "seccomp": {
                "enabled": true,
                "actions": seccomp::ACTIONS.map(|(name, _)| name),
                "operators": seccomp::OPERATORS.map(|(name, _)| name),
                "archs": ["SCMP_ARCH_X86_64"],
            },
            "apparmor": off,
            "selinux": off,
            "intelRdt": off,
            "mountExtensions": {"idmap": off},
        },
        "potentiallyUnsafeConfigAnnotations": [seccomp::ANNOTATION],
    });
    print(&[format!("{features:#}")])
}
