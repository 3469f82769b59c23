//! Checks each domain's paths against the view, since a domain can be given nothing outside it.

use std::path::Path;

use libos_base::policy::Source;
use libos_base::policy::domain::Domain;

use crate::error::{Error, Result};
use crate::paths::as_path;
use crate::request::DomainsRequest;
use crate::view::{Resolved, View};

/// `program` is an absolute guest path.
pub fn check(request: &DomainsRequest, program: &Path, view: &View) -> Result<()> {
    let domains = &request.policy.list;
    let code = domains.iter().map(|domain| as_path(&domain.module)).chain([program]);
    // The way to each, with every link on it.
    let mut steps = Vec::new();
    for path in code.filter(|_| !domains.is_empty()) {
        view.trace(path, |step| steps.push((step.to_owned(), path)));
    }
    for Domain { name, module, directories, .. } in domains {
        let refuse = |path: &Path, why: &str| {
            Error::new(format!("domain {name:?}: {path:?} {why}"))
                .at(request.locations.get(path).cloned())
        };
        let find = |path: &Path| match view.resolve(path) {
            Resolved { entry, .. } if entry.is_missing() => {
                Err(refuse(path, "is not in the guest's view")
                    .help("a domain's paths are guest paths; a [[mount]] shows a host file there"))
            }
            found => Ok(found),
        };
        find(as_path(module))?;
        for directory in directories {
            let path = as_path(&directory.path);
            let found = find(path)?;
            if found.entry.is_non_directory() {
                return Err(refuse(path, "is not a directory"));
            }
            if found.path != path {
                let help = format!("name it as {:?}", found.path);
                return Err(refuse(path, "is reached through a link").help(help));
            }
            let mut procs = view.iter().filter(|(_, source)| matches!(source, Source::Proc));
            if procs.any(|(proc, _)| proc.starts_with(path) || path.starts_with(proc)) {
                return Err(refuse(path, "would expose its caller through /proc"));
            }
            let exposed = steps.iter().find(|(step, _)| step.starts_with(path));
            if let Some((_, code)) = exposed.filter(|_| directory.is_writable) {
                return Err(refuse(path, &format!("would let it replace {code:?}")));
            }
        }
    }
    Ok(())
}
