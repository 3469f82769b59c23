//! Reads the `[[domain]]` tables, and makes the checks that do not need the host.

use std::ops::Range;

use libos_base::policy::beneath;
use libos_base::policy::domain::{
    DEFAULT_DEADLINE, DEFAULT_MEMORY, Directory, Domain, Domains, Grants, IMPORTS, MAX_DOMAINS,
};
use libos_base::policy::network::{Hosts, Network, Rule};
use toml::Spanned;

use super::document::Reader;
use crate::error::{Error, Result};
use crate::paths::to_bytes;
use crate::request::DomainsRequest;
use crate::schema::manifest as schema;
use crate::schema::manifest::{Parsed, Program};

/// The modules whose imports the engine provides.
const RESERVED: [&str; 4] = [IMPORTS, "wali", "wasi", "wasi_snapshot_preview1"];
const MAX_NAME: usize = 64;
const MAX_DIRECTORIES: usize = 64;

impl Reader<'_> {
    pub(super) fn domains(
        &self,
        program: &Program,
        tables: &[schema::Domain],
    ) -> Result<DomainsRequest> {
        if let Some(excess) = tables.get(MAX_DOMAINS) {
            let message = format!("a manifest can have at most {MAX_DOMAINS} domains");
            return Err(self.refuse(message, excess.name.span()));
        }
        let list = (0..tables.len()).map(|index| self.domain(tables, index));
        let list = list.collect::<Result<_>>()?;
        let program = self.grants(&program.calls, program.fault_isolation, tables)?;
        let paths = tables.iter().flat_map(|it| it.ro.iter().chain(&it.rw).chain([&it.module]));
        let locations = paths.map(|path| (path.get_ref().0.0.clone(), self.location(path.span())));
        Ok(DomainsRequest { policy: Domains { program, list }, locations: locations.collect() })
    }

    fn domain(&self, tables: &[schema::Domain], index: usize) -> Result<Domain> {
        let table = &tables[index];
        let name = table.name.get_ref();
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let flaw = if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(is_fit) {
            Some(format!("a domain's name is up to {MAX_NAME} letters, digits or `_-.`"))
        } else if RESERVED.contains(&name.as_str()) {
            Some(format!("the name {name:?} is kept for Clathra's own imports"))
        } else if tables[..index].iter().any(|earlier| earlier.name.get_ref() == name) {
            Some(format!("there are two domains named {name:?}"))
        } else {
            None
        };
        if let Some(flaw) = flaw {
            return Err(self.refuse(flaw, table.name.span()));
        }
        Ok(Domain {
            name: name.clone(),
            module: to_bytes(&table.module.get_ref().0.0),
            memory: table.memory.as_ref().map_or(DEFAULT_MEMORY, |size| size.0.0),
            deadline: table.deadline.as_ref().map_or(DEFAULT_DEADLINE, |period| period.0.0),
            directories: self.directories(table)?,
            network: Network {
                listen: self.rules(&table.listen)?,
                connect: self.rules(&table.connect)?,
            },
            grants: self.grants(&table.calls, table.fault_isolation, tables)?,
        })
    }

    fn directories(&self, table: &schema::Domain) -> Result<Vec<Directory>> {
        let paths = table.ro.iter().chain(&table.rw);
        if let Some(excess) = paths.clone().nth(MAX_DIRECTORIES) {
            let message = format!("a domain can have at most {MAX_DIRECTORIES} directories");
            return Err(self.refuse(message, excess.span()));
        }
        let paths: Vec<_> = paths.map(|path| to_bytes(&path.get_ref().0.0)).collect();
        let (read_only, writable) = paths.split_at(table.ro.len());
        for (inner, key) in read_only.iter().zip(&table.ro) {
            if writable.iter().any(|outer| beneath(inner, outer).is_some()) {
                let message = "a domain's `ro` directory cannot lie in one of its `rw` ones";
                return Err(self.refuse(message.into(), key.span()));
            }
        }
        let directory = |(index, path)| Directory { path, is_writable: index >= table.ro.len() };
        Ok(paths.into_iter().enumerate().map(directory).collect())
    }

    fn rules(&self, rules: &[Spanned<Parsed<Rule>>]) -> Result<Vec<Rule>> {
        let rule = |rule: &Spanned<Parsed<Rule>>| match &rule.get_ref().0 {
            Rule { hosts: Hosts::Name(_), .. } => Err(self
                .refuse("a domain's rule cannot have a host name".into(), rule.span())
                .help("a domain looks up no name: give an address, or `any`")),
            numeric => Ok(numeric.clone()),
        };
        rules.iter().map(rule).collect()
    }

    fn grants(
        &self,
        calls: &[Spanned<String>],
        fault_isolation: Option<bool>,
        tables: &[schema::Domain],
    ) -> Result<Grants> {
        let mut grants =
            Grants { calls: Vec::new(), waives_fault_isolation: fault_isolation == Some(false) };
        for call in calls {
            let name = call.get_ref();
            if !tables.iter().any(|table| table.name.get_ref() == name) {
                let error = self.refuse(format!("there is no domain named {name:?}"), call.span());
                return Err(error.help("`calls` takes the `name` of a [[domain]]"));
            }
            if !grants.calls.contains(name) {
                grants.calls.push(name.clone());
            }
        }
        Ok(grants)
    }

    fn refuse(&self, message: String, span: Range<usize>) -> Error {
        Error::new(message).at(self.location(span))
    }
}
