//! The payloads about topics and partitions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use zooka_types::{
    Assignment, BrokerId, ControllerEpoch, LeaderAndIsr, LeaderEpoch, PartitionEpoch, TopicId,
    TopicName, TopicPartition,
};

use crate::payload::{brokers, from_json, numbers, to_json};
use crate::{Node, ParseError, Payload};

/// `/brokers/topics/<topic>`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Topic {
    /// Old tools write none; the controller then adds one.
    pub id: Option<TopicId>,
    pub partitions: BTreeMap<i32, Assignment>,
}

type ReplicaLists = BTreeMap<i32, Vec<i32>>;

#[derive(Serialize, Deserialize)]
struct TopicJson {
    partitions: ReplicaLists,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_id: Option<String>,
    adding_replicas: Option<ReplicaLists>,
    removing_replicas: Option<ReplicaLists>,
    #[serde(skip_deserializing)]
    version: i32,
}

fn replica_list(index: i32, ids: Vec<i32>) -> Result<Vec<BrokerId>, String> {
    if ids.is_empty() {
        Err(format!("partition {index} has no replica"))
    } else if ids.iter().collect::<BTreeSet<_>>().len() < ids.len() {
        Err(format!("partition {index} lists a broker twice"))
    } else {
        brokers(ids)
    }
}

fn partition_index(index: i32) -> Result<i32, String> {
    if index < 0 { Err(format!("the partition number {index} is negative")) } else { Ok(index) }
}

impl Payload for Topic {
    const EXAMPLE: &str = r#"{"version":1,"partitions":{"0":[1,2],"1":[2,1]}}"#;

    fn encode(&self) -> Vec<u8> {
        let lists = |pick: fn(&Assignment) -> &[BrokerId]| {
            let lists = self.partitions.iter().map(|(index, each)| (*index, numbers(pick(each))));
            lists.filter(|(_, ids)| !ids.is_empty()).collect()
        };
        to_json(&TopicJson {
            partitions: lists(|each| &each.replicas),
            topic_id: self.id.map(|id| id.to_string()),
            adding_replicas: Some(lists(|each| &each.adding)),
            removing_replicas: Some(lists(|each| &each.removing)),
            version: 3,
        })
    }

    fn parse(data: &[u8]) -> Result<Topic, String> {
        let mut json: TopicJson = from_json(data)?;
        let id = json.topic_id.map(|text| text.parse::<TopicId>()).transpose();
        let id = id.map_err(|error| error.to_string())?.and_then(|id| TopicId::from_wire(id.0));
        let mut partitions = BTreeMap::new();
        for (index, replicas) in json.partitions {
            let take = |lists: &mut Option<ReplicaLists>| {
                brokers(lists.as_mut().and_then(|lists| lists.remove(&index)).unwrap_or_default())
            };
            let assignment = Assignment {
                replicas: replica_list(index, replicas)?,
                adding: take(&mut json.adding_replicas)?,
                removing: take(&mut json.removing_replicas)?,
            };
            partitions.insert(partition_index(index)?, assignment);
        }
        Ok(Topic { id, partitions })
    }

    fn check_at(&self, path: &str) -> Result<(), String> {
        let name = path.rsplit('/').next().and_then(|name| TopicName::new(name).ok());
        let last_partition = name.zip(self.partitions.keys().next_back());
        last_partition.map_or(Ok(()), |(name, index)| name.partition(*index).check_directory_name())
    }
}

#[derive(Serialize, Deserialize)]
struct StateJson {
    controller_epoch: i32,
    leader: i32,
    #[serde(skip_deserializing)]
    version: i32,
    leader_epoch: i32,
    isr: Vec<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader_recovery_state: Option<i32>,
}

/// A partition's `state`. The partition epoch is not in the data: read with `decode_state`.
impl Payload for LeaderAndIsr {
    const EXAMPLE: &str =
        r#"{"controller_epoch":1,"leader":1,"version":1,"leader_epoch":0,"isr":[1,2]}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&StateJson {
            controller_epoch: self.controller_epoch.0,
            leader: BrokerId::to_wire(self.leader),
            version: 1,
            leader_epoch: self.leader_epoch.0,
            isr: numbers(&self.isr),
            leader_recovery_state: self.recovering.then_some(1),
        })
    }

    fn parse(data: &[u8]) -> Result<LeaderAndIsr, String> {
        let json: StateJson = from_json(data)?;
        Ok(LeaderAndIsr {
            leader: BrokerId::from_wire(json.leader),
            leader_epoch: LeaderEpoch(json.leader_epoch),
            isr: brokers(json.isr)?,
            partition_epoch: PartitionEpoch::default(),
            controller_epoch: ControllerEpoch(json.controller_epoch),
            recovering: json.leader_recovery_state == Some(1),
        })
    }
}

pub fn decode_state(path: &str, node: &Node) -> Result<LeaderAndIsr, ParseError> {
    let state = LeaderAndIsr::decode(path, &node.data)?;
    Ok(LeaderAndIsr { partition_epoch: PartitionEpoch(node.stat.version), ..state })
}

#[derive(Serialize, Deserialize)]
struct ListJson {
    #[serde(skip_deserializing)]
    version: i32,
    partitions: Vec<EntryJson>,
}

#[derive(Serialize, Deserialize)]
struct EntryJson {
    topic: String,
    partition: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<Vec<i32>>,
}

impl EntryJson {
    fn new(partition: &TopicPartition, replicas: Option<Vec<i32>>) -> EntryJson {
        EntryJson { topic: partition.topic.to_string(), partition: partition.index, replicas }
    }

    fn partition(&self) -> Result<TopicPartition, String> {
        let topic = TopicName::new(&self.topic).map_err(|error| error.to_string())?;
        Ok(topic.partition(partition_index(self.partition)?))
    }
}

/// `/admin/preferred_replica_election`, and each child of `/isr_change_notification`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partitions(pub Vec<TopicPartition>);

impl Payload for Partitions {
    const EXAMPLE: &str = r#"{"version":1,"partitions":[{"topic":"t","partition":0}]}"#;

    fn encode(&self) -> Vec<u8> {
        let partitions = self.0.iter().map(|each| EntryJson::new(each, None)).collect();
        to_json(&ListJson { version: 1, partitions })
    }

    fn parse(data: &[u8]) -> Result<Partitions, String> {
        let json: ListJson = from_json(data)?;
        json.partitions.iter().map(EntryJson::partition).collect::<Result<_, _>>().map(Partitions)
    }
}

/// `/admin/reassign_partitions`. The controller judges each replica list, so that a bad one does
/// not hold up the others.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reassignments(pub Vec<(TopicPartition, Vec<BrokerId>)>);

impl Payload for Reassignments {
    const EXAMPLE: &str =
        r#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[1,2]}]}"#;

    fn encode(&self) -> Vec<u8> {
        let entries = self.0.iter().map(|(each, to)| EntryJson::new(each, Some(numbers(to))));
        to_json(&ListJson { version: 1, partitions: entries.collect() })
    }

    fn parse(data: &[u8]) -> Result<Reassignments, String> {
        let entries = from_json::<ListJson>(data)?.partitions.into_iter().map(|entry| {
            let partition = entry.partition()?;
            let ids = entry.replicas.ok_or_else(|| format!("{partition} has no \"replicas\""))?;
            Ok((partition, ids.into_iter().map(BrokerId).collect()))
        });
        entries.collect::<Result<_, String>>().map(Reassignments)
    }
}
