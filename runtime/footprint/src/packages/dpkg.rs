//! dpkg's database of what is installed.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::Failure;
use crate::file::{self, Error, at_most};

const MAX_PACKAGES: usize = 1 << 17;

/// A package, with all its architectures.
#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    /// Its regular files that have an execute bit, but for shared libraries.
    pub executables: Vec<PathBuf>,
    /// The indices of what it depends on. Of alternatives, it is the first that is installed.
    pub dependencies: Vec<usize>,
}

/// The installed packages of a database such as `/var/lib/dpkg`, in order of name.
pub fn installed(database: &Path) -> Result<Vec<Package>, Failure> {
    let file = database.join("status");
    let failure = |error| Failure { file: file.clone(), error };
    let status = file::read(&file).map_err(failure)?;
    // A line that starts with a space goes on with the field before it.
    let status = String::from_utf8_lossy(&status).replace("\n ", " ");
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for stanza in status.split("\n\n").map(Stanza).filter(Stanza::is_installed) {
        let name = Some(stanza.field("Package")).filter(|it| !it.is_empty() && !it.contains('/'));
        let name = name.ok_or(Error::Damaged("name of a package")).map_err(failure)?;
        by_name.entry(name).or_default().push(stanza);
        at_most(MAX_PACKAGES, "packages", by_name.len()).map_err(failure)?;
    }

    let mut providers: HashMap<_, _> = by_name.keys().copied().zip(0..).collect();
    for (index, stanzas) in by_name.values().enumerate() {
        for name in stanzas.iter().flat_map(|it| it.field("Provides").split(',')).map(bare_name) {
            providers.entry(name).or_insert(index);
        }
    }
    providers.remove("");
    let package = |(name, stanzas): (&&str, &Vec<Stanza>)| {
        let mut package = Package { name: name.to_string(), ..Package::default() };
        for stanza in stanzas {
            let needs = ["Pre-Depends", "Depends"].map(|field| stanza.field(field).split(','));
            let chosen = |need: &str| need.split('|').find_map(|it| providers.get(bare_name(it)));
            package.dependencies.extend(needs.into_iter().flatten().filter_map(chosen));
            package.executables.extend(executables(database, name, stanza.field("Architecture"))?);
        }
        Ok(package)
    };
    by_name.iter().map(package).collect()
}

struct Stanza<'a>(&'a str);

impl<'a> Stanza<'a> {
    fn field(&self, name: &str) -> &'a str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    fn is_installed(&self) -> bool {
        let state = self.field("Status").rsplit(' ').next();
        matches!(state, Some("installed" | "triggers-awaited" | "triggers-pending"))
    }
}

/// The name in a relation such as ` libc6:any (>= 2.34)`.
fn bare_name(relation: &str) -> &str {
    relation.trim_start().split([' ', '(', ':']).next().unwrap_or_default()
}

fn executables(database: &Path, name: &str, architecture: &str) -> Result<Vec<PathBuf>, Failure> {
    let qualified = database.join(format!("info/{name}:{architecture}.list"));
    let file =
        if qualified.exists() { qualified } else { database.join(format!("info/{name}.list")) };
    let list = file::read(&file).map_err(|error| Failure { file, error })?;
    let is_executable = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.split('.').skip(1).any(|suffix| suffix == "so")
            && path
                .symlink_metadata()
                .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let paths = list.split(|&byte| byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    Ok(paths.filter(is_executable).map(Path::to_owned).collect())
}
