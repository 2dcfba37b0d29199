//! Sockets: accepting them, reading frames from them, and writing replies in order.

mod connection;
mod host_name;
mod inbox;
mod listener;
mod login;
mod outbox;
mod pipe;
mod requests;
mod socket;
#[cfg(target_os = "linux")]
mod splice;

pub(crate) use host_name::get_canonical_host_name;
pub(crate) use listener::accept;
pub use listener::{BindError, bind};

use std::net::SocketAddr;

use zooka_security::Principal;
use zooka_types::{ListenerName, SecurityProtocol};
use zooka_wire::{DecodeError, EncodeError};

/// The other end of a connection.
#[derive(Debug, Clone)]
pub(crate) struct Peer {
    pub address: SocketAddr,
    /// The listener that it came in by.
    pub listener: ListenerName,
    /// Higher for a connection that was accepted later.
    pub number: u64,
    pub protocol: SecurityProtocol,
    /// It never changes once a handler other than that of ApiVersions has seen it.
    pub principal: Principal,
    /// It logged in by a delegation token.
    pub by_token: bool,
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    #[error("the client left")]
    Left,
    #[error("it was idle for longer than connections.max.idle.ms")]
    Idle,
    #[error(
        "it kept a request or a response waiting while memory ran short; \
         if it is a sound client, raise queued.max.request.bytes"
    )]
    Evicted,
    #[error(
        "its large request found no memory beside those that are being served; \
         raise queued.max.request.bytes"
    )]
    Busy,
    #[error("it did not set up TLS, or log in, within {:?}", login::DEADLINE)]
    NoLogin,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(
        "it claims a request of {claimed} bytes, and the limit is {limit}; \
         is it a client of TLS or of another protocol?"
    )]
    BadLength { claimed: i32, limit: usize },
    #[error("it sent request {key} at version {version}, which this broker does not offer")]
    NotOffered { key: i16, version: i16 },
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Unanswerable(#[from] EncodeError),
    #[error("a write with acks=0 failed, and there is no other way to say so: {0}")]
    UnacknowledgedFailure(zooka_types::ApiError),
}

impl Hangup {
    /// Whether it is nobody's fault, and so not worth a warning.
    fn is_ordinary(&self) -> bool {
        matches!(self, Hangup::Left | Hangup::Idle | Hangup::Io(_))
    }
}
