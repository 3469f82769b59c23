//! Sizes and durations, as options and manifests write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clathra_protocol::enclave::{DEFAULT_SIZE, Layout, SIZES};

/// A number of bytes, such as `256M` or `1.5G`. Units are powers of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size(pub u64);

/// A [`Size`] that an enclave can have, and the layout that follows from it.
#[derive(Clone, Copy, Debug)]
pub struct EnclaveSize(pub Layout);

/// A length of time, such as `30s` or `500ms`. A bare number counts seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

/// Each unit's name and worth, the largest first.
type Units = [(&'static str, u64)];

const BYTES: &Units = &[("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1)];
const MILLISECONDS: &Units =
    &[("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1), ("", 1000)];

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_uppercase();
        let short = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
        read(short, BYTES).map(Self).ok_or("expected a size above zero, such as 512K, 256M or 1.5G")
    }
}

impl FromStr for EnclaveSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (least, most) = (Size(*SIZES.start()), Size(*SIZES.end()));
        let layout = text.parse().ok().and_then(|Size(bytes)| Layout::new(bytes));
        layout.map(Self).ok_or(format!("expected a power of two from {least} to {most}"))
    }
}

impl Default for EnclaveSize {
    fn default() -> Self {
        Self(Layout::new(DEFAULT_SIZE).expect("an enclave can have the default size"))
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let period = read(text, MILLISECONDS).map(Duration::from_millis).map(Self);
        period.ok_or("expected a time of at least 1ms, such as 500ms, 30s, 5m or 1.5h")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, self.0, BYTES)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, self.0.as_millis() as u64, MILLISECONDS)
    }
}

fn read(text: &str, units: &Units) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
    let (_, worth) = units.iter().find(|(name, _)| *name == unit)?;
    let amount = (number * *worth as f64).round();
    (1.0..i64::MAX as f64).contains(&amount).then_some(amount as u64)
}

/// Writes `amount` in the largest unit that divides it.
fn write(f: &mut fmt::Formatter<'_>, amount: u64, units: &Units) -> fmt::Result {
    let (name, worth) =
        units.iter().find(|(_, worth)| amount.is_multiple_of(*worth)).ok_or(fmt::Error)?;
    write!(f, "{}{name}", amount / worth)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_count_in_powers_of_1024() {
        for text in ["1.5G", "1536m", "1536MiB", "1536MB", "1610612736"] {
            assert_eq!(text.parse(), Ok(Size(3 << 29)), "{text}");
        }
        assert_eq!(Size(3 << 29).to_string(), "1536M");
    }

    #[test]
    fn a_bare_period_counts_seconds() {
        for text in ["90", "90s", "1.5m", "90000ms"] {
            assert_eq!(text.parse(), Ok(Period(Duration::from_secs(90))), "{text}");
        }
        assert_eq!(Period(Duration::from_millis(1500)).to_string(), "1500ms");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0", "-1", "1e3", "inf", "1..2", "M", "1x", "1 s", "99999999999999999999"]
        {
            assert!(text.parse::<Size>().is_err() && text.parse::<Period>().is_err(), "{text}");
        }
    }
}
