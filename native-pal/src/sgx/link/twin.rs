//! A thread's twin: the fiber of a satellite that runs its guest code, as the root sees it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use libos_core::abi::Result;
use libos_core::abi::context::{Context, FpuState};
use libos_core::abi::signal::Signal;
use libos_core::pal::{Exit, Fault};
use linux_raw_sys::general::SI_KERNEL;
use zerocopy::IntoBytes;

use super::{Answer, Command, Job, Link, State};
use crate::sgx::fiber::Fiber;

/// What becomes of a thread whose satellite has gone.
const LOST: Exit = Exit::Fault(Fault {
    signal: Signal::KILL,
    code: SI_KERNEL as i32,
    address: 0,
    trap: 0,
    error: 0,
});

pub struct Twin {
    link: Arc<Link>,
    number: u64,
    running: AtomicBool,
    spent: AtomicU64,
}

impl Twin {
    pub fn begin(link: &Arc<Link>) -> Arc<Self> {
        let number = link.number();
        link.tell(Command::Begin(number), &[]);
        Arc::new(Self { link: link.clone(), number, running: false.into(), spent: 0.into() })
    }

    /// Returns the answer, and what follows the state in its data.
    fn assign(&self, job: Job, context: &mut Context, more: &[u8]) -> Option<(Answer, Vec<u8>)> {
        let data = [State::capture(context).as_bytes(), more].concat();
        let (answer, data) = self.link.ask(Command::Assign(self.number, job), &data)?;
        Some((answer, State::adopt(&data, context).into()))
    }

    pub fn run(&self, context: &mut Context) -> Exit {
        self.running.store(true, SeqCst);
        let exit = match Fiber::current().cpu.kicked.swap(false, SeqCst) {
            true => Exit::Interrupt,
            false => match self.assign(Job::Run, context, &[]) {
                Some((Answer::Stopped(exit, spent), _)) => {
                    self.spent.store(spent, Relaxed);
                    exit
                }
                _ => LOST,
            },
        };
        self.running.store(false, SeqCst);
        exit
    }

    /// Brings it out of guest code. Returns whether it may have been there.
    pub fn interrupt(&self) -> bool {
        let running = self.running.load(SeqCst);
        if running {
            self.link.tell(Command::Interrupt(self.number), &[]);
        }
        running
    }

    pub fn time_spent(&self) -> u64 {
        self.spent.load(Relaxed)
    }

    pub fn save_fpu(&self, context: &Context, into: &mut FpuState) {
        if let Some((_, state)) = self.assign(Job::SaveFpu, &mut context.clone(), &[]) {
            into.0.copy_from_slice(&state);
        }
    }

    pub fn load_fpu(&self, context: &mut Context, from: Option<&FpuState>) -> Result {
        match self.assign(Job::LoadFpu, context, from.map_or(&[], FpuState::as_bytes)) {
            Some((Answer::Done(outcome), _)) => outcome,
            _ => Ok(()),
        }
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        self.link.tell(Command::End(self.number), &[]);
    }
}
