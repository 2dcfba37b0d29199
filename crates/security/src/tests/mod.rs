//! What keytool and OpenSSL write is tested in `interop/`.

mod certificates;
mod logins;
mod text;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_config::{Properties, properties};

fn settings(text: &str) -> Properties {
    properties::parse(text).unwrap()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Copies of `sound` with a few bytes changed, dropped or cut off.
fn damaged(sound: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = StdRng::seed_from_u64(9);
    (0..count).map(move |_| {
        let mut bytes = sound.to_vec();
        for _ in 0..random.random_range(1..4) {
            let place = random.random_range(0..bytes.len());
            match random.random_range(0..8) {
                0 => bytes.truncate(place + 1),
                1 if bytes.len() > 1 => drop(bytes.remove(place)),
                2..5 => bytes[place] = sound[random.random_range(0..sound.len())],
                _ => bytes[place] = random.random(),
            }
        }
        bytes
    })
}
