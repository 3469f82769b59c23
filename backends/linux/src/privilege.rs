//! Acting for a sandbox with no more right than it has, even when the caller is root.

use rustix::io::Result;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// Runs `act` with none of this thread's capabilities in effect.
pub fn unprivileged<T>(act: impl FnOnce() -> Result<T>) -> Result<T> {
    let held = capabilities(None)?;
    if held.effective.is_empty() {
        return act();
    }
    set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held })?;
    let result = act();
    set_capabilities(None, held)?;
    result
}

/// Gives up all capabilities. Under `no_new_privs`, not even root's `execve` brings them back.
pub fn renounce() -> Result<()> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    rustix::thread::set_no_new_privs(true)
}
