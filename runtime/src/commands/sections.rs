//! The table that `check` prints, and the sections that manifests and bundles share.

use clathra_manifest::paths::as_path;
use clathra_manifest::quantity::{Period, Size};
use clathra_manifest::text::shell_word;
use libos_base::policy::Limits;
use libos_base::policy::domain::{Directory, Domain, Domains};

pub fn table<'a>(
    sections: impl IntoIterator<Item = (&'a str, Vec<String>)>,
) -> impl Iterator<Item = String> {
    sections.into_iter().map(|(title, rows)| {
        let rows = if rows.is_empty() { "none".into() } else { rows.join(&format!("\n{:11}", "")) };
        format!("{title:11}{rows}")
    })
}

pub fn limits(Limits { memory, processes, time }: Limits) -> Vec<String> {
    let rows = [
        memory.map(|bytes| format!("memory {}", Size(bytes))),
        processes.map(|count| format!("processes {count}")),
        time.map(|time| format!("time {}", Period(time))),
    ];
    rows.into_iter().flatten().collect()
}

/// What the program may call, and then a section for each domain.
pub fn domains(domains: &Domains) -> Vec<(&'static str, Vec<String>)> {
    let calls = |caller| {
        let callees = (0..domains.list.len()).filter(move |&it| domains.allows_call(caller, it));
        callees.map(move |callee| {
            let manner = if domains.allows_direct_call(caller, callee) { ", directly" } else { "" };
            format!("{}{manner}", domains.list[callee].name)
        })
    };
    let section = |(index, domain): (usize, &Domain)| {
        let mut rows = vec![
            format!("{} from {}", domain.name, word(&domain.module)),
            format!("memory {}", Size(domain.memory)),
            format!("deadline {}", Period(domain.deadline)),
        ];
        for Directory { path, is_writable } in &domain.directories {
            rows.push(format!("{} {}", if *is_writable { "rw" } else { "ro" }, word(path)));
        }
        rows.extend(domain.network.listen.iter().map(|rule| format!("listen {rule}")));
        rows.extend(domain.network.connect.iter().map(|rule| format!("connect {rule}")));
        rows.extend(calls(Some(index)).map(|callee| format!("calls {callee}")));
        ("domain", rows)
    };
    let program = (!domains.list.is_empty()).then(|| ("calls", calls(None).collect()));
    program.into_iter().chain(domains.list.iter().enumerate().map(section)).collect()
}

pub fn word(bytes: &[u8]) -> String {
    shell_word(as_path(bytes))
}
