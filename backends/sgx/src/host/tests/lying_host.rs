//! A host that changes the replies to calls, with one lie for each act.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clathra_protocol::enclave::{Call, Slot};
use libos_base::abi::{Errno, Result};
use serde::Serialize;

use super::fixture::{Fixture, mark, say};
use crate::host::hooks::HostHooks;

type Edit = dyn Fn(&Call, &Slot) + Send + Sync;

/// Changes the honest reply to a call.
#[derive(Clone)]
pub struct Change {
    what: String,
    apply: Arc<Edit>,
    /// Whether it is made, and undone, over and over while the enclave reads the reply.
    races: bool,
}

#[derive(Clone)]
pub struct Lie {
    /// The name of the call, and words that its description must hold too.
    pub about: &'static str,
    pub act: &'static str,
    pub change: Change,
    /// What the guest must print, or several such words with `|` between them.
    pub verdict: &'static str,
}

impl Change {
    pub fn new(
        what: impl Into<String>,
        apply: impl Fn(&Call, &Slot) + Send + Sync + 'static,
    ) -> Self {
        Self { what: what.into(), apply: Arc::new(apply), races: false }
    }

    /// Replaces the whole reply.
    pub fn to(answer: impl Serialize + std::fmt::Debug, payload: impl Into<Vec<u8>>) -> Self {
        let (message, payload) = (encode(Ok(&answer)), payload.into());
        Self::new(
            format!("{:.80} with {} bytes", format!("{answer:?}"), payload.len()),
            move |_, slot| {
                assert!(slot.message.store(&message) && slot.payload.store(&payload));
            },
        )
    }

    pub fn error(error: Errno) -> Self {
        Self::new(format!("{error:?}"), move |_, slot| {
            assert!(slot.message.store(&encode(Err::<(), _>(error))) && slot.payload.store(&[]));
        })
    }

    /// Edits the payload, and leaves the message.
    pub fn payload(what: &str, edit: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) -> Self {
        Self::new(what, move |_, slot| {
            let mut payload = slot.payload.load(usize::MAX).unwrap();
            edit(&mut payload);
            assert!(slot.payload.store(&payload));
        })
    }

    /// The `first` for calls that pass the `test`, and the `second` for others.
    pub fn either(
        test: impl Fn(&Call) -> bool + Send + Sync + 'static,
        first: Self,
        second: Self,
    ) -> Self {
        Self::new(format!("{}, or {}", first.what, second.what), move |call, slot| {
            (if test(call) { &first } else { &second }.apply)(call, slot);
        })
    }

    /// It may change only the payload, since the slot will soon hold the next call.
    pub fn in_mid_read(self) -> Self {
        Self { what: format!("{}, in mid-read", self.what), races: true, ..self }
    }
}

pub fn encode(reply: Result<impl Serialize>) -> Vec<u8> {
    postcard::to_allocvec(&reply).unwrap()
}

impl Lie {
    pub fn call(&self) -> &'static str {
        self.about.split(' ').next().unwrap()
    }

    fn is_about(&self, call: &Call) -> bool {
        let text = format!("{call:?}");
        let words: Vec<_> = text.split(|letter: char| !letter.is_alphanumeric()).collect();
        let is_any = self.about == "any" && !matches!(call, Call::NextCommand);
        is_any || words[0] == self.call() && self.about.split(' ').all(|word| words.contains(&word))
    }
}

#[derive(Default)]
pub struct LyingHost {
    lies: Vec<Lie>,
    /// How many acts have ended.
    ended: AtomicUsize,
    is_marked: AtomicBool,
    has_lied: AtomicBool,
    racer: Mutex<Option<(Arc<AtomicBool>, JoinHandle<()>)>>,
}

impl LyingHost {
    pub fn new(lies: &[Lie]) -> Self {
        Self { lies: lies.into(), ..Self::default() }
    }

    fn due(&self) -> Option<&Lie> {
        self.lies.get(self.ended.load(SeqCst)).filter(|_| self.is_marked.load(SeqCst))
    }

    fn race(&self, change: Change, call: Call, slot: &'static Slot) {
        let is_on = Arc::new(AtomicBool::new(false));
        let (own, honest) = (is_on.clone(), slot.payload.load(usize::MAX).unwrap());
        let racer = thread::spawn(move || {
            own.store(true, SeqCst);
            while own.load(SeqCst) {
                (change.apply)(&call, slot);
                assert!(slot.payload.store(&honest));
            }
        });
        while !is_on.load(SeqCst) {
            thread::yield_now();
        }
        *self.racer.lock().unwrap() = Some((is_on, racer));
    }
}

impl HostHooks for LyingHost {
    fn serve(&self, call: &Call, slot: &'static Slot, carry_out: &dyn Fn(&Call)) {
        if let Some((is_on, racer)) = self.racer.lock().unwrap().take() {
            is_on.store(false, SeqCst);
            racer.join().unwrap();
        }
        if let Some(begins) = mark(call) {
            self.is_marked.store(begins, SeqCst);
            self.ended.fetch_add(usize::from(!begins), SeqCst);
            if self.has_lied.swap(false, SeqCst) {
                say("lied: ");
            }
            return carry_out(call);
        }
        // The enclave asks for a command long before any act.
        let is_early =
            matches!(call, Call::NextCommand) && self.lies.iter().any(|lie| lie.is_about(call));
        while is_early && self.due().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
        let Some(lie) = self.due().filter(|lie| lie.is_about(call)) else { return carry_out(call) };
        match call {
            // The one would wait for ever, and the other build an enclave for nothing.
            Call::NextCommand | Call::Launch { .. } => (Change::to((), []).apply)(call, slot),
            _ => carry_out(call),
        }
        self.has_lied.store(true, SeqCst);
        match lie.change.races {
            true => self.race(lie.change.clone(), call.clone(), slot),
            false => (lie.change.apply)(call, slot),
        }
    }
}

/// Tells each of `lies` to one enclave, and asserts that each is told and gets its verdict.
#[track_caller]
pub fn tell(fixture: &Fixture, lies: &[Lie]) {
    let acts: Vec<_> = lies.iter().map(|lie| lie.act).collect();
    let finished = fixture.run(&acts, LyingHost::new(lies));
    let mut faults = Vec::new();
    for (index, lie) in lies.iter().enumerate().take(finished.lines.len() + 1) {
        let line = finished.lines.get(index).map_or("nothing", String::as_str);
        if !lie.verdict.split('|').any(|verdict| line.strip_prefix("lied: ") == Some(verdict)) {
            let Lie { about, act, change: Change { what, .. }, verdict } = lie;
            faults.push(format!("{act}, with {about} as {what}: {line:?}, not {verdict}"));
        }
    }
    assert!(faults.is_empty(), "{}\n{:?}", faults.join("\n"), finished.outcome);
    finished.completed();
}
