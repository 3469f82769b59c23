//! Lies at an enclave's start: where it is, what is in its pages, and what it is told.

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use native_pal::enclave::{Commons, Layout, ROOT, SEATS, Welcome};

use super::alone;
use super::stage::SIZE;
use crate::host::Launch;
use crate::host::conduct::{Conduct, Honest};
use crate::host::shared::Shared;
use crate::machine::{Base, Enclave, Error, Stop};

/// Has its way with the commons, before the root first runs.
struct Meddler<F>(F);

impl<F: Fn(&Commons) + Sync> Conduct for Meddler<F> {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        seat: u32,
    ) -> Result<Enclave, Error> {
        if seat == ROOT {
            self.0(&shared.commons);
        }
        Honest.build(launch, shared, seat)
    }
}

fn welcoming(edit: fn(&mut Welcome)) -> impl Conduct {
    Meddler(move |commons: &Commons| {
        let mut welcome = postcard::from_bytes(&commons.welcome.load(usize::MAX).unwrap()).unwrap();
        edit(&mut welcome);
        assert!(commons.welcome.store(&postcard::to_allocvec(&welcome).unwrap()));
    })
}

#[test]
fn commons_that_are_not_wholly_outside_the_enclave_are_refused() {
    /// Changes the address of the commons, and the seat.
    type Misdirection = fn([u64; 2]) -> [u64; 2];
    struct Misleader(Misdirection);
    impl Conduct for Misleader {
        unsafe fn enter(
            &self,
            enclave: &Enclave,
            tcs: u64,
            [commons, seat, ..]: [u64; 5],
        ) -> Result<Stop, Error> {
            let [commons, seat] = self.0([commons, seat]);
            // SAFETY: the caller's promise.
            let stop = unsafe { enclave.enter(tcs, [commons, seat, 0, 0, 0]) }?;
            // An enclave that used the address would fault, or ask for something else.
            assert!(matches!(stop, Stop::Exited([4, ..]) | Stop::Interrupted), "{stop:?}");
            Ok(stop)
        }
    }
    let arguments: [Misdirection; _] = [
        |[_, seat]| [0, seat],
        |[_, seat]| [Layout::new(SIZE).unwrap().guest().start, seat],
        |[_, seat]| [Layout::new(SIZE).unwrap().heap().start, seat],
        |[_, seat]| [SIZE - 4096, seat],
        |[_, seat]| [(1 << 47) - 4096, seat],
        |[_, seat]| [4096_u64.wrapping_neg(), seat],
        |[commons, seat]| [commons + 1, seat],
        |[commons, _]| [commons, SEATS as u64],
        |[commons, _]| [commons, 1 << 32],
    ];
    alone(|stage| {
        for arguments in arguments {
            stage.play(&["work"], Misleader(arguments)).aborted("no reason");
        }
    });
}

#[test]
fn an_enclave_at_another_address_does_not_run() {
    struct Mover;
    impl Conduct for Mover {
        fn build(
            &'static self,
            launch: &Launch,
            _: &'static Shared,
            _: u32,
        ) -> Result<Enclave, Error> {
            launch.machine.build(&launch.blueprint, &launch.sigstruct, Base::Anywhere)
        }

        unsafe fn enter(
            &self,
            enclave: &Enclave,
            tcs: u64,
            arguments: [u64; 5],
        ) -> Result<Stop, Error> {
            // SAFETY: the caller's promise.
            let mut stop = unsafe { enclave.enter(enclave.base() + tcs, arguments) }?;
            while stop == Stop::Interrupted {
                // SAFETY: as above.
                stop = unsafe { enclave.resume(enclave.base() + tcs) }?;
            }
            assert_ne!(stop, Stop::Faulted);
            Ok(stop)
        }
    }
    alone(|stage| stage.play(&["work"], Mover).aborted("no reason"));
}

#[test]
fn nothing_that_the_host_has_put_in_unmeasured_pages_is_seen() {
    struct Litterer;
    impl Conduct for Litterer {
        fn build(
            &'static self,
            launch: &Launch,
            shared: &'static Shared,
            seat: u32,
        ) -> Result<Enclave, Error> {
            let enclave = Honest.build(launch, shared, seat)?;
            for run in launch.blueprint.runs.iter().filter(|run| run.measured.is_none()) {
                // SAFETY: a simulated enclave's pages are this process's, and nothing uses them yet.
                unsafe { ptr::write_bytes(run.offset as *mut u8, 0xa5, run.length as usize) };
            }
            Ok(enclave)
        }
    }
    alone(|stage| assert_eq!(stage.play(&["zeros", "work"], Litterer).completed(), ["ok"; 2]));
}

#[test]
fn a_welcome_that_is_malformed_or_oversteps_ends_the_enclave() {
    let edits: [(fn(&mut Welcome), _); _] = [
        (|it| it.additions.env.push(b"LD_PRELOAD=/host/x".into()), "variables"),
        (|it| it.roots.push(None), "mounts"),
        (|it| it.roots.clear(), "mounts"),
        (|it| it.roots[0] = Some(b"../guest".into()), "mounts"),
        // Each of these takes a byte here, and 24 in the enclave's heap.
        (|it| it.roots.resize(4_000_000, None), "malformed"),
    ];
    alone(|stage| {
        for (edit, reason) in edits {
            stage.play(&["work"], welcoming(edit)).aborted(reason);
        }
        for length in [0, 9, u64::MAX] {
            let cut =
                Meddler(move |commons: &Commons| commons.welcome.length.store(length, SeqCst));
            stage.play(&["work"], cut).aborted("malformed");
        }
    });
}

#[test]
fn absurd_resources_upset_nothing() {
    let edits: [fn(&mut Welcome); _] = [
        |it| (it.workers, it.resources) = Default::default(),
        |it| {
            (it.workers, it.resources.memory, it.resources.handles) = (u32::MAX, u64::MAX, u64::MAX)
        },
    ];
    alone(|stage| {
        for edit in edits {
            assert_eq!(stage.play(&["facts", "work"], welcoming(edit)).completed(), ["ok"; 2]);
        }
    });
}

/// What the act `cpuid` prints: part of the vendor's name, whether there is AES, and the place of
/// AVX in an `XSAVE` area.
fn described(vendor: u32) -> String {
    format!("{vendor:x} 1 {}", __cpuid_count(0xd, 2).ebx)
}

#[test]
fn cpuid_is_emulated_when_it_faults() {
    alone(|stage| {
        let lines = stage.play(&["cpuid", "cpuid_in_child"], Honest).completed();
        assert_eq!(lines, [(); 2].map(|()| described(__cpuid(0).ebx)));
    });
}

#[test]
fn the_host_cannot_deny_a_cipher_or_misplace_saved_registers() {
    let edits: [(fn(&mut Welcome), _); _] = [
        (|it| it.cpuid.clear(), 0),
        (|it| it.cpuid.iter_mut().for_each(|leaf| leaf.registers = [1; 4]), 1),
    ];
    alone(|stage| {
        for (edit, vendor) in edits {
            let lines = stage
                .play(&["cpuid", "cpuid_in_child", "facts", "work"], welcoming(edit))
                .completed();
            assert_eq!(lines, [&described(vendor), &described(vendor), "ok", "ok"]);
        }
    });
}
