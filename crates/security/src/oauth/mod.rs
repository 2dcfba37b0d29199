//! OAuth's signed tokens: checking them against an issuer's keys, and getting one.

mod jwt;
mod location;
mod source;
mod validator;

pub(crate) use source::TokenSource;
pub(crate) use validator::Validator;
