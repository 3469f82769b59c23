//! The `HostInotify` trait, as OCALLs to the host's `inotify(7)`.

use clathra_protocol::enclave::{Call, InotifyRequest};
use libos_base::abi::Result;
use libos_base::pal::{Handle, HostInotify};

use super::{Request, call};
use crate::sgx::Sgx;
use crate::sgx::handles::{self, name_of};

fn about(instance: &Handle, request: InotifyRequest) -> Result<Call> {
    Ok(Call::Inotify { instance: name_of(instance)?, request })
}

impl HostInotify for Sgx {
    fn inotify_init(&self) -> Result<Handle> {
        let request = InotifyRequest::Init;
        Ok(handles::open(|instance| call::<()>(Call::Inotify { instance, request }))?.0)
    }

    fn inotify_add_watch(&self, instance: &Handle, file: &Handle, mask: u32) -> Result<i32> {
        call(about(instance, InotifyRequest::AddWatch { file: name_of(file)?, mask })?)
    }

    fn inotify_rm_watch(&self, instance: &Handle, watch: i32) -> Result {
        call(about(instance, InotifyRequest::RmWatch(watch))?)
    }

    fn inotify_read(&self, instance: &Handle, into: &mut [u8]) -> Result<usize> {
        let request = about(instance, InotifyRequest::Read { room: into.len() as u32 })?;
        let ((), events) = Request::new(request).with_room(into.len()).send()?;
        into[..events.len()].copy_from_slice(&events);
        Ok(events.len())
    }
}
