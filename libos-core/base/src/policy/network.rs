//! The host addresses that a sandbox may use, for TCP and UDP alike.
//!
//! A rule is written `ADDR[/BITS]:PORTS`, or `any`. An IPv4-mapped IPv6 address counts as the IPv4
//! address that it holds, in rules and in what they judge, since that is where its packets go.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub listen: Vec<Rule>,
    pub connect: Vec<Rule>,
}

impl Network {
    /// Whether a host socket may take the address `local`. `is_named(name, ip)` says whether a host
    /// name stands for an address.
    ///
    /// A socket on `0.0.0.0` is reached through every IPv4 address, and one on `::` through every
    /// address. A rule for either therefore covers those too, and no narrower rule covers it.
    /// Port 0 leaves the choice to the host, and so takes a rule for every port.
    pub fn allows_listen(
        &self,
        local: SocketAddr,
        mut is_named: impl FnMut(&str, IpAddr) -> bool,
    ) -> bool {
        let ip = local.ip().to_canonical();
        let covers_port = |rule: &&Rule| match local.port() {
            0 => rule.ports == Ports::ALL,
            port => rule.ports.contains(port),
        };
        self.listen.iter().filter(covers_port).any(|rule| match rule.hosts {
            Hosts::Prefix { address, bits }
                if address.is_unspecified() && bits == width(address) =>
            {
                address.is_ipv6() || ip.is_ipv4()
            }
            Hosts::Prefix { bits: 1.., .. } if ip.is_unspecified() => false,
            _ => rule.hosts.contains(ip, &mut is_named),
        })
    }

    /// Whether a host socket may connect or send to `peer`. `is_named` is as for
    /// [`Self::allows_listen`]. An unspecified address is loopback, as it is to Linux.
    pub fn allows_connect(
        &self,
        peer: SocketAddr,
        mut is_named: impl FnMut(&str, IpAddr) -> bool,
    ) -> bool {
        let ip = match peer.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        self.connect
            .iter()
            .any(|rule| rule.ports.contains(peer.port()) && rule.hosts.contains(ip, &mut is_named))
    }

    /// The address of each `listen` rule that names just one, with one port.
    pub fn listeners(&self) -> impl Iterator<Item = SocketAddr> {
        self.listen.iter().filter_map(|Rule { hosts, ports }| match *hosts {
            Hosts::Prefix { address, bits }
                if bits == width(address) && ports.first == ports.last =>
            {
                Some(SocketAddr::new(address, ports.first))
            }
            _ => None,
        })
    }

    /// The host names in the rules, some perhaps more than once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.listen.iter().chain(&self.connect).filter_map(|rule| match &rule.hosts {
            Hosts::Name(name) => Some(name.as_str()),
            Hosts::Any | Hosts::Prefix { .. } => None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub hosts: Hosts,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hosts {
    Any,
    /// The addresses of this one's family that share its first `bits` bits.
    Prefix {
        address: IpAddr,
        bits: u8,
    },
    /// The addresses of a host name, which is in lower case and has no final dot.
    Name(String),
}

/// A range that includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports {
    pub first: u16,
    pub last: u16,
}

impl Ports {
    pub const ALL: Self = Self { first: 0, last: u16::MAX };

    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

impl Hosts {
    fn contains(&self, ip: IpAddr, is_named: &mut impl FnMut(&str, IpAddr) -> bool) -> bool {
        let common_bits = |address| match (address, ip) {
            (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
            (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
            _ => None,
        };
        match self {
            Self::Any => true,
            Self::Prefix { address, bits } => common_bits(*address) >= Some(u32::from(*bits)),
            Self::Name(name) => is_named(name, ip),
        }
    }

    fn prefix(address: IpAddr, bits: Option<&str>) -> Result<Self, BadRule> {
        let bits = match bits {
            Some(text) => number(text).filter(|&n| n <= width(address)).ok_or(BadRule::Bits)?,
            None => width(address),
        };
        let canonical = address.to_canonical();
        Ok(match bits.checked_sub(width(address) - width(canonical)) {
            Some(bits) => Self::Prefix { address: canonical, bits },
            None => Self::Prefix { address, bits },
        })
    }

    fn name(text: &str) -> Result<Self, BadRule> {
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        // Resolvers read the likes of `10.1` and `0x7f000001` as addresses.
        let is_numeric =
            |label: &str| label.bytes().all(|b| b.is_ascii_digit()) || label.starts_with("0x");
        let name = name.to_ascii_lowercase();
        let last = name.rsplit('.').next().unwrap_or_default();
        if name.len() > 253 || !name.split('.').all(is_label) || is_numeric(last) {
            return Err(BadRule::Host);
        }
        Ok(Self::Name(name))
    }
}

fn width(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

/// A decimal number, without the sign that `parse` would take.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// The narrowest rule that covers an address.
impl From<SocketAddr> for Rule {
    fn from(socket: SocketAddr) -> Self {
        let address = socket.ip().to_canonical();
        Self {
            hosts: Hosts::Prefix { address, bits: width(address) },
            ports: Ports { first: socket.port(), last: socket.port() },
        }
    }
}

/// What is wrong with the text of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadRule {
    NoPorts,
    Ports,
    Brackets,
    Host,
    Bits,
}

impl fmt::Display for BadRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoPorts => "expected ADDR:PORTS, as in 127.0.0.1:8080, or `any`",
            Self::Ports => "PORTS is a number up to 65535, a rising range like 8000-8100, or `*`",
            Self::Brackets => "an IPv6 address goes in brackets, as in [::1]:80 or [fd00::]/8:80",
            Self::Host => "ADDR is an IP address, a host name or `any`",
            Self::Bits => "BITS is at most 32 after an IPv4 address, and 128 after an IPv6 one",
        })
    }
}

impl core::error::Error for BadRule {}

impl FromStr for Rule {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Self, BadRule> {
        if text == "any" {
            return Ok(Self { hosts: Hosts::Any, ports: Ports::ALL });
        }
        match text.rsplit_once(':') {
            Some((hosts, ports)) if !ports.contains(']') => {
                Ok(Self { hosts: hosts.parse()?, ports: ports.parse()? })
            }
            _ => Err(BadRule::NoPorts),
        }
    }
}

impl FromStr for Hosts {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Self, BadRule> {
        let (host, bits) = text.split_once('/').map_or((text, None), |(h, b)| (h, Some(b)));
        if let Some(inside) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Self::prefix(IpAddr::V6(inside.parse().map_err(|_| BadRule::Host)?), bits)
        } else if host.contains(':') {
            Err(BadRule::Brackets)
        } else if let Ok(address) = host.parse() {
            Self::prefix(IpAddr::V4(address), bits)
        } else if text == "any" {
            Ok(Self::Any)
        } else {
            Self::name(text)
        }
    }
}

impl FromStr for Ports {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Self, BadRule> {
        if text == "*" {
            return Ok(Self::ALL);
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(BadRule::Ports),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { hosts: Hosts::Any, ports: Ports::ALL } => f.write_str("any"),
            Self { hosts, ports } => write!(f, "{hosts}:{ports}"),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Any => f.write_str("any"),
            Self::Name(ref name) => f.write_str(name),
            Self::Prefix { address, bits } => {
                match address {
                    IpAddr::V4(address) => write!(f, "{address}")?,
                    IpAddr::V6(address) => write!(f, "[{address}]")?,
                }
                if bits < width(address) { write!(f, "/{bits}") } else { Ok(()) }
            }
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ALL => f.write_str("*"),
            Self { first, last } if first == last => write!(f, "{first}"),
            Self { first, last } => write!(f, "{first}-{last}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;
    use alloc::vec;

    use super::*;

    fn is_named(name: &str, ip: IpAddr) -> bool {
        name == "db.test" && ip == Ipv4Addr::new(192, 0, 2, 7)
    }

    fn connects(rule: &str, peer: &str) -> bool {
        let network = Network { connect: vec![rule.parse().unwrap()], ..Network::default() };
        assert!(!network.allows_listen(peer.parse().unwrap(), is_named));
        network.allows_connect(peer.parse().unwrap(), is_named)
    }

    fn listens(rule: &str, local: &str) -> bool {
        let network = Network { listen: vec![rule.parse().unwrap()], ..Network::default() };
        assert!(!network.allows_connect(local.parse().unwrap(), is_named));
        network.allows_listen(local.parse().unwrap(), is_named)
    }

    #[test]
    fn rules_print_in_normal_form() {
        for (text, printed) in [
            ("any", "any"),
            ("any:443", "any:443"),
            ("127.0.0.1:80", "127.0.0.1:80"),
            ("127.0.0.1/32:80-80", "127.0.0.1:80"),
            ("10.0.0.0/8:8000-8100", "10.0.0.0/8:8000-8100"),
            ("[::1]:*", "[::1]:*"),
            ("[fd00::]/8:53", "[fd00::]/8:53"),
            ("[::ffff:10.0.0.0]/104:1", "10.0.0.0/8:1"),
            ("DB.Test.:5432", "db.test:5432"),
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn bad_rules_say_which_part_is_wrong() {
        for (text, error) in [
            ("8080", BadRule::NoPorts),
            ("[::1]", BadRule::NoPorts),
            ("::1:80", BadRule::Brackets),
            ("127.0.0.1:", BadRule::Ports),
            ("127.0.0.1:65536", BadRule::Ports),
            ("127.0.0.1:+80", BadRule::Ports),
            ("127.0.0.1:90-80", BadRule::Ports),
            ("10.0.0.0/33:80", BadRule::Bits),
            (":80", BadRule::Host),
            ("10.1:80", BadRule::Host),
            ("256.0.0.1:80", BadRule::Host),
            ("0x7f000001:80", BadRule::Host),
            ("*.test:80", BadRule::Host),
            ("db.test/8:80", BadRule::Host),
        ] {
            assert_eq!(text.parse::<Rule>(), Err(error), "{text}");
        }
    }

    #[test]
    fn a_rule_needs_both_address_and_port() {
        assert!(connects("10.0.0.0/9:80-81", "10.127.0.1:81"));
        assert!(!connects("10.0.0.0/9:80-81", "10.128.0.1:81"));
        assert!(!connects("10.0.0.0/9:80-81", "10.127.0.1:82"));
        assert!(connects("db.test:80", "192.0.2.7:80"));
        assert!(!connects("db.test:80", "192.0.2.8:80"));
        assert!(connects("any", "[2001:db8::1]:1"));
    }

    #[test]
    fn a_mapped_address_is_ipv4() {
        assert!(connects("127.0.0.1:80", "[::ffff:127.0.0.1]:80"));
        assert!(connects("db.test:80", "[::ffff:192.0.2.7]:80"));
        assert!(!connects("[::]/0:*", "[::ffff:127.0.0.1]:80"));
        assert!(!connects("0.0.0.0/0:*", "[::1]:80"));
        assert!(listens("127.0.0.1:80", "[::ffff:127.0.0.1]:80"));
    }

    #[test]
    fn connecting_to_the_unspecified_address_is_connecting_to_loopback() {
        assert!(connects("127.0.0.1:80", "0.0.0.0:80"));
        assert!(connects("[::1]:80", "[::]:80"));
        assert!(!connects("0.0.0.0/2:80", "0.0.0.0:80"));
    }

    #[test]
    fn a_port_of_the_hosts_choosing_takes_a_rule_for_every_port() {
        assert!(listens("127.0.0.1:*", "127.0.0.1:0"));
        assert!(!listens("127.0.0.1:0-1024", "127.0.0.1:0"));
    }

    #[test]
    fn only_a_wildcard_rule_covers_a_wildcard_listener() {
        assert!(!listens("127.0.0.1:80", "0.0.0.0:80"));
        assert!(!listens("0.0.0.0/1:80", "0.0.0.0:80"));
        assert!(listens("0.0.0.0/0:80", "0.0.0.0:80"));
        assert!(listens("0.0.0.0:80", "0.0.0.0:80"));
        assert!(listens("0.0.0.0:80", "127.0.0.1:80"));
        assert!(!listens("0.0.0.0:80", "[::]:80"));
        assert!(listens("[::]:80", "0.0.0.0:80"));
        assert!(listens("any:80", "[::]:80"));
    }
}
