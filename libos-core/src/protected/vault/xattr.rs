//! Extended attributes. A file's are all in one stream, which is rewritten at each change.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::Store;
use crate::abi::xattr::{NAME_MAX, Xattr};
use crate::abi::{Errno, Result};
use crate::protected::verify;

/// For all of one file's together.
const MAX_SIZE: usize = 256 << 10;

impl Store {
    pub fn xattr(&mut self, number: u64, request: Xattr) -> Result<Vec<u8>> {
        if request.is_change() {
            self.make_room()?;
        }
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
        let (inode, blocks) = self.change(number)?;
        inode.metadata.changed = blocks.host.now();
        inode.xattrs.replace(blocks, &bytes).map(|()| Vec::new())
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
