//! The keys of a manifest. Values are checked as they are read, so that an error has their place.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use libos_core::policy::network::Rule;
use libos_core::protected::Digest;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use toml::Spanned;

use crate::quantity::{EnclaveSize, Period, Size};
use crate::request::{GuestPath, ServiceAddress, UserRequest};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub system: Option<bool>,
    pub program: Program,
    #[serde(default)]
    pub mount: Vec<Mount>,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub sgx: Sgx,
    pub serve: Option<Serve>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [program] table")]
pub struct Program {
    pub path: Spanned<Text>,
    pub argv0: Option<Text>,
    #[serde(default)]
    pub args: Vec<Text>,
    pub cwd: Option<Spanned<Parsed<GuestPath>>>,
    #[serde(default)]
    pub env: BTreeMap<Parsed<VariableName>, Text>,
    #[serde(default)]
    pub pass_env: Vec<Parsed<VariableName>>,
    #[serde(default)]
    pub clear_env: bool,
    pub user: Option<Parsed<UserRequest>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[mount]] table")]
pub struct Mount {
    pub kind: Spanned<Kind>,
    pub path: Spanned<Parsed<GuestPath>>,
    pub host: Option<Spanned<Text>>,
    pub key: Option<Spanned<Parsed<KeyFile>>>,
    pub index: Option<Spanned<Text>>,
    pub sha256: Option<Spanned<Parsed<Sha256>>>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Ro,
    Rw,
    Dir,
    Tmpfs,
    Trusted,
    Encrypted,
}

pub struct KeyFile(pub PathBuf);

impl FromStr for KeyFile {
    type Err = &'static str;

    fn from_str(source: &str) -> Result<Self, Self::Err> {
        match source.split_once(':') {
            Some(("file", path)) if !path.is_empty() => Ok(Self(path.into())),
            Some(("sgx" | "provisioned", _)) => {
                Err("such a key is for the SGX backend, which this Clathra lacks; use `file:PATH`")
            }
            _ => Err("a key is given as `file:PATH`"),
        }
    }
}

pub struct Sha256(pub Digest);

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "expected 64 hexadecimal digits")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [network] table")]
pub struct Network {
    pub listen: Vec<Parsed<Rule>>,
    pub connect: Vec<Parsed<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] table")]
pub struct Limits {
    pub memory: Option<Parsed<Size>>,
    pub processes: Option<NonZeroU32>,
    pub time: Option<Parsed<Period>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [sgx] table")]
pub struct Sgx {
    pub size: Option<Parsed<EnclaveSize>>,
    pub include: Vec<Spanned<Parsed<GuestPath>>>,
    pub debug: bool,
    pub product_id: u16,
    pub svn: u16,
    pub host_args: bool,
    pub host_env: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [serve] table")]
pub struct Serve {
    pub addr: Parsed<ServiceAddress>,
    pub deadline: Option<Parsed<Period>>,
    pub request_memory: Option<Parsed<Size>>,
    pub max_requests: Option<NonZeroU32>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableName(pub OsString);

impl FromStr for VariableName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name.is_empty() || name.contains('=') {
            return Err("a variable's name cannot be empty or hold `=`");
        }
        Ok(Self(name.into()))
    }
}

pub type Text = Parsed<OsString>;

/// A string that could have been an option's value, read as the option would read it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parser(PhantomData))
    }
}

/// An error from inside a visitor is placed at the string, and not at the array that holds it.
struct Parser<T>(PhantomData<T>);

impl<T: FromStr<Err: Display>> Visitor<'_> for Parser<T> {
    type Value = Parsed<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        if text.contains('\0') {
            return Err(E::custom("a string cannot hold NUL"));
        }
        text.parse().map(Parsed).map_err(E::custom)
    }
}
