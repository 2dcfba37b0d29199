//! Kafka's four codecs, in the framings that its clients use.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};

use lz4::block::CompressionMode;
use twox_hash::XxHash32;
use zstd::zstd_safe::DCtx;

use crate::BatchError;

/// The most that the records of one batch may inflate to.
pub const MAX_INFLATED_BYTES: usize = 256 << 20;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The framing's version, and the oldest version that can read it.
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
const LZ4_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const LZ4_BLOCK_BYTES: usize = 64 << 10;
/// Version 1, independent blocks and no dictionary: all that Java's consumers can read.
const LZ4_READABLE: u8 = 0x60;
const LZ4_CONTENT_SIZE: u8 = 0x08;
/// In a block's length: it is not compressed.
const LZ4_STORED: u32 = 1 << 31;
/// Kafka's default, by which it means the fast compressor and not that level of the slow one.
const LZ4_FAST_LEVEL: i32 = 9;
/// A streaming decoder gets at least this much room at a time.
const STEP_BYTES: usize = 128 << 10;
/// A buffer that outgrows this is made as large as it may ever be, with pages that cost nothing
/// until they are written. To grow it in steps would take twice the memory.
const GROWN_BYTES: usize = 16 << 20;
/// The largest block of lz4, which gets its room before its size is known.
const SLACK_BYTES: usize = 4 << 20;
/// `ZSTD_error_dstSize_tooSmall`
const ZSTD_NEEDS_ROOM: usize = 70usize.wrapping_neg();

thread_local! {
    static CEILING: Cell<usize> = const { Cell::new(MAX_INFLATED_BYTES) };
    static TALLY: Cell<Inflation> = const { Cell::new(Inflation { bytes: 0, overflowed: false }) };
}

/// What some work has inflated.
#[derive(Debug, Clone, Copy, Default)]
pub struct Inflation {
    pub bytes: usize,
    /// A batch was refused for its size.
    pub overflowed: bool,
}

/// Does `work` with a lower limit on what each batch inflates to, so that a server can take the
/// large ones aside.
#[inline]
pub fn inflating_at_most<T>(bytes: usize, work: impl FnOnce() -> T) -> (T, Inflation) {
    CEILING.set(bytes.min(MAX_INFLATED_BYTES));
    TALLY.take();
    let outcome = work();
    CEILING.set(MAX_INFLATED_BYTES);
    (outcome, TALLY.get())
}

/// The discriminant is the id in a batch's attributes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Compression; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Producers say `none` where topics say `uncompressed`.
    pub fn from_name(name: &str) -> Option<Compression> {
        if name.eq_ignore_ascii_case("uncompressed") {
            return Some(Compression::None);
        }
        Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name))
    }
}

/// `level` is as Kafka's settings give it; `None` is the codec's default.
pub(crate) fn deflate(codec: Compression, level: Option<i32>, plain: &[u8], out: &mut Vec<u8>) {
    try_deflate(codec, level, plain, out).expect("compression into memory does not fail");
}

fn try_deflate(
    codec: Compression,
    level: Option<i32>,
    plain: &[u8],
    out: &mut Vec<u8>,
) -> io::Result<()> {
    match codec {
        Compression::None => out.extend_from_slice(plain),
        Compression::Gzip => {
            let level = level.and_then(|level| level.try_into().ok()).map(flate2::Compression::new);
            let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
            encoder.write_all(plain)?;
            encoder.finish()?;
        }
        Compression::Snappy => {
            out.extend([XERIAL_MAGIC, XERIAL_VERSIONS].concat());
            let mut encoder = snap::raw::Encoder::new();
            for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                let block = encoder.compress_vec(block)?;
                out.extend((block.len() as u32).to_be_bytes());
                out.extend(block);
            }
        }
        Compression::Lz4 => {
            let descriptor = [LZ4_READABLE, 0x40];
            out.extend([LZ4_MAGIC, &descriptor, &[lz4_hash(&descriptor)[1]]].concat());
            let slow = level.filter(|level| *level != LZ4_FAST_LEVEL);
            for block in plain.chunks(LZ4_BLOCK_BYTES) {
                let packed = match slow.map(CompressionMode::HIGHCOMPRESSION) {
                    None => lz4_flex::block::compress(block),
                    mode => lz4::block::compress(block, mode, false)?,
                };
                let (flag, bytes) =
                    if packed.len() < block.len() { (0, &packed[..]) } else { (LZ4_STORED, block) };
                out.extend((flag | bytes.len() as u32).to_le_bytes());
                out.extend_from_slice(bytes);
            }
            out.extend(0u32.to_le_bytes());
        }
        Compression::Zstd => out.extend(zstd::bulk::compress(plain, level.unwrap_or(0))?),
    }
    Ok(())
}

pub(crate) fn inflate<'a>(
    codec: Compression,
    packed: &'a [u8],
    scratch: &'a mut Vec<u8>,
) -> Result<&'a [u8], BatchError> {
    let mut out = Output { buffer: scratch, filled: 0, ceiling: CEILING.get(), overflowed: false };
    let outcome = match codec {
        Compression::None => return Ok(packed),
        Compression::Gzip => gunzip(packed, &mut out),
        Compression::Snappy => unsnap(packed, &mut out),
        Compression::Lz4 => unlz4(packed, &mut out),
        Compression::Zstd => unzstd(packed, &mut out),
    };
    let overflowed = out.overflowed || out.filled > out.ceiling;
    TALLY.set(Inflation {
        bytes: TALLY.get().bytes.saturating_add(out.filled),
        overflowed: TALLY.get().overflowed || overflowed,
    });
    if overflowed {
        return Err(BatchError::InflatesTooFar);
    }
    outcome.ok_or(BatchError::Inflate(codec.name()))?;
    let filled = out.filled;
    Ok(&scratch[..filled])
}

/// The buffer keeps its length between batches, so that it is zeroed only once.
struct Output<'a> {
    buffer: &'a mut Vec<u8>,
    filled: usize,
    ceiling: usize,
    overflowed: bool,
}

impl Output<'_> {
    /// At least `bytes` of room, unless the limit has been passed.
    fn room(&mut self, bytes: usize) -> Option<&mut [u8]> {
        let (wanted, most) = (self.filled.saturating_add(bytes), self.ceiling + SLACK_BYTES);
        if self.filled > self.ceiling || wanted > most {
            self.overflowed = true;
            return None;
        }
        if self.buffer.len() < wanted && wanted <= GROWN_BYTES {
            self.buffer.resize(wanted, 0);
        } else if self.buffer.len() < wanted {
            let filled = std::mem::replace(self.buffer, vec![0; most]);
            self.buffer[..self.filled].copy_from_slice(&filled[..self.filled]);
        }
        Some(&mut self.buffer[self.filled..])
    }
}

pub(crate) fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

fn gunzip(packed: &[u8], out: &mut Output) -> Option<()> {
    let mut decoder = flate2::bufread::MultiGzDecoder::new(packed);
    loop {
        match decoder.read(out.room(STEP_BYTES)?).ok()? {
            0 => return Some(()),
            count => out.filled += count,
        }
    }
}

/// Java's clients frame their blocks; librdkafka sends one bare block.
fn unsnap(packed: &[u8], out: &mut Output) -> Option<()> {
    let Some(framed) = packed.strip_prefix(XERIAL_MAGIC) else { return unsnap_block(packed, out) };
    let mut rest = framed.get(XERIAL_VERSIONS.len()..)?;
    while !rest.is_empty() {
        let length = u32::from_be_bytes(take(&mut rest)?);
        unsnap_block(rest.split_off(..length as usize)?, out)?;
    }
    Some(())
}

fn unsnap_block(block: &[u8], out: &mut Output) -> Option<()> {
    // Three bytes of snappy yield at most 64, so a larger claim is false and gets no memory.
    let claimed = snap::raw::decompress_len(block).ok().filter(|size| size / 22 <= block.len())?;
    out.filled += snap::raw::Decoder::new().decompress(block, out.room(claimed)?).ok()?;
    Some(())
}

fn lz4_hash(bytes: &[u8]) -> [u8; 4] {
    XxHash32::oneshot(0, bytes).to_le_bytes()
}

fn lz4_descriptor_bytes(flags: u8) -> usize {
    if flags & LZ4_CONTENT_SIZE == 0 { 2 } else { 10 }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lz4Checksum {
    Right,
    /// Kafka before 0.10 took the magic number into the sum, and its clients insist on that.
    OfFormat0,
}

/// Rewrites the checksum of a frame's header, if the frame is long enough to have one.
pub(crate) fn set_lz4_checksum(frame: &mut [u8], kind: Lz4Checksum) {
    let Some(&flags) = frame.get(LZ4_MAGIC.len()) else { return };
    let end = LZ4_MAGIC.len() + lz4_descriptor_bytes(flags);
    let start = if kind == Lz4Checksum::Right { LZ4_MAGIC.len() } else { 0 };
    if end < frame.len() {
        frame[end] = lz4_hash(&frame[start..end])[1];
    }
}

/// Reads the frame here, since the library's reader allocates for each one and copies each block.
fn unlz4(packed: &[u8], out: &mut Output) -> Option<()> {
    const BLOCK_CHECKSUMS: u8 = 0x10;
    const CONTENT_CHECKSUM: u8 = 0x04;

    let mut rest = packed.strip_prefix(LZ4_MAGIC)?;
    let [flags, block_kind] = *rest.first_chunk()?;
    let descriptor = rest.split_off(..lz4_descriptor_bytes(flags))?;
    if flags & !(BLOCK_CHECKSUMS | LZ4_CONTENT_SIZE | CONTENT_CHECKSUM) != LZ4_READABLE
        || !matches!(block_kind, 0x40 | 0x50 | 0x60 | 0x70)
        || take(&mut rest)? != [lz4_hash(descriptor)[1]]
    {
        return None;
    }
    let max_block = 1 << (8 + 2 * (block_kind >> 4));
    while let word @ 1.. = u32::from_le_bytes(take(&mut rest)?) {
        let block = rest.split_off(..(word & !LZ4_STORED) as usize)?;
        if block.len() > max_block
            || flags & BLOCK_CHECKSUMS != 0 && take(&mut rest)? != lz4_hash(block)
        {
            return None;
        }
        let room = &mut out.room(max_block)?[..max_block];
        out.filled += if word & LZ4_STORED == 0 {
            lz4_flex::block::decompress_into(block, room).ok()?
        } else {
            room[..block.len()].copy_from_slice(block);
            block.len()
        };
    }
    (flags & CONTENT_CHECKSUM == 0 || take(&mut rest)? == lz4_hash(&out.buffer[..out.filled]))
        .then_some(())
}

/// In one call zstd needs no window of its own, which a frame could claim to be 128 MiB.
fn unzstd(packed: &[u8], out: &mut Output) -> Option<()> {
    thread_local! {
        static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    }
    let (mut wanted, ceiling) = (STEP_BYTES, out.ceiling);
    loop {
        let room = out.room(wanted)?;
        match CONTEXT.with_borrow_mut(|context| context.decompress(room, packed)) {
            Ok(count) => out.filled = count,
            Err(ZSTD_NEEDS_ROOM) if room.len() >= ceiling => out.overflowed = true,
            Err(ZSTD_NEEDS_ROOM) => {
                wanted = ceiling.min(4 * room.len());
                continue;
            }
            Err(_) => {
                // It may have done this much work before it came to the damage.
                out.filled = room.len().min(ceiling);
                return None;
            }
        }
        return Some(());
    }
}
