//! PKCS#12, as RFC 7292 lays it out.

use ring::hmac;
use rustls::pki_types::PrivateKeyDer;

use super::der::{Der, EXPLICIT, INTEGER, OCTETS, SEQUENCE, SET};
use super::{Contents, Fault, Key, pbe};

const DATA: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_DATA: &str = "1.2.840.113549.1.7.6";
const KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const ENCRYPTED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";
/// The attributes of a key's own certificate, and of one that keytool was told to trust.
const TRUSTED: [&str; 2] = ["1.2.840.113549.1.9.21", "2.16.840.1.113894.746875.1.1"];

/// With no password the store's integrity goes unchecked, as in Java.
pub fn read(bytes: &[u8], password: Option<&str>) -> Result<Contents, Fault> {
    let mut outer = Der(bytes).enter(SEQUENCE).ok_or(Fault::Damaged)?;
    let signed = outer.element(INTEGER).and_then(|_version| data(outer.labelled()?.1));
    let signed = signed.ok_or(Fault::Damaged)?;
    if let Some((mac, password)) = outer.enter(SEQUENCE).zip(password) {
        check_mac(mac, signed, password)?;
    }
    let mut contents = Contents::default();
    let mut safes = Der(signed).enter(SEQUENCE).ok_or(Fault::Damaged)?;
    while !safes.is_empty() {
        let (kind, safe) = safes.labelled().ok_or(Fault::Damaged)?;
        let bags = match kind.as_str() {
            DATA => data(safe).ok_or(Fault::Damaged)?.to_vec(),
            ENCRYPTED_DATA => {
                let (scheme, sealed) = encrypted_data(safe).ok_or(Fault::Damaged)?;
                pbe::decrypt(scheme, sealed, password.unwrap_or_default())?
            }
            _ => return Err(Fault::Scheme(kind)),
        };
        read_bags(&bags, &mut contents).ok_or(Fault::Damaged)?;
    }
    // OpenSSL marks nothing in a store of certificates alone.
    if contents.keys.is_empty() {
        contents.trusted.clone_from(&contents.certificates);
    }
    Ok(contents)
}

fn data(mut content: Der<'_>) -> Option<&[u8]> {
    content.enter(EXPLICIT)?.bytes(OCTETS)
}

fn encrypted_data(mut content: Der<'_>) -> Option<((String, Der<'_>), &[u8])> {
    let mut fields = content.enter(EXPLICIT)?.enter(SEQUENCE)?;
    fields.element(INTEGER)?;
    let (_, mut fields) = fields.labelled()?;
    Some((fields.labelled()?, fields.bytes(0x80)?))
}

fn check_mac(mut fields: Der<'_>, signed: &[u8], password: &str) -> Result<(), Fault> {
    let mut mac = fields.enter(SEQUENCE).ok_or(Fault::Damaged)?;
    let ((hash, _), tag) = mac.labelled().zip(mac.bytes(OCTETS)).ok_or(Fault::Damaged)?;
    let algorithm = match hash.as_str() {
        "1.3.14.3.2.26" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        "2.16.840.1.101.3.4.2.1" => hmac::HMAC_SHA256,
        "2.16.840.1.101.3.4.2.2" => hmac::HMAC_SHA384,
        "2.16.840.1.101.3.4.2.3" => hmac::HMAC_SHA512,
        _ => return Err(Fault::Scheme(hash)),
    };
    let salt = fields.bytes(OCTETS).ok_or(Fault::Damaged)?;
    let rounds = pbe::rounds(fields.number().or(Some(1)))?;
    let hash = algorithm.digest_algorithm();
    let key = pbe::pkcs12_key(hash, password, salt, rounds, 3, hash.output_len());
    hmac::verify(&hmac::Key::new(algorithm, &key), signed, tag).map_err(|_| Fault::StorePassword)
}

fn read_bags(bytes: &[u8], contents: &mut Contents) -> Option<()> {
    let mut bags = Der(bytes).enter(SEQUENCE)?;
    while !bags.is_empty() {
        let (kind, mut fields) = bags.labelled()?;
        let mut value = fields.enter(EXPLICIT)?;
        match kind.as_str() {
            KEY_BAG => {
                contents.keys.push(Key::Plain(PrivateKeyDer::Pkcs8(value.0.to_vec().into())))
            }
            ENCRYPTED_KEY_BAG => contents.keys.push(Key::Encrypted(value.0.to_vec())),
            CERTIFICATE_BAG => {
                let mut attributes = fields.enter(SET).unwrap_or(Der(&[]));
                let mut attributes = std::iter::from_fn(|| attributes.labelled());
                let is_trusted = attributes.any(|(name, _)| TRUSTED.contains(&name.as_str()));
                contents.add_certificate(data(value.labelled()?.1)?, is_trusted);
            }
            _ => {}
        }
    }
    Some(())
}
