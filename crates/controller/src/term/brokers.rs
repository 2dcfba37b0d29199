//! Brokers that come, go and ask to stop.

use std::collections::BTreeSet;
use std::mem::replace;

use zooka_types::{BrokerEpoch, BrokerId, TopicPartition};
use zooka_znodes::{Registration, paths};

use super::Term;
use crate::Severity;
use crate::partition::{Brokers, LiveBroker, listed};
use crate::port::Flow;
use crate::tree::{Read, Watching};

impl Term<'_> {
    pub(super) async fn read_brokers(&mut self) -> Flow {
        // A doubt is written with its registration. Read after it, none is missed; and a new one
        // means that the registrations may be out of date again.
        let mut live = self.read_registrations().await?;
        while self.read_doubts().await? {
            live = self.read_registrations().await?;
        }
        let before = replace(&mut self.brokers, live);
        let only_in = |these: &Brokers, those: &Brokers| -> BTreeSet<BrokerId> {
            let is_other = |id| these.get(id).map(|b| b.epoch) != those.get(id).map(|b| b.epoch);
            these.keys().filter(|id| is_other(id)).copied().collect()
        };
        let (gone, come) = (only_in(&before, &self.brokers), only_in(&self.brokers, &before));
        self.outbox.brokers_changed = true;
        if gone.is_empty() && come.is_empty() {
            return Ok(());
        }
        self.port.report(Severity::Info, format!("live brokers: {}", listed(self.brokers.keys())));
        self.absent.extend(gone.iter().map(|id| (*id, self.port.now)));
        self.absent.retain(|id, _| !self.brokers.contains_key(id));
        self.deletions.values_mut().for_each(|deletion| deletion.excuse(&gone));
        for (key, partition) in self.topics.iter_mut() {
            let replicas = &partition.assignment.replicas;
            if replicas.iter().any(|id| gone.contains(id) || come.contains(id)) {
                partition.failed.retain(|id| !gone.contains(id));
                partition.log_ends.retain(|(id, _)| !gone.contains(id));
                let isr = partition.state.iter().flat_map(|state| &state.isr);
                partition.restarted.extend(isr.filter(|id| gone.contains(id)));
                self.outbox.metadata(&key);
                self.dirty.insert(key);
            }
        }
        Ok(())
    }

    async fn read_registrations(&mut self) -> Flow<Brokers> {
        let names = self.port.list(paths::BROKER_IDS).await?;
        let ids: Vec<_> = names.iter().filter_map(|name| paths::broker_id(name)).collect();
        let znodes = ids.iter().map(|id| paths::broker(*id)).collect();
        let reads = self.port.read_all::<Registration>(znodes, Watching::IfPresent).await?;
        let mut live = Brokers::new();
        for (id, read) in ids.into_iter().zip(reads) {
            let known = self.brokers.get(&id);
            let (info, epoch) = match (read, known) {
                (Read::Found(found, stat), _) => (found.info(id), BrokerEpoch(stat.czxid)),
                // A running broker is not dropped because someone scribbled on its znode.
                (Read::Unreadable(stat), Some(known))
                    if stat.is_none_or(|stat| stat.czxid == known.epoch.0) =>
                {
                    (known.info.clone(), known.epoch)
                }
                _ => continue,
            };
            let listener = &self.port.settings.listener;
            let Some(address) = info.endpoint(listener).map(|each| each.address.clone()) else {
                let fault = format!(
                    "broker {id} is left out of the cluster, since it does not advertise the \
                     listener {listener} that the controller uses; give all brokers the same \
                     inter.broker.listener.name and control.plane.listener.name"
                );
                self.port.report(Severity::Error, fault);
                continue;
            };
            let stopping = known.is_some_and(|known| known.epoch == epoch && known.stopping);
            live.insert(id, LiveBroker { info, epoch, address, stopping });
        }
        Ok(live)
    }

    /// Takes a stopping broker out of every role that another can fill. Returns what it still
    /// leads, but for partitions that have no other replica.
    pub(super) async fn hand_over(&mut self, broker: BrokerId) -> Flow<Vec<TopicPartition>> {
        if let Some(live) = self.brokers.get_mut(&broker) {
            live.stopping = true;
        }
        let shared = self.topics.iter().filter(|(_, partition)| {
            partition.assignment.replicas.len() > 1 && partition.isr().contains(&broker)
        });
        let mut keys: Vec<_> = shared.map(|(key, _)| key).collect();
        self.dirty.extend(keys.iter().cloned());
        self.settle().await?;
        keys.retain(|key| self.topics.get(key).is_some_and(|each| each.leader() == Some(broker)));
        Ok(keys)
    }
}
