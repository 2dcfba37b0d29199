//! SASL's mechanisms, for both sides, apart from the requests that carry their messages.

mod client;
pub mod scram;
mod server;

use std::fmt;

pub use client::{Credentials, Proof};
pub use server::{Accounts, Exchange, Login, Offer, Refusal, Step, TokenAccount};

use crate::{Error, refuse};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

impl Mechanism {
    const ALL: [Mechanism; 4] =
        [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    pub fn from_name(name: &str) -> Option<Mechanism> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name.trim()))
    }

    /// Reads the value of the setting `key`.
    pub(crate) fn parse(key: &str, name: &str) -> Result<Mechanism, Error> {
        let ours = Self::ALL.map(Self::name).join(", ");
        match Self::from_name(name) {
            Some(mechanism) => Ok(mechanism),
            None if name.eq_ignore_ascii_case("GSSAPI") => refuse!(
                "{key} asks for GSSAPI, which is also its default, and zooka has no Kerberos; \
                 choose from {ours}"
            ),
            None => refuse!("{key} has {name:?}, which zooka lacks; choose from {ours}"),
        }
    }

    /// The last name of Kafka's login module for it.
    fn module(self) -> &'static str {
        match self {
            Self::Plain => "PlainLoginModule",
            Self::ScramSha256 | Self::ScramSha512 => "ScramLoginModule",
            Self::OAuthBearer => "OAuthBearerLoginModule",
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
