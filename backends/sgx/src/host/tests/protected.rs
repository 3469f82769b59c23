//! Lies about the bytes of trusted and encrypted files, which a guest never gets wrong.

use std::net::SocketAddr;
use std::sync::Mutex;

use clathra_protocol::enclave::Call;
use libos_base::abi::Errno;

use super::alone;
use super::lying_host::{Change, Lie, tell};
use crate::host::hooks::Honest;

fn flip() -> Change {
    Change::payload("one bit flipped", |bytes| bytes.iter_mut().take(1).for_each(|byte| *byte ^= 1))
}

/// Replies to reads that are well formed, and false.
fn forgeries() -> Vec<Change> {
    let earlier = Mutex::new(vec![0]);
    let replay = Change::payload("the bytes of the read before", move |bytes| {
        let mut earlier = earlier.lock().unwrap();
        let replayed = earlier.iter().copied().cycle().take(bytes.len()).collect();
        *earlier = std::mem::replace(bytes, replayed);
    });
    let mut changes = vec![
        flip(),
        replay,
        Change::payload("zeros", |bytes| bytes.fill(0)),
        Change::to((0_u64, None::<SocketAddr>), []),
    ];
    // These would pass for facts about the file that the guest has named.
    changes.extend([Errno::NOENT, Errno::ACCES, Errno::NOTDIR, Errno::AGAIN].map(Change::error));
    changes
}

/// An act's last try shows that it could have succeeded.
fn lies(act: &'static str, changes: Vec<Change>) -> Vec<Lie> {
    let lie = |change, verdict| Lie { about: "Read At", act, change, verdict };
    let lies = changes.into_iter().map(|change| lie(change, "EIO"));
    lies.chain([lie(Change::new("the truth", |_, _| {}), "ok")]).collect()
}

#[test]
fn a_trusted_file_is_right_or_unreadable() {
    alone(|fixture| {
        // Only the file is so long. The index is read first.
        let is_file = |call: &Call| matches!(call, Call::Read { length: 4096.., .. });
        let in_file = |change| Change::either(is_file, change, Change::new("the truth", |_, _| {}));
        for act in ["read_trusted", "map_trusted"] {
            tell(fixture, &lies(act, forgeries()));
            tell(fixture, &lies(act, forgeries().into_iter().map(in_file).collect()));
        }
    });
}

#[test]
fn an_encrypted_file_is_right_or_unreadable() {
    alone(|fixture| {
        assert_eq!(fixture.run(&["fill_vault"], Honest).completed(), ["ok"]);
        for act in ["read_vault", "map_vault"] {
            tell(fixture, &lies(act, forgeries()));
        }
    });
}

#[test]
fn bytes_that_change_in_mid_read_are_checked_as_they_are_used() {
    alone(|fixture| {
        assert_eq!(fixture.run(&["fill_vault"], Honest).completed(), ["ok"]);
        let lie =
            |act| Lie { about: "Read At", act, change: flip().in_mid_read(), verdict: "ok|EIO" };
        tell(fixture, &vec![lie("read_trusted"); 30]);
        // What has once been read from a vault stays in the enclave.
        (0..5).for_each(|_| tell(fixture, &[lie("read_vault")]));
    });
}
