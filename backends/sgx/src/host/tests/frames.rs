//! A host that stands between the root and a child enclave.
//!
//! It puts the first child enclave in another slot than the root has asked, and carries each frame
//! across.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use clathra_protocol::enclave::{
    Call, MeasuredConfig, PIPE_SIZE, Pipe, ROOT, Slot, UntrustedMemory,
};

use super::fixture::{self, mark};
use super::{alone, rest};
use crate::host::Launch;
use crate::host::hooks::{Honest, HostHooks};
use crate::host::shared::{Shared, wake};
use crate::machine::{Base, Enclave, Error};

/// Where the root thinks that the child enclave is, and where it is.
const SUPPOSED: u32 = 1;
const ACTUAL: u32 = 100;

const HEADER: usize = size_of::<u64>();
/// In each direction, a public key and then a report come before the sealed frames.
const KEY: usize = 0;
const REPORT: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Direction {
    ToChild,
    ToRoot,
}

/// The frames that have been sent in each direction, with their headers.
type Record = [Vec<Vec<u8>>; 2];

/// Given the record, whose last frame in that direction is new, the frames to pass on; or `None`,
/// to tell the root that the child enclave has gone.
type Tamper = dyn Fn(Direction, &Record) -> Option<Vec<Vec<u8>>> + Send + Sync;

pub struct ManInTheMiddle {
    tamper: Box<Tamper>,
    record: Mutex<Record>,
    /// Whether it tampers only after the guest's mark, and counts frames from there.
    awaits_mark: AtomicBool,
}

/// One direction's two pipes.
struct Crossing {
    direction: Direction,
    from: &'static Pipe,
    to: &'static Pipe,
    waiting: VecDeque<Vec<u8>>,
}

fn latest(direction: Direction, record: &Record) -> Vec<u8> {
    record[direction as usize].last().unwrap().clone()
}

impl ManInTheMiddle {
    fn new(
        tamper: impl Fn(Direction, &Record) -> Option<Vec<Vec<u8>>> + Send + Sync + 'static,
    ) -> Self {
        Self { tamper: Box::new(tamper), record: Mutex::default(), awaits_mark: false.into() }
    }

    /// It changes nothing, and keeps a copy of every frame.
    pub fn listening() -> Self {
        Self::new(|direction, record| Some(vec![latest(direction, record)]))
    }

    /// It puts what `change` makes of the record in the place of one frame.
    fn changing(
        target: Direction,
        index: usize,
        change: fn(Direction, &Record) -> Vec<Vec<u8>>,
    ) -> Self {
        Self::new(move |direction, record| {
            match direction == target && record[direction as usize].len() == index + 1 {
                true => Some(change(direction, record)),
                false => Some(vec![latest(direction, record)]),
            }
        })
    }

    fn carry(&self, untrusted_memory: &'static UntrustedMemory) {
        let [supposed, actual] = [SUPPOSED, ACTUAL]
            .map(|enclave_slot| &untrusted_memory.enclave_slots[enclave_slot as usize]);
        let mut crossings = [
            (Direction::ToChild, &supposed.from_root, &actual.from_root),
            (Direction::ToRoot, &actual.to_root, &supposed.to_root),
        ]
        .map(|(direction, from, to)| Crossing {
            direction,
            from,
            to,
            waiting: VecDeque::new(),
        });
        loop {
            let moved = crossings.each_mut().map(|crossing| self.advance(crossing));
            supposed.host_exited.store(moved.contains(&None).into(), SeqCst);
            if moved == [Some(false); 2] {
                thread::sleep(Duration::from_micros(200));
                continue;
            }
            for (enclave_slot, news) in
                [(&untrusted_memory.enclave_slots[ROOT as usize], SUPPOSED), (actual, ACTUAL)]
            {
                if enclave_slot.notify(news, &untrusted_memory.cpu_load) {
                    wake(&enclave_slot.doorbell);
                }
            }
            if moved.contains(&None) {
                rest();
            }
        }
    }

    /// Returns whether a frame has moved.
    fn advance(&self, Crossing { direction, from, to, waiting }: &mut Crossing) -> Option<bool> {
        let (read, written) = (from.read.load(SeqCst), to.written.load(SeqCst));
        let has_room = |frame: &mut Vec<u8>| {
            written + frame.len() as u64 - to.read.load(SeqCst) <= PIPE_SIZE as u64
        };
        if let Some(frame) = waiting.pop_front_if(has_room) {
            to.put(written, &frame);
            to.written.store(written + frame.len() as u64, SeqCst);
            return Some(true);
        }
        if from.written.load(SeqCst) == read {
            return Some(false);
        }
        let mut header = [0; HEADER];
        from.get(read, &mut header);
        let mut frame = vec![0; HEADER + usize::from_le_bytes(header)];
        from.get(read, &mut frame);
        from.read.store(read + frame.len() as u64, SeqCst);
        if self.awaits_mark.load(SeqCst) {
            waiting.push_back(frame);
        } else {
            let mut record = self.record.lock().unwrap();
            record[*direction as usize].push(frame);
            waiting.extend((self.tamper)(*direction, &record)?);
        }
        Some(true)
    }
}

impl HostHooks for ManInTheMiddle {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        if enclave_slot == ROOT {
            thread::spawn(|| self.carry(&shared.untrusted_memory));
        }
        Honest.build(launch, shared, enclave_slot)
    }

    fn serve(&self, call: &Call, _: &'static Slot, carry_out: &dyn Fn(&Call)) {
        self.awaits_mark.fetch_and(mark(call).is_none(), SeqCst);
        match call {
            Call::Launch { enclave_slot: SUPPOSED } => {
                carry_out(&Call::Launch { enclave_slot: ACTUAL })
            }
            _ => carry_out(call),
        }
    }
}

fn flipped(direction: Direction, record: &Record) -> Vec<Vec<u8>> {
    let mut frame = latest(direction, record);
    frame[HEADER + 1] ^= 1;
    vec![frame]
}

fn of_length(length: u64, direction: Direction, record: &Record) -> Vec<Vec<u8>> {
    vec![[&length.to_le_bytes(), &latest(direction, record)[HEADER..]].concat()]
}

#[test]
fn a_host_that_only_carries_frames_is_not_noticed() {
    alone(|fixture| {
        assert_eq!(fixture.run(&["work"], ManInTheMiddle::listening()).completed(), ["ok"])
    });
}

#[test]
fn a_frame_that_is_altered_or_replayed_ends_the_enclave() {
    let changes: [fn(Direction, &Record) -> _; _] = [
        flipped,
        |direction, record| vec![latest(direction, record); 2],
        |direction, record| vec![record[direction as usize][REPORT + 1].clone()],
        |direction, record| of_length(0, direction, record),
        |direction, record| of_length(latest(direction, record).len() as u64, direction, record),
        |direction, record| of_length(u64::MAX, direction, record),
    ];
    alone(|fixture| {
        for direction in [Direction::ToRoot, Direction::ToChild] {
            for change in changes {
                fixture
                    .run(&["work"], ManInTheMiddle::changing(direction, REPORT + 2, change))
                    .aborted("tampered");
            }
        }
        // The root's own frame of the same number.
        let reflect =
            |_, record: &Record| vec![record[Direction::ToChild as usize][REPORT + 1].clone()];
        fixture
            .run(&["work"], ManInTheMiddle::changing(Direction::ToRoot, REPORT + 1, reflect))
            .aborted("tampered");
    });
}

#[test]
fn frames_that_are_dropped_or_reordered_end_the_enclave() {
    // The root sends a new address space without waiting for an answer.
    let swapping = ManInTheMiddle::new(|direction, record| {
        match (direction, &record[direction as usize][..]) {
            (Direction::ToChild, [_, _, _]) => Some(Vec::new()),
            (Direction::ToChild, [_, _, first, second]) => {
                Some(vec![second.clone(), first.clone()])
            }
            _ => Some(vec![latest(direction, record)]),
        }
    });
    let dropping = ManInTheMiddle::changing(Direction::ToChild, REPORT + 1, |_, _| Vec::new());
    alone(|fixture| {
        for middleman in [swapping, dropping] {
            fixture.run(&["work"], middleman).aborted("tampered");
        }
    });
}

#[test]
fn a_handshake_that_is_meddled_with_ends_the_enclave() {
    alone(|fixture| {
        for direction in [Direction::ToRoot, Direction::ToChild] {
            for frame in [KEY, REPORT] {
                fixture
                    .run(&["work"], ManInTheMiddle::changing(direction, frame, flipped))
                    .aborted("attest");
            }
        }
        let mirror = ManInTheMiddle::new(|direction, record| match direction {
            Direction::ToChild => Some(vec![latest(direction, record)]),
            Direction::ToRoot => {
                Some(record[0].get(record[1].len() - 1).cloned().into_iter().collect())
            }
        });
        fixture.run(&["work"], mirror).aborted("attest");
    });
}

#[test]
fn a_child_enclave_of_another_measurement_is_refused() {
    struct Substitute(crate::Blueprint, sgx_isa::Sigstruct);
    impl HostHooks for Substitute {
        fn build(
            &'static self,
            launch: &Launch,
            shared: &'static Shared,
            enclave_slot: u32,
        ) -> Result<Enclave, Error> {
            match enclave_slot {
                ROOT => Honest.build(launch, shared, enclave_slot),
                _ => launch.machine.build(&self.0, &self.1, Base::Zero),
            }
        }
    }
    alone(|fixture| {
        let with = |measured_config| {
            let (blueprint, sigstruct) = fixture::enclave(&measured_config);
            fixture.run(&["work"], Substitute(blueprint, sigstruct))
        };
        assert_eq!(with(fixture.measured_config.clone()).completed(), ["ok"]);
        with(MeasuredConfig { host_env: true, ..fixture.measured_config.clone() })
            .aborted("attest");
    });
}

/// At one of these frames the kernel is fetching what the child writes.
#[test]
fn a_child_enclave_that_is_taken_away_leaves_no_false_data() {
    alone(|fixture| {
        for last in 1..=4 {
            let thief = ManInTheMiddle::new(move |direction, record| {
                (record[Direction::ToChild as usize].len() < last)
                    .then(|| vec![latest(direction, record)])
            });
            thief.awaits_mark.store(true, SeqCst);
            assert_eq!(fixture.run(&["bereave"], thief).completed(), ["ok"], "frame {last}");
        }
    });
}
