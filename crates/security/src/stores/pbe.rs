//! Encryption under a password, in the schemes that keytool and OpenSSL write.

use std::num::NonZeroU32;

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use ring::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1};
use ring::pbkdf2;

use super::Fault;
use super::der::{Der, INTEGER, OCTETS, SEQUENCE};
use crate::same_secret;

/// Java's own limit.
const MAX_ROUNDS: u32 = 5_000_000;

/// Decrypts a PKCS#8 `EncryptedPrivateKeyInfo`.
pub fn decrypt_key(der: &[u8], password: &str) -> Result<Vec<u8>, Fault> {
    let mut fields = Der(der).enter(SEQUENCE).ok_or(Fault::Damaged)?;
    let (scheme, sealed) = fields.labelled().zip(fields.bytes(OCTETS)).ok_or(Fault::Damaged)?;
    decrypt(scheme, sealed, password).map_err(|fault| match fault {
        Fault::StorePassword => Fault::KeyPassword,
        other => other,
    })
}

/// What is sealed is always one DER sequence, which tells a wrong password from lucky padding.
pub fn decrypt(
    (scheme, mut parameters): (String, Der<'_>),
    sealed: &[u8],
    password: &str,
) -> Result<Vec<u8>, Fault> {
    let mut old_scheme = |key_bytes| {
        let mut fields = parameters.enter(SEQUENCE).ok_or(Fault::Damaged)?;
        let salt = fields.bytes(OCTETS).ok_or(Fault::Damaged)?;
        let rounds = rounds(fields.number())?;
        let derive = |purpose, length| pkcs12_key(&SHA1, password, salt, rounds, purpose, length);
        Ok((derive(1, key_bytes), derive(2, 8)))
    };
    let plain = match scheme.as_str() {
        "1.2.840.113549.1.12.1.3" => {
            old_scheme(24).map(|(key, iv)| open_cbc::<des::TdesEde3>(&key, &iv, sealed))?
        }
        "1.2.840.113549.1.12.1.5" => {
            old_scheme(16).map(|(key, iv)| open_cbc::<rc2::Rc2>(&key, &iv, sealed))?
        }
        "1.2.840.113549.1.12.1.6" => {
            old_scheme(5).map(|(key, iv)| open_cbc::<rc2::Rc2>(&key, &iv, sealed))?
        }
        "1.2.840.113549.1.5.13" => pbes2(parameters, sealed, password)?,
        "1.3.6.1.4.1.42.2.17.1.1" => jks_key(sealed, password),
        _ => return Err(Fault::Scheme(scheme)),
    };
    let is_sequence = |plain: &Vec<u8>| {
        Der(plain).element(SEQUENCE).is_some_and(|found| found.whole.len() == plain.len())
    };
    plain.filter(is_sequence).ok_or(Fault::StorePassword)
}

fn pbes2(mut parameters: Der<'_>, sealed: &[u8], password: &str) -> Result<Option<Vec<u8>>, Fault> {
    let mut parts = parameters.enter(SEQUENCE).ok_or(Fault::Damaged)?;
    let (derivation, mut fields) = parts.labelled().ok_or(Fault::Damaged)?;
    if derivation != "1.2.840.113549.1.5.12" {
        return Err(Fault::Scheme(derivation));
    }
    let mut fields = fields.enter(SEQUENCE).ok_or(Fault::Damaged)?;
    let salt = fields.bytes(OCTETS).ok_or(Fault::Damaged)?;
    let rounds = rounds(fields.number())?;
    let _key_length = fields.element(INTEGER);
    let hash = match fields.labelled().map(|(oid, _)| oid).as_deref() {
        None | Some("1.2.840.113549.2.7") => pbkdf2::PBKDF2_HMAC_SHA1,
        Some("1.2.840.113549.2.9") => pbkdf2::PBKDF2_HMAC_SHA256,
        Some("1.2.840.113549.2.10") => pbkdf2::PBKDF2_HMAC_SHA384,
        Some("1.2.840.113549.2.11") => pbkdf2::PBKDF2_HMAC_SHA512,
        Some(other) => return Err(Fault::Scheme(other.to_owned())),
    };
    let (cipher, mut iv) = parts.labelled().ok_or(Fault::Damaged)?;
    let iv = iv.bytes(OCTETS).unwrap_or_default();
    let key = |length| {
        let mut key = vec![0; length];
        pbkdf2::derive(hash, rounds, salt, password.as_bytes(), &mut key);
        key
    };
    Ok(match cipher.as_str() {
        "2.16.840.1.101.3.4.1.2" => open_aes(&key(16), iv, sealed),
        "2.16.840.1.101.3.4.1.22" => open_aes(&key(24), iv, sealed),
        "2.16.840.1.101.3.4.1.42" => open_aes(&key(32), iv, sealed),
        "1.2.840.113549.3.7" => open_cbc::<des::TdesEde3>(&key(24), iv, sealed),
        _ => return Err(Fault::Scheme(cipher)),
    })
}

pub fn open_aes(key: &[u8], iv: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    match key.len() {
        16 => open_cbc::<aes::Aes128>(key, iv, sealed),
        24 => open_cbc::<aes::Aes192>(key, iv, sealed),
        _ => open_cbc::<aes::Aes256>(key, iv, sealed),
    }
}

fn open_cbc<C: BlockCipherDecrypt + KeyInit>(
    key: &[u8],
    iv: &[u8],
    sealed: &[u8],
) -> Option<Vec<u8>> {
    let mode = cbc::Decryptor::inner_iv_slice_init(C::new_from_slice(key).ok()?, iv).ok()?;
    mode.decrypt_padded_vec::<Pkcs7>(sealed).ok()
}

/// JKS hides a key under a stream of SHA-1 digests, between a salt and a checksum.
fn jks_key(sealed: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, rest) = sealed.split_first_chunk::<20>()?;
    let (hidden, checksum) = rest.split_last_chunk::<20>()?;
    let password = utf16(password);
    let hash = |bytes: &[u8]| digest::digest(&SHA1, &[&password, bytes].concat()).as_ref().to_vec();
    let stream = std::iter::successors(Some(hash(salt)), |block| Some(hash(block))).flatten();
    let key: Vec<u8> = hidden.iter().zip(stream).map(|(byte, mask)| byte ^ mask).collect();
    same_secret(&hash(&key), checksum).then_some(key)
}

pub fn rounds(count: Option<u32>) -> Result<NonZeroU32, Fault> {
    count.filter(|count| *count <= MAX_ROUNDS).and_then(NonZeroU32::new).ok_or(Fault::Damaged)
}

pub fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// RFC 7292, appendix B.2. The purpose is 1 for a key, 2 for an IV and 3 for a MAC's key.
pub fn pkcs12_key(
    hash: &'static Algorithm,
    password: &str,
    salt: &[u8],
    rounds: NonZeroU32,
    purpose: u8,
    length: usize,
) -> Vec<u8> {
    let block = hash.block_len();
    let fill = |bytes: &[u8]| {
        Vec::from_iter(bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(block)))
    };
    let mut input = [fill(salt), fill(&utf16(&format!("{password}\0")))].concat();
    let mut key = Vec::new();
    while key.len() < length {
        let first = digest::digest(hash, &[&vec![purpose; block], &input[..]].concat());
        let part = (1..rounds.get()).fold(first, |sum, _| digest::digest(hash, sum.as_ref()));
        key.extend_from_slice(part.as_ref());
        let addend = fill(part.as_ref());
        for chunk in input.chunks_mut(block) {
            let mut carry = 1;
            for (byte, added) in chunk.iter_mut().zip(&addend).rev() {
                carry += u16::from(*byte) + u16::from(*added);
                *byte = carry as u8;
                carry >>= 8;
            }
        }
    }
    key.truncate(length);
    key
}
