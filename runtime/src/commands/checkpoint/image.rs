//! The checkpoint image's file format. See `docs/checkpoints.md`.
//!
//! It is a header, a [`Description`], the body that the kernel wrote, and a trailer. Only the first two
//! are parsed here. Every later release must read what this one writes.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use clathra_linux::checkpoint::Image;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::text::reason;
use crc32fast::Hasher;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::description::{Description, Original};

const MAGIC: [u8; 8] = *b"CLATHCKP";
const VERSION: u32 = 2;
const MAX_DESCRIPTION: u32 = 4 << 20;
const MAX_BYTES: u64 = 1 << 40;
const CHUNK: usize = 256 << 10;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    description_length: U32,
    /// The CRC-32 of the description. Neither checksum vouches for anything.
    checksum: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, PartialEq)]
#[repr(C)]
struct Trailer {
    body_length: U64,
    /// That of the body.
    checksum: U32,
}

/// Writes all but the trailer, and returns that, to follow once the body is known to be whole.
pub fn write(description: &[u8], body: impl Read, mut output: impl Write) -> io::Result<Vec<u8>> {
    let (version, checksum) = (VERSION.into(), crc32fast::hash(description).into());
    let description_length = U32::new(description.len() as u32);
    output.write_all(Header { magic: MAGIC, version, description_length, checksum }.as_bytes())?;
    output.write_all(description)?;
    Ok(copy(body, output)?.as_bytes().into())
}

fn copy(mut body: impl Read, mut output: impl Write) -> io::Result<Trailer> {
    let (mut hasher, mut length, mut buffer) = (Hasher::new(), 0, vec![0; CHUNK]);
    while let count @ 1.. = body.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        output.write_all(&buffer[..count])?;
        length += count as u64;
        if length > MAX_BYTES {
            return Err(io::Error::other(format!("it is larger than {} GiB", MAX_BYTES >> 30)));
        }
    }
    Ok(Trailer { body_length: length.into(), checksum: hasher.finalize().into() })
}

/// An image of which only the description has been read, so that a stream is refused early.
pub struct UnreadImage {
    /// Such as `checkpoint "redis.image"`.
    pub subject: String,
    pub description: Description,
    /// The bytes that have been read.
    head: Vec<u8>,
    input: File,
}

impl UnreadImage {
    pub fn new(subject: String, input: io::Result<File>) -> Result<Self> {
        let unreadable = |error: io::Error| unreadable(&subject, &error);
        let (mut input, mut header) = (input.map_err(unreadable)?, Header::new_zeroed());
        let read = input.read_exact(header.as_mut_bytes());
        if header.magic != MAGIC
            && read.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::UnexpectedEof)
        {
            return Err(Error::new(format!("{subject} does not start as one does"))
                .help("`clathra checkpoint` writes the images that `restore` takes"));
        }
        read.map_err(unreadable)?;
        if !(1..=VERSION).contains(&header.version.get()) {
            return Err(Error::new(format!("{subject} has version {}", header.version))
                .help(format!("this Clathra reads versions 1 to {VERSION}")));
        }
        let mut bytes = vec![0; header.description_length.get().min(MAX_DESCRIPTION) as usize];
        input.read_exact(&mut bytes).map_err(unreadable)?;
        let whole = Some(&bytes).filter(|bytes| header.checksum == crc32fast::hash(bytes));
        let description = whole.and_then(|bytes| serde_json::from_slice(bytes).ok());
        let description =
            description.ok_or_else(|| damaged(&subject, "its header fails its checksum"))?;
        Ok(Self { subject, description, head: [header.as_bytes(), &bytes].concat(), input })
    }

    /// Whether it comes straight from `clathra checkpoint`, which holds the pipe's lock, and whose
    /// sandbox goes on unless the last byte is read.
    pub fn is_from_checkpoint(&self) -> bool {
        let is_locked = matches!(self.input.try_lock_shared(), Err(TryLockError::WouldBlock));
        let _ = self.input.unlock();
        is_locked
    }

    /// Checks the rest. A stream is kept in a temporary file.
    pub fn check(self) -> Result<CheckedImage> {
        let Self { subject, description, head, input } = self;
        let check = || {
            let is_stream = !input.metadata()?.is_file();
            let mut file = if is_stream { spool(input)? } else { input };
            let (start, size) = (file.stream_position()?, file.metadata()?.len());
            let end = size.saturating_sub(size_of::<Trailer>() as u64).max(start);
            let mut trailer = Trailer::new_zeroed();
            file.read_exact_at(trailer.as_mut_bytes(), end)?;
            if trailer.body_length != end - start {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let is_whole = copy((&file).take(end - start), io::sink())? == trailer;
            let id = format!("{:x}-{:08x}", trailer.body_length.get(), trailer.checksum.get());
            let is_only_copy = is_stream && description.original == Original::Sent;
            Ok(is_whole.then_some(CheckedImage { id, is_only_copy, head, file, body: start..end }))
        };
        let checked = check().map_err(|error| unreadable(&subject, &error))?;
        checked.ok_or_else(|| damaged(&subject, "it fails its checksum"))
    }
}

/// An image that is whole.
pub struct CheckedImage {
    /// The same for every copy. No two bodies are alike, since each holds the clocks' readings.
    pub id: String,
    /// Whether its sandbox may have ended with nothing else to show for it.
    pub is_only_copy: bool,
    head: Vec<u8>,
    file: File,
    body: Range<u64>,
}

impl CheckedImage {
    pub fn image(&self) -> Result<Image> {
        let file = self.reopen().map_err(|error| unreadable("the checkpoint", &error))?;
        Ok(Image { file: file.into(), body: self.body.clone(), passed: None })
    }

    pub fn write_to(&self, mut output: &File) -> io::Result<()> {
        let mut rest = self.reopen()?;
        rest.seek(io::SeekFrom::Start(self.body.start))?;
        output.write_all(&self.head)?;
        copy(rest, output).map(drop)
    }

    /// The sandbox gets the file, and must not be able to write to it.
    fn reopen(&self) -> io::Result<File> {
        File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
    }
}

fn spool(input: File) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    copy(input, &file)?;
    file.rewind().map(|()| file)
}

fn unreadable(subject: &str, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => damaged(subject, "it is cut short, or has grown"),
        _ => Error::new(format!("cannot read {subject}: {}", reason(error))),
    }
}

fn damaged(subject: &str, why: &str) -> Error {
    Error::new(format!("{subject} is damaged: {why}"))
}
