//! What an enclave is told at its start.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::collections::HashMap;
use std::sync::Arc;

use clathra_linux::enclave_host::EnclaveHost;
use clathra_protocol::enclave::{Additions, BootParams, CpuidLeaf, FIRST_ROOT, Name, WORKERS};
use libos_base::pal::{Handle, Setup};

/// The `CPUID` leaves that have subleaves, and how many of those are worth telling.
const BRANCHING: [u32; 11] = [4, 7, 0xb, 0xd, 0xf, 0x10, 0x12, 0x14, 0x18, 0x1f, 0x8000_001d];
const SUBLEAVES: u32 = 8;

/// The message, and the handles that it speaks of.
pub fn prepare(
    enclave_host: EnclaveHost,
    additions: Additions,
) -> (BootParams, HashMap<Name, Arc<Handle>>) {
    let EnclaveHost { setup: Setup { roots, stdio, caller, overflow }, resources, processors } =
        enclave_host;
    let mut handles = HashMap::new();
    let mut flags = [None; 3];
    for (name, stream) in stdio.into_iter().enumerate() {
        if let Some(stream) = stream {
            flags[name] = Some(stream.flags.bits());
            handles.insert(name as Name, Arc::new(stream.handle));
        }
    }
    let mut files = Vec::new();
    for (name, root) in (FIRST_ROOT..).zip(roots) {
        files.push(root.file);
        handles.insert(name, Arc::new(root.directory));
    }
    // With one worker, a guest that computes would keep messages waiting until it was preempted.
    let workers = processors.len().clamp(2, WORKERS) as u32;
    let (cpuid, roots, stdio) = (cpuid(), files, flags);
    (BootParams { cpuid, additions, roots, stdio, caller, overflow, resources, workers }, handles)
}

fn cpuid() -> Vec<CpuidLeaf> {
    let ask = |leaf, subleaf: Option<u32>| {
        let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(leaf, subleaf.unwrap_or(0));
        CpuidLeaf { leaf, subleaf, registers: [eax, ebx, ecx, edx] }
    };
    let family = |first: u32| first..=ask(first, None).registers[0].min(first + 0x20);
    let mut leaves = Vec::new();
    for leaf in family(0).chain(family(0x8000_0000)) {
        match BRANCHING.contains(&leaf) {
            true => leaves.extend((0..SUBLEAVES).map(|subleaf| ask(leaf, Some(subleaf)))),
            false => leaves.push(ask(leaf, None)),
        }
    }
    leaves
}
