//! Chooses the limits of a `wasi:http` server, so that no request can use up the sandbox's.

use std::time::Duration;

use libos_base::policy::activation::Inherited;
use libos_base::policy::{Limits, Service};

use crate::error::{Error, Result};
use crate::quantity::Size;
use crate::request::ServiceRequest;

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_REQUESTS: u32 = 128;
/// The most that can be asked for. The server takes no more connections than this.
const MAX_REQUESTS_LIMIT: u32 = 4096;
const REQUEST_MEMORY: u64 = 128 << 20;
/// The server's first thread, and the one that keeps time.
const OWN_THREADS: u32 = 2;

/// An `inherited` listener takes the place of the address that is asked for.
pub fn choose(
    request: &ServiceRequest,
    inherited: &[Inherited],
    limits: Limits,
) -> Result<Service> {
    let address = Inherited::listeners(inherited).next().or(request.address).ok_or_else(|| {
        Error::new("there is no address to serve on")
            .help("put --addr ADDR:PORT before the component, or `addr` under [serve]")
    })?;
    let max_requests = request.max_requests.unwrap_or(MAX_REQUESTS);
    if max_requests > MAX_REQUESTS_LIMIT {
        return Err(Error::new(format!("at most {MAX_REQUESTS_LIMIT} requests can run at once")));
    }
    // The other half is for the engine, the code, and files in memory.
    let total_memory = limits.memory.map_or(u64::MAX, |bytes| bytes / 2);
    let request_memory = request.request_memory.unwrap_or(REQUEST_MEMORY.min(total_memory / 2));
    if request_memory > total_memory {
        let size = Size(request_memory);
        return Err(Error::new(format!("{size} for a request is over half of the memory limit")));
    }
    // Each worker needs another thread, to wait for files and names.
    let max_workers = limits.processes.unwrap_or(u32::MAX).saturating_sub(OWN_THREADS) / 2;
    if max_workers == 0 {
        let least = OWN_THREADS + 2;
        return Err(Error::new(format!("a server needs a limit of at least {least} processes")));
    }
    Ok(Service {
        address,
        deadline: request.deadline.unwrap_or(DEADLINE),
        max_requests,
        request_memory,
        total_memory,
        max_workers,
    })
}
