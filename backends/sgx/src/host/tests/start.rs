//! Lies at an enclave's start: where it is, what is in its pages, and what it is told.

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use clathra_protocol::enclave::{BootParams, ENCLAVE_SLOTS, Layout, ROOT, UntrustedMemory};

use super::alone;
use super::fixture::SIZE;
use crate::host::Launch;
use crate::host::hooks::{Honest, HostHooks};
use crate::host::shared::Shared;
use crate::machine::{Base, Enclave, Error, Stop};

/// Changes the untrusted memory, before the root first runs.
struct MemoryHook<F>(F);

impl<F: Fn(&UntrustedMemory) + Sync> HostHooks for MemoryHook<F> {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        if enclave_slot == ROOT {
            self.0(&shared.untrusted_memory);
        }
        Honest.build(launch, shared, enclave_slot)
    }
}

fn editing_boot_params(edit: fn(&mut BootParams)) -> impl HostHooks {
    MemoryHook(move |untrusted_memory: &UntrustedMemory| {
        let mut boot_params =
            postcard::from_bytes(&untrusted_memory.boot_params.load(usize::MAX).unwrap()).unwrap();
        edit(&mut boot_params);
        assert!(untrusted_memory.boot_params.store(&postcard::to_allocvec(&boot_params).unwrap()));
    })
}

#[test]
fn untrusted_memory_that_is_not_wholly_outside_the_enclave_is_refused() {
    /// Changes the address of the untrusted memory, and the slot.
    type Misdirection = fn([u64; 2]) -> [u64; 2];
    struct WrongArguments(Misdirection);
    impl HostHooks for WrongArguments {
        unsafe fn enter(
            &self,
            enclave: &Enclave,
            tcs: u64,
            [untrusted_memory, enclave_slot, ..]: [u64; 5],
        ) -> Result<Stop, Error> {
            let [untrusted_memory, enclave_slot] = self.0([untrusted_memory, enclave_slot]);
            // SAFETY: the caller's promise.
            let stop = unsafe { enclave.enter(tcs, [untrusted_memory, enclave_slot, 0, 0, 0]) }?;
            // An enclave that used the address would fault, or ask for something else.
            assert!(matches!(stop, Stop::Exited([4, ..]) | Stop::Interrupted), "{stop:?}");
            Ok(stop)
        }
    }
    let arguments: [Misdirection; _] = [
        |[_, enclave_slot]| [0, enclave_slot],
        |[_, enclave_slot]| [Layout::new(SIZE).unwrap().guest().start, enclave_slot],
        |[_, enclave_slot]| [Layout::new(SIZE).unwrap().heap().start, enclave_slot],
        |[_, enclave_slot]| [SIZE - 4096, enclave_slot],
        |[_, enclave_slot]| [(1 << 47) - 4096, enclave_slot],
        |[_, enclave_slot]| [4096_u64.wrapping_neg(), enclave_slot],
        |[untrusted_memory, enclave_slot]| [untrusted_memory + 1, enclave_slot],
        |[untrusted_memory, _]| [untrusted_memory, ENCLAVE_SLOTS as u64],
        |[untrusted_memory, _]| [untrusted_memory, 1 << 32],
    ];
    alone(|fixture| {
        for arguments in arguments {
            fixture.run(&["work"], WrongArguments(arguments)).aborted("no reason");
        }
    });
}

#[test]
fn an_enclave_at_another_address_does_not_run() {
    struct WrongBase;
    impl HostHooks for WrongBase {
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
    alone(|fixture| fixture.run(&["work"], WrongBase).aborted("no reason"));
}

#[test]
fn nothing_that_the_host_has_put_in_unmeasured_pages_is_seen() {
    struct PageFiller;
    impl HostHooks for PageFiller {
        fn build(
            &'static self,
            launch: &Launch,
            shared: &'static Shared,
            enclave_slot: u32,
        ) -> Result<Enclave, Error> {
            let enclave = Honest.build(launch, shared, enclave_slot)?;
            for run in launch.blueprint.runs.iter().filter(|run| run.measured.is_none()) {
                // SAFETY: a simulated enclave's pages are this process's, and nothing uses them
                // yet.
                unsafe { ptr::write_bytes(run.offset as *mut u8, 0xa5, run.length as usize) };
            }
            Ok(enclave)
        }
    }
    alone(|fixture| assert_eq!(fixture.run(&["zeros", "work"], PageFiller).completed(), ["ok"; 2]));
}

#[test]
fn boot_params_that_are_malformed_or_overstep_end_the_enclave() {
    let edits: [(fn(&mut BootParams), _); _] = [
        (|it| it.additions.env.push(b"LD_PRELOAD=/host/x".into()), "variables"),
        (|it| it.roots.push(None), "mounts"),
        (|it| it.roots.clear(), "mounts"),
        (|it| it.roots[0] = Some(b"../guest".into()), "mounts"),
        // Each of these takes a byte here, and 24 in the enclave's heap.
        (|it| it.roots.resize(4_000_000, None), "malformed"),
    ];
    alone(|fixture| {
        for (edit, reason) in edits {
            fixture.run(&["work"], editing_boot_params(edit)).aborted(reason);
        }
        for length in [0, 9, u64::MAX] {
            let cut = MemoryHook(move |untrusted_memory: &UntrustedMemory| {
                untrusted_memory.boot_params.length.store(length, SeqCst)
            });
            fixture.run(&["work"], cut).aborted("malformed");
        }
    });
}

#[test]
fn absurd_resources_upset_nothing() {
    let edits: [fn(&mut BootParams); _] = [
        |it| (it.workers, it.resources) = Default::default(),
        |it| {
            (it.workers, it.resources.memory, it.resources.handles) = (u32::MAX, u64::MAX, u64::MAX)
        },
    ];
    alone(|fixture| {
        for edit in edits {
            assert_eq!(
                fixture.run(&["facts", "work"], editing_boot_params(edit)).completed(),
                ["ok"; 2]
            );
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
    alone(|fixture| {
        let lines = fixture.run(&["cpuid", "cpuid_in_child"], Honest).completed();
        assert_eq!(lines, [(); 2].map(|()| described(__cpuid(0).ebx)));
    });
}

#[test]
fn the_host_cannot_deny_a_cipher_or_misplace_saved_registers() {
    let edits: [(fn(&mut BootParams), _); _] = [
        (|it| it.cpuid.clear(), 0),
        (|it| it.cpuid.iter_mut().for_each(|leaf| leaf.registers = [1; 4]), 1),
    ];
    alone(|fixture| {
        for (edit, vendor) in edits {
            let lines = fixture
                .run(&["cpuid", "cpuid_in_child", "facts", "work"], editing_boot_params(edit))
                .completed();
            assert_eq!(lines, [&described(vendor), &described(vendor), "ok", "ok"]);
        }
    });
}
