//! Policy narrowing: the part of its policy that a process keeps when it moves to a child sandbox.
//!
//! The kernel narrows a policy to learn what must be copied. The supervisor narrows its own copy,
//! and that result is the one that counts.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::network::{Hosts, Network, Rule};
use super::{HostAccess, Limits, Mount, Policy, Source, beneath};
use crate::abi::{Errno, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subset {
    pub grants: Vec<Grant>,
    pub network: Network,
    pub limits: Limits,
    /// Which of the caller's standard streams come along.
    pub streams: [bool; 3],
}

/// A place in the view, with all that is mounted under it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// Absolute, with no link, `.`, `..` or empty component.
    pub path: Vec<u8>,
    pub writable: bool,
}

impl Subset {
    pub const MAX_GRANTS: usize = 256;

    /// The grant that decides about `path`: the innermost, and of equals the last.
    fn grant_for(&self, path: &[u8]) -> Option<&Grant> {
        let holding = self.grants.iter().filter(|grant| beneath(path, &grant.path).is_some());
        holding.max_by_key(|grant| grant.path.len())
    }
}

impl Policy {
    /// This policy with no more than `subset`, the system view and what is private anyway.
    ///
    /// # Errors
    /// `EACCES` if `subset` asks for anything that this policy lacks.
    pub fn narrowed(&self, subset: &Subset) -> Result<Self> {
        if subset.grants.len() > Subset::MAX_GRANTS {
            return Err(Errno::TOOBIG);
        }
        if !self.network.includes(&subset.network) || !self.limits.include(subset.limits) {
            return Err(Errno::ACCES);
        }
        let mut wanted = BTreeMap::new();
        for Mount { path, source } in &self.mounts {
            wanted.insert(names(path), (path, inherit(source, subset.grant_for(path))));
        }
        for grant in &subset.grants {
            wanted.insert(names(&grant.path), (&grant.path, Some(self.part(grant)?)));
        }
        let (network, limits) = (subset.network.clone(), subset.limits);
        let mut narrow = Self { mounts: Vec::new(), network, limits, ..self.clone() };
        for (path, source) in wanted.into_values() {
            // A mount that is left out must not uncover what it lay over.
            let covers = narrow.mount_of(path).is_some_and(|(outer, _)| outer.source.has_files());
            let source = source.or(covers.then_some(Source::Tmpfs { mode: 0 }));
            narrow.mounts.extend(source.map(|source| Mount { path: path.clone(), source }));
        }
        Ok(narrow)
    }

    /// The source that shows what `grant` names.
    fn part(&self, Grant { path, writable }: &Grant) -> Result<Source> {
        let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let is_normal = path
            .strip_prefix(b"/")
            .is_some_and(|rest| rest.split(|&byte| byte == b'/').all(is_plain));
        if !is_normal && path != b"/" {
            return Err(Errno::INVAL);
        }
        let (mount, rest) = self.mount_of(path).ok_or(Errno::ACCES)?;
        match &mount.source {
            Source::Host { path: top, access } if *access == HostAccess::ReadWrite || !writable => {
                let slash: &[u8] = if rest.is_empty() || top == b"/" { b"" } else { b"/" };
                let path = [top, slash, rest].concat();
                Ok(Source::Host { path, access: access.at_most(*writable) })
            }
            // The host can hand these over only whole.
            whole @ (Source::Trusted { .. } | Source::Packed { .. } | Source::Outline(_))
                if rest.is_empty() && !writable =>
            {
                Ok(whole.clone())
            }
            _ => Err(Errno::ACCES),
        }
    }
}

/// What becomes of a mount. A vault stays behind, as only one sandbox can have it open.
fn inherit(source: &Source, grant: Option<&Grant>) -> Option<Source> {
    match (source, grant) {
        (Source::Host { path, access }, Some(grant)) => {
            Some(Source::Host { path: path.clone(), access: access.at_most(grant.writable) })
        }
        (Source::Host { access: HostAccess::System, .. }, None) => Some(source.clone()),
        (Source::Host { .. } | Source::Trusted { .. } | Source::Outline(_), None) => None,
        (Source::Encrypted { .. }, _) => None,
        _ => Some(source.clone()),
    }
}

/// By these, an outer mount sorts before those inside it.
fn names(path: &[u8]) -> Vec<&[u8]> {
    path.strip_suffix(b"/").unwrap_or(path).split(|&byte| byte == b'/').collect()
}

impl Source {
    fn has_files(&self) -> bool {
        !self.host_paths().is_empty()
    }
}

impl HostAccess {
    fn at_most(self, writable: bool) -> Self {
        if self == Self::ReadWrite && !writable { Self::ReadOnly } else { self }
    }
}

impl Limits {
    /// A limit on memory or processes is shared out, so a part of it must be named.
    fn include(self, part: Self) -> bool {
        fn within<T: Ord>(part: Option<T>, whole: Option<T>) -> bool {
            whole.is_none_or(|whole| part.is_some_and(|part| part < whole))
        }
        within(part.memory, self.memory) && within(part.processes, self.processes)
    }
}

impl Network {
    fn includes(&self, part: &Self) -> bool {
        let unnamed = |_: &str, _| false;
        let listens = |rule: &Rule, address| {
            Self { listen: [rule.clone()].into(), ..Self::default() }
                .allows_listen(address, unnamed)
        };
        let connects = |rule: &Rule, address| {
            let connect = [rule.clone()].into();
            Self { connect, ..Self::default() }.allows_connect(address, unnamed)
        };
        part.listen.iter().all(|part| self.listen.iter().any(|rule| rule.includes(part, listens)))
            && (part.connect.iter())
                .all(|part| self.connect.iter().any(|rule| rule.includes(part, connects)))
    }
}

impl Rule {
    /// A `part` has the same hosts, or one address that this rule `allows`.
    fn includes(&self, part: &Self, allows: impl Fn(&Self, SocketAddr) -> bool) -> bool {
        let is_one_of_mine = match part.hosts {
            Hosts::Prefix { address, .. } => {
                let one = SocketAddr::new(address, part.ports.first);
                Self::from(one).hosts == part.hosts && allows(self, one)
            }
            Hosts::Any | Hosts::Name(_) => false,
        };
        [part.ports.first, part.ports.last].iter().all(|&port| self.ports.contains(port))
            && (self.hosts == Hosts::Any || self.hosts == part.hosts || is_one_of_mine)
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;
    use alloc::{format, vec};

    use super::*;

    fn host(path: &str, host: &str, access: HostAccess) -> Mount {
        Mount { path: path.into(), source: Source::Host { path: host.into(), access } }
    }

    fn policy() -> Policy {
        let mounts = vec![
            host("/app", "/h/app", HostAccess::ReadOnly),
            host("/srv", "/h/srv", HostAccess::ReadWrite),
            host("/srv/ann/rules", "/h/rules", HostAccess::ReadOnly),
            Mount { path: "/srv/ann/x/hidden".into(), source: Source::Tmpfs { mode: 0o700 } },
            host("/usr", "/usr", HostAccess::System),
            host("/usr/local", "/h/local", HostAccess::ReadWrite),
        ];
        Policy { mounts, ..Policy::default() }
    }

    fn narrowed(grants: &[(&str, bool)]) -> Result<Vec<String>> {
        let grants = grants.iter().map(|&(path, writable)| Grant { path: path.into(), writable });
        let narrow =
            policy().narrowed(&Subset { grants: grants.collect(), ..Subset::default() })?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let line = |Mount { path, source }| match source {
            Source::Host { path: host, access } => {
                format!("{} {} {access:?}", text(&path), text(&host))
            }
            _ => format!("{} empty", text(&path)),
        };
        Ok(narrow.mounts.into_iter().map(line).collect())
    }

    #[test]
    fn a_grant_keeps_the_mounts_inside_it_and_uncovers_nothing() {
        let expected = [
            "/srv/ann /h/srv/ann ReadWrite",
            "/srv/ann/rules /h/rules ReadOnly",
            "/srv/ann/x/hidden empty",
            "/usr /usr System",
            "/usr/local empty",
        ];
        assert_eq!(narrowed(&[("/srv/ann", true)]).unwrap(), expected);
    }

    #[test]
    fn a_read_only_grant_makes_inner_mounts_read_only() {
        let mounts = narrowed(&[("/usr", false)]).unwrap();
        assert_eq!(mounts.last().unwrap(), "/usr/local /h/local ReadOnly");
    }

    #[test]
    fn no_grant_reaches_past_the_policy() {
        for path in ["/app", "/app/x", "/usr/bin", "/srv/ann/rules/x", "/srv/ann/x/hidden/y"] {
            assert_eq!(narrowed(&[(path, true)]), Err(Errno::ACCES), "{path}");
        }
        for path in ["/", "/etc", "/srvx", "/srv/ann/x/hidden"] {
            assert_eq!(narrowed(&[(path, false)]), Err(Errno::ACCES), "{path}");
        }
        for path in ["", "srv", "/srv/..", "/srv/", "/srv//ann", "/srv/./ann", "/srv/a\0"] {
            assert_eq!(narrowed(&[(path, false)]), Err(Errno::INVAL), "{path:?}");
        }
    }

    #[test]
    fn a_rule_can_only_shrink() {
        let cases = [
            ("any", "10.0.0.0/8:80", true),
            ("10.0.0.0/8:80-90", "10.1.2.3:85", true),
            ("example.org:*", "example.org:443", true),
            ("10.0.0.0/8:80-90", "10.1.2.3:85-91", false),
            ("10.0.0.0/8:80", "11.0.0.1:80", false),
            ("10.0.0.0/8:80", "10.0.0.0/7:80", false),
            ("0.0.0.0/8:80", "0.0.0.0:80", false),
            ("127.0.0.1:80", "localhost:80", false),
            ("127.0.0.1:*", "any", false),
        ];
        for (whole, part, expected) in cases {
            let rules = |text: &str| vec![text.parse::<Rule>().unwrap()];
            let listen = |text| Network { listen: rules(text), connect: Vec::new() };
            let connect = |text| Network { listen: Vec::new(), connect: rules(text) };
            assert_eq!(listen(whole).includes(&listen(part)), expected, "{whole} {part}");
            assert_eq!(connect(whole).includes(&connect(part)), expected, "{whole} {part}");
            assert!(!listen(whole).includes(&connect(part)));
        }
    }

    #[test]
    fn a_limit_is_shared_out() {
        let memory = |memory| Limits { memory, ..Limits::default() };
        let parts = [None, Some(99), Some(100)];
        assert_eq!(parts.map(|it| memory(Some(100)).include(memory(it))), [false, true, false]);
        assert_eq!(parts.map(|it| memory(None).include(memory(it))), [true; 3]);
    }
}
