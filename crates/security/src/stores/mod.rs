//! Key stores and trust stores. Their format is told by their content, as Java tells JKS from PKCS#12.

pub(crate) mod der;
mod jks;
pub(crate) mod pbe;
mod pem;
mod pkcs12;
pub(crate) mod x509;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};

use self::der::{BITS, Der, EXPLICIT, INTEGER, OCTETS, SEQUENCE};
use self::x509::Certificate;
use crate::{Error, Secret, jaas, refuse};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// What is wrong with a store. Each reads on from the store's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("is not PEM, PKCS#12 or JKS; check the path, or convert it with keytool")]
    Format,
    #[error("is damaged or cut short; copy it again, or export it anew with keytool or openssl")]
    Damaged,
    #[error("does not open with the store's password; correct that password")]
    StorePassword,
    #[error("has a private key that does not open with the key's password; correct that password")]
    KeyPassword,
    #[error("is encrypted by a scheme that zooka lacks ({0}); export it again with AES")]
    Scheme(String),
    #[error("has a key in OpenSSL's old encryption; convert it with `openssl pkcs8 -topk8`")]
    OldPemEncryption,
    #[error("holds no private key; name the key store, not the trust store")]
    NoKey,
    #[error(
        "holds no usable private key with its certificate; add the certificate, and use RSA of \
         2048 to 4096 bits, EC on P-256 or P-384, or Ed25519"
    )]
    NoPair,
    #[error("holds no certificate; add that of the authority to trust")]
    NoCertificate,
}

enum Key {
    Plain(PrivateKeyDer<'static>),
    Encrypted(Vec<u8>),
}

#[derive(Default)]
struct Contents {
    keys: Vec<Key>,
    certificates: Vec<CertificateDer<'static>>,
    /// Those that Java trusts when this is a trust store: not the issuers behind a key's own.
    trusted: Vec<CertificateDer<'static>>,
}

impl Contents {
    fn parse(bytes: &[u8], password: Option<&Secret>) -> Result<Contents, Fault> {
        let password = password.map(Secret::expose);
        match bytes {
            _ if bytes.starts_with(&jks::MAGIC) => jks::read(bytes, password),
            [SEQUENCE, 0x80..=0x84, ..] => pkcs12::read(bytes, password),
            _ => pem::read(&encoding_rs::UTF_8.decode(bytes).0),
        }
    }

    fn add_certificate(&mut self, der: &[u8], is_trusted: bool) {
        self.certificates.push(der.to_vec().into());
        self.trusted.extend(is_trusted.then(|| der.to_vec().into()));
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let file = File::open(path);
    match file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) => refuse!("cannot read {path:?}: {error}; check the path and its permissions"),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            refuse!("{path:?} is over the limit of {} MiB; check the path", MAX_FILE_BYTES >> 20)
        }
        Ok(_) => Ok(bytes),
    }
}

/// A private key and its chain of certificates.
#[derive(Clone)]
pub struct Identity(pub(crate) Arc<CertifiedKey>);

impl Identity {
    pub fn from_file(
        path: &Path,
        store_password: Option<&Secret>,
        key_password: Option<&Secret>,
    ) -> Result<Identity, Error> {
        Identity::parse(&read_file(path)?, store_password, key_password)
            .map_err(|fault| Error(format!("the key store {path:?} {fault}")))
    }

    pub fn parse(
        bytes: &[u8],
        store_password: Option<&Secret>,
        key_password: Option<&Secret>,
    ) -> Result<Identity, Fault> {
        let Contents { keys, certificates, .. } = Contents::parse(bytes, store_password)?;
        let parsed: Option<Vec<_>> =
            certificates.iter().map(|der| Certificate::parse(der)).collect();
        let parsed = parsed.ok_or(Fault::Damaged)?;
        let mut fault = Fault::NoKey;
        for key in keys {
            let key = match key.open(store_password, key_password) {
                Ok(key) => key,
                Err(closed) => {
                    fault = closed;
                    continue;
                }
            };
            let signer = any_supported_type(&key).ok();
            for (place, certificate) in parsed.iter().enumerate() {
                if let Some(signer) = signer.clone().or_else(|| with_public_part(&key, certificate))
                    && signer.public_key().is_some_and(|own| *own == *certificate.public_key.whole)
                {
                    let chain =
                        chain(place, &parsed).into_iter().map(|at| certificates[at].clone());
                    return Ok(Identity(Arc::new(CertifiedKey::new(chain.collect(), signer))));
                }
            }
            fault = Fault::NoPair;
        }
        Err(fault)
    }

    pub(crate) fn certificate(&self) -> Option<Certificate<'_>> {
        Certificate::parse(self.0.cert.first()?)
    }
}

impl Key {
    /// keytool ignores a key's own password in PKCS#12, so the store's is tried as well.
    fn open(
        self,
        store_password: Option<&Secret>,
        key_password: Option<&Secret>,
    ) -> Result<PrivateKeyDer<'static>, Fault> {
        let sealed = match self {
            Key::Plain(key) => return Ok(key),
            Key::Encrypted(sealed) => sealed,
        };
        let open =
            |with: Option<&Secret>| pbe::decrypt_key(&sealed, with.map_or("", Secret::expose));
        let plain = open(key_password.or(store_password)).or_else(|_| open(store_password))?;
        Ok(PrivateKeyDer::Pkcs8(plain.into()))
    }
}

/// Java leaves the public point out of an EC key, and ring needs it. ring checks that it fits.
fn with_public_part(
    key: &PrivateKeyDer<'_>,
    certificate: &Certificate<'_>,
) -> Option<Arc<dyn SigningKey>> {
    let mut pkcs8 = Der(key.secret_der()).enter(SEQUENCE)?;
    let (_version, _algorithm) = (pkcs8.element(INTEGER)?, pkcs8.element(SEQUENCE)?);
    let mut sec1 = pkcs8.enter(OCTETS)?.enter(SEQUENCE)?;
    let (version, scalar) = (sec1.element(INTEGER)?, sec1.element(OCTETS)?);
    let mut public = Der(certificate.public_key.body);
    public.element(SEQUENCE)?;
    let point = der::short(EXPLICIT + 1, public.element(BITS)?.whole)?;
    let whole = der::short(SEQUENCE, &[version.whole, scalar.whole, &point].concat())?;
    any_supported_type(&PrivateKeyDer::Sec1(whole.into())).ok()
}

/// The places of a certificate and of its issuers.
fn chain(leaf: usize, certificates: &[Certificate<'_>]) -> Vec<usize> {
    let mut chain = vec![leaf];
    let mut last = &certificates[leaf];
    while last.issuer.body != last.subject.body
        && let Some(next) = certificates.iter().position(|it| it.subject.body == last.issuer.body)
        && !chain.contains(&next)
    {
        chain.push(next);
        last = &certificates[next];
    }
    chain
}

/// The certificates to trust: authorities, and peers' own.
#[derive(Clone)]
pub struct Trust(pub(crate) Arc<[CertificateDer<'static>]>);

impl Trust {
    pub fn from_file(path: &Path, password: Option<&Secret>) -> Result<Trust, Error> {
        Trust::parse(&read_file(path)?, password)
            .map_err(|fault| Error(format!("the trust store {path:?} {fault}")))
    }

    pub fn parse(bytes: &[u8], password: Option<&Secret>) -> Result<Trust, Fault> {
        let trusted = Contents::parse(bytes, password)?.trusted;
        if trusted.iter().any(|der| Certificate::parse(der).is_none()) {
            return Err(Fault::Damaged);
        }
        if trusted.is_empty() { Err(Fault::NoCertificate) } else { Ok(Trust(trusted.into())) }
    }

    /// What Java trusts when it is told nothing: its default store, or else this system's.
    pub(crate) fn default_store() -> Result<Trust, Error> {
        let Some(path) = jaas::property("javax.net.ssl.trustStore") else {
            return Ok(Trust(rustls_native_certs::load_native_certs().certs.into()));
        };
        let password = jaas::property("javax.net.ssl.trustStorePassword").map(Secret::from);
        Trust::from_file(Path::new(&path), password.as_ref())
    }
}
