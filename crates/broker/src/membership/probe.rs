//! Asking which process listens at an address.
//!
//! The question is an ApiVersions request under a software name of its own, and the answer a tagged
//! field in the response. Any Kafka broker accepts it.
//!
//! It is asked after TLS and the login, as any request between brokers is. Their failure proves
//! nothing: a live broker with a certificate or a password that we do not take fails the same way.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use zooka_membership::{Answer, Event};
use zooka_security::ClientSecurity;
use zooka_types::{HostPort, Uuid};
use zooka_wire::messages::{ApiVersionsRequest, ApiVersionsResponse};
use zooka_wire::{ClientError, Connection, StrBytes};

const SOFTWARE: &str = "zooka-membership";
/// Far above the tags that Kafka hands out from 0, and below the largest that `zooka_wire` reads.
const PROCESS_TAG: i32 = 9092;
/// The first with a software name and tagged fields.
const VERSION: i16 = 3;
const LIMIT: Duration = Duration::from_secs(2);

pub fn sign(process: Uuid, request: &ApiVersionsRequest, response: &mut ApiVersionsResponse) {
    if request.client_software_name.as_str() == SOFTWARE {
        response.unknown_tagged_fields.insert(PROCESS_TAG, Bytes::copy_from_slice(&process.0));
    }
}

/// Reports the answer and, if a process gave its name, later the end of the connection.
pub async fn run(
    tag: u64,
    address: HostPort,
    security: ClientSecurity,
    events: mpsc::UnboundedSender<Event>,
) {
    let (answer, connection) = match ask(&address, &security).await {
        Ok((Some(process), connection)) => (Answer::Process(process), Some(connection)),
        Ok((None, _)) => (Answer::Stranger, None),
        Err(ClientError::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => {
            (Answer::Refused, None)
        }
        Err(_) => (Answer::Silent, None),
    };
    let _ = events.send(Event::Probed(tag, answer));
    if let Some(mut connection) = connection {
        // Nothing is sent on it and it has no keepalive, so it never ends by a timeout of ours.
        connection.closed().await;
        let _ = events.send(Event::Closed(tag));
    }
}

async fn ask(
    address: &HostPort,
    security: &ClientSecurity,
) -> Result<(Option<Uuid>, Connection), ClientError> {
    let mut connection = Connection::open(address, security, SOFTWARE, LIMIT).await?;
    let request = ApiVersionsRequest::default()
        .with_client_software_name(StrBytes::from_static_str(SOFTWARE))
        .with_client_software_version(StrBytes::from_static_str("1"));
    let response = connection.call(&request, VERSION).await?;
    let field = response.unknown_tagged_fields.get(&PROCESS_TAG);
    Ok((field.and_then(|bytes| bytes.first_chunk()).copied().map(Uuid), connection))
}
