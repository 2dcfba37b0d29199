//! One connection to a Kafka broker.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zooka_security::ClientSecurity;
use zooka_security::sasl::Credentials;
use zooka_security::tls::Stream;
use zooka_types::{ErrorCode, HostPort};

use crate::fields::Reader;
use crate::login::log_in;
use crate::messages::ApiVersionsRequest;
use crate::messages::api_versions_response::ApiVersion;
use crate::{DecodeError, EncodeError, Message, Request, RequestHeader};

/// The most that a response's claimed length may reserve ahead of the bytes that have come.
const READ_AHEAD_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("the answer is not Kafka's protocol; check the port and security.protocol")]
    NotKafka,
    #[error("the login failed: {0}")]
    Login(String),
    #[error("the broker does not serve {0} at a version that we speak")]
    Unsupported(&'static str),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

impl ClientError {
    /// TLS or the login failed, and another try will end the same way.
    pub fn is_about_security(&self) -> bool {
        match self {
            ClientError::Io(error) => error.kind() == io::ErrorKind::InvalidData,
            other => matches!(other, ClientError::Login(_)),
        }
    }
}

/// After an error other than `Unsupported` or `Encode`, or a cancelled call, drop it.
pub struct Connection {
    stream: Stream,
    /// When to log in again, and with what.
    renewal: Option<(Instant, Credentials)>,
    client_id: String,
    /// How long one send, or one wait for a response, may take.
    pub timeout: Duration,
    sent: i32,
    received: i32,
    offered: Vec<ApiVersion>,
    outgoing: Vec<u8>,
    incoming: BytesMut,
}

impl Connection {
    /// Connects, sets up TLS and logs in. A refusal is `Io` with `ConnectionRefused`.
    pub async fn open(
        address: &HostPort,
        security: &ClientSecurity,
        client_id: &str,
        limit: Duration,
    ) -> Result<Connection, ClientError> {
        Connection::open_as(address, &address.host, security, client_id, limit).await
    }

    /// For a broker whose certificate names `host`, and which is reached at another address.
    pub async fn open_as(
        address: &HostPort,
        host: &str,
        security: &ClientSecurity,
        client_id: &str,
        limit: Duration,
    ) -> Result<Connection, ClientError> {
        let connect = async {
            let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
            tcp.set_nodelay(true)?;
            Stream::connect(tcp, host, security.tls.as_ref()).await
        };
        let mut connection = Connection {
            stream: timeout(limit, connect).await.map_err(|_| ClientError::TimedOut(limit))??,
            renewal: None,
            client_id: client_id.to_owned(),
            timeout: limit,
            sent: 0,
            received: 0,
            offered: Vec::new(),
            outgoing: Vec::new(),
            incoming: BytesMut::new(),
        };
        if let Some(credentials) = &security.credentials {
            connection.log_in(credentials.clone()).await?;
        }
        Ok(connection)
    }

    async fn log_in(&mut self, credentials: Credentials) -> Result<(), ClientError> {
        let due = Box::pin(log_in(self, &credentials)).await?;
        self.renewal = due.map(|due| (due, credentials));
        Ok(())
    }

    /// Asks the broker for its versions, which `version` then chooses from.
    pub async fn negotiate(&mut self) -> Result<(), ClientError> {
        let response = self.call(&ApiVersionsRequest::default(), 0).await?;
        ErrorCode::check(response.error_code).map_err(|_| ClientError::NotKafka)?;
        self.offered = response.api_keys;
        Ok(())
    }

    /// The highest version that both sides speak.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        self.offered
            .iter()
            .find(|api| api.api_key == R::API.key && api.min_version <= R::API.max_version)
            .map(|api| api.max_version.min(R::API.max_version))
            .ok_or(ClientError::Unsupported(R::API.name))
    }

    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        self.send(request, version).await?;
        self.receive::<R>(version).await
    }

    /// Several requests may be sent before the first `receive`; responses keep their order.
    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<(), ClientError> {
        let is_quiet = self.sent == self.received;
        if let Some((_, with)) = self.renewal.take_if(|(due, _)| is_quiet && *due <= Instant::now())
        {
            self.log_in(with).await?;
        }
        self.send_now(request, version).await
    }

    pub(crate) async fn send_now<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<(), ClientError> {
        let correlation_id = self.sent.wrapping_add(1);
        let out = &mut self.outgoing;
        out.clear();
        out.extend_from_slice(&[0; 4]);
        RequestHeader { key: R::API.key, version, correlation_id }.encode(
            &R::API,
            &self.client_id,
            out,
        );
        request.encode(out, version)?;
        let length = (out.len() - 4) as u32;
        out[..4].copy_from_slice(&length.to_be_bytes());
        self.sent = correlation_id;
        let write = timeout(self.timeout, async {
            self.stream.write_all(out).await?;
            self.stream.flush().await
        });
        Ok(write.await.map_err(|_| ClientError::TimedOut(self.timeout))??)
    }

    /// Passes over the oldest request, which gets no response: a Produce with `acks=0`.
    pub fn skip_response(&mut self) {
        self.received = self.received.wrapping_add(1);
    }

    /// Reads the response to the oldest request. It may be cancelled and called again.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, ClientError> {
        let limit = self.timeout;
        let mut frame =
            timeout(limit, self.read_frame()).await.map_err(|_| ClientError::TimedOut(limit))??;
        let mut header = Reader::new(&frame, R::API.has_tags_in_response_header(version));
        header.i32()?;
        header.skip_tags()?;
        let body = frame.split_off(header.position);
        Ok(R::Response::decode(body, version)?)
    }

    /// Waits, with no limit, until the broker closes an idle connection. It may be cancelled.
    pub async fn closed(&mut self) -> ClientError {
        loop {
            if let Err(error) = self.read_more(64).await {
                return error;
            }
        }
    }

    async fn read_frame(&mut self) -> Result<Bytes, ClientError> {
        while self.incoming.len() < 8 {
            // A listener with TLS answers plaintext with an alert, which is shorter than a frame.
            if self.incoming.starts_with(&[21, 3]) {
                return Err(ClientError::NotKafka);
            }
            self.read_more(4096).await?;
        }
        let mut start = &self.incoming[..];
        let (length, correlation_id) = (start.get_i32(), start.get_i32());
        if length < 4 || correlation_id != self.received.wrapping_add(1) {
            return Err(ClientError::NotKafka);
        }
        let frame_end = 4 + length as usize;
        while self.incoming.len() < frame_end {
            self.read_more((frame_end - self.incoming.len()).min(READ_AHEAD_BYTES)).await?;
        }
        self.received = correlation_id;
        Ok(self.incoming.split_to(frame_end).freeze().slice(4..))
    }

    async fn read_more(&mut self, room: usize) -> Result<(), ClientError> {
        self.incoming.reserve(room);
        match self.stream.read_buf(&mut self.incoming).await? {
            0 => Err(ClientError::Closed),
            _ => Ok(()),
        }
    }
}
