//! The one way from the log into a shard.

use zooka_types::{ProducerId, TopicName};

use super::Shard;
use super::membership::Membership;
use crate::CommittedOffset;
use crate::format::{Key, StoredGroup};
use crate::machine::{Entry, Unreadable};

impl Shard {
    pub(super) fn apply(&mut self, entry: Entry<'_>) -> Result<(), Unreadable> {
        let (position, transaction, key, value, topic_id) = match entry {
            Entry::Record { offset, transaction, key, value, topic_id } => {
                (offset, transaction, key, value, topic_id)
            }
            Entry::Marker { producer, commit } => {
                self.end_transaction(producer, commit);
                return Ok(());
            }
        };
        match Key::decode(key)? {
            Some(Key::BARRIER) => {}
            Some(Key::Offset { group: id, topic, partition }) => {
                let topic =
                    TopicName::new(topic).map_err(|_| Unreadable("its topic name is illegal"))?;
                let value = value.map(CommittedOffset::decode).transpose()?;
                let value = value.map(|value| CommittedOffset { topic_id, ..value });
                let group = self.create(id);
                group.offsets.replay(topic.partition(partition), position, transaction, value);
                if let Some(producer) = transaction {
                    let id = group.members.id().clone();
                    self.transactions.entry(producer).or_default().insert(id);
                }
                self.drop_if_vacant(id);
            }
            // A group that is being served wrote this record, and may have moved on since.
            Some(Key::Group(_)) if self.serving => {}
            Some(Key::Group(id)) => {
                match value.map(StoredGroup::decode).transpose()? {
                    Some(stored) => self.last_records.insert(id.into(), stored),
                    None => self.last_records.remove(id),
                };
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn restore_members(&mut self) {
        for (id, stored) in std::mem::take(&mut self.last_records) {
            let members = &mut self.create(&id).members;
            *members = Membership::restore(members.id().clone(), stored);
            self.drop_if_vacant(&id);
        }
    }

    fn end_transaction(&mut self, producer: ProducerId, commit: bool) {
        for id in self.transactions.remove(&producer).unwrap_or_default() {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.offsets.end_transaction(producer, commit);
            if self.serving {
                group.review_soon(&mut self.cx);
            }
            self.drop_if_vacant(&id);
        }
    }

    /// While serving, a group goes only when the write that deletes it is settled.
    fn drop_if_vacant(&mut self, id: &str) {
        if !self.serving && self.groups.get(id).is_some_and(|group| group.is_vacant()) {
            self.groups.remove(id);
        }
    }
}
