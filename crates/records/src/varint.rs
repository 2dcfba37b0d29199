//! Zigzag varints and the byte strings that they measure. Readers advance the slice that they get.

#[inline(always)]
fn unsigned<const MAX_BYTES: usize>(input: &mut &[u8]) -> Option<u64> {
    match **input {
        [low, ref rest @ ..] if low < 0x80 => {
            *input = rest;
            Some(low.into())
        }
        [low, high, ref rest @ ..] if high < 0x80 => {
            *input = rest;
            Some(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => {
            // By value, so that the caller's slice can stay in registers.
            let (value, rest) = long_form(input, MAX_BYTES)?;
            *input = rest;
            Some(value)
        }
    }
}

#[inline]
fn long_form(input: &[u8], max_bytes: usize) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, byte) in input.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub fn int(input: &mut &[u8]) -> Option<i32> {
    let raw = unsigned::<5>(input)? as u32;
    Some((raw >> 1) as i32 ^ -((raw & 1) as i32))
}

#[inline(always)]
pub fn long(input: &mut &[u8]) -> Option<i64> {
    let raw = unsigned::<10>(input)?;
    Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
}

/// The outer `None` is damage; the inner one is null, which any negative length means.
#[inline(always)]
pub fn nullable_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let raw = unsigned::<5>(input)? as u32;
    if raw & 1 == 1 {
        return Some(None);
    }
    let (bytes, rest) = input.split_at_checked((raw >> 1) as usize)?;
    *input = rest;
    Some(Some(bytes))
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

pub fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

pub fn put(out: &mut Vec<u8>, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_round_trips() {
        let edges = (0..63).flat_map(|bits| [1 << bits, (1 << bits) - 1, -(1 << bits)]);
        for value in edges.chain([i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            put(&mut out, value);
            assert_eq!(out.len(), size(value));
            assert_eq!(long(&mut &out[..]), Some(value));
            assert_eq!(long(&mut &out[..out.len() - 1]), None);
            if let Ok(narrow) = i32::try_from(value) {
                assert_eq!(int(&mut &out[..]), Some(narrow));
            }
        }
    }
}
