//! Writes a [`Request`] as a manifest, for a person to read and to edit.
//!
//! Defaults are left out. No name or remark can end its string or comment, or disguise a line.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use libos_base::policy::Limits;
use libos_base::policy::domain::{DEFAULT_DEADLINE, DEFAULT_MEMORY, Domain, Grants};
use libos_base::policy::network::Rule;

use crate::error::{Error, Result};
use crate::paths::as_path;
use crate::quantity::{EnclaveSize, Period, Size};
use crate::reader::MAX_BYTES;
use crate::request::{
    EnclaveRequest, MountKind, MountRequest, PackRequest, Request, ServiceRequest,
};
use crate::schema::manifest::VERSION;
use crate::text::{is_unsafe, printable};

/// A longer array has a line for each item.
const WIDTH: usize = 100;

/// Files share a table if their paths agree as far as `/home/me` does.
const TABLE_DEPTH: usize = 3;

/// The comments of a manifest.
#[derive(Default)]
pub struct Comments {
    /// Lines for the top of the file.
    pub heading: Vec<String>,
    /// A line to go above the mount at each of these guest paths.
    pub mounts: HashMap<PathBuf, String>,
}

/// Host paths are written as they stand, so a relative one must start at the manifest's directory.
pub fn write(request: &Request, comments: &Comments) -> Result<String> {
    let mut output = Output::default();
    comments.heading.iter().for_each(|line| output.comment(line));
    output.gap();
    output.set("version", VERSION);
    output.set("system", !request.no_system);
    output.program(request)?;
    let comment = |mount: &MountRequest| comments.mounts.get(&mount.path);
    for group in request.mounts.chunk_by(|a, b| share_a_table(a, b) && comment(a) == comment(b)) {
        output.gap();
        comment(&group[0]).into_iter().for_each(|line| output.comment(line));
        output.mounts(group)?;
    }
    output.table("[network]");
    output.array("listen", request.network.listen.iter().map(Rule::to_string))?;
    output.array("connect", request.network.connect.iter().map(Rule::to_string))?;
    output.limits(request.limits);
    request.domains.policy.list.iter().try_for_each(|domain| output.domain(domain))?;
    output.pack(&request.pack)?;
    output.enclave(&request.enclave)?;
    request.service.iter().for_each(|service| output.service(service));
    if output.text.len() as u64 > MAX_BYTES {
        let message = format!("the manifest would be larger than {} MiB", MAX_BYTES >> 20);
        return Err(Error::new(message));
    }
    Ok(output.text)
}

/// A mount's `kind`, and its `host` if it has one.
fn parts(mount: &MountRequest) -> (&'static str, Option<&Path>) {
    match &mount.kind {
        MountKind::ReadOnly(host) => ("ro", Some(host)),
        MountKind::ReadWrite(host) => ("rw", Some(host)),
        MountKind::Preopened { host, .. } => ("dir", Some(host)),
        MountKind::Trusted { host, .. } => ("trusted", Some(host)),
        MountKind::Encrypted { host, .. } => ("encrypted", Some(host)),
        MountKind::List(host) => ("list", Some(host)),
        MountKind::Stat(host) => ("stat", Some(host)),
        MountKind::Tmpfs => ("tmpfs", None),
        MountKind::Link(_) => ("link", None),
        MountKind::Packed(_) => ("ro", None),
    }
}

/// Mounts with the same of these can share a table, as paths in its `only`.
fn table_key(mount: &MountRequest) -> Option<(&str, &Path, Option<&Path>)> {
    let (kind @ ("ro" | "rw" | "list" | "stat"), Some(host)) = parts(mount) else { return None };
    let parent = mount.path.parent()?;
    if host == mount.path {
        let near_top = parent.ancestors().find(|outer| outer.components().count() <= TABLE_DEPTH);
        return Some((kind, near_top?, None));
    }
    (host.file_name() == mount.path.file_name()).then_some((kind, parent, Some(host.parent()?)))
}

fn share_a_table(a: &MountRequest, b: &MountRequest) -> bool {
    table_key(a).is_some() && table_key(a) == table_key(b)
}

#[derive(Default)]
struct Output {
    text: String,
    /// The header of a table that has no key yet.
    pending: Option<&'static str>,
}

impl Output {
    fn program(&mut self, request: &Request) -> Result<()> {
        let Request { program, env, .. } = request;
        self.table("[program]");
        self.string("path", &program.name)?;
        if let Some(argv0) = program.argv0.as_ref().filter(|argv0| **argv0 != program.name) {
            self.string("argv0", argv0)?;
        }
        if let Some(export) = &program.invoke {
            self.string("invoke", export)?;
        }
        self.array("args", &program.args)?;
        if let Some((cwd, _)) = &request.cwd {
            self.string("cwd", &cwd.0)?;
        }
        self.value("user", request.user);
        self.value("stack", program.stack.map(Size));
        self.flag("clear_env", request.clear_env);
        let latest: BTreeMap<_, _> = env.iter().map(|it| (&it.name, it.value.as_ref())).collect();
        self.array("pass_env", latest.iter().filter(|it| it.1.is_none()).map(|it| it.0))?;
        for (name, value) in latest.iter().filter_map(|(name, value)| Some((name, (*value)?))) {
            self.string(&format!("env.{}", key(name)?), value)?;
        }
        self.grants(&request.domains.policy.program)
    }

    fn domain(&mut self, domain: &Domain) -> Result<()> {
        let Domain { name, module, memory, deadline, directories, network, grants } = domain;
        self.table("[[domain]]");
        self.string("name", name)?;
        self.string("module", as_path(module))?;
        self.value("memory", (*memory != DEFAULT_MEMORY).then_some(Size(*memory)));
        self.value("deadline", (*deadline != DEFAULT_DEADLINE).then_some(Period(*deadline)));
        for (key, is_writable) in [("ro", false), ("rw", true)] {
            let chosen = directories.iter().filter(|it| it.is_writable == is_writable);
            self.array(key, chosen.map(|it| as_path(&it.path)))?;
        }
        self.array("listen", network.listen.iter().map(Rule::to_string))?;
        self.array("connect", network.connect.iter().map(Rule::to_string))?;
        self.grants(grants)
    }

    fn grants(&mut self, grants: &Grants) -> Result<()> {
        self.array("calls", &grants.calls)?;
        if grants.waives_fault_isolation {
            self.set("fault_isolation", false);
        }
        Ok(())
    }

    fn mounts(&mut self, group: &[MountRequest]) -> Result<()> {
        let first = &group[0];
        let (kind, mut host) = parts(first);
        let mut path = &*first.path;
        if let Some((_, _, directory)) = table_key(first).filter(|_| group.len() > 1) {
            let holds_all = |outer: &&Path| {
                group.iter().all(|it| it.path != *outer && it.path.starts_with(outer))
            };
            (path, host) = (path.ancestors().find(holds_all).unwrap_or(path), directory);
        }
        self.text += "[[mount]]\n";
        self.string("kind", kind)?;
        self.string("path", path)?;
        if let Some(host) = host.filter(|host| *host != path) {
            self.string("host", if host.as_os_str().is_empty() { Path::new(".") } else { host })?;
        }
        match &first.kind {
            _ if group.len() > 1 => {
                self.array(
                    "only",
                    group.iter().filter_map(|mount| mount.path.strip_prefix(path).ok()),
                )?;
            }
            MountKind::Link(target) => self.string("target", target)?,
            MountKind::Encrypted { key, .. } => self.value("key", Some(key)),
            MountKind::Trusted { pin: Some(pin), .. } => {
                self.string("index", &pin.index)?;
                self.string("sha256", hex::encode(pin.sha256))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn limits(&mut self, Limits { memory, processes, time }: Limits) {
        self.table("[limits]");
        self.value("memory", memory.map(Size));
        processes.into_iter().for_each(|count| self.set("processes", count));
        self.value("time", time.map(Period));
    }

    fn pack(&mut self, PackRequest { include, leave, host_system }: &PackRequest) -> Result<()> {
        self.table("[pack]");
        self.array("include", include.iter().map(|(path, _)| &path.0))?;
        self.array("leave", leave.iter().map(|(path, _)| &path.0))?;
        self.flag("host_system", *host_system);
        Ok(())
    }

    fn enclave(&mut self, enclave: &EnclaveRequest) -> Result<()> {
        let EnclaveRequest { size, include, debug, product_id, svn, host_args, host_env } = enclave;
        self.table("[sgx]");
        let bytes = |size: &EnclaveSize| Size(size.0.size());
        self.value("size", Some(bytes(size)).filter(|it| *it != bytes(&EnclaveSize::default())));
        self.array("include", include.iter().map(|(path, _)| &path.0))?;
        self.flag("debug", *debug);
        for (key, number) in [("product_id", product_id), ("svn", svn)] {
            if *number != 0 {
                self.set(key, number);
            }
        }
        self.flag("host_args", *host_args);
        self.flag("host_env", *host_env);
        Ok(())
    }

    fn service(&mut self, service: &ServiceRequest) {
        self.table("[serve]");
        self.value("addr", service.address);
        self.value("deadline", service.deadline.map(Period));
        self.value("request_memory", service.request_memory.map(Size));
        service.max_requests.into_iter().for_each(|count| self.set("max_requests", count));
    }

    /// Begins a table, which is left out if it gets no key.
    fn table(&mut self, header: &'static str) {
        self.pending = Some(header);
    }

    fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    fn comment(&mut self, line: &str) {
        self.text += format!("# {}", printable(line)).trim_end();
        self.text.push('\n');
    }

    fn set(&mut self, key: &str, toml: impl Display) {
        if let Some(header) = self.pending.take() {
            self.text += &format!("\n{header}\n");
        }
        self.text += &format!("{key} = {toml}\n");
    }

    fn flag(&mut self, key: &str, is_set: bool) {
        if is_set {
            self.set(key, true);
        }
    }

    /// For what an option's value would say in the same words.
    fn value(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, quote(&value.to_string())));
    }

    fn string(&mut self, key: &str, text: impl AsRef<OsStr>) -> Result<()> {
        utf8(text.as_ref()).map(|text| self.set(key, quote(text)))
    }

    fn array(&mut self, key: &str, items: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<()> {
        let items = items.into_iter().map(|item| utf8(item.as_ref()).map(quote));
        let items = items.collect::<Result<Vec<_>>>()?;
        match items.join(", ") {
            line if line.is_empty() => {}
            line if key.len() + line.len() < WIDTH => self.set(key, format!("[{line}]")),
            _ => self.set(key, format!("[\n    {},\n]", items.join(",\n    "))),
        }
        Ok(())
    }
}

fn utf8(text: &OsStr) -> Result<&str> {
    text.to_str()
        .ok_or_else(|| Error::new(format!("a manifest cannot hold {text:?}, which is not UTF-8")))
}

fn key(name: &OsStr) -> Result<String> {
    let name = utf8(name)?;
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    Ok(if is_bare { name.into() } else { quote(name) })
}

/// A string that stays on its line, which the `toml` crate's would not.
fn quote(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' | '\n' | '\r' | '\t' => character.escape_default().to_string(),
        _ if is_unsafe(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reader::parse;

    fn rewritten(text: &str, comments: &Comments) -> String {
        write(&parse(Path::new("app.toml"), text.as_bytes()).unwrap(), comments).unwrap()
    }

    #[test]
    fn every_key_is_written_as_it_was_read() {
        let text = include_str!("../../tests/fixtures/every-key-1.toml");
        assert_eq!(rewritten(text, &Comments::default()), text);
    }

    #[test]
    fn a_remark_stays_in_its_comment() {
        let text = "version = 1\nsystem = true\n\n[program]\npath = \"sh\"\n";
        let comments =
            Comments { heading: vec!["a\nsystem = false".into()], ..Comments::default() };
        assert_eq!(rewritten(text, &comments), format!("# a\\nsystem = false\n\n{text}"));
    }
}
