//! The release of musl that the port is for.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::text::reason;
use sha2::{Digest, Sha256};

pub const SHA256: &str = "7d5b0b6062521e4627e099e4c9dc8248d32a30285e959b7eecaa780cf8cfd4a4";
const URL: &str = "https://musl.libc.org/releases/musl-1.2.3.tar.gz";
/// Where a mirror of Debian has the same file.
const IN_MIRROR: &str = "pool/main/m/musl/musl_1.2.3.orig.tar.gz";

pub fn check(tarball: &Path) -> Result<()> {
    let mut hash = Sha256::new();
    let read = File::open(tarball).and_then(|mut file| io::copy(&mut file, &mut hash));
    read.map_err(|error| Error::new(format!("cannot read {tarball:?}: {}", reason(&error))))?;
    match format!("{:x}", hash.finalize()) {
        hash if hash == SHA256 => Ok(()),
        hash => Err(Error::new(format!("{tarball:?} is not musl 1.2.3: its SHA-256 is {hash}"))
            .help(format!("get {URL}, whose SHA-256 is {SHA256}"))),
    }
}

/// From musl's site, or else from this system's mirror of Debian.
pub fn download(to: &Path) -> Result<()> {
    let fetch = |url: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "--fail",
            "--silent",
            "--location",
            "--connect-timeout",
            "15",
            "--max-time",
            "300",
        ]);
        curl.arg("--output").arg(to).arg(url).stdin(Stdio::null());
        curl.status().is_ok_and(|status| status.success()) && check(to).is_ok()
    };
    if fetch(URL) || mirrors().lines().any(|mirror| fetch(&format!("{mirror}{IN_MIRROR}"))) {
        return Ok(());
    }
    Err(Error::new("cannot download musl, from which the C library for wasm is built")
        .help(format!("install curl; or get {URL}, and run `clathra cc --setup FILE` with it")))
}

fn mirrors() -> String {
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Identifier: Packages"]);
    apt.output().map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}
