//! Kafka's UUIDs: 16 bytes, written as 22 characters of URL-safe base64.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub [u8; 16]);

pub type TopicId = Uuid;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a Kafka UUID, which is 22 characters of URL-safe base64")]
pub struct InvalidUuid(String);

impl Uuid {
    /// On the wire all zeros means "none".
    pub fn from_wire(bytes: [u8; 16]) -> Option<Uuid> {
        (bytes != [0; 16]).then_some(Uuid(bytes))
    }

    pub fn to_wire(id: Option<Uuid>) -> [u8; 16] {
        id.map_or([0; 16], |id| id.0)
    }

    /// Makes a version 4 UUID, which is none of Kafka's reserved values.
    pub fn from_random(mut bytes: [u8; 16]) -> Uuid {
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        // A leading '-' would read as a flag on a command line.
        if bytes[0] >> 2 == 62 {
            bytes[0] &= 0x7f;
        }
        Uuid(bytes)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Uuid {
    type Err = InvalidUuid;

    fn from_str(text: &str) -> Result<Uuid, InvalidUuid> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Uuid).ok_or_else(|| InvalidUuid(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_matches_kafkas() {
        let one = Uuid(1u128.to_be_bytes());
        assert_eq!(one.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(one));
        assert!("AAAA".parse::<Uuid>().is_err());
    }

    #[test]
    fn random_ids_never_start_with_a_dash() {
        for byte in 0..=u8::MAX {
            assert!(!Uuid::from_random([byte; 16]).to_string().starts_with('-'));
        }
    }
}
