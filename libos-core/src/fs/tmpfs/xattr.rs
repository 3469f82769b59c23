//! A node's extended attributes, which count against the file system's size.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::Store;
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};

/// What an attribute is taken to cost beyond its name and its value.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Xattrs(pub(super) BTreeMap<Vec<u8>, Vec<u8>>);

fn cost(name: &[u8], value: &[u8]) -> u64 {
    (OVERHEAD + name.len() + value.len()) as u64
}

impl Xattrs {
    pub fn serve(&mut self, store: &Store, request: Xattr) -> Result<Vec<u8>> {
        match request {
            Xattr::List => {
                return Ok(self
                    .0
                    .keys()
                    .flat_map(|name| name.iter().chain(&[0]))
                    .copied()
                    .collect());
            }
            Xattr::Get { name } => return self.0.get(&name).cloned().ok_or(Errno::NODATA),
            Xattr::Set { name, value, must_be_new, must_exist } => {
                let old = match self.0.get(&name) {
                    Some(_) if must_be_new => return Err(Errno::EXIST),
                    None if must_exist => return Err(Errno::NODATA),
                    old => old.map_or(0, |old| cost(&name, old)),
                };
                let new = cost(&name, &value);
                store.room_for_bytes(new.saturating_sub(old))?;
                store.recount(old, new);
                self.0.insert(name, value);
            }
            Xattr::Remove { name } => {
                store.recount(cost(&name, &self.0.remove(&name).ok_or(Errno::NODATA)?), 0);
            }
        }
        Ok(Vec::new())
    }

    /// What they cost in all.
    pub fn size(&self) -> u64 {
        self.0.iter().map(|(name, value)| cost(name, value)).sum()
    }
}
