//! A sandbox uses no address outside its rules, and reaches no Unix socket of the host's.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::thread;

use clathra_protocol::monitor::{Answer, CALLS, NetworkRequest, Request, SocketRequest};
use libc::{AF_INET, AF_UNIX, MSG_FASTOPEN, O_PATH, O_RDWR, SOCK_DGRAM, SOCK_STREAM};
use libos_base::abi::net::{Address, Family, OptionName, Transport, UnixName, option};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Purpose, SocketPlan};
use libos_base::policy::Policy;
use libos_base::policy::network::Network;
use rustix::net::{self, AddressFamily, SocketType};
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

use super::{RW, Tree};
use crate::launch::Launcher;
use crate::test_kernel::{Argument, TestKernel, host, launchers};

/// The subject of a request that has none. It is a Unix socket.
const STANDARD_OUTPUT: i32 = 1;

fn start(launcher: Launcher, listen: &[&str], connect: &[&str]) -> TestKernel {
    let parse = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
    let network = Network { listen: parse(listen), connect: parse(connect) };
    TestKernel::under(launcher, Policy { network, ..Policy::default() }, None).unwrap().filtered()
}

fn plan(transport: Transport, local: Option<&str>, purpose: Purpose) -> SocketPlan {
    let local = local.map(|local| local.parse().unwrap());
    SocketPlan { family: Family::IPV4, transport, options: Vec::new(), local, purpose }
}

fn open(kernel: &mut TestKernel, plan: SocketPlan) -> Result<(i32, SocketAddr)> {
    match kernel.ask(Request::Network(NetworkRequest::Open(plan)), STANDARD_OUTPUT)? {
        (Answer::Address(local), Some(socket)) => Ok((socket, local)),
        other => panic!("{other:?}"),
    }
}

fn connect(kernel: &mut TestKernel, peer: SocketAddr) -> Result<i32> {
    Ok(open(kernel, plan(Transport::Tcp, None, Purpose::Connect(peer)))?.0)
}

fn act_on(kernel: &mut TestKernel, socket: i32, request: SocketRequest) -> Result {
    kernel.ask(Request::Network(NetworkRequest::Use(request)), socket).map(drop)
}

fn relay(kernel: &mut TestKernel, socket: i32, peer: SocketAddr) -> Result {
    act_on(kernel, socket, SocketRequest::SendTo { datagram: b"relayed".into(), peer })
}

fn raw(address: SocketAddr) -> Vec<u8> {
    Address::Inet(address).encode(Family::IPV4)
}

fn wait_for_input(kernel: &mut TestKernel, socket: i32) {
    let wanted = [socket.to_ne_bytes(), i32::from(libc::POLLIN).to_ne_bytes()].concat();
    assert_eq!(host!(kernel, SYS_ppoll(&wanted[..], 1, 0)), Ok(1));
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn mailbox() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn assert_silent(socket: &UdpSocket) {
    socket.set_nonblocking(true).unwrap();
    assert_eq!(socket.recv(&mut []).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn no_socket_is_inherited_but_those_that_the_caller_gave() {
    for launcher in launchers() {
        let mut kernel = start(launcher, &["127.0.0.1:*"], &[]);
        let wish = plan(Transport::Tcp, Some("127.0.0.1:0"), Purpose::Inherit { index: 0 });
        assert_eq!(open(&mut kernel, wish), Err(Errno::ACCES));
    }
}

#[test]
fn tcp_reaches_only_what_a_rule_allows() {
    for launcher in launchers() {
        let ((allowed, here), (forbidden, there)) = (listener(), listener());
        let mut kernel = start(launcher, &["127.0.0.1:*"], &[&here.to_string()]);
        let socket = connect(&mut kernel, here).unwrap();
        let mut stream = allowed.accept().unwrap().0;
        assert_eq!(host!(kernel, SYS_sendto(socket, "x", 1, 0, 0, 0)), Ok(1));
        stream.read_exact(&mut [0]).unwrap();

        let mapped = Purpose::Connect(Family::IPV6.spell(there));
        let by_ipv6 = SocketPlan { family: Family::IPV6, ..plan(Transport::Tcp, None, mapped) };
        assert_eq!(connect(&mut kernel, there), Err(Errno::ACCES));
        assert_eq!(open(&mut kernel, by_ipv6), Err(Errno::ACCES));

        let bound = plan(Transport::Tcp, Some("127.0.0.1:0"), Purpose::Bind);
        let (idle, target) = (open(&mut kernel, bound).unwrap().0, &raw(there)[..]);
        assert_eq!(host!(kernel, SYS_socket(AF_INET, SOCK_STREAM, 0)), Err(Errno::NOSYS));
        assert_eq!(host!(kernel, SYS_connect(idle, target, 16)), Err(Errno::NOSYS));
        let fast_open = host!(kernel, SYS_sendto(idle, "x", 1, MSG_FASTOPEN, target, 16));
        assert_eq!(fast_open, Err(Errno::NOSYS));
        assert_eq!(relay(&mut kernel, idle, here), Err(Errno::PROTOTYPE));
        forbidden.set_nonblocking(true).unwrap();
        assert_eq!(forbidden.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

/// Makes the host seem to have no IPv6, to this thread and those that it starts.
fn take_away_ipv6() {
    let is_ipv6 = SeccompCondition::new(0, Dword, SeccompCmpOp::Eq, libc::AF_INET6 as u64).unwrap();
    let rules = [(libc::SYS_socket, vec![SeccompRule::new(vec![is_ipv6]).unwrap()])].into();
    let refuse = SeccompAction::Errno(libc::EAFNOSUPPORT as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, TargetArch::x86_64);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn a_host_without_ipv6_serves_the_ipv4_part_of_a_plan() {
    let test = || {
        take_away_ipv6();
        let mut kernel = start(launchers()[0], &["any"], &[]);
        let mut bind = |local, only_ipv6| {
            let options = vec![(option::IPV6_V6ONLY, only_ipv6)];
            let plan = plan(Transport::Tcp, Some(local), Purpose::Bind);
            let opened = open(&mut kernel, SocketPlan { family: Family::IPV6, options, ..plan });
            opened.map(|(_, local)| local.ip().to_string())
        };
        assert_eq!(bind("127.0.0.1:0", 0).as_deref(), Ok("127.0.0.1"));
        assert_eq!(bind("[::]:0", 0).as_deref(), Ok("0.0.0.0"));
        assert_eq!(bind("[::]:0", 1), Err(Errno::AFNOSUPPORT));
        assert_eq!(bind("[::1]:0", 0), Err(Errno::AFNOSUPPORT));
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn a_socket_listens_only_where_a_rule_allows() {
    for launcher in launchers() {
        let mut kernel = start(launcher, &["127.0.0.2:*", "127.0.0.3:0-1"], &["any"]);
        let listen = |local| plan(Transport::Tcp, local, Purpose::Listen { backlog: 1 });
        let (socket, address) = open(&mut kernel, listen(Some("127.0.0.2:0"))).unwrap();
        let _client = TcpStream::connect(address).unwrap();
        wait_for_input(&mut kernel, socket);
        let accepted = host!(kernel, SYS_accept4(socket, 0, 0, 0)).unwrap();

        for local in [None, Some("0.0.0.0:0"), Some("127.0.0.1:0"), Some("127.0.0.3:0")] {
            assert_eq!(open(&mut kernel, listen(local)), Err(Errno::ACCES));
        }
        let by_udp = plan(Transport::Udp, Some("127.0.0.1:0"), Purpose::Bind);
        assert_eq!(open(&mut kernel, by_udp), Err(Errno::ACCES));
        assert_eq!(host!(kernel, SYS_listen(accepted, 1)), Err(Errno::NOSYS));
        assert_eq!(host!(kernel, SYS_bind(accepted, &raw(address)[..], 16)), Err(Errno::NOSYS));
    }
}

#[test]
fn udp_reaches_only_what_a_rule_allows() {
    for launcher in launchers() {
        let ((allowed, here), (forbidden, there)) = (mailbox(), mailbox());
        let mut kernel = start(launcher, &[], &[&here.to_string()]);
        for purpose in [Purpose::Bind, Purpose::Connect(here)] {
            let socket = open(&mut kernel, plan(Transport::Udp, None, purpose)).unwrap().0;
            relay(&mut kernel, socket, here).unwrap();
            assert_eq!(allowed.recv(&mut [0; 9]).unwrap(), 7);

            assert_eq!(relay(&mut kernel, socket, there), Err(Errno::ACCES));
            // A pointer with nothing in its lower half is not null.
            for target in [Argument::Bytes(&raw(there)), Argument::Number(1 << 32)] {
                assert_eq!(
                    host!(kernel, SYS_sendto(socket, "x", 1, 0, target, 16)),
                    Err(Errno::NOSYS)
                );
            }
            assert_eq!(host!(kernel, SYS_sendmsg(socket, "", 0)), Err(Errno::NOSYS));
            assert_eq!(host!(kernel, SYS_sendmmsg(socket, "", 1, 0)), Err(Errno::NOSYS));
        }
        assert_silent(&forbidden);
    }
}

#[test]
fn a_udp_client_hears_only_what_a_rule_allows() {
    for launcher in launchers() {
        let ((allowed, here), (other_port, _)) = (mailbox(), mailbox());
        let other_host = UdpSocket::bind(("127.0.0.2", here.port())).unwrap();
        let rules = ["[::]/0:*", &format!("127.0.0.0/31:{}", here.port())];
        let mut kernel = start(launcher, &[], &rules);
        let socket = open(&mut kernel, plan(Transport::Udp, None, Purpose::Bind)).unwrap().0;
        relay(&mut kernel, socket, here).unwrap();
        let client = allowed.recv_from(&mut []).unwrap().1;

        for (sender, text) in [(other_port, "port"), (other_host, "host"), (allowed, "allowed")] {
            sender.send_to(text.as_bytes(), client).unwrap();
        }
        wait_for_input(&mut kernel, socket);
        assert_eq!(kernel.read_stream(socket).unwrap(), b"allowed");
        assert_eq!(act_on(&mut kernel, socket, SocketRequest::NoteSender), Err(Errno::ACCES));
    }
}

#[test]
fn a_udp_server_answers_only_who_has_written_to_it() {
    for launcher in launchers() {
        let ((client, here), (stranger, there)) = (mailbox(), mailbox());
        let mut kernel = start(launcher, &["127.0.0.1:*"], &[]);
        let server = || plan(Transport::Udp, Some("127.0.0.1:0"), Purpose::Bind);
        let (socket, address) = open(&mut kernel, server()).unwrap();
        let another = open(&mut kernel, server()).unwrap().0;
        assert_eq!(act_on(&mut kernel, socket, SocketRequest::NoteSender), Err(Errno::AGAIN));
        assert_eq!(relay(&mut kernel, socket, here), Err(Errno::ACCES));

        client.send_to(b"question", address).unwrap();
        wait_for_input(&mut kernel, socket);
        act_on(&mut kernel, socket, SocketRequest::NoteSender).unwrap();
        relay(&mut kernel, socket, here).unwrap();
        assert_eq!(client.recv_from(&mut [0; 9]).unwrap(), (7, address));

        assert_eq!(relay(&mut kernel, another, here), Err(Errno::ACCES));
        assert_eq!(relay(&mut kernel, socket, there), Err(Errno::ACCES));
        assert_silent(&stranger);
    }
}

#[test]
fn only_listed_options_can_be_set_or_read() {
    let mut kernel = start(launchers()[0], &[], &[]);
    let with =
        |name| SocketPlan { options: vec![(name, 1)], ..plan(Transport::Udp, None, Purpose::Bind) };
    let socket = open(&mut kernel, with(option::SO_BROADCAST)).unwrap().0;
    let set = |kernel: &mut TestKernel, OptionName { level, number }| {
        host!(kernel, SYS_setsockopt(socket, level as i32, number as i32, &[1, 0, 0, 0][..], 4))
    };
    assert_eq!(set(&mut kernel, option::IP_TTL), Ok(0));

    for (level, number) in [
        (libc::SOL_SOCKET, libc::SO_DETACH_FILTER),
        (libc::SOL_SOCKET, libc::SO_BINDTODEVICE),
        (libc::SOL_SOCKET, libc::SO_LINGER),
        (libc::SOL_IP, libc::IP_OPTIONS),
        (libc::SOL_IP, libc::IP_ADD_MEMBERSHIP),
        (libc::SOL_IPV6, libc::IPV6_RTHDR),
    ] {
        let name = OptionName { level: level as u32, number: number as u32 };
        assert_eq!(set(&mut kernel, name), Err(Errno::NOSYS));
        assert_eq!(open(&mut kernel, with(name)), Err(Errno::NOPROTOOPT));
    }
    let monitor = host!(kernel, SYS_getsockopt(CALLS as i32, libc::SOL_SOCKET, libc::SO_PEERCRED));
    assert_eq!(monitor, Err(Errno::NOSYS));
}

#[test]
fn a_name_counts_once_it_is_looked_up_and_no_other_is_looked_up() {
    let (_listener, address) = listener();
    let mut kernel = start(launchers()[0], &[], &[&format!("localhost:{}", address.port())]);
    let resolve = |kernel: &mut TestKernel, name: &str| {
        kernel
            .ask(Request::Network(NetworkRequest::Resolve(name.into())), STANDARD_OUTPUT)
            .map(drop)
    };
    assert_eq!(connect(&mut kernel, address), Err(Errno::ACCES));
    assert_eq!(resolve(&mut kernel, "127.0.0.1"), Err(Errno::ACCES));
    resolve(&mut kernel, "localhost").unwrap();
    connect(&mut kernel, address).unwrap();
}

#[test]
fn no_unix_socket_of_the_host_is_reached() {
    for launcher in launchers() {
        let tree = Tree::new();
        let _listener = UnixListener::bind(tree.path("rw/stream")).unwrap();
        let mailbox = UnixDatagram::bind(tree.path("rw/mailbox")).unwrap();
        UnixDatagram::unbound().unwrap().send_to(b"control", tree.path("rw/mailbox")).unwrap();
        assert_eq!(mailbox.recv(&mut [0; 9]).unwrap(), 7);

        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let path = UnixName::Path(tree.path("rw/mailbox").as_os_str().as_bytes().into());
        let target = &Address::Unix(path).encode(Family::UNIX)[..];
        let length = target.len() as i32;
        assert_eq!(host!(kernel, SYS_socket(AF_UNIX, SOCK_DGRAM, 0)), Err(Errno::NOSYS));
        assert_eq!(host!(kernel, SYS_socketpair(AF_UNIX, SOCK_DGRAM, 0, "")), Err(Errno::NOSYS));
        assert_eq!(host!(kernel, SYS_connect(CALLS as i32, target, length)), Err(Errno::NOSYS));
        let sent = host!(kernel, SYS_sendto(CALLS as i32, "x", 1, 0, target, length));
        assert_eq!(sent, Err(Errno::NOSYS));
        assert_eq!(kernel.open(kernel.root(RW), "stream", O_RDWR), Err(Errno::NXIO));

        let by_unix =
            SocketPlan { family: Family::UNIX, ..plan(Transport::Udp, None, Purpose::Bind) };
        assert_eq!(open(&mut kernel, by_unix), Err(Errno::AFNOSUPPORT));
        let node = kernel.open(kernel.root(RW), "mailbox", O_PATH).unwrap();
        for subject in [node, STANDARD_OUTPUT] {
            assert!(act_on(&mut kernel, subject, SocketRequest::ResetOnClose(true)).is_err());
            assert!(act_on(&mut kernel, subject, SocketRequest::NoteSender).is_err());
        }
        mailbox.set_nonblocking(true).unwrap();
        assert_eq!(mailbox.recv(&mut []).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_udp_client_has_a_port_to_itself_before_it_can_ask_to_share_one() {
    for launcher in launchers() {
        let mut kernel = start(launcher, &[], &["127.0.0.1:9"]);
        let options = vec![(option::SO_REUSEADDR, 1)];
        let plan = SocketPlan { options, ..plan(Transport::Udp, None, Purpose::Bind) };
        let port = open(&mut kernel, plan).unwrap().1.port();
        let rival = net::socket(AddressFamily::INET, SocketType::DGRAM, None).unwrap();
        net::sockopt::set_socket_reuseaddr(&rival, true).unwrap();
        let taken = net::bind(&rival, &SocketAddr::from(([127, 0, 0, 1], port)));
        assert_eq!(taken, Err(rustix::io::Errno::ADDRINUSE));
    }
}
