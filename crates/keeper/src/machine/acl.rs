use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashSet;
use sha1::{Digest, Sha1};
use zooka_types::SessionId;

use super::ZkError;

/// A set of rights, as ZooKeeper's bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Perms(pub i32);

impl Perms {
    pub const READ: Perms = Perms(1);
    pub const WRITE: Perms = Perms(2);
    pub const CREATE: Perms = Perms(4);
    pub const DELETE: Perms = Perms(8);
    pub const ADMIN: Perms = Perms(16);
    pub const ALL: Perms = Perms(31);
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub scheme: String,
    pub id: String,
}

impl Identity {
    pub fn new(scheme: &str, id: &str) -> Identity {
        Identity { scheme: scheme.to_owned(), id: id.to_owned() }
    }

    /// Who logs in with `user:password`.
    pub fn digest(credentials: &[u8]) -> Identity {
        let text = String::from_utf8_lossy(credentials);
        let user = text.split(':').next().unwrap_or_default();
        let hash = BASE64_STANDARD.encode(Sha1::digest(text.as_bytes()));
        Identity::new("digest", &format!("{user}:{hash}"))
    }

    pub fn ip(address: IpAddr) -> Identity {
        match address.to_canonical() {
            IpAddr::V4(address) => Identity::new("ip", &address.to_string()),
            // Java spells out every group.
            IpAddr::V6(address) => {
                Identity::new("ip", &address.segments().map(|group| format!("{group:x}")).join(":"))
            }
        }
    }

    /// Passes every ACL.
    pub fn super_user() -> Identity {
        Identity::new("super", "")
    }

    fn is_login(&self) -> bool {
        matches!(&*self.scheme, "digest" | "sasl" | "x509")
    }

    fn is_anyone(&self) -> bool {
        self.scheme == "world" && self.id == "anyone"
    }

    fn may_stand_in_acl(&self, rules: Rules) -> bool {
        match self.scheme.as_str() {
            "digest" => self.id.trim_end_matches(':').split(':').count() == 2,
            "ip" => network(&self.id).is_some(),
            "sasl" => rules.has(Rules::NAMED_USERS),
            "x509" => rules.has(Rules::NAMED_USERS) && self.id.contains('='),
            _ => self.is_anyone(),
        }
    }

    fn covers(&self, held: &Identity) -> bool {
        if self.scheme != "ip" || held.scheme != "ip" {
            // As in ZooKeeper, this user stands for every other that logs in by SASL.
            let is_any = self.scheme == "sasl" && held.scheme == "sasl" && held.id == "super";
            return self == held || is_any;
        }
        match (network(&self.id), held.id.parse()) {
            (Some((IpAddr::V4(network), bits)), Ok(IpAddr::V4(address))) => {
                (network.to_bits() ^ address.to_bits()).leading_zeros() >= bits
            }
            (Some((IpAddr::V6(network), bits)), Ok(IpAddr::V6(address))) => {
                (network.to_bits() ^ address.to_bits()).leading_zeros() >= bits
            }
            _ => false,
        }
    }
}

/// Reads `address` or `address/bits`.
fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (address, bits) = text.split_once('/').map_or((text, None), |(a, bits)| (a, Some(bits)));
    let address: IpAddr = address.parse().ok()?;
    let width = if address.is_ipv4() { 32 } else { 128 };
    let bits = bits.map_or(Some(width), |bits| bits.parse().ok())?;
    (bits <= width).then_some((address, bits))
}

/// One entry of an access control list.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Acl {
    pub perms: Perms,
    pub who: Identity,
}

impl Acl {
    pub fn anyone(perms: Perms) -> Acl {
        Acl { perms, who: Identity::new("world", "anyone") }
    }
}

/// Who makes a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub session: SessionId,
    pub identities: Vec<Identity>,
    pub rules: Rules,
}

/// The settings that decide a write's outcome. They travel with it, so that neither a changed
/// setting nor a later release changes how the log replays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rules(pub u8);

impl Rules {
    pub const TTL_NODES: Rules = Rules(1);
    /// `sasl` and `x509` identities may stand in an ACL.
    pub const NAMED_USERS: Rules = Rules(2);
    /// Hard limits refuse writes.
    pub const QUOTAS: Rules = Rules(4);

    pub fn with(self, rule: Rules, is_on: bool) -> Rules {
        Rules(self.0 | if is_on { rule.0 } else { 0 })
    }

    pub(super) fn has(self, rule: Rules) -> bool {
        self.0 & rule.0 != 0
    }
}

impl Caller {
    /// A session that has not logged in.
    pub fn new(session: SessionId) -> Caller {
        Caller {
            session,
            identities: Vec::new(),
            rules: Rules::NAMED_USERS.with(Rules::TTL_NODES, true),
        }
    }

    pub(super) fn may(&self, any_of: Perms, acl: &[Acl]) -> bool {
        let holds = |who: &Identity| self.identities.iter().any(|held| who.covers(held));
        let mut granting = acl.iter().filter(|entry| entry.perms.0 & any_of.0 != 0);
        granting.any(|entry| entry.who.is_anyone() || holds(&entry.who))
            || self.identities.iter().any(|held| held.scheme == "super")
    }

    /// The list to store: checked, without repeats, and with `auth` replaced by the caller's logins.
    pub(super) fn resolve(&self, requested: &[Acl]) -> Result<Vec<Acl>, ZkError> {
        let mut seen = HashSet::default();
        let mut resolved = Vec::new();
        for entry in requested.iter().filter(|entry| seen.insert(*entry)) {
            let before = resolved.len();
            if entry.who.scheme == "auth" {
                let logins = self.identities.iter().filter(|held| held.is_login());
                resolved.extend(logins.map(|who| Acl { perms: entry.perms, who: who.clone() }));
            } else if entry.who.may_stand_in_acl(self.rules) {
                resolved.push(entry.clone());
            }
            if resolved.len() == before || resolved.len() > MAX_ACL_ENTRIES {
                return Err(ZkError::InvalidAcl);
            }
        }
        if resolved.is_empty() { Err(ZkError::InvalidAcl) } else { Ok(resolved) }
    }
}

/// `auth` entries multiply by the caller's logins, so the request's size is no bound.
const MAX_ACL_ENTRIES: usize = 10_000;

/// A thin pointer, since every node holds one.
pub type SharedAcl = Arc<Vec<Acl>>;

/// Keeps one copy of each list.
#[derive(Clone, Default)]
pub struct AclPool {
    lists: HashSet<SharedAcl>,
    prune_at: usize,
}

impl AclPool {
    pub fn share(&mut self, acl: Vec<Acl>) -> SharedAcl {
        if let Some(shared) = self.lists.get(&acl) {
            return shared.clone();
        }
        if self.lists.len() >= self.prune_at {
            self.lists.retain(|list| Arc::strong_count(list) > 1);
            self.prune_at = 2 * self.lists.len() + 16;
        }
        let shared = Arc::new(acl);
        self.lists.insert(shared.clone());
        shared
    }
}
