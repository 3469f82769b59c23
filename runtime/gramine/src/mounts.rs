//! Converts `fs.root` and `fs.mounts`.
//!
//! A host mount is writable, as it is under `gramine-direct`, but for the system's own directories
//! and for trusted files. The system view takes the place of mounts that show parts of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::join;
use clathra_manifest::plan::{MAX_HOST_MOUNTS, SYSTEM_DIRECTORIES};
use clathra_manifest::request::{MountKind, MountRequest};
use clathra_manifest::text::shell_word;
use clathra_manifest::values::{GuestPath, KeyRequest};
use libos_base::policy::Seal;

use crate::converter::Converter;
use crate::files::{ALLOWED, FileList, TRUSTED};
use crate::keys::{Item, Keys};
use crate::{globals, reasons};

/// One of Gramine's mounts. Its host paths are absolute, and a plain one is `ReadWrite`.
struct Declared {
    key: String,
    path: PathBuf,
    kind: MountKind,
}

struct Lists {
    trusted: FileList,
    allowed: FileList,
}

impl Converter {
    pub(super) fn mounts(&mut self, keys: &mut Keys<'_>) -> Result<()> {
        let declared = self.declared(keys)?;
        let mut lists = Lists {
            trusted: self.file_list(keys, TRUSTED)?,
            allowed: self.file_list(keys, ALLOWED)?,
        };
        self.check_lists(&declared, &mut lists);
        self.granted("the system view, read-only, whose C library takes the place of Gramine's");
        for (index, mount) in declared.iter().enumerate() {
            match &mount.kind {
                MountKind::ReadWrite(host) => {
                    self.host_mount(&declared[..index], mount, host, &lists)
                }
                kind => self.add(&mount.path, kind.clone()),
            }
        }
        if self.request.mounts.len() > MAX_HOST_MOUNTS {
            return Err(Error::new(format!("it would take more than {MAX_HOST_MOUNTS} mounts"))
                .help("trust directories, and not each of their files"));
        }
        if self.request.mounts.iter().any(|it| matches!(it.kind, MountKind::Trusted { .. })) {
            self.changed(
                TRUSTED,
                "`trusted` mounts, which are only read-only until `clathra lock` or `sign`",
            );
        }
        Ok(())
    }

    fn declared(&mut self, keys: &mut Keys<'_>) -> Result<Vec<Declared>> {
        let inline_keys = keys.entries("fs.insecure__keys")?;
        for (_, key) in &inline_keys {
            self.left_out(&key.name, "a manifest cannot contain keys");
        }
        let inline_keys: Vec<_> = inline_keys.into_iter().map(|(name, _)| name).collect();
        let mut all = Vec::new();
        match keys.take("fs.root") {
            Some(root) => {
                all.extend(self.declare(&root, root.table()?, "/".into(), &inline_keys)?)
            }
            None => {
                let kind = MountKind::ReadWrite(self.base.clone());
                all.push(Declared { key: "fs.root".into(), path: "/".into(), kind });
                self.granted(&format!(
                    "the current directory, {:?}, as the root, as Gramine does",
                    self.base
                ));
            }
        }
        let items = keys.array("fs.mounts")?;
        if let Some(item) = items.get(MAX_HOST_MOUNTS) {
            return Err(item.error(&format!("there are more than {MAX_HOST_MOUNTS} mounts")));
        }
        for item in items {
            let mut table = item.table()?;
            let path = table.take("path").ok_or_else(|| item.refuse("a `path`"))?;
            let GuestPath(path) = path.string()?.parse().map_err(|why| path.error(why))?;
            let Some(mount) = self.declare(&item, table, path, &inline_keys)? else { continue };
            for hidden in all.extract_if(.., |it: &mut Declared| it.path.starts_with(&mount.path)) {
                self.left_out(&hidden.key, &format!("{} lies over it", mount.key));
            }
            all.push(mount);
        }
        Ok(all)
    }

    fn declare(
        &mut self,
        item: &Item<'_>,
        mut table: Keys<'_>,
        path: PathBuf,
        inline_keys: &[String],
    ) -> Result<Option<Declared>> {
        let (kind, uri) = (table.take("type"), table.take("uri"));
        let host = || self.host_path(uri.as_ref().ok_or_else(|| item.refuse("a `uri`"))?);
        let key = if item.name == "fs.root" {
            item.name.clone()
        } else {
            format!("{} at {path:?}", item.name)
        };
        let kind = match kind.as_ref().map_or(Ok("chroot"), Item::string)? {
            "tmpfs" => Ok(MountKind::Tmpfs),
            "chroot" => host()?
                .filter(|host| !is_kernels(host))
                .map(MountKind::ReadWrite)
                .ok_or(reasons::NO_DEVICES),
            "encrypted" => match host()?.filter(|host| !host.is_file()) {
                Some(host) => {
                    Ok(self.encrypted(&key, &host, table.take("key_name"), inline_keys)?)
                }
                None => Err("only a directory can be encrypted"),
            },
            "untrusted_shm" => {
                Err("shared memory is the sandbox's own, and the host cannot join it")
            }
            _ => return Err(item.refuse("the `type` chroot, encrypted, tmpfs or untrusted_shm")),
        };
        if table.take("enable_recovery").is_some() {
            self.left_out(
                &format!("{}.enable_recovery", item.name),
                "a vault always survives a crash",
            );
        }
        self.report_unconverted(table);
        let kind = kind.inspect_err(|why| self.left_out(&key, why));
        Ok(kind.ok().map(|kind| Declared { key, path, kind }))
    }

    fn encrypted(
        &mut self,
        mount: &str,
        host: &Path,
        key_name: Option<Item<'_>>,
        inline_keys: &[String],
    ) -> Result<MountKind> {
        self.changed(
            mount,
            "a vault, in a format of its own; decrypt old files, and `clathra vault import` them",
        );
        let name = key_name.as_ref().map_or(Ok("default"), Item::string)?;
        let key = match (name, format!("provisioned:{name}").parse(), &key_name) {
            ("_sgx_mrenclave", ..) => KeyRequest::Sealed(Seal::Code),
            ("_sgx_mrsigner", ..) => KeyRequest::Sealed(Seal::Signer),
            (_, Err(why), Some(item)) => return Err(item.error(why)),
            (_, Ok(provisioned), _) if inline_keys.iter().all(|inline| inline != name) => {
                provisioned
            }
            _ => {
                // No guest may see its key, and most see all of the current directory.
                let file = self.base.with_file_name(format!("{name}.key"));
                self.changed(
                    mount,
                    &format!("make its key with `clathra keygen --storage {}`", shell_word(&file)),
                );
                KeyRequest::File(file)
            }
        };
        Ok(MountKind::Encrypted { host: self.written(host), key })
    }

    /// Takes out of the lists what cannot be converted.
    fn check_lists(&mut self, declared: &[Declared], lists: &mut Lists) {
        let hosts = declared.iter().filter_map(|mount| match &mount.kind {
            MountKind::ReadWrite(host) => Some(host.clone()),
            _ => None,
        });
        let shown = FileList(hosts.collect());
        let is_writable = |host: &&PathBuf| !is_systems(host) && !lists.trusted.covers(host);
        let writable = FileList(shown.0.iter().filter(is_writable).cloned().collect());
        let can_nest = self.has_namespaces;
        let fault = |key, host: &PathBuf| match key {
            _ if !shown.covers(host) && shown.inside(host).next().is_none() => {
                Some("no mount shows it")
            }
            ALLOWED if is_systems(host) => Some("the system's files stay read-only"),
            TRUSTED if !host.exists() && !shown.0.contains(host) => Some("it does not exist"),
            TRUSTED if !can_nest && writable.covers(host) => Some(
                "it is in a writable mount, and this host has no namespaces to keep it read-only",
            ),
            _ => None,
        };
        for (key, list) in [(TRUSTED, &mut lists.trusted), (ALLOWED, &mut lists.allowed)] {
            list.0.retain(|host| {
                fault(key, host)
                    .inspect(|why| self.left_out(&format!("{key} {host:?}"), why))
                    .is_none()
            });
        }
    }

    fn host_mount(&mut self, earlier: &[Declared], mount: &Declared, host: &Path, lists: &Lists) {
        let Declared { key, path, .. } = mount;
        let Lists { trusted, allowed } = lists;
        let place = |inner: &Path| join(path, inner.strip_prefix(host).unwrap_or(inner));
        let is_clear = || !earlier.iter().any(|outer| displaces_system(outer, path));
        if globals::is_gramines_libc(host) {
            if is_in_system_view(path) && !is_clear() {
                self.add(path, MountKind::ReadOnly(path.clone()));
            }
            return;
        }
        if is_in_system_view(path) && is_same_file(path, host) && is_clear() {
            let whole = trusted.covers(host).then(|| path.clone());
            let pinned = whole.into_iter().chain(trusted.inside(host).map(|inner| place(inner)));
            return self.include(pinned.filter(|path| path.exists()).collect());
        }

        let written = self.written(host);
        if trusted.covers(host) {
            self.add(path, MountKind::Trusted { host: written, pin: None });
            for inner in allowed.inside(host) {
                self.add(&place(inner), MountKind::ReadWrite(self.written(inner)));
            }
            return;
        }
        if is_systems(host) {
            self.add(path, MountKind::ReadOnly(written));
            self.changed(key, "read-only, as it shows the system's files");
        } else {
            self.add(path, MountKind::ReadWrite(written));
            if !allowed.covers(host) {
                self.granted(&format!("all of {host:?} at {path:?}, writable as under gramine-direct, but for trusted files"));
            }
        }
        for inner in trusted.inside(host) {
            self.add(&place(inner), MountKind::Trusted { host: self.written(inner), pin: None });
        }
    }

    /// A mount hides those that were made under it before.
    fn add(&mut self, path: &Path, kind: MountKind) {
        self.request.mounts.retain(|earlier| !earlier.path.starts_with(path));
        self.request.mounts.push(MountRequest { path: path.into(), kind, location: None });
    }

    /// Has `clathra sign` pin these parts of the system view.
    fn include(&mut self, paths: BTreeSet<PathBuf>) {
        self.request.enclave.include.extend(paths.into_iter().map(|path| (GuestPath(path), None)));
    }
}

fn is_in_system_view(path: &Path) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

/// Whether a host path holds installed software or its settings, which no guest should change.
fn is_systems(host: &Path) -> bool {
    is_in_system_view(host) || host.starts_with("/etc") || host.parent().is_none()
}

fn is_kernels(host: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|directory| host.starts_with(directory))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Whether the guest has something of `outer`'s where the system view would have `path`.
fn displaces_system(outer: &Declared, path: &Path) -> bool {
    let top: PathBuf = path.components().skip(1).take(1).collect();
    match &outer.kind {
        _ if !path.starts_with(&outer.path) => false,
        MountKind::ReadWrite(host) if outer.path.parent().is_none() => {
            host.join(top).symlink_metadata().is_ok()
        }
        MountKind::ReadWrite(host) => {
            !globals::is_gramines_libc(host) && !is_same_file(&outer.path, host)
        }
        _ => outer.path.parent().is_some(),
    }
}
