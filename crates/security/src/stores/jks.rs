//! Java's own key store format.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::{Contents, Fault, Key, pbe};
use crate::same_secret;

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// With no password the store's integrity goes unchecked, as in Java.
pub fn read(bytes: &[u8], password: Option<&str>) -> Result<Contents, Fault> {
    let (body, checksum) = bytes.split_last_chunk::<20>().ok_or(Fault::Damaged)?;
    let contents = entries(Fields(body)).ok_or(Fault::Damaged)?;
    if let Some(password) = password {
        let salted = [&pbe::utf16(password), &b"Mighty Aphrodite"[..], body].concat();
        if !same_secret(digest(&SHA1_FOR_LEGACY_USE_ONLY, &salted).as_ref(), checksum) {
            return Err(Fault::StorePassword);
        }
    }
    Ok(contents)
}

fn entries(mut fields: Fields<'_>) -> Option<Contents> {
    let mut contents = Contents::default();
    let (_magic, version, count) = (fields.number(4)?, fields.number(4)?, fields.number(4)?);
    for _ in 0..count {
        let (kind, _alias, _time) = (fields.number(4)?, fields.sized(2)?, fields.take(8)?);
        let certificates = match kind {
            1 => {
                contents.keys.push(Key::Encrypted(fields.sized(4)?.to_vec()));
                fields.number(4)?
            }
            2 => 1,
            _ => return None,
        };
        for place in 0..certificates {
            if version == 2 {
                let _format = fields.sized(2)?;
            }
            contents.add_certificate(fields.sized(4)?, place == 0);
        }
    }
    Some(contents)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit)))
    }

    /// Bytes after their length, which is `width` bytes wide.
    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }
}
