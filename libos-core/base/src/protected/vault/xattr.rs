//! Extended attributes. A file's are all in one stream, which is rewritten at each change.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::Store;
use super::operation::Operation;
use super::reservation::Cost;
use crate::abi::xattr::{NAME_MAX, Xattr};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK_SIZE, verify};

/// For all of one file's together.
const MAX_SIZE: usize = 256 << 10;

impl Store {
    pub fn xattr(&mut self, number: u64, request: Xattr) -> Result<Vec<u8>> {
        self.trim();
        let (inode, blocks) = self.inode(number)?;
        let stored = inode.xattrs.read_all(blocks, MAX_SIZE)?;
        let mut all = parse(&stored).ok_or(Errno::IO)?;
        match &request {
            Xattr::List => {
                return Ok(all.keys().flat_map(|name| [name, &b"\0"[..]].concat()).collect());
            }
            Xattr::Get { name } => return Ok(all.get(&name[..]).ok_or(Errno::NODATA)?.to_vec()),
            Xattr::Set { name, .. } if name.len() > NAME_MAX => return Err(Errno::RANGE),
            Xattr::Set { name, value, must_be_new, must_exist } => match all.insert(name, value) {
                Some(_) if *must_be_new => return Err(Errno::EXIST),
                None if *must_exist => return Err(Errno::NODATA),
                _ => {}
            },
            Xattr::Remove { name } => _ = all.remove(&name[..]).ok_or(Errno::NODATA)?,
        }
        let mut bytes = Vec::new();
        for (name, value) in all {
            let lengths = [&[name.len() as u8][..], &(value.len() as u32).to_le_bytes()].concat();
            bytes.extend([&lengths, name, value].concat());
        }
        verify(bytes.len() <= MAX_SIZE).map_err(|_| Errno::NOSPC)?;
        self.set_xattrs(number, &bytes).map(|()| Vec::new())
    }

    /// Replaces all of a file's with these stored `bytes`.
    pub(super) fn set_xattrs(&mut self, number: u64, bytes: &[u8]) -> Result {
        let count = bytes.len().div_ceil(BLOCK_SIZE);
        let grows = count * BLOCK_SIZE > self.inode(number)?.0.xattrs.stored_bytes() as usize;
        // They go to the journal, and then to the commit.
        self.make_room(Cost::new(grows).plus(2 * count))?;
        self.log(Operation::SetXattrs(number, bytes))?;
        let now = self.now;
        let (inode, blocks) = self.change(number)?;
        inode.metadata.changed = now;
        inode.xattrs.replace(blocks, bytes)
    }
}

fn parse(mut bytes: &[u8]) -> Option<BTreeMap<&[u8], &[u8]>> {
    let mut all = BTreeMap::new();
    while let Some((&name_length, rest)) = bytes.split_first() {
        let (value_length, rest) = rest.split_first_chunk()?;
        let (name, rest) = rest.split_at_checked(name_length.into())?;
        let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*value_length) as usize)?;
        all.insert(name, value);
        bytes = rest;
    }
    Some(all)
}
