//! The keys of a manifest. Values are checked as they are read, so that an error has their place.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use libos_base::policy;
use libos_base::policy::network::Rule;
use libos_base::protected::Digest;
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use toml::Spanned;

use crate::quantity::{EnclaveSize, Period, Size};
use crate::values::{GuestPath, KeyRequest, ServiceAddress, UserRequest};

pub const VERSION: &str = "1";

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
    #[serde(default)]
    pub pack: Pack,
    #[serde(default)]
    pub domain: Vec<Domain>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [program] table")]
pub struct Program {
    pub path: Spanned<Text>,
    pub argv0: Option<Text>,
    pub invoke: Option<String>,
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
    pub stack: Option<Parsed<Size>>,
    #[serde(default)]
    pub calls: Vec<Spanned<String>>,
    pub fault_isolation: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[mount]] table")]
pub struct Mount {
    pub kind: Spanned<Kind>,
    pub path: Spanned<Parsed<GuestPath>>,
    pub host: Option<Spanned<Text>>,
    pub only: Option<Vec<Spanned<Parsed<InnerPath>>>>,
    pub target: Option<Text>,
    pub key: Option<Spanned<Parsed<KeyRequest>>>,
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
    List,
    Stat,
    Link,
}

/// A relative path that stays inside the directory where it starts.
pub struct InnerPath(pub PathBuf);

impl FromStr for InnerPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = Path::new(text).components();
        if text.is_empty() || !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
            return Err("expected a path inside the mount, such as `a.txt` or `data/b.txt`");
        }
        Ok(Self(parts.collect()))
    }
}

#[derive(Debug)]
pub struct Sha256(pub Digest);

impl Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "expected 64 hexadecimal digits")
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [network] table")]
pub struct Network {
    pub listen: Vec<Parsed<Rule>>,
    pub connect: Vec<Parsed<Rule>>,
}

impl Network {
    pub fn from_policy(network: &policy::network::Network) -> Self {
        let rules = |rules: &[Rule]| rules.iter().cloned().map(Parsed).collect();
        Self { listen: rules(&network.listen), connect: rules(&network.connect) }
    }

    pub fn to_policy(&self) -> policy::network::Network {
        let rules = |rules: &[Parsed<Rule>]| rules.iter().map(|rule| rule.0.clone()).collect();
        policy::network::Network { listen: rules(&self.listen), connect: rules(&self.connect) }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] table")]
pub struct Limits {
    pub memory: Option<Parsed<Size>>,
    pub processes: Option<NonZeroU32>,
    pub time: Option<Parsed<Period>>,
}

impl Limits {
    pub fn from_policy(limits: policy::Limits) -> Self {
        Self {
            memory: limits.memory.map(Size).map(Parsed),
            processes: limits.processes.and_then(NonZeroU32::new),
            time: limits.time.map(Period).map(Parsed),
        }
    }

    pub fn to_policy(&self) -> policy::Limits {
        policy::Limits {
            memory: self.memory.as_ref().map(|size| size.0.0),
            processes: self.processes.map(Into::into),
            time: self.time.as_ref().map(|period| period.0.0),
        }
    }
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [pack] table")]
pub struct Pack {
    pub include: Vec<Spanned<Parsed<GuestPath>>>,
    pub leave: Vec<Spanned<Parsed<GuestPath>>>,
    pub host_system: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [serve] table")]
pub struct Serve {
    pub addr: Parsed<ServiceAddress>,
    pub deadline: Option<Parsed<Period>>,
    pub request_memory: Option<Parsed<Size>>,
    pub max_requests: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[domain]] table")]
pub struct Domain {
    pub name: Spanned<String>,
    pub module: Spanned<Parsed<GuestPath>>,
    pub memory: Option<Parsed<Size>>,
    pub deadline: Option<Parsed<Period>>,
    #[serde(default)]
    pub ro: Vec<Spanned<Parsed<GuestPath>>>,
    #[serde(default)]
    pub rw: Vec<Spanned<Parsed<GuestPath>>>,
    #[serde(default)]
    pub listen: Vec<Spanned<Parsed<Rule>>>,
    #[serde(default)]
    pub connect: Vec<Spanned<Parsed<Rule>>>,
    #[serde(default)]
    pub calls: Vec<Spanned<String>>,
    pub fault_isolation: Option<bool>,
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
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parsed<T>(pub T);

impl<T: Display> Serialize for Parsed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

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
