//! A user, as ACLs, quotas and tokens name one.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Error;

/// Written `User:alice`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal {
    text: Arc<str>,
    colon: usize,
}

impl Principal {
    pub fn new(kind: &str, name: &str) -> Principal {
        Principal { text: format!("{kind}:{name}").into(), colon: kind.len() }
    }

    pub fn user(name: &str) -> Principal {
        Principal::new("User", name)
    }

    /// Whoever has shown neither a certificate nor a login.
    pub fn anonymous() -> Principal {
        Principal::user("ANONYMOUS")
    }

    pub fn kind(&self) -> &str {
        &self.text[..self.colon]
    }

    pub fn name(&self) -> &str {
        &self.text[self.colon + 1..]
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl FromStr for Principal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Principal, Error> {
        let invalid = || Error(format!("{text:?} is not a principal; write it as User:NAME"));
        let (kind, name) = text.split_once(':').ok_or_else(invalid)?;
        Ok(Principal::new(kind, name))
    }
}
