//! Which broker runs what, and what would follow if one stopped now.

use std::collections::BTreeMap;

use zooka_config::{BrokerConfig, Layer, TopicConfig, ZooKeeperConnect, topic_keys};
use zooka_types::{BrokerId, TopicPartition};

use super::listed;
use super::tree::{Program, Tree};
use crate::{StartError, membership};

#[derive(Debug, Default)]
pub struct BrokerStatus {
    /// `None` while it is not registered.
    pub program: Option<Program>,
    pub replicas: usize,
    pub leads: usize,
    pub out_of_sync: usize,
    /// Without it these would have no leader, or too few replicas for `acks=all`.
    pub needed_by: Vec<TopicPartition>,
}

#[derive(Debug)]
pub struct Status {
    /// Those that are registered or have replicas.
    pub brokers: BTreeMap<BrokerId, BrokerStatus>,
    pub controller: Option<BrokerId>,
    /// Why no broker should stop yet.
    pub waits: Vec<String>,
}

impl Status {
    /// The Apache Kafka broker to replace next: the controller last, so that it moves only once.
    pub fn next(&self) -> Option<BrokerId> {
        let left = self.brokers.iter().filter(|(_, broker)| broker.program == Some(Program::Kafka));
        let next =
            left.min_by_key(|(id, it)| (!it.needed_by.is_empty(), Some(**id) == self.controller));
        next.map(|(id, _)| *id)
    }

    /// Why that broker should not stop now, or with `None` why none should.
    pub fn objections(&self, id: Option<BrokerId>) -> Vec<String> {
        let mut objections = self.waits.clone();
        if let Some((id, broker)) = id.and_then(|id| self.brokers.get_key_value(&id))
            && !broker.needed_by.is_empty()
        {
            objections.push(format!(
                "without broker {id}, {} would have no leader or fewer than min.insync.replicas in sync",
                listed(&broker.needed_by)
            ));
        }
        objections
    }
}

pub(super) async fn read_tree(
    config: &BrokerConfig,
    address: &ZooKeeperConnect,
) -> Result<Tree, StartError> {
    let security = zooka_zk::Security::of_broker(config);
    let security = security.map_err(|error| zooka_zk::Error::Login(error.0))?;
    let zk = membership::connect(config, address, security).await?;
    let tree = Tree::read(&zk).await;
    zk.close().await;
    Ok(tree?)
}

/// `config` gives the default of `min.insync.replicas`. `None` if ZooKeeper holds no cluster.
pub async fn status(
    config: &BrokerConfig,
    address: &ZooKeeperConnect,
) -> Result<Option<Status>, StartError> {
    let tree = read_tree(config, address).await?;
    let shared = tree.broker_settings.get(&None).cloned().unwrap_or_default();
    let config = config.with_dynamic(Layer::ClusterWide, &shared);
    let registered = |(id, program): (&BrokerId, &Program)| {
        (*id, BrokerStatus { program: Some(*program), ..BrokerStatus::default() })
    };
    let mut brokers: BTreeMap<_, _> = tree.brokers.iter().map(registered).collect();
    let (mut behind, mut moving) = (Vec::new(), Vec::new());
    for (name, (topic, settings)) in &tree.topics {
        let minimum = TopicConfig::new(&config, settings).get(topic_keys::MIN_INSYNC_REPLICAS);
        for (index, assignment) in &topic.partitions {
            let partition = name.partition(*index);
            let state = tree.states.get(&partition).cloned().unwrap_or_default();
            let is_in_sync = |id: &BrokerId| {
                state.leader.is_some() && state.isr.contains(id) && tree.brokers.contains_key(id)
            };
            let in_sync = assignment.replicas.iter().filter(|id| is_in_sync(id)).count();
            for id in &assignment.replicas {
                let broker = brokers.entry(*id).or_default();
                broker.replicas += 1;
                broker.leads += usize::from(state.leader == Some(*id));
                broker.out_of_sync += usize::from(!is_in_sync(id));
                if is_in_sync(id) && in_sync <= minimum.max(1).unsigned_abs() as usize {
                    broker.needed_by.push(partition.clone());
                }
            }
            if assignment.is_moving() {
                moving.push(partition);
            } else if in_sync < assignment.replicas.len() {
                behind.push(partition);
            }
        }
    }
    let controller = tree.controller.map(|controller| controller.broker);
    let away = brokers.iter().filter(|(_, broker)| broker.program.is_none()).map(|(id, _)| id);
    let mut waits = tree.faults.clone();
    waits.extend(controller.is_none().then(|| "there is no controller".to_owned()));
    for (reason, subjects) in [
        ("brokers are away", listed(&Vec::from_iter(away))),
        ("brokers may have lost records", listed(&tree.doubted)),
        ("partitions have replicas out of sync", listed(&behind)),
        ("partitions are being reassigned", listed(&moving)),
    ] {
        waits.extend((!subjects.is_empty()).then(|| format!("{reason}: {subjects}")));
    }
    Ok(tree.cluster_id.is_some().then_some(Status { brokers, controller, waits }))
}
