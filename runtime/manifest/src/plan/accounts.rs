//! The guest's user, and the entries that the host's `/etc` lacks: for that user in `passwd` and
//! `group`, and for the sandbox's own name in `hosts`.

use std::fs;
use std::path::Path;

use libos_base::policy::{HOST_NAME, HostAccess, Source, User};
use rustix::process::{getegid, geteuid};

use crate::paths::as_path;
use crate::values::UserRequest;
use crate::view::View;

/// The user of a signed manifest that names none.
const SIGNED_USER: UserRequest = UserRequest { uid: 1000, gid: None };

const ID_FIELD: usize = 2;
const GROUP_FIELD: usize = 3;

/// A user that is named without a group gets that of its entry, or else one of the same number.
pub fn set_up(view: &mut View, request: Option<UserRequest>, home: &Path) -> User {
    let is_named = request.is_some();
    let UserRequest { uid, gid } =
        request.unwrap_or(UserRequest { uid: geteuid().as_raw(), gid: Some(getegid().as_raw()) });
    let passwd = Database::open(view, "/etc/passwd", is_named);
    let gid = gid.or_else(|| field(passwd.as_ref()?.entry(uid)?, GROUP_FIELD)).unwrap_or(uid);

    if let Some(passwd) = passwd {
        passwd.supply(view, uid, &passwd_entry(User { uid, gid }, home));
    }
    if let Some(group) = Database::open(view, "/etc/group", is_named) {
        group.supply(view, gid, &group_entry(gid));
    }
    User { uid, gid }
}

/// As [`set_up`] and [`name_host`], with nothing of the caller's or of the host's own files.
pub fn synthesize(view: &mut View, request: Option<UserRequest>, home: &Path) -> User {
    let UserRequest { uid, gid } = request.unwrap_or(SIGNED_USER);
    let user = User { uid, gid: gid.unwrap_or(uid) };
    let files = [
        ("/etc/passwd", passwd_entry(user, home)),
        ("/etc/group", group_entry(user.gid)),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n")),
        ("/etc/nsswitch.conf", "hosts: files dns\n".into()),
    ];
    for (path, text) in files.map(|(path, text)| (Path::new(path), text)) {
        match view.mount_of(path) {
            None
            | Some((_, Source::Host { access: HostAccess::System, .. } | Source::Outline(_))) => {
                view.insert(path.into(), Source::Text(text.into()));
            }
            Some(_) => {}
        }
    }
    user
}

fn passwd_entry(User { uid, gid }: User, home: &Path) -> String {
    let home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/");
    format!("user{uid}:x:{uid}:{gid}::{home}:/bin/sh\n")
}

fn group_entry(gid: u32) -> String {
    format!("group{gid}:x:{gid}:\n")
}

/// Programs look up the name that `uname` gives them, to find an address of their own.
pub fn name_host(view: &mut View) {
    if let Some(hosts) = Database::open(view, "/etc/hosts", false) {
        hosts.append(view, &format!("127.0.0.1 {HOST_NAME}\n"));
    }
}

struct Database {
    path: &'static Path,
    text: Vec<u8>,
}

impl Database {
    /// The system view's file, or with `create` an empty one in its absence. A file that the user's
    /// own mounts cover is left alone.
    fn open(view: &View, path: &'static str, create: bool) -> Option<Self> {
        let path = Path::new(path);
        let text = match view.mount_of(path) {
            Some((_, Source::Host { path: host, access: HostAccess::System })) => {
                fs::read(as_path(host)).ok()?
            }
            _ if create && !view.has_host_entry(path) => Vec::new(),
            _ => return None,
        };
        Some(Self { path, text })
    }

    fn entry(&self, id: u32) -> Option<&[u8]> {
        self.text.split(|&byte| byte == b'\n').find(|line| field(line, ID_FIELD) == Some(id))
    }

    /// Appends `line`, unless there is an entry for `id`.
    fn supply(self, view: &mut View, id: u32, line: &str) {
        if self.entry(id).is_none() {
            self.append(view, line);
        }
    }

    /// Shows a copy that ends with `line`.
    fn append(mut self, view: &mut View, line: &str) {
        if self.text.last().is_some_and(|&byte| byte != b'\n') {
            self.text.push(b'\n');
        }
        self.text.extend(line.bytes());
        view.insert(self.path.into(), Source::Text(self.text));
    }
}

fn field(line: &[u8], index: usize) -> Option<u32> {
    str::from_utf8(line.split(|&byte| byte == b':').nth(index)?).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::host_source;

    /// The user, and the text that replaces a one-line `/etc/passwd`.
    fn set_up_for(user: &str) -> (User, Option<String>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "daemon:x:1:7::/:/bin/false").unwrap();
        let mut view = View::default();
        view.insert("/etc/passwd".into(), host_source(file.path(), HostAccess::System));
        let user = set_up(&mut view, Some(user.parse().unwrap()), Path::new("/home/me"));
        match view.mount_of(Path::new("/etc/passwd")) {
            Some((_, Source::Text(text))) => (user, String::from_utf8(text.clone()).ok()),
            _ => (user, None),
        }
    }

    #[test]
    fn a_known_user_keeps_its_entry_and_its_group() {
        assert_eq!(set_up_for("1"), (User { uid: 1, gid: 7 }, None));
    }

    #[test]
    fn an_unknown_user_is_added() {
        let text = "daemon:x:1:7::/:/bin/false\nuser7:x:7:9::/home/me:/bin/sh\n";
        assert_eq!(set_up_for("7:9"), (User { uid: 7, gid: 9 }, Some(text.into())));
    }
}
