//! A host that ignores exits, enters when and as it likes, and plays with the clocks and the pages.

use std::arch::asm;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, Once, OnceLock};
use std::time::Duration;
use std::{mem, thread};

use clathra_linux::enclave_host::signal_thread;
use clathra_protocol::enclave::{Call, Exit, Layout, ROOT, Slot};
use rustix::mm::{MprotectFlags, mprotect};
use rustix::thread::gettid;

use super::alone;
use super::fixture::{Fixture, SIZE, mark, say};
use crate::host::Launch;
use crate::host::hooks::{Honest, HostHooks};
use crate::host::shared::{Shared, wake};
use crate::machine::{Enclave, Error, INTERRUPT, Stop, hostile};

/// A page that the guest's act `touch` maps.
const TOUCHED: u64 = 64 << 20;

type Entered = Result<Stop, Error>;

/// Enters, with other arguments than the host would have given, or with those.
type Enter<'a> = &'a dyn Fn([u64; 5]) -> Entered;

/// One entry that the host is about to make.
struct Entry<'a> {
    shared: &'static Shared,
    enclave_slot: u32,
    arguments: [u64; 5],
    with: Enter<'a>,
}

impl Entry<'_> {
    fn honestly(&self) -> Entered {
        (self.with)(self.arguments)
    }

    /// Any other has the address of the untrusted memory.
    fn is_for_handler(&self) -> bool {
        self.arguments[0] <= 1
    }
}

/// Makes every entry in its own way.
struct EntryHook<F> {
    enter: F,
    place: OnceLock<(&'static Shared, u32)>,
}

fn on_entry(enter: impl Fn(Entry<'_>) -> Entered + Sync) -> impl HostHooks {
    EntryHook { enter, place: OnceLock::new() }
}

impl<F: Fn(Entry<'_>) -> Entered + Sync> HostHooks for EntryHook<F> {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        self.place.get_or_init(|| (shared, enclave_slot));
        Honest.build(launch, shared, enclave_slot)
    }

    unsafe fn enter(&self, enclave: &Enclave, tcs: u64, arguments: [u64; 5]) -> Entered {
        // SAFETY: the caller's promise.
        let with = &|arguments| unsafe { enclave.enter(tcs, arguments) };
        let &(shared, enclave_slot) = self.place.wait();
        (self.enter)(Entry { shared, enclave_slot, arguments, with })
    }
}

fn exit_of(stop: &Entered) -> Option<Exit> {
    let Ok(Stop::Exited([kind, detail, ..])) = *stop else { return None };
    Exit::from_registers([kind, detail])
}

/// Calls `act` again and again, on a thread that each process starts once.
fn repeat_every(pause: Duration, act: impl Fn() + Send + 'static) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        thread::spawn(move || {
            loop {
                act();
                thread::sleep(pause);
            }
        });
    });
}

/// Does nothing that exits like `ignored` ask for, but enters again at once.
fn ignoring(ignored: Exit) -> impl HostHooks {
    let (has_said, entries) = (AtomicBool::new(false), AtomicU64::new(0));
    on_entry(move |entry| {
        // Or else nobody would ever wake.
        let (shared, untrusted_memory) = (entry.shared, &entry.shared.untrusted_memory);
        repeat_every(Duration::from_millis(1), || {
            shared.set_clocks();
            untrusted_memory.enclave_slots[..2]
                .iter()
                .map(|enclave_slot| &enclave_slot.doorbell)
                .chain([&untrusted_memory.ocall_workers])
                .for_each(wake);
        });
        let is_ignored = |stop: &Entered| {
            exit_of(stop).is_some_and(|it| mem::discriminant(&it) == mem::discriminant(&ignored))
        };
        let mut stop = entry.honestly();
        let most = match ignored {
            Exit::Abort => 3,
            // Each further call of the handler is an interrupt, and some must be missing for the
            // guest to get anywhere.
            Exit::Handled => entries.fetch_add(1, SeqCst) % 3,
            _ => u64::MAX,
        };
        for _ in 0..most {
            if !is_ignored(&stop) {
                break;
            }
            if entry.enclave_slot == ROOT && !has_said.swap(true, SeqCst) {
                say("ignored\n");
            }
            thread::sleep(Duration::from_micros(50));
            // Only a worker's first entry has any use for these.
            stop =
                (entry.with)([if entry.is_for_handler() { 0 } else { TOUCHED }, u64::MAX, 0, 0, 0]);
            assert!(ignored != Exit::Abort || exit_of(&stop).is_none_or(|exit| exit == ignored));
        }
        stop
    })
}

#[test]
fn no_exit_needs_to_be_obeyed() {
    alone(|fixture| {
        for exit in (0..).map_while(|kind| Exit::from_registers([kind, 0])) {
            match exit {
                Exit::Sleep { .. }
                | Exit::Wake { .. }
                | Exit::Interrupt { .. }
                | Exit::Clock
                | Exit::Handled => {
                    // The host's scheduling decides whether a run has need of some of them.
                    assert!((0..100).any(|_| works_and_ignores(fixture, exit)), "{exit:?}");
                }
                Exit::Abort => {
                    let finished = fixture.run(&["work"], AfterMalformedBootParams(ignoring(exit)));
                    finished.aborted("malformed");
                    assert_eq!(finished.lines, ["ignored"]);
                }
            }
        }
    });
}

/// Asserts that the guest does its work. Returns whether there was such an `exit` to ignore.
fn works_and_ignores(fixture: &Fixture, exit: Exit) -> bool {
    let lines = fixture.run(&["work"], ignoring(exit)).completed();
    let (ignored, verdicts): (Vec<_>, Vec<_>) = lines.iter().partition(|line| *line == "ignored");
    assert_eq!(verdicts, ["ok"], "{exit:?}");
    !ignored.is_empty()
}

struct AfterMalformedBootParams<C>(C);

impl<C: HostHooks> HostHooks for AfterMalformedBootParams<C> {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        shared.untrusted_memory.boot_params.length.store(0, SeqCst);
        self.0.build(launch, shared, enclave_slot)
    }

    unsafe fn enter(&self, enclave: &Enclave, tcs: u64, arguments: [u64; 5]) -> Entered {
        // SAFETY: the caller's promise.
        unsafe { self.0.enter(enclave, tcs, arguments) }
    }
}

#[test]
fn a_child_enclave_may_end_between_ringing_for_the_root_and_waking_it() {
    let assassin = || {
        on_entry(|entry| {
            let stop = entry.honestly();
            if entry.enclave_slot != ROOT
                && exit_of(&stop) == Some(Exit::Wake { enclave_slot: Some(ROOT) })
            {
                // SAFETY: the call takes no pointer.
                unsafe { libc::_exit(1) }
            }
            stop
        })
    };
    // A root that happens never to sleep needs no waking.
    alone(|fixture| {
        assert!((0..100).any(|_| fixture.run(&["fork"], assassin()).completed() == ["EAGAIN"]));
    });
}

#[test]
fn interrupts_may_come_at_any_moment_and_be_handled_late_or_never() {
    static WORKERS: Mutex<Vec<i32>> = Mutex::new(Vec::new());
    let entries = AtomicU64::new(0);
    let storm = on_entry(move |entry| {
        let (own, mut workers) = (gettid().as_raw_pid(), WORKERS.lock().unwrap());
        if !workers.contains(&own) {
            workers.push(own);
        }
        drop(workers);
        repeat_every(Duration::from_micros(20), || {
            WORKERS.lock().unwrap().iter().for_each(|&worker| signal_thread(worker, INTERRUPT));
        });
        match entries.fetch_add(1, SeqCst) % 8 {
            0 if entry.is_for_handler() => {
                let [kind, detail] = Exit::Handled.to_registers();
                return Ok(Stop::Exited([kind, detail, 0, 0, 0]));
            }
            1 => thread::sleep(Duration::from_micros(200)),
            _ => {}
        }
        entry.honestly()
    });
    alone(|fixture| assert_eq!(fixture.run(&["work"; 5], storm).completed(), ["ok"; 5]));
}

#[test]
fn a_fault_that_the_host_only_claims_ends_the_enclave() {
    let claim = on_entry(|entry| match entry.is_for_handler() {
        true => (entry.with)([1, 0, 0, 0, 0]),
        false => entry.honestly(),
    });
    alone(|fixture| fixture.run(&["spin"], claim).aborted("fault"));
}

/// Takes a page of the guest's away at its mark, and puts it back once it has been missed.
#[derive(Default)]
struct Pager {
    /// Whether it tells the enclave of the faults meanwhile.
    admits: bool,
    is_away: AtomicBool,
    faults: AtomicU64,
}

impl Pager {
    /// The guest's system calls are faults too, but it makes fewer than this before it needs the
    /// page.
    const FAULTS: u64 = 20;

    fn protect(&self, rights: MprotectFlags) {
        // SAFETY: only the simulated enclave uses the page, and its faults are caught.
        unsafe { mprotect(TOUCHED as _, 4096, rights) }.unwrap();
        self.is_away.store(rights.is_empty(), SeqCst);
    }
}

impl HostHooks for Pager {
    unsafe fn enter(&self, enclave: &Enclave, tcs: u64, mut arguments: [u64; 5]) -> Entered {
        if arguments[0] == 1 && self.is_away.load(SeqCst) {
            arguments[0] = self.admits.into();
            if self.faults.fetch_add(1, SeqCst) == Self::FAULTS {
                self.protect(MprotectFlags::READ | MprotectFlags::WRITE | MprotectFlags::EXEC);
                say("paged\n");
            }
        }
        // SAFETY: the caller's promise.
        unsafe { enclave.enter(tcs, arguments) }
    }

    fn serve(&self, call: &Call, _: &'static Slot, carry_out: &dyn Fn(&Call)) {
        if mark(call) == Some(true) {
            self.protect(MprotectFlags::empty());
        }
        carry_out(call);
    }
}

/// Hardware's host may evict any page at any time.
#[test]
fn a_page_that_the_host_takes_away_is_no_signal_to_the_guest() {
    alone(|fixture| {
        let run = |admits| fixture.run(&["touch"], Pager { admits, ..Pager::default() });
        assert_eq!(run(false).completed(), ["paged", "ok"]);
        run(true).aborted("taken away");
    });
}

#[test]
fn an_entry_uses_none_of_the_hosts_registers_and_an_exit_shows_none_of_its_own() {
    /// Every exception unmasked, and rounding towards zero.
    const SSE_CONTROL: u32 = 0x6000;
    const X87_CONTROL: u16 = 0x0c00;
    let hooks = |junk| {
        on_entry(move |entry| {
            hostile::JUNK.get_or_init(|| junk);
            // SAFETY: nothing computes with floating point before the settings are put back.
            unsafe {
                asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &SSE_CONTROL, in(reg) &X87_CONTROL)
            };
            let stop = entry.honestly();
            // SAFETY: these are the usual settings.
            unsafe { asm!("ldmxcsr [{}]", "fninit", in(reg) &0x1f80_u32) };
            stop
        })
    };
    alone(|fixture| {
        // As a stack: none, an odd one in the guest's memory, and one in the kernel's heap.
        for junk in [0, TOUCHED + 2049, Layout::new(SIZE).unwrap().heap().start + 2048] {
            assert_eq!(fixture.run(&["touch", "work"], hooks(junk)).completed(), ["ok"; 2]);
        }
    });
}

#[test]
fn time_never_runs_backwards() {
    let falsehoods: [fn(u64, u64) -> u64; _] = [
        |_, _| 0,
        |now, entries| if entries % 2 == 0 { now.saturating_sub(1 << 40) } else { now },
        |now, entries| if entries == 100 { u64::MAX } else { now },
    ];
    alone(|fixture| {
        for (falsehood, sets_real) in
            falsehoods.into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let entries = AtomicU64::new(0);
            let host = on_entry(move |entry| {
                let clocks = &entry.shared.untrusted_memory.clocks;
                let clock = if sets_real { &clocks.real } else { &clocks.monotonic };
                clock.store(falsehood(clock.load(SeqCst), entries.fetch_add(1, SeqCst)), SeqCst);
                entry.honestly()
            });
            assert_eq!(fixture.run(&["clocks", "facts"], host).completed(), ["ok"; 2]);
        }
    });
}
