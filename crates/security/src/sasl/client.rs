//! A client's side of a login.

use std::sync::Arc;

use zooka_config::{Properties, keys};

use super::Mechanism;
use super::scram::{self, Claim, Hash};
use crate::jaas::Module;
use crate::oauth::TokenSource;
use crate::zookeeper::Login;
use crate::{Error, Secret, check_class, check_modules, refuse};

/// What a client logs in with.
#[derive(Clone)]
pub struct Credentials {
    pub mechanism: Mechanism,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    /// For OAUTHBEARER the password is the token.
    Password {
        user: String,
        password: Secret,
        by_token: bool,
    },
    Provider {
        source: Arc<TokenSource>,
        extensions: String,
    },
}

impl Credentials {
    pub(crate) fn password(mechanism: Mechanism, user: &str, password: Secret) -> Credentials {
        Credentials {
            mechanism,
            kind: Kind::Password { user: user.into(), password, by_token: false },
        }
    }

    pub(crate) fn new(
        mechanism: Mechanism,
        settings: &Properties,
        modules: &[Module],
    ) -> Result<Credentials, Error> {
        let handlers = ["SaslClientCallbackHandler", "OAuthBearerSaslClientCallbackHandler"];
        check_class(settings, keys::SASL_CLIENT_CALLBACK_HANDLER_CLASS, &handlers)?;
        check_class(
            settings,
            keys::SASL_LOGIN_CLASS,
            &["DefaultLogin", "OAuthBearerRefreshingLogin"],
        )?;
        let handlers = ["DefaultLoginCallbackHandler", "OAuthBearerLoginCallbackHandler"];
        check_class(settings, keys::SASL_LOGIN_CALLBACK_HANDLER_CLASS, &handlers)?;
        check_modules(modules)?;
        let own = modules.iter().find(|module| module.is(mechanism.module()));
        if mechanism == Mechanism::OAuthBearer {
            let extensions = own.iter().flat_map(|module| module.options_after("extension_"));
            let extensions =
                extensions.map(|(name, value)| format!("{name}={}\x01", value.expose()));
            let source = Arc::new(TokenSource::new(settings, own)?);
            let kind = Kind::Provider { source, extensions: extensions.collect() };
            return Ok(Credentials { mechanism, kind });
        }
        // Java takes a name and a password from any module of the section.
        let kind = own.into_iter().chain(modules).find_map(|module| {
            let by_token = module.option("tokenauth").map_or("", Secret::expose);
            Some(Kind::Password {
                user: module.option("username")?.expose().to_owned(),
                password: module.option("password")?.clone(),
                by_token: by_token.eq_ignore_ascii_case("true"),
            })
        });
        let Some(kind) = kind else {
            refuse!(
                "there is nothing to log in with by {mechanism}; give username=\"...\" and \
                 password=\"...\" to a {} in sasl.jaas.config or in the JAAS file",
                mechanism.module()
            );
        };
        Ok(Credentials { mechanism, kind })
    }

    /// The name and password, for a keeper.
    pub fn login(&self) -> Option<Login> {
        let Kind::Password { user, password, .. } = &self.kind else { return None };
        Some(Login { user: user.clone(), password: password.clone() })
    }

    /// The hash, name and password, if these are a SCRAM user's.
    pub fn scram_user(&self) -> Option<(Hash, &str, &Secret)> {
        let Kind::Password { user, password, by_token: false } = &self.kind else { return None };
        Some((Hash::of(self.mechanism)?, user, password))
    }

    /// The first message, and what takes the answers.
    pub async fn begin(&self) -> Result<(Vec<u8>, Proof), Error> {
        let bearer = |token: &Secret, extensions: &str| {
            (format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.expose()), Stage::Bearer)
        };
        let (message, stage) = match (&self.kind, Hash::of(self.mechanism)) {
            (Kind::Provider { source, extensions }, _) => {
                bearer(&source.token().await?, extensions)
            }
            (Kind::Password { user, password, by_token }, Some(hash)) => {
                let (message, claim) = Claim::new(hash, user, password.clone(), *by_token);
                (message, Stage::Claimed(claim))
            }
            (Kind::Password { user, password, .. }, _) if self.mechanism == Mechanism::Plain => {
                (format!("\0{user}\0{}", password.expose()), Stage::Last)
            }
            (Kind::Password { password, .. }, _) => bearer(password, ""),
        };
        Ok((message.into(), Proof(stage)))
    }
}

/// A login under way.
pub struct Proof(Stage);

enum Stage {
    Claimed(Claim),
    /// With the signature that the server owes.
    Proved(Vec<u8>),
    Bearer,
    Rejected,
    Last,
}

impl Proof {
    /// Takes the server's answer, and gives the next message if there is one.
    pub fn step(&mut self, answer: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let answer = String::from_utf8_lossy(answer);
        match std::mem::replace(&mut self.0, Stage::Rejected) {
            Stage::Claimed(claim) => {
                let (message, expected) = claim.prove(&answer)?;
                self.0 = Stage::Proved(expected);
                Ok(Some(message.into()))
            }
            Stage::Proved(expected) => scram::check_server(&answer, &expected).map(|()| None),
            Stage::Bearer if !answer.is_empty() => Ok(Some(vec![1])),
            Stage::Bearer | Stage::Last => Ok(None),
            Stage::Rejected => refuse!("the server refused the token; check how it is issued"),
        }
    }
}
