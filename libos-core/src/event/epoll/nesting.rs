//! Nested `epoll` instances, checked as by Linux's `ep_loop_check`. They form no loop and no long
//! chain, since wake-ups go up a chain, and polls down it, by recursion.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::Epoll;
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::process::Task;
use crate::sync::MutexGuard;

/// The most instances in one chain, as on Linux.
const MAX_CHAIN: usize = 5;

/// Checks that `inner` may be added to `outer`. That stays so for as long as the guard is held.
pub fn permit<'a>(
    task: &'a Task,
    outer: &Arc<File>,
    inner: &Arc<File>,
) -> Result<MutexGuard<'a, ()>> {
    let guard = task.kernel.epoll_nesting.lock();
    let below = generations(inner, children);
    let is_loop = below.iter().flatten().any(|file| Arc::ptr_eq(file, outer));
    if is_loop || below.len() + generations(outer, parents).len() > MAX_CHAIN {
        return Err(Errno::LOOP);
    }
    Ok(guard)
}

/// `first`, then its relatives, then theirs, and so on.
fn generations(first: &Arc<File>, relatives: fn(&File) -> Vec<Arc<File>>) -> Vec<Vec<Arc<File>>> {
    let next = |generation: &Vec<Arc<File>>| {
        let mut next: Vec<_> = generation.iter().flat_map(|file| relatives(file)).collect();
        next.sort_unstable_by_key(Arc::as_ptr);
        next.dedup_by_key(|file| Arc::as_ptr(file));
        (!next.is_empty()).then_some(next)
    };
    core::iter::successors(Some(vec![first.clone()]), next).collect()
}

fn children(instance: &File) -> Vec<Arc<File>> {
    let Some(epoll) = instance.downcast::<Epoll>() else { return Vec::new() };
    epoll.with_table(|table| {
        table.files().filter(|file| file.downcast::<Epoll>().is_some()).collect()
    })
}

fn parents(instance: &File) -> Vec<Arc<File>> {
    instance.epolls.0.lock().iter().filter_map(|(parent, _)| parent.upgrade()).collect()
}
