//! The controller's orders to replicas: take a role, stop, or be deleted.
//!
//! Callers hold `Broker::obey`'s guard.

use std::sync::Arc;

use zooka_types::{ErrorCode, LeaderEpoch, Offset, PartitionRole, Timestamp, TopicPartition};

use super::Partition;
use crate::Broker;
use crate::broker::{blocking, now};
use crate::settings::{Topics, retry_until_success};

type Outcome = Result<(), ErrorCode>;

pub(crate) struct Stop {
    pub partition: TopicPartition,
    /// `None` passes whatever the replica's epoch is.
    pub epoch: Option<LeaderEpoch>,
    pub delete: bool,
}

pub(crate) async fn assume_roles(broker: &Arc<Broker>, roles: Vec<PartitionRole>) -> Vec<Outcome> {
    let _turn = broker.settings.turn().await;
    // A new topic's settings are written with no notice, so they are read for each new log.
    let new_logs = || roles.iter().filter(|role| find(broker, role).is_none());
    let topics = retry_until_success(|| {
        let names: Vec<_> = new_logs().map(|role| role.partition.topic.clone()).collect();
        broker.settings.read_topics(&broker.zk, names)
    })
    .await;
    let broker = broker.clone();
    blocking(move || roles.iter().map(|role| assume(&broker, role, &topics)).collect()).await
}

/// The replica that `role` is for. A log that a deleted topic of that name left behind is not it.
fn find(broker: &Broker, role: &PartitionRole) -> Option<Arc<Partition>> {
    let partition = broker.replicas.get(&role.partition.topic, role.partition.index)?;
    let is_left_behind = partition.inspect(|replica| Ok(replica.is_left_behind(role)));
    (is_left_behind != Ok(true)).then_some(partition)
}

fn assume(broker: &Arc<Broker>, role: &PartitionRole, topics: &Topics) -> Outcome {
    let partition = match find(broker, role) {
        Some(partition) => partition,
        None => create(broker, role, topics)?,
    };
    let followed = partition.followed();
    match partition.update(|replica| replica.assume(role, now())) {
        Ok(()) => {}
        Err(error) if error.code == ErrorCode::StaleControllerEpoch => return Err(error.code),
        Err(error) if error.code == ErrorCode::InconsistentTopicId => {
            let stored = partition.inspect(|replica| Ok(replica.log.topic_id())).ok().flatten();
            tracing::error!(
                "{} is not served: its log has the topic id {}, and ZooKeeper another. If it is the \
                 same topic, write that id as topic_id in /brokers/topics/{} and restart the broker",
                partition.id,
                stored.map(|id| id.to_string()).unwrap_or_default(),
                partition.id.topic
            );
            return Err(error.code);
        }
        Err(error) => {
            tracing::error!("{} cannot take its role: {error}", partition.id);
            return Err(error.code);
        }
    }
    tracing::debug!("{} is now {:?}", partition.id, role.state);
    broker.replicas.fetchers.reassign(broker, &partition, followed);
    reassign_coordinators(broker, &partition);
    Ok(())
}

fn create(
    broker: &Arc<Broker>,
    role: &PartitionRole,
    topics: &Topics,
) -> Result<Arc<Partition>, ErrorCode> {
    let id = &role.partition;
    let settings = topics.get(&id.topic).filter(|_| role.assignment.replicas.contains(&broker.id));
    let settings = settings.ok_or(ErrorCode::UnknownTopicOrPartition)?;
    // An Apache Kafka controller passes such a partition on, and `mkdir` would fail the disk.
    if let Err(cause) = id.check_directory_name() {
        tracing::error!("{id} is not created: {cause}");
        return Err(ErrorCode::InvalidTopicException);
    }
    if let Some(stray) = broker.replicas.get(&id.topic, id.index) {
        broker.replicas.remove(id);
        broker.storage.moves.call_off(id);
        let followed = stray.followed();
        if let Some(replica) = stray.retire(ErrorCode::NotLeaderOrFollower) {
            broker.replicas.fetchers.reassign(broker, &stray, followed);
            reassign_coordinators(broker, &stray);
            let moved = stray.dir().logs.set_aside(replica.log);
            let path = moved.map_err(|error| stray.dir().report(&error).code)?;
            tracing::warn!("{id} held an earlier topic of that name, now in {}", path.display());
        }
    }
    // The log may be on the failed disk, and an empty one must not take its place.
    if !role.is_new && broker.storage.has_offline_dirs() {
        return Err(ErrorCode::KafkaStorageError);
    }
    let dir = broker.storage.dir_for_new(id).ok_or(ErrorCode::KafkaStorageError)?;
    let log = dir.logs.create(id.clone(), role.topic_id, settings.log.clone(), Timestamp::now());
    let log = log.map_err(|error| dir.report(&error).code)?;
    let partition = Partition::new(broker, dir.clone(), log, Offset(0), settings.clone());
    broker.replicas.insert(partition.clone());
    // A checkpoint that is under way may still give it the mark of a deleted log of that name.
    dir.note_advance();
    Ok(partition)
}

pub(crate) async fn stop_replicas(broker: &Arc<Broker>, stops: Vec<Stop>) -> Vec<Outcome> {
    let broker = broker.clone();
    blocking(move || stops.iter().map(|order| stop(&broker, order)).collect()).await
}

fn stop(broker: &Arc<Broker>, order: &Stop) -> Outcome {
    let Some(partition) = broker.replicas.get(&order.partition.topic, order.partition.index) else {
        let may_be_on_failed_disk = order.delete && broker.storage.has_offline_dirs();
        return if may_be_on_failed_disk { Err(ErrorCode::KafkaStorageError) } else { Ok(()) };
    };
    let followed = partition.followed();
    partition.update(|replica| Ok(replica.stop(order.epoch)?)).map_err(|error| error.code)?;
    broker.replicas.fetchers.reassign(broker, &partition, followed);
    reassign_coordinators(broker, &partition);
    if order.delete {
        broker.replicas.remove(&partition.id);
        broker.storage.moves.call_off(&partition.id);
        if let Some(replica) = partition.retire(ErrorCode::NotLeaderOrFollower) {
            crate::storage::delete_replica(&partition, replica.log)?;
        }
    }
    Ok(())
}

/// They stay known, so that the controller and clients hear of the storage error.
pub(crate) fn take_failed_offline(broker: &Arc<Broker>) {
    for partition in broker.replicas.all().filter(|partition| partition.dir().is_failed()) {
        let followed = partition.followed();
        if partition.retire(ErrorCode::KafkaStorageError).is_some() {
            broker.replicas.fetchers.reassign(broker, &partition, followed);
            reassign_coordinators(broker, &partition);
        }
    }
}

fn reassign_coordinators(broker: &Arc<Broker>, partition: &Arc<Partition>) {
    broker.groups.reassign(broker, partition);
    broker.transactions.coordinator.reassign(broker, partition);
}
