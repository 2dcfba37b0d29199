//! Kafka's framing, its table of requests, bounded decoding and one client connection.
//!
//! Produce and the Fetch response have codecs of their own, which leave record bytes where they
//! are, and so has the consumer protocol. Every other message is `kafka-protocol`'s.
//!
//! Internal to zooka: nothing here is promised to stay.

mod api;
mod bounded;
mod client;
pub mod consumer_group;
pub mod convert;
pub mod fetch;
mod fields;
mod header;
mod login;
pub mod produce;
pub mod quorum;
mod redirect;

pub use api::{Api, Message, Request};
pub use client::{ClientError, Connection};
pub use header::{RequestHeader, ResponseFrame};
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::StrBytes;
pub use redirect::Redirect;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct DecodeError(pub String);

/// Usually a field that the chosen version lacks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode the message: {0}")]
pub struct EncodeError(pub String);

#[cfg(test)]
mod tests;
