//! Hands each of a sandbox's requests to the part of the monitor that judges it.

use std::os::fd::OwnedFd;

use clathra_protocol::monitor::{Answer, Request};
use host_os::inotify;
use rustix::io::Errno;

use super::caller::Caller;
use super::mode::Mode;
use super::sandbox::Sandbox;
use crate::channel::Responder;

/// `subjects` are the descriptors that came with the request.
pub fn dispatch(
    sandbox: &mut Sandbox,
    mode: &mut Mode,
    caller: Option<&Caller>,
    request: Request,
    subjects: Vec<OwnedFd>,
    responder: Responder,
) {
    let mut subjects = subjects.into_iter();
    match (request, subjects.next()) {
        (
            request @ (Request::Change(_)
            | Request::Xattr(_)
            | Request::Create { .. }
            | Request::Truncate(_)),
            file,
        ) => responder
            .answer(sandbox.files.as_sandbox(|| sandbox.files.serve(request, file.as_ref()))),
        (Request::OpenMounted { index, flags }, _) => {
            sandbox.files.open_mounted(index, flags, sandbox.foreign.is_some(), &responder);
        }
        (Request::InotifyInit, _) => responder.answer_opened(inotify::init()),
        (Request::InotifyAddWatch { mask }, Some(instance)) => {
            let add = |file| sandbox.files.add_watch(&instance, &file, mask);
            responder.answer(subjects.next().ok_or(Errno::BADF).and_then(add));
        }
        (Request::InotifyRmWatch(watch), Some(instance)) => {
            let removed = rustix::fs::inotify::remove_watch(instance, watch);
            responder.answer(removed.map(|()| Answer::Done));
        }
        (Request::CompiledCode(query), Some(module)) => match mode.cache() {
            Some(cache) => cache.serve(module.into(), query, sandbox.process.pid(), responder),
            None => responder.answer(Err(Errno::NOTSUP)),
        },
        (Request::Network(request), socket) => sandbox.sockets.serve(request, socket, responder),
        (Request::ReadTerminal { length }, _) => {
            let input = caller.and_then(Caller::input).ok_or(Errno::BADF);
            responder.answer(input.and_then(|it| it.read(length)).map(Answer::Bytes));
        }
        (Request::Resident { pid }, _) => {
            responder.answer(sandbox.pids.resident(pid).map(Answer::Size).ok_or(Errno::SRCH));
        }
        (Request::EnclaveDevice, _) => match mode {
            Mode::EnclaveHost(enclaves) => enclaves.open_device(&responder),
            _ => responder.answer(Err(Errno::PERM)),
        },
        (Request::Quote(report), _) => match mode {
            Mode::EnclaveHost(enclaves) => enclaves.quote(report, &responder),
            _ => responder.answer(Err(Errno::PERM)),
        },
        (Request::SwapSpace, _) => {
            responder.answer(Ok(Answer::Size(rustix::system::sysinfo().totalswap)));
        }
        (Request::Split(step), subject) => match mode {
            Mode::Movable { children, .. } => children.serve(step, subject, &responder),
            _ => responder.answer(Err(Errno::NOTSUP)),
        },
        (Request::Listener, Some(listener)) => {
            if let Some(foreign) = &sandbox.foreign {
                foreign.set_listener(listener);
            }
        }
        (_, None) => responder.answer(Err(Errno::BADF)),
    }
}
