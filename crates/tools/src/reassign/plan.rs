//! The files of a reassignment.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Deserialize;
use zooka_types::{Assignment, BrokerId, TopicName, TopicPartition};

use crate::files;
use crate::output::joined;

const ANY_DIR: &str = "any";

pub type Replicas = BTreeMap<TopicPartition, Vec<BrokerId>>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub replicas: Replicas,
    /// The replicas that are to be in a certain directory.
    pub dirs: BTreeMap<(BrokerId, TopicPartition), String>,
}

#[derive(Deserialize)]
struct Move {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    log_dirs: Option<Vec<String>>,
}

impl files::Entry for Move {
    const EXAMPLE: &str = r#"{"topic":"t","partition":0,"replicas":[1,2]}"#;

    fn place(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

impl Plan {
    pub fn parse(text: &str) -> Result<Plan> {
        let mut plan = Plan::default();
        for (partition, Move { replicas, log_dirs, .. }) in files::partitions(text)? {
            let replicas: Vec<_> = replicas.into_iter().map(BrokerId).collect();
            ensure!(!replicas.is_empty(), "{partition} has no replica; name at least one broker");
            let distinct = BTreeSet::from_iter(&replicas).len();
            ensure!(distinct == replicas.len(), "{partition} has a broker twice; keep one");
            ensure!(
                log_dirs.as_ref().is_none_or(|dirs| dirs.len() == distinct),
                "{partition} needs one of \"log_dirs\" for each replica; or leave them out"
            );
            for (id, dir) in replicas.iter().zip(log_dirs.into_iter().flatten()) {
                if !dir.eq_ignore_ascii_case(ANY_DIR) {
                    plan.dirs.insert((*id, partition.clone()), dir);
                }
            }
            plan.replicas.insert(partition, replicas);
        }
        Ok(plan)
    }

    pub fn topics(&self) -> Vec<TopicName> {
        let mut topics: Vec<_> = self.replicas.keys().map(|each| each.topic.clone()).collect();
        topics.dedup();
        topics
    }
}

/// The topics of `--topics-to-move-json-file`.
pub fn topics(text: &str) -> Result<Vec<TopicName>> {
    #[derive(Deserialize)]
    struct File {
        topics: Vec<Named>,
    }
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a topic")]
    struct Named {
        topic: String,
    }
    let file: File = files::json(text, r#"{"version":1,"topics":[{"topic":"t"}]}"#)?;
    Ok(file.topics.iter().map(|named| named.topic.trim().parse()).collect::<Result<_, _>>()?)
}

pub fn to_json(replicas: &Replicas) -> String {
    let entries = replicas.iter().map(|(TopicPartition { topic, index }, ids)| {
        let (dirs, ids) = (joined(ids.iter().map(|_| format!("{ANY_DIR:?}"))), joined(ids));
        format!(
            r#"{{"topic":"{topic}","partition":{index},"replicas":[{ids}],"log_dirs":[{dirs}]}}"#
        )
    });
    format!(r#"{{"version":1,"partitions":[{}]}}"#, joined(entries))
}

fn without(ids: &[BrokerId], others: &[BrokerId]) -> Vec<BrokerId> {
    ids.iter().filter(|id| !others.contains(id)).copied().collect()
}

pub fn movement(from: &[BrokerId], to: &[BrokerId]) -> Assignment {
    let removing = without(from, to);
    Assignment { replicas: [to, &removing].concat(), adding: without(to, from), removing }
}

/// Where a move began.
pub fn sources(moves: &Assignment) -> Vec<BrokerId> {
    without(&moves.replicas, &moves.adding)
}

/// Where it will end.
pub fn targets(moves: &Assignment) -> Vec<BrokerId> {
    without(&moves.replicas, &moves.removing)
}

#[test]
fn a_plan_is_read_back_and_a_bad_one_names_its_fault() {
    let replicas =
        Replicas::from([(TopicName::new("t").unwrap().partition(3), [2, 1].map(BrokerId).into())]);
    let text = to_json(&replicas);
    assert_eq!(Plan::parse(&text).unwrap(), Plan { replicas, dirs: BTreeMap::new() });
    let faults = [
        ("[2,1]", "[2,2]", "twice"),
        ("[2,1]", "[2]", "log_dirs"),
        ("replicas", "replica", "missing field `replicas`"),
        (":1,", ":2,", "version 2"),
        (":3", ":-3", "count from 0"),
    ];
    for (sound, bad, cause) in faults {
        let error = Plan::parse(&text.replace(sound, bad)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    crate::damage::feed(text.as_bytes(), |bytes| {
        drop(Plan::parse(&String::from_utf8_lossy(bytes)))
    });
}
