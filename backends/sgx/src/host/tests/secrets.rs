//! A search of all that the host has for a secret of the guest's.

use std::fs::{self, File};
use std::io::BufRead;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use clathra_protocol::enclave::{Call, Layout, Slot, WORKERS, worker};
use rustix::process::{Signal, kill_process};
use zerocopy::IntoBytes;

use super::alone;
use super::fixture::{Fixture, SIZE};
use super::frames::ManInTheMiddle;
use crate::host::Launch;
use crate::host::hooks::HostHooks;
use crate::host::shared::Shared;
use crate::machine::{Enclave, Error, Stop, hostile};

const PAGE: usize = 4096;

/// In each host process, where the simulator keeps each worker's registers.
static PROCESSORS: [[AtomicU64; 2]; WORKERS] =
    [const { [const { AtomicU64::new(0) }; 2] }; WORKERS];

/// Keeps a copy of all that passes through the untrusted memory, so that the search finds even what
/// was there only for a moment.
struct Recorder {
    middleman: ManInTheMiddle,
    hoard: Mutex<Vec<Vec<u8>>>,
}

impl HostHooks for Recorder {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        self.middleman.build(launch, shared, enclave_slot)
    }

    unsafe fn enter(
        &self,
        enclave: &Enclave,
        tcs: u64,
        arguments: [u64; 5],
    ) -> Result<Stop, Error> {
        let Range { start, end } = hostile::processor_memory();
        let index = (tcs - Layout::new(SIZE).unwrap().tcs(0)) / worker::SIZE;
        PROCESSORS[index as usize]
            .iter()
            .zip([start, end])
            .for_each(|(word, it)| word.store(it, SeqCst));
        // SAFETY: the caller's promise.
        unsafe { enclave.enter(tcs, arguments) }
    }

    fn serve(&self, call: &Call, slot: &'static Slot, carry_out: &dyn Fn(&Call)) {
        let seen = [slot.message.load(usize::MAX), slot.payload.load(usize::MAX)];
        self.hoard.lock().unwrap().extend(seen.into_iter().flatten());
        self.middleman.serve(call, slot, carry_out);
    }
}

/// Where a secret was found.
#[derive(Debug, Default, PartialEq)]
struct Found {
    /// In how many enclaves. Only the simulator lets them be searched.
    enclaves: usize,
    host_memory: bool,
    host_files: bool,
}

/// As in the guest, whose own file does not hold it.
fn secret(seed: u8) -> Vec<u8> {
    (0..16).map(|index: u8| index.wrapping_mul(index).wrapping_mul(37) ^ seed).collect()
}

fn holds(bytes: &[u8], secret: &[u8]) -> bool {
    // SAFETY: the call only reads the two ranges.
    let found = unsafe {
        libc::memmem(bytes.as_ptr().cast(), bytes.len(), secret.as_ptr().cast(), secret.len())
    };
    !found.is_null()
}

/// The process `pid` and all its descendants.
fn process_tree(pid: i32) -> Vec<i32> {
    let is_child = |other: &i32| {
        let status = fs::read_to_string(format!("/proc/{other}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{pid}\n"))
    };
    let all = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(is_child).flat_map(process_tree).chain([pid]).collect()
}

/// The address of each page of a process in which `secret` starts. Pages that it never used are
/// skipped.
fn search(pid: i32, secret: &[u8]) -> Vec<u64> {
    const PRESENT_OR_SWAPPED: u8 = 0xc0;
    let [memory, map] =
        ["mem", "pagemap"].map(|name| File::open(format!("/proc/{pid}/{name}")).unwrap());
    let mut found = Vec::new();
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| !line.contains("[v"))
    {
        let mut bounds = line.split(['-', ' ']).map(|word| u64::from_str_radix(word, 16));
        let [start, end] = [(); 2].map(|()| bounds.next().unwrap().unwrap());
        let mut entries = vec![0; (end - start) as usize / PAGE * 8];
        map.read_exact_at(&mut entries, start / PAGE as u64 * 8).unwrap();
        let pages = (start..end).step_by(PAGE).zip(entries.chunks(8));
        for (page, _) in pages.filter(|(_, entry)| entry[7] & PRESENT_OR_SWAPPED != 0) {
            let mut bytes = vec![0; PAGE + secret.len() - 1];
            let length = memory.read_at(&mut bytes, page).unwrap();
            found.extend(holds(&bytes[..length], secret).then_some(page));
        }
    }
    found
}

fn processors(pid: i32) -> [Range<u64>; WORKERS] {
    let (mut bounds, memory) = ([[0; 2]; WORKERS], File::open(format!("/proc/{pid}/mem")).unwrap());
    memory.read_exact_at(bounds.as_mut_bytes(), PROCESSORS.as_ptr().addr() as u64).unwrap();
    bounds.map(|[start, end]| start..end)
}

/// Searches while the guest and its child wait, at the end of `act`.
fn search_after(fixture: &Fixture, act: &str, seed: u8) -> Found {
    let mut running = fixture.start(
        &[act],
        Recorder { middleman: ManInTheMiddle::listening(), hoard: Mutex::default() },
    );
    let mut line = String::new();
    running.output.read_line(&mut line).unwrap();
    assert_eq!(line, "waiting\n", "{:?}", running.finish());

    // Until now it was in no memory of which the sandbox is a copy.
    let secret = secret(seed);
    let mut found = Found::default();
    for pid in process_tree(running.monitor.as_raw_pid()) {
        let (pages, processors) = (search(pid, &secret), processors(pid));
        let is_the_hosts =
            |page: &u64| *page >= SIZE && !processors.iter().any(|it| it.contains(page));
        found.enclaves += usize::from(pages.iter().any(|&page| page < SIZE));
        found.host_memory |= pages.iter().any(is_the_hosts);
    }
    let files = ["", "host"].iter().flat_map(|name| fs::read_dir(fixture.path(name)).unwrap());
    let mut contents = files.filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    found.host_files = contents.any(|bytes| holds(&bytes, &secret));

    kill_process(running.monitor, Signal::TERM).unwrap();
    running.finish();
    found
}

#[test]
fn no_secret_leaves_the_enclaves_by_a_fork_a_pipe_or_an_encrypted_file() {
    alone(|fixture| {
        let kept = Found { enclaves: 2, host_memory: false, host_files: false };
        assert_eq!(search_after(fixture, "keep_secret", 0x5a), kept);
        // The same, and a write to a plain mount.
        let spilt = Found { enclaves: 2, host_memory: true, host_files: true };
        assert_eq!(search_after(fixture, "spill_secret", 0xc3), spilt);
    });
}
