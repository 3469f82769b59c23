//! Sockets that a guest has inherited.

use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use crate::guest::*;

impl Guest {
    /// What arrived, and whether it was cut short.
    fn recv(&self, fd: u64, len: usize, flags: Riflags) -> Outcome<(String, bool)> {
        let [list, count] = self.buffers(&[&" ".repeat(len)]);
        self.call("sock_recv", &[fd, list, count, flags.bits().into(), OUT, OUT + 4])?;
        Ok((self.received(list, self.get(OUT)), self.get::<u16>(OUT + 4) == 1))
    }

    fn send(&self, fd: u64, parts: &[&str]) -> Outcome<u32> {
        let [list, count] = self.buffers(parts);
        self.ask("sock_send", &[fd, list, count, 0])
    }
}

#[test]
fn a_guest_serves_a_connection() {
    let guest = Guest::new();
    let listener = give(UnixListener::bind(guest.host("socket")).unwrap());
    let mut client = UnixStream::connect(guest.host("socket")).unwrap();
    let non_blocking = Fdflags::NONBLOCK.bits().into();
    let fd = guest.ask::<u32>("sock_accept", &[listener, non_blocking]).unwrap().into();
    assert_eq!(guest.fdstat(fd).unwrap().0, Filetype::SocketStream);
    assert_eq!(guest.recv(fd, 9, Riflags::empty()), Err(Errno::Again));

    client.write_all(b"ping").unwrap();
    assert_eq!(guest.recv(fd, 2, Riflags::RECV_PEEK), Ok(("pi".into(), false)));
    assert_eq!(guest.recv(fd, 9, Riflags::empty()), Ok(("ping".into(), false)));
    assert_eq!(guest.send(fd, &["po", "ng"]), Ok(4));
    guest.call("sock_shutdown", &[fd, Sdflags::WR.bits().into()]).unwrap();
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "pong");
    assert_eq!(guest.send(fd, &["more"]), Err(Errno::Pipe));
}

#[test]
fn a_datagram_that_does_not_fit_is_marked() {
    let guest = Guest::new();
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    let fd = give(theirs);
    assert_eq!(guest.fdstat(fd).unwrap().0, Filetype::SocketDgram);
    ours.send(b"too long").unwrap();
    assert_eq!(guest.recv(fd, 3, Riflags::empty()), Ok(("too".into(), true)));
}

#[test]
fn files_and_directories_are_not_sockets() {
    let guest = Guest::new();
    for (fd, errno) in [(guest.file_with("file", ""), Errno::Notsock), (ROOT, Errno::Badf)] {
        assert_eq!(guest.send(fd, &["a"]).unwrap_err(), errno);
        assert_eq!(guest.recv(fd, 1, Riflags::empty()).unwrap_err(), errno);
        assert_eq!(guest.call("sock_accept", &[fd, 0, OUT]).unwrap_err(), errno);
        assert_eq!(guest.call("sock_shutdown", &[fd, 1]).unwrap_err(), errno);
    }
}
