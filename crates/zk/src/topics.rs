//! The writes that ask the controller to create, grow and delete topics.

use std::collections::BTreeMap;

use tokio::time::Instant;
use zooka_types::{Assignment, TopicName};
use zooka_znodes::{Config, Op, Payload, Topic, ZkError, paths};

use crate::{Error, Zk};

impl Zk {
    /// Writes the settings and the topic in one multi, so that the loser of a race changes nothing.
    pub async fn create_topic(
        &self,
        name: &TopicName,
        topic: &Topic,
        config: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let (path, config_path) = (paths::topic(name), paths::topic_config(name));
        let (data, config) = (topic.encode(), Config(config.clone()).encode());
        let (since, mut interrupted) = (Instant::now(), false);
        // Settings are rarely there before their topic, so the first try does not look.
        let mut write_config = Op::create(&config_path, config.clone());
        loop {
            let ops = vec![write_config, Op::create(&path, data.clone())];
            let Err(error) = self.multi(ops).await else { return Ok(()) };
            interrupted |= error.is_interruption();
            if !(error.is_conflict() || error.is_interruption()) || !self.has_patience(since) {
                return Err(error);
            }
            write_config = match &self.get_all([path.clone(), config_path.clone()]).await?[..] {
                [Some(found), _] if interrupted && found.data == data => return Ok(()),
                [Some(_), _] => return Err(Error::TopicExists(name.clone())),
                [_, Some(_)] => Op::set(&config_path, config.clone(), None),
                _ => Op::create(&config_path, config.clone()),
            };
        }
    }

    /// `added` must start right after the topic's last partition.
    pub async fn add_partitions(
        &self,
        name: &TopicName,
        added: BTreeMap<i32, Assignment>,
    ) -> Result<(), Error> {
        let (path, since) = (paths::topic(name), Instant::now());
        loop {
            let found = self.read::<Topic>(&path).await?;
            let (mut topic, stat) = found.ok_or_else(|| Error::UnknownTopic(name.clone()))?;
            let last = topic.partitions.keys().next_back().copied().unwrap_or(-1);
            if added.keys().next().is_some_and(|first| Some(*first) != last.checked_add(1)) {
                return Err(Error::PartitionsChanged(name.clone()));
            }
            topic.partitions.extend(added.clone());
            match self.multi(vec![Op::set(&path, topic.encode(), Some(stat.version))]).await {
                Err(error) if error.is_conflict() && self.has_patience(since) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Marking a topic twice is no error.
    pub async fn mark_for_deletion(&self, name: &TopicName) -> Result<(), Error> {
        let topic = paths::topic(name);
        let ops = vec![Op::check(&topic, -1), Op::create_empty(paths::delete_topic(name))];
        match self.multi(ops).await {
            Err(Error::Failed { error: ZkError::NodeExists, .. }) => Ok(()),
            Err(Error::Failed { error: ZkError::NoNode, path }) if path == topic => {
                Err(Error::UnknownTopic(name.clone()))
            }
            outcome => outcome.map(drop),
        }
    }
}
