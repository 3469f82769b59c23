//! `--ro`, `--rw`, `--dir` and `--tmpfs`, which make one list in the order typed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use clathra_manifest::paths::normalize;
use clathra_manifest::quantity::Size;
use clathra_manifest::request::{MountKind, MountRequest};
use clathra_manifest::values::GuestPath;

use super::parsers::bytes;

type Parsed<T = MountRequest> = Result<T, &'static str>;

struct MountOption {
    name: &'static str,
    value: &'static str,
    help: &'static str,
    parse: fn(&OsStr) -> Parsed,
}

const OPTIONS: [MountOption; 4] = [
    MountOption {
        name: "ro",
        value: "HOST[::GUEST]",
        help: "Mount a host directory or file, read-only",
        parse: |text| host_mount(text, MountKind::ReadOnly),
    },
    MountOption {
        name: "rw",
        value: "HOST[::GUEST]",
        help: "Mount a host directory or file, read-write",
        parse: |text| host_mount(text, MountKind::ReadWrite),
    },
    MountOption {
        name: "dir",
        value: "HOST[::GUEST]",
        help: "Like --rw, and also preopen it; a WASI guest gets exactly these preopens, in order",
        parse: preopened,
    },
    MountOption {
        name: "tmpfs",
        value: "GUEST",
        help: "Mount a private in-memory directory",
        parse: |text| Ok(request(guest_path(text)?, MountKind::Tmpfs)),
    },
];

#[derive(Clone, Debug)]
pub struct Mounts(pub Vec<MountRequest>);

impl Args for Mounts {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|MountOption { name, value, help, parse }| {
            let argument = Arg::new(name).long(name).value_name(value).help(help);
            argument.action(ArgAction::Append).value_parser(bytes(parse))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Mounts {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut mounts: Vec<(usize, &MountRequest)> = OPTIONS
            .iter()
            .filter_map(|option| {
                Some(matches.indices_of(option.name)?.zip(matches.get_many(option.name)?))
            })
            .flatten()
            .collect();
        mounts.sort_by_key(|&(position, _)| position);
        Ok(Self(mounts.into_iter().map(|(_, mount)| mount.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

fn host_mount(text: &OsStr, kind: fn(PathBuf) -> MountKind) -> Parsed {
    let (host, guest) = split(text)?;
    let path = match guest {
        Some(guest) => guest_path(guest)?,
        None => absolute(host)?,
    };
    Ok(request(path, kind(host.into())))
}

/// The name of a preopen may be relative, as it may for Wasmtime.
fn preopened(text: &OsStr) -> Parsed {
    let (host, guest) = split(text)?;
    let name = guest.map(without_options).transpose()?.unwrap_or(host);
    Ok(request(absolute(name)?, MountKind::Preopened { host: host.into(), name: name.into() }))
}

fn guest_path(text: &OsStr) -> Parsed<PathBuf> {
    Ok(GuestPath::try_from(without_options(text)?)?.0)
}

/// Refuses what Docker would read as a path with mount options, such as `/x:size=1G` or `/x:ro`.
fn without_options(guest: &OsStr) -> Parsed<&OsStr> {
    const FLAGS: [&str; 10] =
        ["ro", "rw", "z", "Z", "exec", "noexec", "suid", "nosuid", "dev", "nodev"];
    let is_size = |word: &str| word.ends_with(char::is_alphabetic) && word.parse::<Size>().is_ok();
    let is_option = |word: &str| FLAGS.contains(&word) || word.contains('=') || is_size(word);
    let text = guest.to_string_lossy();
    let name = text.rsplit_once('/').map_or(&*text, |(_, name)| name);
    let after_colon = name.rsplit_once(':').map_or("", |(_, options)| options);
    if after_colon.split(',').any(is_option) || name.contains(",size=") {
        return Err(
            "a mount takes no options; --memory bounds all of a sandbox's tmpfs mounts together",
        );
    }
    Ok(guest)
}

fn request(path: PathBuf, kind: MountKind) -> MountRequest {
    MountRequest { path, kind, location: None }
}

/// Splits at the last `::`, so that any HOST can be written.
fn split(text: &OsStr) -> Parsed<(&OsStr, Option<&OsStr>)> {
    let bytes = text.as_bytes();
    let (host, guest) = match bytes.windows(2).rposition(|pair| pair == b"::") {
        Some(at) => (&bytes[..at], Some(&bytes[at + 2..])),
        None => (bytes, None),
    };
    if host.is_empty() || guest.is_some_and(<[u8]>::is_empty) {
        return Err("a path is empty");
    }
    Ok((OsStr::from_bytes(host), guest.map(OsStr::from_bytes)))
}

fn absolute(path: &OsStr) -> Parsed<PathBuf> {
    path::absolute(path).map(|path| normalize(&path)).or(Err("the current directory is gone"))
}
