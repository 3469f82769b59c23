//! An estimate of the memory that the engine holds for the entries of an instance's
//! `ResourceTable`.

use std::any::Any;

use wasmtime::component::ResourceTable;
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, DynPollable, ReaddirIterator, TcpSocket, UdpSocket,
};
use wasmtime_wasi_http::FieldMap;
use wasmtime_wasi_http::p2::bindings::http::types::{Method, Scheme};
use wasmtime_wasi_http::p2::body::{HostFutureTrailers, HostIncomingBody, HostOutgoingBody};
use wasmtime_wasi_http::p2::types::{
    HostFutureIncomingResponse, HostIncomingResponse, HostOutgoingRequest, HostOutgoingResponse,
};

/// What any resource costs, with its entries in Wasmtime's tables.
const ENTRY: usize = 128;
/// What one costs that can hold bytes in transit, or a descriptor.
const BUFFER: usize = 64 << 10;
/// What a header costs beyond its text.
const HEADER: usize = 128;
/// What every request needs. Like an instance's stack, it is not counted.
const FREE: usize = 16 * BUFFER;

/// In bytes.
pub fn estimate_bytes(resources: &mut ResourceTable) -> u64 {
    let bytes: usize = resources.iter_mut().map(|resource| ENTRY + contents(resource)).sum();
    bytes.saturating_sub(FREE) as u64
}

/// A bound on handles, since those of a guest's own resources are not counted. It is loose enough
/// that the others meet the limit on memory first.
pub fn most_handles(memory: u64) -> usize {
    (memory as usize).saturating_add(FREE) / ENTRY * 2
}

fn contents(resource: &dyn Any) -> usize {
    // Where there are very many resources, they are these.
    if resource.is::<DynPollable>() {
        0
    } else if let Some(fields) = resource.downcast_ref::<FieldMap>() {
        of_fields(fields)
    } else if let Some(request) = resource.downcast_ref::<HostOutgoingRequest>() {
        of_request(request)
    } else if let Some(response) = resource.downcast_ref::<HostOutgoingResponse>() {
        of_fields(&response.headers) + response.body.as_ref().map_or(0, |_| BUFFER)
    } else if let Some(response) = resource.downcast_ref::<HostIncomingResponse>() {
        of_fields(&response.headers) + response.body.as_ref().map_or(0, |_| BUFFER)
    } else if let Some(future) = resource.downcast_ref::<HostFutureIncomingResponse>() {
        if matches!(future, HostFutureIncomingResponse::Consumed) { 0 } else { BUFFER }
    } else if has_buffer(resource) {
        BUFFER
    } else {
        0
    }
}

fn has_buffer(resource: &dyn Any) -> bool {
    resource.is::<DynInputStream>()
        || resource.is::<DynOutputStream>()
        || resource.is::<HostIncomingBody>()
        || resource.is::<HostOutgoingBody>()
        || resource.is::<HostFutureTrailers>()
        || resource.is::<Descriptor>()
        || resource.is::<ReaddirIterator>()
        || resource.is::<TcpSocket>()
        || resource.is::<UdpSocket>()
}

fn of_fields(fields: &FieldMap) -> usize {
    fields.iter().map(|(name, value)| HEADER + name.as_str().len() + value.len()).sum()
}

fn of_request(request: &HostOutgoingRequest) -> usize {
    let HostOutgoingRequest { method, scheme, authority, path_with_query, headers, body } = request;
    let method = if let Method::Other(name) = method { Some(name) } else { None };
    let scheme = if let Some(Scheme::Other(name)) = scheme { Some(name) } else { None };
    let texts = [method, scheme, authority.as_ref(), path_with_query.as_ref()];
    let text: usize = texts.into_iter().flatten().map(String::len).sum();
    text + of_fields(headers) + body.as_ref().map_or(0, |_| BUFFER)
}
