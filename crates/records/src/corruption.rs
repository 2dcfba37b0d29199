//! What the checksum tells about a corrupt batch of format 2.

use crate::header::{ATTRIBUTES, CRC, FRAME_BYTES, LENGTH, MAGIC};
use crate::{BatchHeader, HEADER_BYTES};

/// CRC-32C's polynomial, reflected.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// The stored checksum XOR the computed one. `None` if `batch` is shorter than a header.
fn compute_syndrome(batch: &[u8]) -> Option<u32> {
    let stored = batch.get(..HEADER_BYTES)?[CRC..].first_chunk()?;
    Some(u32::from_be_bytes(*stored) ^ crc32c::crc32c(&batch[ATTRIBUTES..]))
}

/// The header of `batch` if its checksum matches, whatever its length and magic fields hold. The
/// checksum does not cover those two.
pub fn parse_checksummed_header(batch: &[u8]) -> Option<BatchHeader> {
    compute_syndrome(batch).filter(|syndrome| *syndrome == 0)?;
    let mut header: [u8; HEADER_BYTES] = *batch.first_chunk()?;
    let length = u32::try_from(batch.len() - FRAME_BYTES).ok()?;
    header[LENGTH..FRAME_BYTES].copy_from_slice(&length.to_be_bytes());
    header[MAGIC] = 2;
    BatchHeader::parse(&header).ok()?
}

/// Overwrites the fields of `batch` that its checksum does not cover with those of `header`.
pub fn write_unchecksummed_fields(header: &BatchHeader, batch: &mut [u8]) {
    header.write_position(batch);
    batch[LENGTH..FRAME_BYTES].copy_from_slice(&((header.size - FRAME_BYTES) as u32).to_be_bytes());
    batch[MAGIC] = 2;
}

/// The byte index and the mask of the single bit whose inversion makes the checksum match.
pub fn find_flipped_bit(batch: &[u8]) -> Option<(usize, u8)> {
    let syndrome = compute_syndrome(batch)?;
    if syndrome.is_power_of_two() {
        let bit = syndrome.trailing_zeros() as usize;
        return Some((ATTRIBUTES - 1 - bit / 8, 1 << (bit % 8)));
    }
    // The CRC is linear, so a bit's syndrome depends only on its distance from the end.
    let mut register = 1u32;
    let distance = (0..(batch.len() - ATTRIBUTES) * 8).find(|_| {
        register = (register >> 1) ^ if register & 1 == 1 { POLYNOMIAL } else { 0 };
        register == syndrome
    })?;
    Some((batch.len() - 1 - distance / 8, 0x80 >> (distance % 8)))
}

#[test]
fn every_flipped_bit_that_the_checksum_covers_is_found() {
    let mut builder = crate::BatchBuilder::new(crate::Compression::None);
    builder.push(zooka_types::Timestamp(5), None, Some(b"value"));
    let batch = builder.finish();
    assert_eq!(find_flipped_bit(&batch), None);
    for (index, bit) in (CRC..batch.len()).flat_map(|index| (0..8).map(move |bit| (index, bit))) {
        let mut corrupt = batch.clone();
        corrupt[index] ^= 1 << bit;
        assert_eq!(find_flipped_bit(&corrupt), Some((index, 1 << bit)));
    }
}
