//! A client's SASL login, in the requests that carry it.

use std::time::{Duration, Instant};

use zooka_security::sasl::Credentials;
use zooka_types::ErrorCode;

use crate::convert::text;
use crate::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::{ClientError, Connection, Request};

/// Every broker since Kafka 2.2 has this version of both requests.
const VERSION: i16 = 1;

/// Returns when to log in again, if the broker limits the session.
pub(crate) async fn log_in(
    connection: &mut Connection,
    credentials: &Credentials,
) -> Result<Option<Instant>, ClientError> {
    let failed = |error: zooka_security::Error| ClientError::Login(error.0);
    let (mut message, mut proof) = credentials.begin().await.map_err(failed)?;
    let mechanism = credentials.mechanism;
    let handshake = SaslHandshakeRequest::default().with_mechanism(text(mechanism.name()));
    let answer = exchange(connection, &handshake).await?;
    match ErrorCode::check(answer.error_code) {
        Ok(()) => {}
        Err(ErrorCode::UnsupportedSaslMechanism) => {
            let offered = Vec::from_iter(answer.mechanisms.iter().map(|name| name.as_str()));
            let remedy = format!("set sasl.mechanism to one of {offered:?}");
            return Err(ClientError::Login(format!("the listener lacks {mechanism}; {remedy}")));
        }
        Err(_) => {
            let cause = "the listener takes no login; check the port and security.protocol";
            return Err(ClientError::Login(cause.to_owned()));
        }
    }
    loop {
        let sent_at = Instant::now();
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let answer = exchange(connection, &request).await?;
        if answer.error_code != 0 {
            let said = answer.error_message.unwrap_or_default();
            let cause = format!("the broker said {:?}; check the credentials", said.as_str());
            return Err(ClientError::Login(cause));
        }
        match proof.step(&answer.auth_bytes).map_err(failed)? {
            Some(next) => message = next,
            None => {
                let life_ms = u64::try_from(answer.session_lifetime_ms).ok().filter(|ms| *ms > 0);
                return Ok(
                    life_ms.and_then(|ms| sent_at.checked_add(Duration::from_millis(ms / 5 * 4)))
                );
            }
        }
    }
}

async fn exchange<R: Request>(
    connection: &mut Connection,
    request: &R,
) -> Result<R::Response, ClientError> {
    connection.send_now(request, VERSION).await?;
    connection.receive::<R>(VERSION).await
}
