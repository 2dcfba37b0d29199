//! Damaged input for the tests of parsers, none of which may panic.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub fn feed(sound: &[u8], mut parse: impl FnMut(&[u8])) {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let mut bytes = sound.to_vec();
        for _ in 0..random.random_range(1..4) {
            let place = random.random_range(0..bytes.len());
            let elsewhere = sound[random.random_range(0..sound.len())];
            bytes[place] = if random.random() { random.random() } else { elsewhere };
        }
        bytes.truncate(random.random_range(0..4 * sound.len()));
        parse(&bytes);
    }
}
