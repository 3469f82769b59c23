//! Infers network rules from the addresses that a run used.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, SocketAddr};

use libos_base::policy::Usage;
use libos_base::policy::network::{Hosts, Network, Ports, Rule};

/// A C library connects to these, and sends nothing, to find which addresses it has a route to.
const PROBED_PORTS: [u16; 2] = [0, u16::MAX];

/// Adds to `rules` what they lack.
pub fn grant(used: &BTreeSet<Usage>, rules: &mut Network) {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers = settings.lines().filter_map(|line| line.strip_prefix("nameserver"));
    let servers: Vec<_> = servers.filter_map(|address| address.trim().parse().ok()).collect();
    add_rules(used, &servers, rules);
}

/// A rule with a host name stands for what the host's own `name_servers` say.
fn add_rules(used: &BTreeSet<Usage>, name_servers: &[IpAddr], rules: &mut Network) {
    let (mut peers, mut names) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let mut own = Network::default();
    for usage in used {
        match usage {
            &Usage::Listen(local) => {
                if !rules.allows_listen(local, |_, _| false) {
                    rules.listen.push(local.into());
                }
                own.listen.push(local.into());
            }
            Usage::Connect(peer) => _ = peers.insert(*peer),
            Usage::Answer { server, name, address } => match name.parse() {
                Ok(Hosts::Name(name)) if name_servers.contains(&server.ip()) => {
                    names.entry(name).or_default().insert(*address);
                }
                _ => _ = peers.insert(*server),
            },
            Usage::File { .. } | Usage::Crossing { .. } => {}
        }
    }
    // A client may have tried the sandbox's own server before that was up.
    let is_own =
        |peer: SocketAddr| peer.ip().is_loopback() && own.allows_listen(peer, |_, _| false);
    peers.retain(|&peer| !PROBED_PORTS.contains(&peer.port()) && !is_own(peer));

    let is_named = |name: &str, ip| names.get(name).is_some_and(|all| all.contains(&ip));
    let named = |name: &str, port| Rule {
        hosts: Hosts::Name(name.into()),
        ports: Ports { first: port, last: port },
    };
    for peer in peers {
        let known_as = names.keys().filter(|name| is_named(name, peer.ip()));
        let mut wanted: Vec<_> = known_as.map(|name| named(name, peer.port())).collect();
        if wanted.is_empty() && !rules.allows_connect(peer, is_named) {
            wanted.push(peer.into());
        }
        wanted.retain(|rule| !rules.connect.contains(rule));
        rules.connect.append(&mut wanted);
    }
    // Nothing listens on port 0, so such a rule allows only the look-up.
    for name in names.keys() {
        if rules.names().all(|known| known != name) {
            rules.connect.push(named(name, 0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connect_rules(used: impl IntoIterator<Item = Usage>) -> Vec<String> {
        let mut rules = Network::default();
        add_rules(&used.into_iter().collect(), &["192.0.2.53".parse().unwrap()], &mut rules);
        rules.connect.iter().map(Rule::to_string).collect()
    }

    fn connect(peer: &str) -> Usage {
        Usage::Connect(peer.parse().unwrap())
    }

    fn answer(server: &str, address: &str) -> Usage {
        let (server, address) = (server.parse().unwrap(), address.parse().unwrap());
        Usage::Answer { server, name: "db.test".into(), address }
    }

    #[test]
    fn an_address_that_was_looked_up_is_granted_by_name() {
        let answers = ["192.0.2.7", "192.0.2.8"].map(|address| answer("192.0.2.53:53", address));
        let peers = ["192.0.2.7:80", "192.0.2.8:80", "192.0.2.8:0", "192.0.2.9:80"].map(connect);
        assert_eq!(connect_rules(answers.into_iter().chain(peers)), ["db.test:80", "192.0.2.9:80"]);
    }

    #[test]
    fn a_name_that_was_only_looked_up_gets_no_port() {
        assert_eq!(connect_rules([answer("192.0.2.53:53", "192.0.2.7")]), ["db.test:0"]);
    }

    #[test]
    fn a_name_server_of_the_programs_own_choosing_is_granted_itself() {
        let used = [answer("192.0.2.1:53", "192.0.2.7"), connect("192.0.2.7:80")];
        assert_eq!(connect_rules(used), ["192.0.2.1:53", "192.0.2.7:80"]);
    }

    #[test]
    fn the_sandboxs_own_server_needs_no_rule() {
        let used = [Usage::Listen("0.0.0.0:80".parse().unwrap()), connect("127.0.0.1:80")];
        assert!(connect_rules(used).is_empty());
    }
}
