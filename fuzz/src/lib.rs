//! What the fuzz targets share.

use std::fs;
use std::path::Path;

/// Starts a target's corpus from valid inputs that our own encoders make.
pub fn plant(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus can be created");
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("a seed can be written");
    }
}

/// A seed whose first byte chooses the parser.
pub fn tagged(choice: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[choice as u8], bytes.as_ref()].concat()
}

/// Makes each batch's or old message's checksum right, since a fuzzer cannot guess one.
pub fn seal_batches(mut rest: &mut [u8]) {
    while let Some(length) = rest.get(8..12).and_then(|field| field.first_chunk()) {
        let size = u32::from_be_bytes(*length) as usize + 12;
        let Some((batch, after)) = rest.split_at_mut_checked(size) else { return };
        match batch.get(16) {
            Some(0 | 1) => {
                let crc = crc32fast::hash(&batch[16..]);
                batch[12..16].copy_from_slice(&crc.to_be_bytes());
            }
            Some(_) if size > 21 => {
                let crc = crc32c::crc32c(&batch[21..]);
                batch[17..21].copy_from_slice(&crc.to_be_bytes());
            }
            _ => {}
        }
        rest = after;
    }
}

/// The bytes behind their length, as ZooKeeper and Java's key stores write them.
pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}
