//! How many connections there may be, and how fast they may come.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use zooka_config::{BrokerConfig, Key, host_counts, keys};
use zooka_types::{ListenerName, Time};

use crate::Broker;

/// A client that is refused comes again at once.
const LOG_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Connections(Mutex<State>);

#[derive(Default)]
struct State {
    caps: Caps,
    total: usize,
    by_listener: HashMap<ListenerName, usize>,
    by_address: HashMap<IpAddr, usize>,
    quiet_until: Time,
}

#[derive(Default)]
struct Caps {
    broker: Cap,
    listeners: HashMap<ListenerName, Cap>,
    per_address: usize,
    overrides: HashMap<IpAddr, usize>,
}

#[derive(Default, Clone, Copy)]
struct Cap {
    count: Option<usize>,
    rate: Option<f64>,
}

impl Cap {
    fn new(read: impl Fn(Key<i32>) -> Option<i32>) -> Cap {
        let limit = |key| read(key).filter(|most| *most < i32::MAX);
        Cap {
            count: limit(keys::MAX_CONNECTIONS).map(|most| most.unsigned_abs() as usize),
            rate: limit(keys::MAX_CONNECTION_CREATION_RATE).map(f64::from),
        }
    }
}

/// A connection's place in the counts.
pub(crate) struct Seat {
    connections: Arc<Connections>,
    listener: ListenerName,
    address: IpAddr,
    /// How long its listener pauses, to keep to its rate.
    pub pause: Duration,
    /// Its address is over its quota: it is held this long, unread, and closed.
    pub penalty: Option<Duration>,
}

impl Connections {
    /// Connections that are open stay, whatever the new limits are.
    pub async fn configure(&self, config: &BrokerConfig) {
        let mut caps = Caps {
            broker: Cap::new(|key| Some(config.get(key))),
            per_address: config.get(keys::MAX_CONNECTIONS_PER_IP).unsigned_abs() as usize,
            ..Caps::default()
        };
        for name in config.listeners().iter().map(|endpoint| &endpoint.listener) {
            let settings = config.of_listener(name, None);
            let own = |key: Key<i32>| {
                let prefixed = format!("listener.name.{name}.{}", key.name()).to_ascii_lowercase();
                settings.get(&prefixed)?;
                key.among_given(&settings)
                    .inspect_err(|error| tracing::warn!("{name}: {error}"))
                    .ok()
            };
            caps.listeners.insert(name.clone(), Cap::new(own));
        }
        let overrides = config.get(keys::MAX_CONNECTIONS_PER_IP_OVERRIDES);
        for (host, most) in host_counts(&overrides).unwrap_or_default() {
            match tokio::net::lookup_host((host, 0)).await {
                Ok(found) => caps.overrides.extend(found.map(|at| (at.ip().to_canonical(), most))),
                Err(error) => {
                    let host = config.redact(host);
                    tracing::warn!(
                        "{host:?} in max.connections.per.ip.overrides is ignored: {error}"
                    )
                }
            }
        }
        self.0.lock().caps = caps;
    }
}

impl Broker {
    /// `None` refuses the connection.
    pub fn seat(&self, listener: &ListenerName, address: IpAddr) -> Option<Seat> {
        let (address, now) = (address.to_canonical(), Time::now());
        let is_protected = self.limits.protected.contains(listener);
        let descriptors = self.spare_descriptors(is_protected);
        let connections = &self.limits.connections;
        let state = &mut *connections.0.lock();
        let own = state.caps.listeners.get(listener).copied().unwrap_or_default();
        let shared = if is_protected { Cap::default() } else { state.caps.broker };
        let per_address = state.caps.overrides.get(&address).unwrap_or(&state.caps.per_address);
        let limits = [
            (state.by_address.get(&address), Some(*per_address), "max.connections.per.ip"),
            (state.by_listener.get(listener), own.count, "the listener's max.connections"),
            (Some(&state.total), shared.count, "max.connections"),
            (Some(&state.total), Some(descriptors), "the limit on open files (ulimit -n)"),
        ];
        let reached = limits.into_iter().find_map(|(count, most, name)| {
            most.filter(|most| count.unwrap_or(&0) >= most).map(|most| (most, name))
        });
        if let Some((most, name)) = reached {
            if now >= state.quiet_until {
                state.quiet_until = now + LOG_PAUSE;
                tracing::warn!("refusing a connection from {address}: {name} allows {most}");
            }
            return None;
        }
        state.total += 1;
        *state.by_listener.entry(listener.clone()).or_default() += 1;
        *state.by_address.entry(address).or_default() += 1;

        let quota = self.quotas.of_address(address);
        let penalty =
            quota.map(|quota| self.quotas.owed(quota, now)).filter(|owed| !owed.is_zero());
        let rates = [(listener.as_str(), own.rate), ("", shared.rate)].into_iter();
        let rates = rates.filter_map(|(name, rate)| Some(self.quotas.of_listener(name, rate?)));
        let mut pause = Duration::ZERO;
        if penalty.is_none() {
            if let Some(quota) = quota {
                self.quotas.charge(quota, 1.0, now);
            }
            pause = rates.map(|quota| self.quotas.charge(quota, 1.0, now)).max().unwrap_or(pause);
        }
        Some(Seat {
            connections: connections.clone(),
            listener: listener.clone(),
            address,
            pause,
            penalty,
        })
    }

    /// How many descriptors connections may take. The rest are for logs, ZooKeeper and followers.
    fn spare_descriptors(&self, is_protected: bool) -> usize {
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let reserve = (limit / 8).clamp(64, 2048) / if is_protected { 2 } else { 1 };
        limit.saturating_sub(reserve + self.storage.open_files())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let state = &mut *self.connections.0.lock();
        state.total -= 1;
        count_down(&mut state.by_listener, self.listener.clone());
        count_down(&mut state.by_address, self.address);
    }
}

fn count_down<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) {
    if let Entry::Occupied(count) = counts.entry(key).and_modify(|count| *count -= 1)
        && *count.get() == 0
    {
        count.remove();
    }
}
