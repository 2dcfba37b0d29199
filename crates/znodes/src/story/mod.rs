//! The cluster's story: readings of znodes go in, and what must have happened comes out.

mod happening;

use std::collections::{BTreeMap, BTreeSet};

pub use happening::Happening;
use zooka_types::{BrokerId, LeaderAndIsr, TopicName, TopicPartition};

use crate::paths::{self, BROKER_IDS, CONFIG_CHANGES, CONTROLLER, DELETE_TOPICS, TOPICS};
use crate::{ConfigChange, Controller, Node, Payload, Registration, Topic};

const LISTS: [&str; 4] = [BROKER_IDS, TOPICS, DELETE_TOPICS, CONFIG_CHANGES];

/// What to read of a znode, and to read again whenever it changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Children,
    Data,
}

/// A znode that was deleted and created again between two readings shows by its `czxid`.
#[derive(Default)]
pub struct Story {
    /// The children of each of `LISTS`.
    listed: BTreeMap<String, BTreeSet<String>>,
    brokers: BTreeMap<BrokerId, i64>,
    controller: Option<(BrokerId, i64)>,
    topics: BTreeMap<TopicName, KnownTopic>,
    happenings: Vec<Happening>,
    new_paths: Vec<String>,
}

struct KnownTopic {
    czxid: i64,
    topic: Topic,
    states: BTreeMap<i32, LeaderAndIsr>,
}

fn state_of(path: &str) -> Option<TopicPartition> {
    let rest = path.strip_prefix(TOPICS)?.strip_prefix('/')?.strip_suffix("/state")?;
    let (topic, index) = rest.split_once("/partitions/")?;
    Some(TopicName::new(topic).ok()?.partition(index.parse().ok()?))
}

fn without(all: &[BrokerId], some: &[BrokerId]) -> Vec<BrokerId> {
    all.iter().copied().filter(|id| !some.contains(id)).collect()
}

impl Story {
    pub fn interest(path: &str) -> Interest {
        if LISTS.contains(&path) { Interest::Children } else { Interest::Data }
    }

    /// Every znode that the story follows.
    pub fn paths(&self) -> Vec<String> {
        let fixed = LISTS.into_iter().chain([CONTROLLER]).map(str::to_owned);
        let lists =
            self.listed.iter().filter(|(list, _)| [BROKER_IDS, TOPICS].contains(&&list[..]));
        let listed = lists.flat_map(|(list, names)| names.iter().map(|n| paths::child(list, n)));
        let states = self.topics.iter().flat_map(|(name, known)| {
            known.topic.partitions.keys().map(|index| paths::state(&name.partition(*index)))
        });
        fixed.chain(listed).chain(states).collect()
    }

    /// Whether this missing znode needs a watch, since no list would tell of its creation.
    pub fn awaits(&self, path: &str) -> bool {
        path == CONTROLLER || state_of(path).is_some_and(|of| self.topics.contains_key(&of.topic))
    }

    /// The znodes to follow from now on.
    pub fn take_new_paths(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_paths)
    }

    pub fn take_happenings(&mut self) -> Vec<Happening> {
        std::mem::take(&mut self.happenings)
    }

    pub fn summary(&self) -> Happening {
        Happening::Found {
            brokers: self.brokers.keys().copied().collect(),
            controller: self.controller.map(|(id, _)| id),
            topics: self.topics.len(),
        }
    }

    pub fn saw_children(&mut self, path: &str, names: Vec<String>) {
        let names = BTreeSet::from_iter(names);
        let before = self.listed.remove(path).unwrap_or_default();
        for name in names.difference(&before) {
            if path == DELETE_TOPICS {
                self.happenings.extend(TopicName::new(name).map(Happening::DeletionRequested));
            } else {
                self.new_paths.push(paths::child(path, name));
            }
        }
        self.listed.insert(path.to_owned(), names);
    }

    /// `None` if the znode does not exist.
    pub fn saw_data(&mut self, path: &str, node: Option<&Node>) {
        let Some((parent, name)) = path.rsplit_once('/') else { return };
        // Should it come back before the next listing, it is new there.
        if let (None, Some(names)) = (node, self.listed.get_mut(parent)) {
            names.remove(name);
        }
        if path == CONTROLLER {
            self.saw_controller(node);
        } else if let (BROKER_IDS, Some(id)) = (parent, paths::broker_id(name)) {
            self.saw_broker(path, id, node);
        } else if let (TOPICS, Ok(topic)) = (parent, TopicName::new(name)) {
            self.saw_topic(path, topic, node);
        } else if let Some(partition) = state_of(path) {
            self.saw_state(path, partition, node);
        } else if parent == CONFIG_CHANGES {
            let change = self.decode::<ConfigChange>(path, node);
            self.happenings.extend(change.map(|change| Happening::SettingsChanged(change.0)));
        }
    }

    fn decode<P: Payload>(&mut self, path: &str, node: Option<&Node>) -> Option<P> {
        let decoded = P::decode(path, &node?.data);
        decoded.map_err(|error| self.happenings.push(Happening::Unreadable(error))).ok()
    }

    fn saw_controller(&mut self, node: Option<&Node>) {
        let found = self.decode::<Controller>(CONTROLLER, node).zip(node);
        let now = found.map(|(controller, node)| (controller.broker, node.stat.czxid));
        let before = std::mem::replace(&mut self.controller, now);
        if before != now {
            self.happenings.extend(before.map(|(id, _)| Happening::ControllerLost(id)));
            self.happenings.extend(now.map(|(id, _)| Happening::ControllerElected(id)));
        }
    }

    fn saw_broker(&mut self, path: &str, broker: BrokerId, node: Option<&Node>) {
        let czxid = node.map(|node| node.stat.czxid);
        if self.brokers.get(&broker).copied() == czxid {
            return;
        }
        self.happenings.extend(self.brokers.remove(&broker).map(|_| Happening::BrokerLeft(broker)));
        if let Some((found, czxid)) = self.decode::<Registration>(path, node).zip(czxid) {
            self.brokers.insert(broker, czxid);
            self.happenings.push(Happening::BrokerJoined { broker, endpoints: found.endpoints });
        }
    }

    fn saw_topic(&mut self, path: &str, name: TopicName, node: Option<&Node>) {
        let czxid = node.map(|node| node.stat.czxid);
        if self.topics.get(&name).is_some_and(|known| Some(known.czxid) != czxid) {
            self.topics.remove(&name);
            self.happenings.push(Happening::TopicDeleted(name.clone()));
        }
        let Some((topic, czxid)) = self.decode::<Topic>(path, node).zip(czxid) else { return };
        let new = || KnownTopic { czxid, topic: Topic::default(), states: BTreeMap::new() };
        let known = self.topics.entry(name.clone()).or_insert_with(new);
        let before = std::mem::replace(&mut known.topic, topic).partitions;
        let partitions = known.topic.partitions.len();
        if before.is_empty() {
            self.happenings.push(Happening::TopicCreated { topic: name.clone(), partitions });
        } else if partitions > before.len() {
            self.happenings.push(Happening::TopicGrew { topic: name.clone(), partitions });
        }
        for (index, now) in &known.topic.partitions {
            let partition = name.partition(*index);
            match before.get(index) {
                None => self.new_paths.push(paths::state(&partition)),
                Some(before) if before == now => {}
                Some(_) if now.is_moving() => {
                    let target = without(&now.replicas, &now.removing);
                    self.happenings.push(Happening::ReassignmentBegan { partition, target });
                }
                Some(_) => {
                    let replicas = now.replicas.clone();
                    self.happenings.push(Happening::ReassignmentEnded { partition, replicas });
                }
            }
        }
    }

    fn saw_state(&mut self, path: &str, partition: TopicPartition, node: Option<&Node>) {
        let Some(now) = self.decode::<LeaderAndIsr>(path, node) else { return };
        let Some(known) = self.topics.get_mut(&partition.topic) else { return };
        let before = known.states.insert(partition.index, now.clone());
        let from = before.as_ref().and_then(|before| before.leader);
        let named = || partition.clone();
        match now.leader {
            _ if now.leader == from => {}
            None => self.happenings.push(Happening::PartitionOffline(named())),
            Some(to) => {
                let (partition, epoch) = (named(), now.leader_epoch);
                self.happenings.push(Happening::LeaderMoved { partition, from, to, epoch });
            }
        }
        let Some(before) = before else { return };
        let (left, joined) = (without(&before.isr, &now.isr), without(&now.isr, &before.isr));
        if !left.is_empty() {
            let (partition, isr) = (named(), now.isr.clone());
            self.happenings.push(Happening::IsrShrank { partition, left, isr });
        }
        if !joined.is_empty() {
            self.happenings.push(Happening::IsrGrew { partition, joined, isr: now.isr });
        }
    }
}

#[test]
fn readings_become_sentences() {
    let mut story = Story::default();
    let mut tell = |path: &str, czxid, data: &str| {
        let node = Node { data: data.into(), stat: crate::Stat { czxid, ..Default::default() } };
        story.saw_data(path, Some(&node).filter(|_| czxid > 0));
        story.take_happenings().iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    };
    let (topic, path) = ("/brokers/topics/t", "/brokers/topics/t/partitions/0/state");
    let state = |leader: i32, isr: &str| {
        format!(r#"{{"controller_epoch":1,"leader":{leader},"leader_epoch":3,"isr":[{isr}]}}"#)
    };
    let settled = r#"{"partitions":{"0":[1,2]}}"#;
    let moving =
        r#"{"partitions":{"0":[3,2,1]},"adding_replicas":{"0":[3]},"removing_replicas":{"0":[1]}}"#;
    assert_eq!(tell(topic, 1, settled), "topic t was created, with 1 partition");
    assert_eq!(tell(topic, 1, settled), "");
    assert_eq!(tell(path, 2, &state(1, "1,2")), "t-0: broker 1 leads, in leader epoch 3");
    assert_eq!(
        tell(path, 2, &state(2, "2")),
        "t-0: the leader moved from broker 1 to 2, in leader epoch 3; \
         t-0: the ISR shrank to 2, without 1"
    );
    assert_eq!(tell(path, 2, &state(-1, "2")), "t-0: offline, with no leader");
    assert_eq!(tell(topic, 1, moving), "t-0: a move to brokers 3,2 began");
    assert_eq!(tell(topic, 1, settled), "t-0: the replicas are now on brokers 1,2");
    assert_eq!(
        tell(topic, 9, settled),
        "topic t was deleted; topic t was created, with 1 partition"
    );
    let broker = r#"{"endpoints":["PLAINTEXT://h:1"]}"#;
    assert_eq!(tell("/brokers/ids/1", 3, broker), "broker 1 joined, at PLAINTEXT://h:1");
    assert_eq!(
        tell("/brokers/ids/1", 4, broker),
        "broker 1 left; broker 1 joined, at PLAINTEXT://h:1"
    );
    assert_eq!(tell("/brokers/ids/1", 0, ""), "broker 1 left");
}
