use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use tokio::net::{TcpListener, TcpStream};

use super::{block_on, damaged};
use crate::stores::der::{BITS, BOOLEAN, EXPLICIT, INTEGER, OCTETS, OID, SEQUENCE, SET};
use crate::stores::x509::Certificate;
use crate::tls::{ClientAuth, Identity, Stream, Tls, Trust};

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let [high, low] = (body.len() as u16).to_be_bytes();
    let length: &[u8] = match body.len() {
        ..0x80 => &[low],
        0x80..0x100 => &[0x81, low],
        _ => &[0x82, high, low],
    };
    [&[tag], length, &body].concat()
}

fn labelled(oid: &[u8], rest: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &[&der(OID, &[oid]), rest])
}

fn ed25519() -> Vec<u8> {
    labelled(&[0x2b, 0x65, 0x70], &[])
}

fn name(common: &str) -> Vec<u8> {
    let part = |oid: &[u8], text: &str| der(SET, &[&labelled(oid, &der(0x0c, &[text.as_bytes()]))]);
    der(
        SEQUENCE,
        &[&part(&[0x55, 4, 5], "7"), &part(&[0x55, 4, 10], " A, B"), &part(&[0x55, 4, 3], common)],
    )
}

#[derive(Clone, Copy)]
enum Kind {
    Version1,
    ExpiredVersion1,
    Authority,
    Host(&'static str),
}

#[derive(Clone, Copy)]
struct Holder {
    name: &'static str,
    seed: u8,
    kind: Kind,
}

const CA: Holder = Holder { name: "ca", seed: 1, kind: Kind::Authority };
const FORGER: Holder = Holder { seed: 2, ..CA };
const HOST: Holder = Holder { name: "other", seed: 3, kind: Kind::Host("*.example.com") };
const OLD: Holder = Holder { name: "a.example.com", seed: 4, kind: Kind::Version1 };

impl Holder {
    fn pair(self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[self.seed; 32]).unwrap()
    }

    fn key(self) -> Vec<u8> {
        let seed = der(OCTETS, &[&der(OCTETS, &[&[self.seed; 32]])]);
        der(SEQUENCE, &[&[INTEGER, 1, 0], &ed25519(), &seed])
    }

    fn signed_by(self, issuer: Holder) -> Vec<u8> {
        let extension = |oid, value: &[u8]| {
            let extension = labelled(&[0x55, 29, oid], &der(OCTETS, &[&der(SEQUENCE, &[value])]));
            (
                der(EXPLICIT, &[&[INTEGER, 1, 2]]),
                der(EXPLICIT + 3, &[&der(SEQUENCE, &[&extension])]),
            )
        };
        let (version, extensions) = match self.kind {
            Kind::Authority => extension(19, &[BOOLEAN, 1, 0xff]),
            Kind::Host(host) => extension(17, &der(0x82, &[host.as_bytes()])),
            _ => Default::default(),
        };
        let end = match self.kind {
            Kind::ExpiredVersion1 => der(0x17, &[b"000301000000Z"]),
            _ => der(0x18, &[b"29990101000000Z"]),
        };
        let validity = der(SEQUENCE, &[&der(0x17, &[b"000229000000Z"]), &end]);
        let key =
            der(SEQUENCE, &[&ed25519(), &der(BITS, &[&[0], self.pair().public_key().as_ref()])]);
        let (from, to) = (name(issuer.name), name(self.name));
        let signed = der(
            SEQUENCE,
            &[&version, &[INTEGER, 1, 1], &ed25519(), &from, &validity, &to, &key, &extensions],
        );
        der(
            SEQUENCE,
            &[&signed, &ed25519(), &der(BITS, &[&[0], issuer.pair().sign(&signed).as_ref()])],
        )
    }

    fn pem(self, issuer: Holder) -> Vec<u8> {
        let block = |label, bytes| {
            format!(
                "-----BEGIN {label}----- {} -----END {label}-----",
                BASE64_STANDARD.encode(bytes)
            )
        };
        (block("CERTIFICATE", self.signed_by(issuer)) + &block("PRIVATE KEY", self.key())).into()
    }

    fn tls(self, issuer: Holder, trusted: Holder, protocol: &str) -> Tls {
        Tls {
            identity: Some(Identity::parse(&self.pem(issuer), None, None).unwrap()),
            trust: Some(Trust::parse(&trusted.pem(trusted), None).unwrap()),
            protocols: vec![protocol.to_owned()],
            cipher_suites: Vec::new(),
        }
    }
}

/// Whether the client takes the server, and the subject that the server sees.
fn handshake(client: &Tls, server: &Tls, host: &str) -> (bool, Option<String>) {
    let (client, server) =
        (client.client(true).unwrap(), server.server(ClientAuth::Required).unwrap());
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let far = listener.accept().await.unwrap().0;
        let (near, far) = tokio::join!(
            Stream::connect(near, host, Some(&client)),
            Stream::accept(far, Some(&server))
        );
        (near.is_ok(), far.ok().and_then(|far| far.peer_subject()))
    })
}

#[test]
fn a_peer_is_trusted_where_java_trusts_it() {
    let self_signed = Holder { kind: Kind::Authority, ..OLD };
    let expired = Holder { kind: Kind::ExpiredVersion1, ..OLD };
    for (case, (peer, issuer, trusted, is_taken)) in [
        (HOST, CA, CA, true),
        (OLD, CA, CA, true),
        (self_signed, self_signed, self_signed, true),
        (HOST, HOST, HOST, true),
        (HOST, FORGER, CA, false),
        (OLD, FORGER, CA, false),
        (expired, CA, CA, false),
        (OLD, HOST, HOST, false),
    ]
    .into_iter()
    .enumerate()
    {
        for protocol in ["TLSv1.2", "TLSv1.3"] {
            let (peer, judge) = (peer.tls(issuer, CA, protocol), HOST.tls(CA, trusted, protocol));
            let as_client = handshake(&peer, &judge, "a.example.com").1;
            assert_eq!(as_client.is_some(), is_taken, "{case} as a client of {protocol}");
            let verdict = judge.check_trusts(&peer, false);
            assert_eq!(verdict.is_ok(), is_taken, "{case} as a server of {protocol}");
        }
    }
}

#[test]
fn a_server_must_be_the_host_that_was_asked_for() {
    for (server, host, is_taken) in [
        (HOST, "A.example.com", true),
        (HOST, "a.b.example.com", false),
        (HOST, "other", false),
        (OLD, "a.example.com", true),
        (OLD, "b.example.com", false),
        (Holder { name: "127.0.0.1", ..OLD }, "127.0.0.1", false),
    ] {
        let (client, server) = (OLD.tls(CA, CA, "TLSv1.3"), server.tls(CA, CA, "TLSv1.3"));
        let subject = r"CN=a.example.com,O=\ A\, B,2.5.4.5=#0c0137";
        assert_eq!(handshake(&client, &server, host), (is_taken, is_taken.then(|| subject.into())));
    }
}

#[test]
fn dates_are_read_to_the_second() {
    let der = Holder { kind: Kind::ExpiredVersion1, ..OLD }.signed_by(CA);
    let certificate = Certificate::parse(&der).unwrap();
    let valid =
        [951_782_399, 951_782_400, 951_868_800, 951_868_801].map(|at| certificate.is_valid_at(at));
    assert_eq!(valid, [false, true, true, false]);
}

#[test]
fn damaged_stores_are_read_or_refused() {
    let certificate = HOST.signed_by(CA);
    let pkcs = |tail: &[u8], value: &[u8]| {
        labelled(
            &[&[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1], tail].concat(),
            &der(EXPLICIT, &[value]),
        )
    };
    let data = |parts: &[&[u8]]| pkcs(&[7, 1], &der(OCTETS, &[&der(SEQUENCE, parts)]));
    let bag = pkcs(&[12, 10, 1, 3], &pkcs(&[9, 22, 1], &der(OCTETS, &[&certificate])));
    let safe = data(&[&bag, &pkcs(&[12, 10, 1, 1], &HOST.key())]);
    let pkcs12 = der(SEQUENCE, &[&[INTEGER, 1, 3], &data(&[&safe])]);
    let head = [0xfeed_feed, 1, 1, 2].map(u32::to_be_bytes).concat();
    let length = (certificate.len() as u32).to_be_bytes();
    let jks = [&head[..], &[0; 10], &length, &certificate, &[0; 20]].concat();
    for store in [pkcs12, jks, HOST.pem(CA)] {
        let is_read = |bytes: &[u8]| {
            let identity = Identity::parse(bytes, None, None).ok();
            let own = identity.as_ref().and_then(Identity::certificate);
            let fields =
                own.map(|own| (own.subject_name(), own.names_host("a"), own.is_valid_at(0)));
            fields.is_some() | Trust::parse(bytes, None).is_ok()
        };
        assert!(is_read(&store));
        assert!(damaged(&store, 1500).filter(|bytes| !is_read(bytes)).count() > 300);
    }
}
