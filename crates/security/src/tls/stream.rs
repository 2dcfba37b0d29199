//! A socket with or without TLS.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::{Client, Server};
use crate::stores::x509::Certificate;

/// rustls reads 4 KiB at a time, which would cost a follower four system calls for each record.
const READ_BYTES: usize = 64 << 10;

/// What is written leaves only with a `flush`.
pub enum Stream {
    Plain(TcpStream),
    Accepted(Box<server::TlsStream<TcpStream>>),
    Dialled(Box<client::TlsStream<BufReader<TcpStream>>>),
}

impl Stream {
    pub async fn accept(tcp: TcpStream, tls: Option<&Server>) -> io::Result<Stream> {
        let Some(Server(config)) = tls else { return Ok(Stream::Plain(tcp)) };
        let accepted = Box::pin(TlsAcceptor::from(config.clone()).accept(tcp)).await;
        Ok(Stream::Accepted(Box::new(accepted.map_err(explain)?)))
    }

    /// `host` is the name or address that `tcp` was opened to.
    pub async fn connect(tcp: TcpStream, host: &str, tls: Option<&Client>) -> io::Result<Stream> {
        let Some(Client(config)) = tls else { return Ok(Stream::Plain(tcp)) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tcp = BufReader::with_capacity(READ_BYTES, tcp);
        let connected = Box::pin(TlsConnector::from(config.clone()).connect(name, tcp)).await;
        Ok(Stream::Dialled(Box::new(connected.map_err(explain)?)))
    }

    pub fn tcp(&self) -> &TcpStream {
        match self {
            Stream::Plain(tcp) => tcp,
            Stream::Accepted(tls) => tls.get_ref().0,
            Stream::Dialled(tls) => tls.get_ref().0.get_ref(),
        }
    }

    /// The subject of the certificate that the peer has shown, as Java writes it.
    pub fn peer_subject(&self) -> Option<String> {
        self.peer()?.subject_name()
    }

    pub fn peer_is_host(&self, host: &str) -> bool {
        self.peer().is_some_and(|certificate| certificate.names_host(host))
    }

    fn peer(&self) -> Option<Certificate<'_>> {
        let chain = match self {
            Stream::Plain(_) => None,
            Stream::Accepted(tls) => tls.get_ref().1.peer_certificates(),
            Stream::Dialled(tls) => tls.get_ref().1.peer_certificates(),
        };
        Certificate::parse(chain?.first()?)
    }

    /// Takes an accepted stream apart, for a server that does its own reads and writes.
    pub fn into_parts(self) -> (TcpStream, Option<Box<ServerConnection>>) {
        match self {
            Stream::Plain(tcp) => (tcp, None),
            Stream::Accepted(tls) => {
                let (tcp, session) = tls.into_inner();
                (tcp, Some(Box::new(session)))
            }
            Stream::Dialled(_) => unreachable!("only a server takes its stream apart"),
        }
    }
}

/// Adds the remedy to an error of TLS, whose kind is `InvalidData`.
fn explain(error: io::Error) -> io::Error {
    use rustls::Error::{
        AlertReceived, InvalidCertificate, InvalidMessage, NoCertificatesPresented,
    };
    let Some(cause) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>())
    else {
        return error;
    };
    let remedy = match cause {
        InvalidCertificate(CertificateError::NotValidForName) => {
            "connect by a name that the certificate has, or add this one to it"
        }
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "put its issuer in the trust store"
        }
        InvalidCertificate(_) => "have the other side's certificate issued anew",
        NoCertificatesPresented => "give the client a key store",
        AlertReceived(AlertDescription::CertificateRequired) => "set a key store",
        InvalidMessage(_) => "check that both sides use TLS on this port",
        _ => "check the certificates, trust stores, protocols and cipher suites of both sides",
    };
    io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {cause}; {remedy}"))
}

macro_rules! on_either {
    ($stream:expr, $inner:ident => $call:expr) => {
        match $stream.get_mut() {
            Stream::Plain($inner) => $call,
            Stream::Accepted($inner) => $call,
            Stream::Dialled($inner) => $call,
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        target: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match on_either!(self, inner => Pin::new(inner).poll_read(cx, target)) {
            // Few peers say goodbye in TLS, and our protocols' own frames show a cut.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            other => other.map_err(explain),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        on_either!(self, inner => Pin::new(inner).poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self, inner => Pin::new(inner).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self, inner => Pin::new(inner).poll_shutdown(cx))
    }
}
