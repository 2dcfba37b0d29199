//! The partition that Kafka's Java producer picks for a key.

/// `count` is above zero.
pub fn partition_for(key: &[u8], count: i32) -> i32 {
    (murmur2(key) & i32::MAX) % count
}

fn murmur2(bytes: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ mixed >> 24).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    (hash ^ hash >> 15) as i32
}

#[test]
fn hashes_are_the_java_clients() {
    for (key, hash) in [("21", -973932308), ("abc", 479470107), ("foobar", -790332482)] {
        assert_eq!(murmur2(key.as_bytes()), hash, "{key}");
    }
}
