//! Judging a peer's certificate as Java does.
//!
//! webpki checks every chain that it can read. Java takes three more things, and Kafka's own
//! instructions have long produced them: a certificate that is itself in the trust store, one of
//! version 1, and a host that is named only by the common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::{ClientAuth, Trust};
use crate::stores::der::{Der, SEQUENCE};
use crate::stores::x509::Certificate;

/// Java's clients refuse a handshake message above 32 KiB.
const MAX_HINT_BYTES: usize = 24 << 10;

#[derive(Debug)]
pub struct Verifier {
    trusted: Arc<[CertificateDer<'static>]>,
    roots: Arc<RootCertStore>,
    /// `None` when no trusted certificate is an authority's.
    of_clients: Option<Arc<dyn ClientCertVerifier>>,
    /// Tells a client which of its certificates to show.
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    pub checks_host: bool,
    pub client_auth: ClientAuth,
}

impl Verifier {
    pub fn new(trust: &Trust, provider: &Arc<CryptoProvider>) -> Verifier {
        let (mut roots, mut hints) = (RootCertStore::empty(), Vec::new());
        for der in trust.0.iter() {
            let Some(certificate) = Certificate::parse(der) else { continue };
            hints.push(DistinguishedName::from(certificate.subject.whole.to_vec()));
            // To trust a peer is not to trust whatever it signs.
            let is_own_issuer = certificate.issuer.body == certificate.subject.body;
            if certificate.is_authority || (certificate.is_version_1 && is_own_issuer) {
                roots.add_parsable_certificates([der.clone()]);
            }
        }
        if hints.iter().map(|hint| hint.as_ref().len()).sum::<usize>() > MAX_HINT_BYTES {
            hints.clear();
        }
        let roots = Arc::new(roots);
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        Verifier {
            trusted: trust.0.clone(),
            of_clients: of_clients.build().ok(),
            roots,
            hints,
            algorithms: provider.signature_verification_algorithms,
            checks_host: false,
            client_auth: ClientAuth::Required,
        }
    }

    pub fn check_server(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        self.check(leaf, now, || {
            let (leaf, all) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, issuers, now, all)
        })
    }

    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        now: UnixTime,
        by_webpki: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.trusted.iter().any(|trusted| **trusted == **leaf) {
            return Ok(());
        }
        let certificate = parse(leaf)?;
        if !certificate.is_version_1 {
            return by_webpki();
        }
        if !certificate.is_valid_at(now.as_secs()) {
            return Err(CertificateError::Expired.into());
        }
        let mut issuers = self.roots.roots.iter().filter(|root| {
            *root.subject == *certificate.issuer.body && root.name_constraints.is_none()
        });
        let is_signed = issuers.any(|root| {
            let algorithms = self.algorithms.all.iter().copied();
            let algorithms =
                algorithms.filter(|it| *it.signature_alg_id() == *certificate.signature_algorithm);
            let key = &root.subject_public_key_info;
            has_signed(algorithms, key, certificate.signed, certificate.signature)
        });
        if is_signed { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, Error> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding.into())
}

/// `public_key` is the content of a `SubjectPublicKeyInfo`.
fn has_signed(
    mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    public_key: &[u8],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let mut fields = Der(public_key);
    let Some((kind, key)) = fields.bytes(SEQUENCE).zip(fields.bits()) else { return false };
    algorithms.any(|algorithm| {
        *algorithm.public_key_alg_id() == *kind
            && algorithm.verify_signature(key, message, signature).is_ok()
    })
}

/// The proof that the peer holds its certificate's key, which both of rustls's traits ask for.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let schemes = self.algorithms.mapping.iter().filter(|row| row.0 == signed.scheme);
            let algorithms = schemes.flat_map(|row| row.1.iter().copied());
            let key = parse(certificate)?.public_key.body;
            has_signed(algorithms, key, message, signed.signature())
                .then(HandshakeSignatureValid::assertion)
                .ok_or(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = parse(certificate)?.public_key.whole.into();
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_server(leaf, issuers, now)?;
        if self.checks_host && !parse(leaf)?.names_host(&host.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.client_auth == ClientAuth::Required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(leaf, now, || {
            let webpki = self.of_clients.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            webpki.verify_client_cert(leaf, issuers, now).map(drop)
        })?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}
