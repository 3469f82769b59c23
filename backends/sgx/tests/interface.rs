//! The enclave-host ABI is frozen: a signed manifest brings its own image, so what that expects of
//! its host must never change.
//!
//! This notices a field of the untrusted memory that moves, and a variant or field of a message
//! that is added, removed or reordered. It cannot see a change of type or of meaning, nor inside a
//! variant.

use std::mem::offset_of;

use clathra_protocol::enclave::*;
use libos_base::abi::fs::{Change, StatFs};
use libos_base::pal::{Command, Outcome, Report, Resources, SocketPlan, StartError};
use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

type Names = &'static [&'static str];

/// Fails at once, with the names that a type has asked for.
struct Probe;

impl<'de> Deserializer<'de> for Probe {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("the type is neither a struct nor an enum")
    }

    fn deserialize_struct<V>(self, name: &str, parts: Names, _: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        Err(Error::custom(format!("{name}: {}", parts.join(" "))))
    }

    fn deserialize_enum<V>(self, name: &'static str, parts: Names, it: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        self.deserialize_struct(name, parts, it)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

fn parts<T: DeserializeOwned>() -> String {
    T::deserialize(Probe).err().expect("a probe gives no value").to_string()
}

macro_rules! offsets {
    ($type:ty: $($field:ident)*) => {{
        let fields = [$(format!("{}@{}", stringify!($field), offset_of!($type, $field))),*];
        format!("{} of {} bytes: {}", stringify!($type), size_of::<$type>(), fields.join(" "))
    }};
}

fn description() -> String {
    let layout = Layout::new(DEFAULT_SIZE).unwrap();
    let lines = [
        format!("interface {INTERFACE}"),
        format!("{WORKERS} workers, from {:#x} to {:#x}", layout.tcs(0), layout.tcs(WORKERS - 1)),
        format!("{:?}", (0..7).map(|kind| Exit::from_registers([kind, 9])).collect::<Vec<_>>()),
        offsets!(UntrustedMemory: clocks cpu_load ocall_workers requests replies boot_params enclave_slots slots),
        offsets!(EnclaveSlot: doorbell pending host_exited abort_message to_root from_root),
        offsets!(Slot: message payload),
        offsets!(Clocks: real monotonic),
        offsets!(Awaited: subject events),
        parts::<BootParams>(),
        parts::<Additions>(),
        parts::<CpuidLeaf>(),
        parts::<Resources>(),
        parts::<Call>(),
        parts::<Origin>(),
        parts::<Destination>(),
        parts::<Resize>(),
        parts::<Lock>(),
        parts::<Change>(),
        parts::<Question>(),
        parts::<StatFs>(),
        parts::<TerminalRequest>(),
        parts::<SocketRequest>(),
        parts::<SocketPlan>(),
        parts::<Watch>(),
        parts::<Watched>(),
        parts::<Waiting>(),
        parts::<Entry>(),
        parts::<Command>(),
        parts::<Report>(),
        parts::<Outcome>(),
        parts::<StartError>(),
        parts::<InotifyRequest>(),
    ];
    lines.join("\n") + "\n"
}

#[test]
fn the_interface_is_the_one_that_signed_enclaves_expect() {
    let now = description();
    assert!(now == include_str!("interface-2.txt"), "a change needs a new INTERFACE:\n{now}");
}

/// Names in the first description, and in the source. No name crosses the boundary.
const RENAMED: [(&str, &str); 14] = [
    ("Commons", "UntrustedMemory"),
    ("Leaf:", "CpuidLeaf:"),
    ("NextOrder", "NextCommand"),
    ("Order:", "Command:"),
    ("Seat of", "EnclaveSlot of"),
    ("Welcome:", "BootParams:"),
    ("crowd@", "cpu_load@"),
    ("delegates@", "ocall_workers@"),
    ("last_words@", "abort_message@"),
    ("news@", "pending@"),
    ("seat:", "enclave_slot:"),
    ("seats@", "enclave_slots@"),
    ("vacated@", "host_exited@"),
    ("welcome@", "boot_params@"),
];

/// So one host serves both.
#[test]
fn the_interface_only_adds_variants_to_the_first() {
    let rename = |text: String, (then, now): &(&str, &str)| text.replace(then, now);
    let first = RENAMED.iter().fold(include_str!("interface-1.txt").into(), rename);
    let now = description();
    let enums = ["Call:", "Report:", "SocketRequest:"];
    for (old, new) in first.lines().zip(now.lines()).skip(1) {
        let may_grow = enums.iter().any(|name| old.starts_with(name));
        assert!(new == old || may_grow && new.starts_with(&format!("{old} ")), "{new}");
    }
}
