//! One reading of a cluster's znodes, which notes each that it does not understand.

use std::collections::BTreeMap;

use zooka_config::Properties;
use zooka_types::{Assignment, BrokerId, ControllerEpoch, LeaderAndIsr, TopicName, TopicPartition};
use zooka_zk::{Error, Zk};
use zooka_znodes::{
    ClusterId, Config, ConfigEntity, Controller, Features, Payload, ProducerIdBlock,
};
use zooka_znodes::{Reassignments, Registration, Topic, paths};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Zooka,
    Kafka,
}

/// What each registered broker runs. Only zooka writes a marker with its registration.
pub(super) async fn census(zk: &Zk) -> Result<BTreeMap<BrokerId, Program>, Error> {
    let ids = ids_under(zk, paths::BROKER_IDS).await?;
    // The markers come last: one that is missing by then has gone with its registration.
    let markers = zk.children(paths::MARKERS).await?;
    let markers: Vec<_> = markers.iter().filter_map(|name| paths::marker_owner(name)).collect();
    let stats = zk.exists_all(ids.iter().copied().map(paths::broker)).await?;
    let programs = ids.into_iter().zip(stats).filter_map(|(id, stat)| {
        let is_ours = markers.contains(&(id, stat?.owner?));
        Some((id, if is_ours { Program::Zooka } else { Program::Kafka }))
    });
    Ok(programs.collect())
}

async fn ids_under(zk: &Zk, parent: &str) -> Result<Vec<BrokerId>, Error> {
    Ok(zk.children(parent).await?.iter().filter_map(|name| paths::broker_id(name)).collect())
}

#[derive(Default)]
pub(super) struct Tree {
    pub cluster_id: Option<String>,
    pub brokers: BTreeMap<BrokerId, Program>,
    pub controller: Option<Controller>,
    pub doubted: Vec<BrokerId>,
    pub features: Features,
    /// Each with its own settings.
    pub topics: BTreeMap<TopicName, (Topic, Properties)>,
    pub states: BTreeMap<TopicPartition, LeaderAndIsr>,
    /// `None` has the settings of the whole cluster.
    pub broker_settings: BTreeMap<Option<BrokerId>, Properties>,
    /// Each with its path and its remedy.
    pub faults: Vec<String>,
}

impl Tree {
    pub async fn read(zk: &Zk) -> Result<Tree, Error> {
        let mut tree = Tree { brokers: census(zk).await?, ..Tree::default() };
        tree.doubted = ids_under(zk, paths::DOUBTS).await?;
        tree.cluster_id = tree.one(zk, paths::CLUSTER_ID).await?.map(|ClusterId(id)| id);
        tree.controller = tree.one(zk, paths::CONTROLLER).await?;
        tree.features = tree.one(zk, paths::FEATURE).await?.unwrap_or_default();
        tree.one::<ControllerEpoch>(zk, paths::CONTROLLER_EPOCH).await?;
        tree.one::<Reassignments>(zk, paths::REASSIGN_PARTITIONS).await?;
        if zk.get(paths::PRODUCER_ID_BLOCK).await?.is_some_and(|node| !node.data.is_empty()) {
            tree.one::<ProducerIdBlock>(zk, paths::PRODUCER_ID_BLOCK).await?;
        }
        let registrations = tree.brokers.keys().copied().map(paths::broker).collect();
        tree.all::<Registration>(zk, registrations).await?;

        let own = ids_under(zk, "/config/brokers").await?.into_iter().map(Some);
        let owners: Vec<_> = own.chain([None]).collect();
        let znodes = owners.iter().map(|id| ConfigEntity::Broker(*id).path()).collect();
        let settings = tree.all::<Config>(zk, znodes).await?.into_iter();
        tree.broker_settings =
            owners.into_iter().zip(settings.map(|it| it.unwrap_or_default().0)).collect();
        tree.read_topics(zk).await?;
        Ok(tree)
    }

    async fn read_topics(&mut self, zk: &Zk) -> Result<(), Error> {
        let mut names = Vec::new();
        for name in zk.children(paths::TOPICS).await? {
            match TopicName::new(&name) {
                Ok(name) => names.push(name),
                Err(cause) => {
                    let path = paths::child(paths::TOPICS, &name);
                    self.faults.push(format!("the znode {path:?} is no topic: {cause}; delete it"));
                }
            }
        }
        let topics = self.all::<Topic>(zk, names.iter().map(paths::topic).collect()).await?;
        let settings =
            self.all::<Config>(zk, names.iter().map(paths::topic_config).collect()).await?;
        for ((name, topic), settings) in names.into_iter().zip(topics).zip(settings) {
            self.topics.extend(topic.map(|topic| (name, (topic, settings.unwrap_or_default().0))));
        }
        let partitions: Vec<_> = self.assignments().map(|(partition, _)| partition).collect();
        let states = self.all(zk, partitions.iter().map(paths::state).collect()).await?;
        let states = partitions.into_iter().zip(states);
        self.states = states.filter_map(|(partition, state)| Some((partition, state?))).collect();
        Ok(())
    }

    pub fn assignments(&self) -> impl Iterator<Item = (TopicPartition, &Assignment)> {
        self.topics.iter().flat_map(|(name, (topic, _))| {
            topic.partitions.iter().map(|(index, assignment)| (name.partition(*index), assignment))
        })
    }

    async fn one<P: Payload>(&mut self, zk: &Zk, path: &str) -> Result<Option<P>, Error> {
        Ok(self.all(zk, vec![path.to_owned()]).await?.pop().flatten())
    }

    async fn all<P: Payload>(
        &mut self,
        zk: &Zk,
        znodes: Vec<String>,
    ) -> Result<Vec<Option<P>>, Error> {
        let nodes = zk.get_all(znodes.clone()).await?;
        let decoded = znodes.iter().zip(nodes).map(|(path, node)| {
            P::decode(path, &node?.data).map_err(|error| self.faults.push(error.to_string())).ok()
        });
        Ok(decoded.collect())
    }
}
