//! Wasmtime's pooling allocator: address space for every instance, mapped once and reused.
//!
//! The pool only saves time. It is sized so that no limit of its own comes before the service's.

use libos_base::policy::Service;
use wasmtime::component::Component;
use wasmtime::{Engine, PoolingAllocationConfig};

use super::limiter::ELEMENT_BYTES;

/// `component` again, in an engine with a pool. `None` if the address space has no room for one, or
/// if the component does not fit in it.
pub fn reload(component: &Component, service: &Service) -> Option<Component> {
    let needs = component.resources_required()?;
    let (instances, bytes) = (service.max_requests, service.request_memory as usize);
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(instances).total_stacks(instances).total_gc_heaps(instances);
    pool.total_core_instances(u32::MAX);
    // The heap of exceptions and collected objects takes the place of a memory.
    pool.total_memories(instances.checked_mul(needs.num_memories + 1)?).max_memory_size(bytes);
    pool.total_tables(instances.checked_mul(needs.num_tables)?)
        .table_elements(bytes / ELEMENT_BYTES);

    let engine = Engine::new(component.engine().config().clone().allocation_strategy(pool)).ok()?;
    // SAFETY: the bytes are those of a component that is loaded already.
    unsafe { Component::deserialize(&engine, component.serialize().ok()?) }.ok()
}
