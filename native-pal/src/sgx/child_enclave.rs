//! The RPC server in a child enclave, which holds one address space's memory, and a remote thread
//! for each of its threads. It has no kernel, makes no OCALL, and only carries out the root's
//! commands.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use libos_base::abi::context::{Context, FpuState};
use libos_base::pal::Exit;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::boot::enclave;
use super::entry::abort;
use super::fiber::Fiber;
use super::guest::{self, Freezer};
use super::rpc::{Answer, Channel, Command, Job, Prefetch, State};
use super::scheduler;
use super::spin::Spin;
use crate::x86::fpu;

/// Used memory is tracked in pieces of this size, so that a wipe can skip the rest.
const PIECE: u64 = 256 << 10;

/// The number of a command, its job and its data; or else the remote thread's end.
type Assignment = Option<(u64, Job, Vec<u8>)>;

struct RemoteThread {
    fiber: Arc<Fiber>,
    assignments: Arc<Spin<VecDeque<Assignment>>>,
}

struct ChildEnclave {
    channel: Arc<Channel>,
    remote_threads: BTreeMap<u64, RemoteThread>,
    freezer: Option<Freezer>,
    /// The pieces that may hold something of a guest's, by number.
    used: BTreeSet<u64>,
}

pub fn serve() {
    if let Some(channel) = Channel::open(enclave().number).map(Arc::new) {
        let (remote_threads, used) = Default::default();
        let mut child_enclave = ChildEnclave { channel, remote_threads, freezer: None, used };
        while let Some(((number, command), data)) = child_enclave.channel.receive() {
            child_enclave.handle(number, command, data);
        }
    }
    abort(format_args!("the root enclave has gone"))
}

impl ChildEnclave {
    fn handle(&mut self, number: u64, command: Command, data: Vec<u8>) {
        let answer = |data: &[u8]| self.channel.send(&(number, Answer::Done(Ok(()))), data);
        match command {
            Command::Read { address, length } => {
                let mut bytes = vec![0; length];
                guest::read(address, &mut bytes);
                answer(&bytes);
            }
            Command::Write { address } => {
                self.mark_used(address..address + data.len() as u64);
                guest::write(address, &data);
            }
            Command::Clear(range) => {
                self.mark_used(range.clone());
                guest::clear(range);
            }
            Command::Duplicate { from, to } => {
                self.mark_used(to..to + (from.end - from.start));
                guest::duplicate(from, to);
            }
            Command::Exchange { address, expected, new } => {
                answer(guest::compare_exchange(address, expected, new).as_bytes());
            }
            Command::ScanPages(range) => answer(&guest::scan_pages(range)),
            Command::Freeze(wanted) => self.freezer = wanted.then(Freezer::begin),
            Command::Wipe => self.wipe(),
            Command::Begin(remote_thread) => {
                _ = self
                    .remote_threads
                    .insert(remote_thread, RemoteThread::new(self.channel.clone()))
            }
            Command::Assign(remote_thread, job) => {
                self.remote_threads[&remote_thread].assign(Some((number, job, data)))
            }
            Command::Interrupt(remote_thread) => self.remote_threads[&remote_thread].interrupt(),
            Command::End(remote_thread) => self
                .remote_threads
                .remove(&remote_thread)
                .into_iter()
                .for_each(|it| it.assign(None)),
        }
    }

    fn mark_used(&mut self, range: Range<u64>) {
        self.used.extend(range.start / PIECE..range.end.div_ceil(PIECE));
    }

    fn wipe(&mut self) {
        let Range { start, end } = enclave().layout.guest();
        for piece in core::mem::take(&mut self.used) {
            guest::clear(start.max(piece * PIECE)..end.min((piece + 1) * PIECE));
        }
    }
}

impl RemoteThread {
    fn new(channel: Arc<Channel>) -> Self {
        let assignments = Arc::<Spin<VecDeque<Assignment>>>::default();
        let own = assignments.clone();
        let fiber = Fiber::new(Box::new(move || work(&channel, &own)));
        let fiber = fiber.expect("the root, whose heap holds more, has had room for the thread");
        fiber.clone().launch();
        Self { fiber, assignments }
    }

    fn assign(&self, assignment: Assignment) {
        self.assignments.lock().push_back(assignment);
        self.fiber.unblock_for_later();
    }

    fn interrupt(&self) {
        self.fiber.cpu.kicked.store(true, SeqCst);
        scheduler::interrupt_guests(Some(&self.fiber));
    }
}

/// The main loop of a remote thread.
fn work(channel: &Channel, assignments: &Spin<VecDeque<Assignment>>) {
    let (mut context, layout) = (Context::default(), enclave().fpu());
    loop {
        let next = assignments.lock().pop_front();
        let (number, job, data) = match next {
            Some(Some(assignment)) => assignment,
            Some(None) => return,
            None => {
                Fiber::block();
                continue;
            }
        };
        let given = State::adopt(&data, &mut context);
        let (answer, more) = match job {
            Job::Run => {
                let exit = guest::run(&mut context);
                let pointers = if matches!(exit, Exit::Syscall { .. }) { 4 } else { 0 };
                let prefetch = Prefetch::take(given, &context.registers.arguments()[..pointers]);
                (Answer::Stopped(exit, Fiber::time_spent()), prefetch.0)
            }
            Job::SaveFpu => {
                let mut saved = FpuState::new_zeroed();
                fpu::save(layout, &context, &mut saved);
                (Answer::Done(Ok(())), saved.0.into())
            }
            Job::LoadFpu => {
                let mut given = FpuState::read_from_bytes(given).ok();
                (Answer::Done(fpu::load(layout, &mut context, given.as_mut())), Vec::new())
            }
        };
        channel.send(&(number, answer), &[State::capture(&context).as_bytes(), &more].concat());
    }
}
