//! `log.<zxid>`: a header, the entries, and then zeros, since ZooKeeper allocates ahead.
//!
//! An entry is an Adler-32 in eight bytes, a length, a transaction, and the letter B.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use zooka_types::{SessionId, Timestamp};

use super::{HEADER_BYTES, ReadError, check_header};
use crate::changes::{Change, Txn};
use crate::codec::{Decoded, Malformed, Reader};
use crate::machine::{CreateMode, Zxid};
use crate::wire::opcode::*;

const DELETE_CONTAINER: i32 = 20;
const ENTRY_HEADER_BYTES: u64 = 12;
const CHUNK_BYTES: usize = 64 << 10;

pub struct LogReader {
    path: PathBuf,
    input: BufReader<File>,
    /// Where the last sound entry ends.
    offset: u64,
    /// Whether `input` has gone beyond `offset`.
    strayed: bool,
    bytes: Vec<u8>,
}

impl LogReader {
    pub fn open(path: &Path) -> Result<LogReader, ReadError> {
        let file = File::open(path).map_err(ReadError::disk(path))?;
        let input = BufReader::with_capacity(CHUNK_BYTES, file);
        Ok(LogReader { path: path.to_owned(), input, offset: 0, strayed: false, bytes: Vec::new() })
    }

    /// `None` at the end. After that or an error, the next call looks at the same place again,
    /// so a file that is being written can be followed.
    pub fn next_txn(&mut self) -> Result<Option<Txn>, ReadError> {
        if std::mem::replace(&mut self.strayed, true) {
            self.rewind()?;
        }
        if self.offset == 0 {
            self.fill(HEADER_BYTES as u64)?;
            check_header(&self.bytes, b"ZKLG").map_err(|cause| self.damaged(cause))?;
            self.offset = HEADER_BYTES as u64;
        }
        self.fill(ENTRY_HEADER_BYTES)?;
        if self.bytes.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let mut header = Reader(&self.bytes);
        let (Ok(checksum), Ok(length)) = (header.u64(), header.u32().map(u64::from)) else {
            return Err(self.damaged("the file ends within an entry"));
        };
        self.fill(length + 1)?;
        let txn = match self.bytes.split_last() {
            _ if self.bytes.len() as u64 <= length => Err("the file ends within an entry"),
            Some((b'B', txn)) if u64::from(adler2::adler32_slice(txn)) == checksum => {
                decode_txn(&mut Reader(txn)).map_err(|_| "the entry is no known transaction")
            }
            _ => Err("the entry does not match its checksum"),
        };
        let txn = txn.map_err(|cause| self.damaged(cause))?;
        (self.offset, self.strayed) = (self.offset + ENTRY_HEADER_BYTES + length + 1, false);
        Ok(Some(txn))
    }

    /// For a log that is no longer written. An entry that a crash left unfinished ends it.
    pub(super) fn next_finished_txn(
        &mut self,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Txn>, ReadError> {
        match self.next_txn() {
            Ok(None) => self.check_rest_is_blank().map(|()| None),
            Err(ReadError::Damaged { .. }) if self.rest_is_unfinished()? => {
                let (path, offset) = (&self.path, self.offset);
                warnings.push(format!("{path:?} ends in an unfinished write, at byte {offset}"));
                Ok(None)
            }
            other => other,
        }
    }

    /// Whether all that is left is less than one entry, and then zeros.
    fn rest_is_unfinished(&mut self) -> Result<bool, ReadError> {
        self.rewind()?;
        self.fill(u64::MAX)?;
        let written = self.bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        if self.offset == 0 {
            return Ok(written < HEADER_BYTES);
        }
        let length = Reader(self.bytes.get(8..).unwrap_or_default()).u32().unwrap_or(0);
        let is_short = written as u64 <= ENTRY_HEADER_BYTES + u64::from(length);
        // A damaged length can reach past whole entries, the last of which ends with its letter.
        Ok(is_short && !self.bytes[..written].ends_with(b"B"))
    }

    /// Call it at the end: a block of zeros amid the entries passes for the end too.
    pub fn check_rest_is_blank(&mut self) -> Result<(), ReadError> {
        self.strayed = true;
        self.rewind()?;
        let zeros = vec![0; CHUNK_BYTES];
        loop {
            self.fill(CHUNK_BYTES as u64)?;
            if self.bytes.is_empty() {
                return Ok(());
            } else if !zeros.starts_with(&self.bytes) {
                return Err(self.damaged("there is a gap of zeros, with more entries behind it"));
            }
        }
    }

    fn rewind(&mut self) -> Result<(), ReadError> {
        self.input.seek(SeekFrom::Start(self.offset)).map(drop).map_err(ReadError::disk(&self.path))
    }

    /// Reserves nothing for a length that is merely claimed.
    fn fill(&mut self, length: u64) -> Result<(), ReadError> {
        self.bytes.clear();
        let read = self.input.by_ref().take(length).read_to_end(&mut self.bytes);
        read.map(drop).map_err(ReadError::disk(&self.path))
    }

    fn damaged(&self, cause: &'static str) -> ReadError {
        ReadError::Damaged { path: self.path.clone(), offset: self.offset, cause }
    }
}

/// Leaves the digest of the tree, which may follow, unread.
fn decode_txn(input: &mut Reader) -> Decoded<Txn> {
    let (session, _cxid) = (input.i64()?, input.i32()?);
    let (zxid, time, opcode) = (Zxid(input.i64()?), Timestamp(input.i64()?), input.i32()?);
    let mut changes = match opcode {
        MULTI => input.list(|input| decode_change(input.i32()?, &mut Reader(input.bytes()?)))?,
        _ => vec![decode_change(opcode, input)?],
    };
    // A multi that failed is logged with the operations before the failure, which were undone.
    if let Some(at) = changes.iter().position(|change| matches!(change, Change::Refused { .. })) {
        changes = vec![changes.swap_remove(at)];
    }
    Ok(Txn { zxid, time, session: (session != 0).then_some(SessionId(session)), changes })
}

fn decode_change(opcode: i32, input: &mut Reader) -> Decoded<Change> {
    let path = |input: &mut Reader| input.text().map(str::to_owned);
    let data = |input: &mut Reader| input.nullable().map(|data| data.map(<[u8]>::to_vec));
    Ok(match opcode {
        OPEN_SESSION => Change::OpenSession { timeout: Duration::from_millis(input.u32()?.into()) },
        CLOSE_SESSION if input.0.is_empty() => Change::CloseSession { ephemerals: Vec::new() },
        // A server can be set to leave the list out, and its digest then lies here.
        CLOSE_SESSION => {
            let listed = input.list(path).ok();
            let listed = listed.filter(|paths| paths.iter().all(|path| path.starts_with('/')));
            Change::CloseSession { ephemerals: listed.unwrap_or_default() }
        }
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL => {
            let (path, data, acl) = (path(input)?, data(input)?, input.acl()?);
            let is_ephemeral = matches!(opcode, CREATE | CREATE2) && input.bool()?;
            let parent_creates = input.i32().ok().filter(|creates| *creates != -1);
            let mode = match opcode {
                CREATE_CONTAINER => CreateMode::Container,
                CREATE_TTL => CreateMode::Ttl { ms: input.i64()? },
                _ if is_ephemeral => CreateMode::Ephemeral,
                _ => CreateMode::Persistent,
            };
            Change::Create { path, data, acl, mode, parent_creates }
        }
        DELETE | DELETE_CONTAINER => Change::Delete { path: path(input)? },
        SET_DATA | RECONFIG => {
            Change::SetData { path: path(input)?, data: data(input)?, version: input.i32()? }
        }
        SET_ACL => Change::SetAcl { path: path(input)?, acl: input.acl()?, version: input.i32()? },
        CHECK => Change::Check { path: path(input)? },
        ERROR => Change::Refused { code: input.i32()?, path: None },
        _ => return Err(Malformed),
    })
}
