//! The quotas that are set, and which of them applies to a sender.

use std::net::IpAddr;

use imbl::HashMap;
use zooka_config::{Properties, quota};
use zooka_znodes::ConfigEntity;

use super::Meter;

/// In the order of `Meter`.
const KEYS: [&str; 5] = [
    quota::PRODUCER_BYTE_RATE,
    quota::CONSUMER_BYTE_RATE,
    quota::REQUEST_PERCENTAGE,
    quota::CONTROLLER_MUTATION_RATE,
    quota::CONNECTION_CREATION_RATE,
];

type Rates = [Option<f64>; KEYS.len()];

/// The user and the client id that share an account.
type Owner<'a> = (Option<&'a str>, Option<&'a [u8]>);

/// The quotas of one user, of the default user, or of no user.
#[derive(Clone, Default)]
struct Level {
    clients: HashMap<Vec<u8>, Rates>,
    default_client: Rates,
    own: Rates,
}

#[derive(Clone, Default)]
pub(super) struct Table {
    users: HashMap<String, Level>,
    default_user: Level,
    no_user: Level,
    addresses: HashMap<IpAddr, Rates>,
    default_address: Rates,
    /// How many entities have a rate on each meter.
    counts: [usize; KEYS.len()],
}

impl Table {
    pub fn set(&mut self, entity: &ConfigEntity, entries: &Properties) {
        let new = read(entity, entries);
        let old = match entity {
            ConfigEntity::Client(client) => self.no_user.set_client(client, new),
            ConfigEntity::User(user) => {
                self.change(user, |level| std::mem::replace(&mut level.own, new))
            }
            ConfigEntity::UserClient(user, client) => {
                self.change(user, |level| level.set_client(client, new))
            }
            ConfigEntity::Ip(None) => std::mem::replace(&mut self.default_address, new),
            ConfigEntity::Ip(Some(text)) => match text.parse::<IpAddr>() {
                Ok(address) => put(&mut self.addresses, address.to_canonical(), new),
                Err(_) => {
                    return tracing::warn!("{:?} is ignored: name an IP address", entity.path());
                }
            },
            ConfigEntity::Topic(_) | ConfigEntity::Broker(_) => return,
        };
        for ((count, old), new) in self.counts.iter_mut().zip(old).zip(new) {
            *count = *count + usize::from(new.is_some()) - usize::from(old.is_some());
        }
    }

    /// A bit for each meter on which anyone has a rate.
    pub fn metered(&self) -> u8 {
        (0..).zip(self.counts).map(|(meter, count)| u8::from(count > 0) << meter).sum()
    }

    /// The first that has a rate on this meter wins: the user, the default user, no user; and
    /// within each the client id, the default client id, no client id.
    pub fn of_client<'a>(
        &self,
        meter: Meter,
        user: &'a str,
        client_id: &'a [u8],
    ) -> Option<(f64, Owner<'a>)> {
        let levels = [
            (self.users.get(user), Some(user)),
            (Some(&self.default_user), Some(user)),
            (Some(&self.no_user), None),
        ];
        levels.into_iter().find_map(|(level, user)| {
            let (level, meter) = (level?, meter as usize);
            let named = level.clients.get(client_id).and_then(|rates| rates[meter]);
            match named.or(level.default_client[meter]) {
                Some(rate) => Some((rate, (user, Some(client_id)))),
                None => Some((level.own[meter]?, (user, None))),
            }
        })
    }

    pub fn of_address(&self, address: IpAddr) -> Option<f64> {
        self.addresses.get(&address).unwrap_or(&self.default_address)[Meter::Connections as usize]
    }

    fn change(&mut self, user: &Option<String>, edit: impl FnOnce(&mut Level) -> Rates) -> Rates {
        let Some(user) = user else { return edit(&mut self.default_user) };
        let mut level = self.users.remove(user).unwrap_or_default();
        let old = edit(&mut level);
        if !level.clients.is_empty() || [level.own, level.default_client] != [Rates::default(); 2] {
            self.users.insert(user.clone(), level);
        }
        old
    }
}

impl Level {
    fn set_client(&mut self, client: &Option<String>, new: Rates) -> Rates {
        match client {
            Some(id) => put(&mut self.clients, id.clone().into_bytes(), new),
            None => std::mem::replace(&mut self.default_client, new),
        }
    }
}

fn put<K: std::hash::Hash + Eq + Clone>(map: &mut HashMap<K, Rates>, key: K, new: Rates) -> Rates {
    let old = if new == Rates::default() { map.remove(&key) } else { map.insert(key, new) };
    old.unwrap_or_default()
}

/// An invalid value counts as 0, since it may stand for any limit. A user's znode also holds its
/// credentials.
fn read(entity: &ConfigEntity, entries: &Properties) -> Rates {
    let keys = get_quota_keys(entity);
    let mut rates = Rates::default();
    for (key, text) in entries.iter().filter(|(key, _)| !key.starts_with("SCRAM-")) {
        match keys.check_key(key).map(|_| KEYS.iter().position(|known| known == key)) {
            Ok(meter) => {
                let rate = quota::parse_rate(key, text).unwrap_or(0.0);
                meter.into_iter().for_each(|meter| rates[meter] = Some(rate));
            }
            Err(cause) => tracing::warn!("an entry in {:?} is ignored: {cause}", entity.path()),
        }
    }
    rates
}

pub fn get_quota_keys(entity: &ConfigEntity) -> quota::Keys {
    if matches!(entity, ConfigEntity::Ip(_)) { quota::IP } else { quota::CLIENT }
}
