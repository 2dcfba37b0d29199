//! Both kinds of file are a header and then checksummed frames.
//!
//! Header: eight bytes that name the kind, the format's version, a random salt, and their CRC-32C.
//! Frame: the payload's length and CRC, a CRC of those two and the salt, and the payload.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::BufMut;
use crc32c::{crc32c, crc32c_append};

use crate::KeeperError;
use crate::codec::Reader;

/// 2 added quorums. All that 1 holds means the same in it.
pub const VERSION: u32 = 2;
const FILE_HEADER_BYTES: usize = 20;
pub const FRAME_HEADER_BYTES: usize = 12;
/// The unit that a disk writes atomically.
const SECTOR_BYTES: usize = 512;

pub type Magic = [u8; 8];

/// Keeps bytes inside a znode from passing for a frame when recovery searches for one.
#[derive(Clone, Copy)]
pub struct Salt(u32);

impl Salt {
    pub fn random() -> Salt {
        Salt(rand::random())
    }

    pub fn file_header(self, magic: &Magic) -> Vec<u8> {
        let mut out = magic.to_vec();
        out.put_u32(VERSION);
        out.put_u32(self.0);
        out.put_u32(crc32c(&out));
        out
    }

    pub fn frame(self, payload: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(FRAME_HEADER_BYTES + payload.len());
        out.put_u32(payload.len() as u32);
        out.put_u32(crc32c(payload));
        out.put_u32(crc32c_append(self.0, &out));
        out.put_slice(payload);
        out
    }

    /// The payload's length and CRC, if these bytes are a frame's header.
    fn frame_header(self, bytes: &[u8]) -> Option<(u32, u32)> {
        let mut input = Reader(bytes);
        let (length, crc, check) = (input.u32().ok()?, input.u32().ok()?, input.u32().ok()?);
        (check == crc32c_append(self.0, &bytes[..8])).then_some((length, crc))
    }
}

pub struct FrameReader {
    path: PathBuf,
    input: BufReader<File>,
    pub salt: Salt,
    pub version: u32,
    pub file_len: u64,
    /// Where the last good frame ends.
    pub offset: u64,
    payload: Vec<u8>,
}

impl FrameReader {
    pub fn open(path: &Path, magic: &Magic) -> Result<FrameReader, KeeperError> {
        let file = File::open(path).map_err(KeeperError::disk(path))?;
        let mut reader = FrameReader {
            path: path.to_owned(),
            file_len: file.metadata().map_err(KeeperError::disk(path))?.len(),
            input: BufReader::with_capacity(64 << 10, file),
            salt: Salt(0),
            version: 0,
            offset: 0,
            payload: Vec::new(),
        };
        reader.fill(FILE_HEADER_BYTES as u64)?;
        let mut header = Reader(&reader.payload);
        match (header.array(), header.u32(), header.u32(), header.u32()) {
            (Ok(found), Ok(version), Ok(salt), Ok(crc))
                if found == *magic && crc == crc32c(&reader.payload[..16]) =>
            {
                if version > VERSION {
                    return Err(KeeperError::NewerFormat { path: reader.path, version });
                }
                (reader.salt, reader.offset) = (Salt(salt), FILE_HEADER_BYTES as u64);
                reader.version = version;
                Ok(reader)
            }
            _ => Err(reader.damaged_at(0)),
        }
    }

    fn fill(&mut self, length: u64) -> Result<u64, KeeperError> {
        self.payload.clear();
        let read = self.input.by_ref().take(length).read_to_end(&mut self.payload);
        Ok(read.map_err(KeeperError::disk(&self.path))? as u64)
    }

    /// The next frame's offset and payload. `None` at the end, or at the first bad frame.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>, KeeperError> {
        self.fill(FRAME_HEADER_BYTES as u64)?;
        let Some((length, crc)) = self.salt.frame_header(&self.payload) else { return Ok(None) };
        if self.fill(length.into())? < length.into() || crc32c(&self.payload) != crc {
            return Ok(None);
        }
        let start = self.offset;
        self.offset += FRAME_HEADER_BYTES as u64 + u64::from(length);
        Ok(Some((start, &self.payload)))
    }

    /// Goes back to the end of the last good frame, in a file that may have grown.
    pub fn resume(&mut self) -> Result<(), KeeperError> {
        let sought = self.input.seek(SeekFrom::Start(self.offset));
        let found = sought.and_then(|_| self.input.get_ref().metadata());
        self.file_len = found.map_err(KeeperError::disk(&self.path))?.len();
        Ok(())
    }

    /// The bytes from the first invalid frame to the end of the file.
    pub fn read_remainder(&self) -> io::Result<Vec<u8>> {
        let mut remainder = vec![0; (self.file_len - self.offset) as usize];
        self.input.get_ref().read_exact_at(&mut remainder, self.offset)?;
        Ok(remainder)
    }

    /// Whether a crash during the last write explains `remainder`. Otherwise it is corruption.
    pub fn is_partial_write(&self, remainder: &[u8]) -> bool {
        // The length must fit too, or one offset in four billion would pass by chance.
        let fits = |(length, _)| length as usize <= remainder.len();
        let is_header = |bytes| self.salt.frame_header(bytes).is_some_and(fits);
        // A frame with records is synced before the next one is written. A sync marker is not, so
        // a frame that directly follows an invalid marker proves nothing.
        let mut later_offsets = remainder.windows(FRAME_HEADER_BYTES).skip(FRAME_HEADER_BYTES + 1);
        if later_offsets.any(is_header) {
            return false;
        }
        let header = self.salt.frame_header(remainder);
        let frame_bytes = FRAME_HEADER_BYTES + header.map_or(1, |(length, _)| length as usize);
        if remainder.len() < frame_bytes {
            return true;
        }
        // A sector that was not written reads as zeros. A valid header was written, whatever it holds.
        let start = header.map_or(0, |_| FRAME_HEADER_BYTES);
        let until_boundary = SECTOR_BYTES - (self.offset as usize + start) % SECTOR_BYTES;
        let unverified = &remainder[start..];
        let (first, others) = unverified.split_at(until_boundary.min(unverified.len()));
        let mut sectors = [first].into_iter().chain(others.chunks(SECTOR_BYTES));
        sectors.any(|sector| sector.iter().all(|byte| *byte == 0))
    }

    pub fn damaged_at(&self, offset: u64) -> KeeperError {
        KeeperError::Damaged { path: self.path.clone(), offset }
    }
}
