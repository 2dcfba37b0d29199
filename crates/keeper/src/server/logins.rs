//! How a connection gets its identities: by address, certificate, `addauth` and SASL.

use std::net::IpAddr;
use std::sync::Arc;

use zooka_security::same_secret;
use zooka_security::zookeeper::digest_md5::{Challenge, Service};
use zooka_types::SessionId;

use super::link::Link;
use crate::KeeperConfig;
use crate::codec::{Put, Reader};
use crate::machine::{Caller, Identity, ZkError};

/// A connection's identities are logged with each of its writes.
const MAX_IDENTITIES: usize = 256;
const MAX_CREDENTIALS_BYTES: usize = 4096;

/// `subject` is that of the client's certificate.
pub fn newcomer(config: &KeeperConfig, address: IpAddr, subject: Option<&str>) -> Caller {
    let mut caller = Caller {
        identities: vec![Identity::ip(address)],
        rules: config.rules(),
        ..Caller::new(SessionId(0))
    };
    caller.identities.extend(config.skip_acl.then(Identity::super_user));
    if let Some(subject) = subject {
        admit(&mut caller, Identity::new("x509", subject), config);
    }
    caller
}

/// Whether the keeper has a `Guard` that trusts none of the caller's identities.
pub fn is_untrusted(caller: &Caller, config: &KeeperConfig) -> bool {
    let guard = config.security.guard.as_ref();
    guard.is_some_and(|guard| !caller.identities.iter().any(|identity| (guard.trusts)(identity)))
}

/// Whether the settings demand a login that it has not made.
pub fn is_awaited(caller: &Caller, config: &KeeperConfig) -> bool {
    let required = &config.security.required_schemes;
    !required.is_empty() && !caller.identities.iter().any(|held| required.contains(&held.scheme))
}

pub fn add_auth(link: &mut Link, body: &[u8], config: &KeeperConfig) -> Result<(), ZkError> {
    let mut input = Reader(body);
    let (_kind, scheme, credentials) = (input.i32()?, input.text()?, input.bytes()?);
    match scheme {
        // These are known from the start.
        "ip" | "x509" if link.caller.identities.iter().any(|held| held.scheme == scheme) => Ok(()),
        "digest" if credentials.len() <= MAX_CREDENTIALS_BYTES => {
            add(link, Identity::digest(credentials), config)
        }
        _ => Err(ZkError::AuthFailed),
    }
}

/// One of the two steps of a login. It gives the reply's body.
pub fn sasl(link: &mut Link, body: &[u8], config: &KeeperConfig) -> Result<Vec<u8>, ZkError> {
    let (token, security) = (Reader(body).bytes()?, &config.security);
    let reply = match link.challenge.take() {
        _ if security.users.is_empty() => return Err(ZkError::AuthFailed),
        None => link.challenge.insert(Challenge::new(Service::Clients)).text(),
        Some(challenge) => {
            let (user, proof) = challenge.check(token, &security.users).map_err(|error| {
                tracing::warn!("The login to the keeper from {} failed: {error}", link.peer);
                let is_required = security.required_schemes.iter().any(|scheme| scheme == "sasl");
                if is_required { ZkError::LoginRequired } else { ZkError::AuthFailed }
            })?;
            add(link, Identity::new("sasl", &user), config)?;
            if link.is_untrusted {
                tracing::warn!(
                    "{user:?} may not read or write znodes, since it is not in super.users"
                );
            }
            proof
        }
    };
    let mut body = Vec::new();
    body.put_sized(reply);
    Ok(body)
}

fn add(link: &mut Link, identity: Identity, config: &KeeperConfig) -> Result<(), ZkError> {
    if link.caller.identities.contains(&identity) {
        return Ok(());
    }
    if link.caller.identities.len() >= MAX_IDENTITIES {
        return Err(ZkError::AuthFailed);
    }
    admit(Arc::make_mut(&mut link.caller), identity, config);
    link.is_untrusted = is_untrusted(&link.caller, config);
    Ok(())
}

fn admit(caller: &mut Caller, identity: Identity, config: &KeeperConfig) {
    let security = &config.security;
    // Anyone can make a digest identity up.
    let is_super = if identity.scheme == "digest" {
        let known = config.super_digest.as_ref();
        known.is_some_and(|known| same_secret(known.as_bytes(), identity.id.as_bytes()))
    } else {
        let is_node = security.guard.as_ref().is_some_and(|guard| (guard.is_node)(&identity));
        is_node || security.super_users.contains(&identity)
    };
    caller.identities.extend(is_super.then(Identity::super_user));
    caller.identities.push(identity);
}
