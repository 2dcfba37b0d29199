//! The way from an accepted socket to a known user: TLS, then SASL, and later SASL again.
//!
//! Until a login ends, its frames are read here, and nothing reaches a handler but ApiVersions.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use zooka_security::ListenerSecurity;
use zooka_security::sasl::{Exchange, Login, Mechanism, Offer, Refusal, Step};
use zooka_security::tls::Stream;
use zooka_types::{ErrorCode, Time, Timestamp};
use zooka_wire::convert::text;
use zooka_wire::messages::{
    ApiVersionsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use zooka_wire::{Message, Request, RequestHeader, ResponseFrame};

use super::connection::{Connection, LENGTH_BYTES};
use super::socket::Socket;
use super::{Hangup, Peer};
use crate::handlers;

/// How long TLS may take to be set up, and how long a login may take.
pub(super) const DEADLINE: Duration = Duration::from_secs(20);

/// A login that runs out.
#[derive(Clone, Copy)]
pub(super) struct Session {
    mechanism: Mechanism,
    ends: Time,
}

/// Sets up TLS, if the listener has it, and names the peer by its certificate.
pub(super) async fn open(
    security: &ListenerSecurity,
    tcp: TcpStream,
    peer: &mut Peer,
) -> Result<Socket, Hangup> {
    if security.tls.is_none() {
        return Ok(Stream::Plain(tcp).into());
    }
    let accepted = timeout(DEADLINE, Stream::accept(tcp, security.tls.as_ref())).await;
    let stream = accepted.map_err(|_| Hangup::NoLogin)?.map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Hangup::Refused(error.to_string()),
        _ => Hangup::Io(error),
    })?;
    peer.principal = security.principal(&stream).map_err(|error| Hangup::Refused(error.0))?;
    Ok(stream.into())
}

impl Session {
    /// Whether a request begins a new login. Any other is refused once this one has run out.
    pub fn is_renewed_by(self, header: RequestHeader) -> Result<bool, Hangup> {
        let is_handshake = header.key == SaslHandshakeRequest::API.key;
        if is_handshake || header.key == ApiVersionsRequest::API.key || Time::now() <= self.ends {
            return Ok(is_handshake);
        }
        Err(Hangup::Refused("its login has run out, and it has not logged in again".to_owned()))
    }
}

impl Connection {
    /// Takes the first login, or a later one of the same user.
    pub(super) async fn log_in(&mut self) -> Result<(), Hangup> {
        let login = async {
            let (offer, is_framed) = self.shake_hands().await?;
            let mut exchange = Exchange::new(offer);
            let outcome = self.authenticate(&mut exchange, is_framed).await;
            // Some clients leave as soon as they hear that their token is bad.
            outcome.map_err(|reason| match exchange.rejection() {
                Some(cause) => failed(exchange.offer.mechanism, cause),
                None => reason,
            })
        };
        timeout(DEADLINE, login).await.map_err(|_| Hangup::NoLogin)?
    }

    /// The mechanism, and whether its messages come as requests, which they do from version 1.
    async fn shake_hands(&mut self) -> Result<(Arc<Offer>, bool), Hangup> {
        let (header, request) = loop {
            let frame_bytes = self.whole_frame().await?;
            let header =
                RequestHeader::decode(&self.pipe.inbox.unread()[LENGTH_BYTES..frame_bytes])?;
            match handlers::route(header.key).filter(|route| route.api == ApiVersionsRequest::API) {
                Some(route) => self.handle(header, route, frame_bytes).await?,
                None => break self.take::<SaslHandshakeRequest>(frame_bytes)?,
            }
        };
        let mut offers = self.broker.logins.listener(&self.peer.listener).offers.clone();
        offers.retain(|offer| self.session.is_none_or(|old| old.mechanism == offer.mechanism));
        let names = offers.iter().map(|offer| text(offer.mechanism.name())).collect();
        let response = SaslHandshakeResponse::default().with_mechanisms(names);
        let asked = request.mechanism.as_str();
        let Some(offer) = offers.iter().find(|offer| offer.mechanism.name() == asked) else {
            self.hold_back().await;
            let response = response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code());
            self.answer::<SaslHandshakeRequest>(header, &response)?;
            let asked: String = asked.chars().take(20).collect();
            return Err(Hangup::Refused(format!("it asks for {asked:?}, which is not on offer")));
        };
        self.answer::<SaslHandshakeRequest>(header, &response)?;
        Ok((offer.clone(), header.version >= 1))
    }

    async fn authenticate(
        &mut self,
        exchange: &mut Exchange,
        is_framed: bool,
    ) -> Result<(), Hangup> {
        loop {
            let frame_bytes = self.whole_frame().await?;
            let (header, message) = if is_framed {
                let (header, request) = self.take::<SaslAuthenticateRequest>(frame_bytes)?;
                (Some(header), request.auth_bytes)
            } else {
                (None, Bytes::copy_from_slice(&self.pipe.inbox.take(frame_bytes)[LENGTH_BYTES..]))
            };
            let step = exchange.step(&message, &self.broker.logins).await;
            let response = SaslAuthenticateResponse::default();
            match step.and_then(|step| self.check_same_user(step)) {
                Ok(Step::Challenge(bytes)) => {
                    self.reply(header, response.with_auth_bytes(bytes.into()))?
                }
                Ok(Step::Done(bytes, login)) => {
                    let life = self.admit(login, &exchange.offer);
                    let life_ms =
                        life.map_or(0, |life| life.as_millis().try_into().unwrap_or(i64::MAX));
                    let response = response.with_session_lifetime_ms(life_ms);
                    return self.reply(header, response.with_auth_bytes(bytes.into()));
                }
                Err(Refusal { message, cause }) => {
                    self.hold_back().await;
                    // Bare messages have no way to tell of a failure but to close.
                    if let Some(header) = header {
                        let response = response
                            .with_error_code(ErrorCode::SaslAuthenticationFailed.code())
                            .with_error_message(Some(message.into()));
                        self.answer::<SaslAuthenticateRequest>(header, &response)?;
                    }
                    return Err(failed(exchange.offer.mechanism, &cause));
                }
            }
        }
    }

    fn check_same_user(&self, step: Step) -> Result<Step, Refusal> {
        match &step {
            Step::Done(_, login)
                if self.session.is_some() && login.principal != self.peer.principal =>
            {
                Err(Refusal {
                    message: "Cannot change principals during re-authentication".to_owned(),
                    cause: format!("it was {:?} until now", self.peer.principal.as_str()),
                })
            }
            _ => Ok(step),
        }
    }

    /// Returns how long the login lasts.
    fn admit(&mut self, login: Login, offer: &Offer) -> Option<Duration> {
        let Login { principal, by_token, expires } = login;
        self.peer = Arc::new(Peer { principal, by_token, ..Peer::clone(&self.peer) });
        let left = expires.map(|expires| expires - Timestamp::now());
        let life = left.into_iter().chain(offer.max_session).min();
        self.session =
            life.map(|life| Session { mechanism: offer.mechanism, ends: Time::now() + life });
        life
    }

    /// Slows down the guessing of passwords.
    async fn hold_back(&mut self) {
        let delay = self.broker.logins.listener(&self.peer.listener).failure_delay;
        sleep(delay).await;
    }

    /// Sends what is owed, and waits until the next frame has come. Returns its size.
    async fn whole_frame(&mut self) -> Result<usize, Hangup> {
        self.pipe.flush().await?;
        let limit = self.broker.logins.listener(&self.peer.listener).max_login_bytes;
        loop {
            let mut frame_bytes = 0;
            if let Some((length, frame)) = self.pipe.inbox.unread().split_first_chunk() {
                let claimed = i32::from_be_bytes(*length);
                let length = usize::try_from(claimed).ok().filter(|length| *length <= limit);
                let length = length.ok_or(Hangup::BadLength { claimed, limit })?;
                frame_bytes = LENGTH_BYTES + length;
                if frame.len() >= length {
                    return Ok(frame_bytes);
                }
            }
            poll_fn(|cx| self.pipe.poll_read(cx, frame_bytes)).await?;
        }
    }

    /// The next frame, which must be an `R`.
    fn take<R: Request>(&mut self, frame_bytes: usize) -> Result<(RequestHeader, R), Hangup> {
        let frame = &mut self.pipe.inbox.take(frame_bytes)[LENGTH_BYTES..];
        let header = RequestHeader::decode(frame)?;
        if header.key != R::API.key || !R::API.has_version(header.version) {
            return Err(Hangup::Refused(format!(
                "it sent request {} where its login needs {}; set the client's security.protocol",
                header.key,
                R::API.name
            )));
        }
        let (_, body) = header.split(&R::API, frame)?;
        Ok((header, R::decode(Bytes::copy_from_slice(body), header.version)?))
    }

    fn reply(
        &mut self,
        header: Option<RequestHeader>,
        response: SaslAuthenticateResponse,
    ) -> Result<(), Hangup> {
        if let Some(header) = header {
            return self.answer::<SaslAuthenticateRequest>(header, &response);
        }
        let out = self.pipe.outbox.bytes();
        out.extend_from_slice(&(response.auth_bytes.len() as u32).to_be_bytes());
        out.extend_from_slice(&response.auth_bytes);
        Ok(())
    }

    fn answer<R: Request>(
        &mut self,
        header: RequestHeader,
        response: &R::Response,
    ) -> Result<(), Hangup> {
        let out = self.pipe.outbox.bytes();
        let frame = ResponseFrame::begin(out, &R::API, &header);
        response.encode(out, header.version)?;
        frame.end(out, 0);
        Ok(())
    }
}

fn failed(mechanism: Mechanism, cause: &str) -> Hangup {
    Hangup::Refused(format!("its login by {mechanism} failed: {cause}"))
}
