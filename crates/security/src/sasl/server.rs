//! A server's side of a login.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use zooka_config::{Properties, keys};
use zooka_types::Timestamp;

use super::Mechanism;
use super::scram::{self, Challenge, Credential, Greeting, Hash};
use crate::jaas::Module;
use crate::oauth::Validator;
use crate::{Error, Principal, Secret, check_class, check_modules};

const OTHER_IDENTITY: &str =
    "Authentication failed: Client requested an authorization id that is different from username";

/// A login keeps parts of a message while it waits, for someone who has proved nothing yet.
const MAX_SCRAM_BYTES: usize = 4 << 10;
const MAX_MESSAGE_BYTES: usize = 32 << 10;

/// The SCRAM users and the delegation tokens of the cluster.
pub trait Accounts: Sync {
    fn user(&self, hash: Hash, name: &str) -> Option<Credential>;
    fn token(&self, hash: Hash, id: &str) -> Option<TokenAccount>;
}

pub struct TokenAccount {
    pub credential: Credential,
    pub owner: Principal,
    pub expires: Timestamp,
}

/// A mechanism that a listener offers.
pub struct Offer {
    pub mechanism: Mechanism,
    /// How long a login lasts at most.
    pub max_session: Option<Duration>,
    check: Check,
}

enum Check {
    Passwords(HashMap<String, Secret>),
    Scram(Hash),
    Tokens(Arc<Validator>),
}

impl Offer {
    pub(crate) fn new(
        mechanism: Mechanism,
        settings: &Properties,
        modules: &[Module],
    ) -> Result<Offer, Error> {
        let handlers = [
            "PlainServerCallbackHandler",
            "ScramServerCallbackHandler",
            "OAuthBearerValidatorCallbackHandler",
        ];
        check_class(settings, keys::SASL_SERVER_CALLBACK_HANDLER_CLASS, &handlers)?;
        check_modules(modules)?;
        let mut own = modules.iter().filter(|module| module.is(mechanism.module()));
        let check = match (mechanism, Hash::of(mechanism)) {
            (_, Some(hash)) => Check::Scram(hash),
            (Mechanism::Plain, _) => {
                // Of two modules with the same user, the first counts.
                let users = own.rev().flat_map(Module::users);
                Check::Passwords(
                    users.map(|(name, secret)| (name.into(), secret.clone())).collect(),
                )
            }
            _ => Check::Tokens(Arc::new(Validator::new(settings, own.next())?)),
        };
        let max_session = keys::CONNECTIONS_MAX_REAUTH_MS.among_given(settings)?;
        Ok(Offer { mechanism, max_session: max_session.filter(|it| !it.is_zero()), check })
    }

    pub(crate) fn admits_nobody(&self) -> bool {
        matches!(&self.check, Check::Passwords(users) if users.is_empty())
    }

    /// Fetches what the first login would have to wait for.
    pub async fn prepare(&self) {
        if let Check::Tokens(validator) = &self.check {
            validator.refresh(false).await;
        }
    }
}

/// Who has logged in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub principal: Principal,
    pub by_token: bool,
    /// When the token that it showed runs out.
    pub expires: Option<Timestamp>,
}

#[derive(Debug)]
pub enum Step {
    Challenge(Vec<u8>),
    Done(Vec<u8>, Login),
}

#[derive(Debug)]
pub struct Refusal {
    /// For the client. It is worded as Kafka's, since applications match on it.
    pub message: String,
    /// For the log, which may know more.
    pub cause: String,
}

/// One login, under way.
pub struct Exchange {
    pub offer: Arc<Offer>,
    state: State,
}

enum State {
    Start,
    Challenged(Box<Challenge>, Login),
    /// OAUTHBEARER tells of a bad token in a challenge, and fails when that is answered.
    Rejected(Refusal),
}

impl Exchange {
    pub fn new(offer: Arc<Offer>) -> Exchange {
        Exchange { offer, state: State::Start }
    }

    /// Takes the client's next message. After `Done` or a refusal, drop the exchange.
    pub async fn step(&mut self, message: &[u8], accounts: &dyn Accounts) -> Result<Step, Refusal> {
        let offer = self.offer.clone();
        let limit =
            if let Check::Scram(_) = offer.check { MAX_SCRAM_BYTES } else { MAX_MESSAGE_BYTES };
        if message.len() > limit {
            return Err(self.invalid(format!("a message over the limit of {limit} bytes")));
        }
        let message = str::from_utf8(message).map_err(|_| self.malformed())?;
        match (std::mem::replace(&mut self.state, State::Start), &offer.check) {
            (State::Rejected(refusal), _) => Err(refusal),
            (State::Challenged(challenge, login), _) => match challenge.judge(message) {
                Some(last) => Ok(Step::Done(last.into(), login)),
                None => {
                    Err(self.invalid(format!("a wrong password for {:?}", login.principal.name())))
                }
            },
            (State::Start, Check::Passwords(users)) => self.plain(users, message),
            (State::Start, Check::Scram(hash)) => self.scram(*hash, message, accounts),
            (State::Start, Check::Tokens(validator)) => self.bearer(validator, message).await,
        }
    }

    fn plain(&self, users: &HashMap<String, Secret>, message: &str) -> Result<Step, Refusal> {
        let parts: Vec<_> = message.splitn(4, '\0').collect();
        let [acting_as, user, password] = parts[..] else { return Err(self.malformed()) };
        // An unknown user takes as long as a known one, and nobody has an empty password.
        let known = users.get(user);
        if known.cloned().unwrap_or_default() != Secret::from(password) || password.is_empty() {
            return Err(Refusal {
                message: "Authentication failed: Invalid username or password".to_owned(),
                // What is not a user's name may be a password in the wrong field.
                cause: match known {
                    Some(_) => format!("a wrong password for {user:?}"),
                    None => "an unknown user".to_owned(),
                },
            });
        }
        check_identity(Some(acting_as), user)?;
        let login = Login { principal: Principal::user(user), by_token: false, expires: None };
        Ok(Step::Done(Vec::new(), login))
    }

    fn scram(
        &mut self,
        hash: Hash,
        message: &str,
        accounts: &dyn Accounts,
    ) -> Result<Step, Refusal> {
        let greeting = Greeting::parse(message).ok_or_else(|| self.malformed())?;
        let Greeting { user, by_token, .. } = &greeting;
        let (credential, principal, expires) = if *by_token {
            let token = accounts.token(hash, user).filter(|it| it.expires >= Timestamp::now());
            let token = token.ok_or_else(|| self.invalid("an unknown or expired token".into()))?;
            (token.credential, token.owner, Some(token.expires))
        } else {
            let credential = accounts.user(hash, user);
            let credential = credential.ok_or_else(|| self.invalid("an unknown user".into()))?;
            (credential, Principal::user(user), None)
        };
        check_identity(greeting.acting_as.as_deref(), user)?;
        if credential.iterations < *scram::ITERATIONS.start() {
            return Err(self.invalid(format!("the password of {user:?} has too few iterations")));
        }
        let (first, challenge) = greeting.challenge(hash, credential);
        let login = Login { principal, by_token: *by_token, expires };
        self.state = State::Challenged(Box::new(challenge), login);
        Ok(Step::Challenge(first.into()))
    }

    /// RFC 7628.
    async fn bearer(&mut self, validator: &Arc<Validator>, message: &str) -> Result<Step, Refusal> {
        let (acting_as, token) = split_bearer(message).ok_or_else(|| self.malformed())?;
        match validator.check(token).await {
            Ok((user, expires)) => {
                check_identity(acting_as.as_deref(), &user)?;
                let (principal, expires) = (Principal::user(&user), Some(expires));
                Ok(Step::Done(Vec::new(), Login { principal, by_token: false, expires }))
            }
            Err(cause) => {
                let message = r#"{"status":"invalid_token"}"#;
                self.state =
                    State::Rejected(Refusal { message: message.into(), cause: cause.into() });
                Ok(Step::Challenge(message.into()))
            }
        }
    }

    /// Why the login is bound to fail, for a client that leaves before it is told.
    pub fn rejection(&self) -> Option<&str> {
        if let State::Rejected(refusal) = &self.state { Some(&refusal.cause) } else { None }
    }

    fn malformed(&self) -> Refusal {
        self.invalid("a malformed message".to_owned())
    }

    fn invalid(&self, cause: String) -> Refusal {
        let message = format!(
            "Authentication failed during authentication due to invalid credentials with SASL \
             mechanism {}",
            self.offer.mechanism
        );
        Refusal { message, cause }
    }
}

fn split_bearer(message: &str) -> Option<(Option<String>, &str)> {
    let (acting_as, pairs) = message.strip_prefix("n,")?.split_once(",\x01")?;
    let acting_as =
        acting_as.strip_prefix("a=").map(|it| it.replace("=2C", ",").replace("=3D", "="));
    let auth = pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?;
    let (scheme, token) = auth.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acting_as, token.trim()))
}

fn check_identity(acting_as: Option<&str>, user: &str) -> Result<(), Refusal> {
    if acting_as.is_none_or(|name| name.is_empty() || name == user) {
        return Ok(());
    }
    Err(Refusal {
        message: OTHER_IDENTITY.into(),
        cause: format!("{user:?} asked to act as another"),
    })
}
