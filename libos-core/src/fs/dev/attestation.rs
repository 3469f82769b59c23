//! `/dev/attestation`, with Gramine's names and layouts. It is there if the PAL can attest.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use crate::abi::{Errno, Result};
use crate::fs::Inode;
use crate::fs::synthetic::{Entry, Text, Tree};
use crate::pal::{Attestation, ReportData, Target, machine};
use crate::policy::Seal;
use crate::process::{Process, Task};
use crate::sync::Mutex;

pub static ROOT: Entry<u32> = Entry::directory(
    "attestation",
    &[
        Entry::text("attestation_type", |_, _, text| show(text, processor()?.scheme())),
        Entry::text("my_target_info", |_, _, text| show(text, processor()?.own_target())),
        Entry::setting(
            "target_info",
            |task, _, text| show(text, inputs(task).target),
            |task, _, bytes| write(task, bytes, |inputs| &mut inputs.target),
        )
        .mode(0o666),
        Entry::setting(
            "user_report_data",
            |task, _, text| show(text, inputs(task).data),
            |task, _, bytes| write(task, bytes, |inputs| &mut inputs.data),
        )
        .mode(0o666),
        Entry::text("report", |task, _, text| {
            let Inputs { target, data } = inputs(task);
            show(text, processor()?.report(&target, &data)?)
        }),
        Entry::text("quote", |task, _, text| show(text, processor()?.quote(&inputs(task).data)?)),
        Entry::directory("keys", KEYS),
    ],
);

const KEYS: &[Entry<u32>] = &[
    Entry::text("_sgx_mrenclave", |_, _, text| show(text, sealing_key(Seal::Code)?)),
    Entry::text("_sgx_mrsigner", |_, _, text| show(text, sealing_key(Seal::Signer)?)),
    Entry::setting(
        "",
        |task, number, text| show(text, task.kernel.vaults.provisions.secret(number)?),
        |task, number, secret| task.kernel.vaults.provisions.provide(task, number, secret),
    )
    .named(|task| task.kernel.vaults.provisions.names())
    .mode(0o666),
];

pub fn root(task: &Task) -> Option<Arc<dyn Inode>> {
    machine().attestation().map(|_| Tree::Attestation.root(&task.kernel, &ROOT))
}

/// What goes into reports, by who wrote it, the latest last.
///
/// A process reads what it has written itself, so that others cannot change its quote by accident.
/// One that has written nothing reads the latest, so that a shell can use two commands.
#[derive(Default)]
pub struct ReportInputs(Mutex<Vec<(Weak<Process>, Inputs)>>);

#[derive(Clone, Copy)]
struct Inputs {
    target: Target,
    data: ReportData,
}

fn inputs(task: &Task) -> Inputs {
    let written = task.kernel.report_inputs.0.lock();
    let own = written.iter().find(|(writer, _)| writer.as_ptr() == Arc::as_ptr(&task.process));
    own.or(written.last()).map_or(Inputs { target: [0; _], data: [0; _] }, |(_, inputs)| *inputs)
}

/// Sets a whole `field`, with zeros after `bytes`.
fn write(task: &Task, bytes: &[u8], field: fn(&mut Inputs) -> &mut [u8]) -> Result {
    let mut inputs = inputs(task);
    let (start, rest) = field(&mut inputs).split_at_mut_checked(bytes.len()).ok_or(Errno::INVAL)?;
    start.copy_from_slice(bytes);
    rest.fill(0);
    let own = Arc::downgrade(&task.process);
    let mut written = task.kernel.report_inputs.0.lock();
    written.retain(|(writer, _)| writer.strong_count() > 0 && !writer.ptr_eq(&own));
    written.push((own, inputs));
    Ok(())
}

fn sealing_key(seal: Seal) -> Result<[u8; 16]> {
    let processor = processor()?;
    processor.sealing_key(seal, &processor.edition()).ok_or(Errno::IO)
}

fn processor() -> Result<&'static dyn Attestation> {
    machine().attestation().ok_or(Errno::NODEV)
}

fn show(text: &mut Text, bytes: impl AsRef<[u8]>) -> Result {
    text.push(bytes.as_ref());
    Ok(())
}
