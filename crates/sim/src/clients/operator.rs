//! Creates the topics, and then does to them what operators do, by znode or by request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use zooka_controller::{Election, Request as Petition};
use zooka_replication::Acks;
use zooka_types::{Assignment, Time, TopicName};
use zooka_znodes::{Config, Op, Partitions, Payload, Reassignments, Topic, paths};

use super::{Client, Committer, Producer, Transactor};
use crate::Count;
use crate::env::Env;
use crate::ledger::Account;
use crate::message::{LogId, Node, Request};
use crate::plan::{TRANSACTED, TopicPlan};
use crate::zookeeper::Server;

const LONGEST_GAP: Duration = Duration::from_millis(3000);
const CREATION_RETRY: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Reassign,
    CancelReassignment,
    ElectPreferred,
    /// The topic is created again once it is gone.
    Delete,
}

impl Action {
    pub const ALL: &[Action] =
        &[Action::Reassign, Action::CancelReassignment, Action::ElectPreferred, Action::Delete];
}

pub struct Operator {
    /// The partitions that are in use.
    pub logs: Vec<LogId>,
    /// The topics that have yet to be created, or created again.
    pub missing: BTreeSet<TopicName>,
    /// A client keeps its place after its topic has been deleted.
    pub clients: Vec<Option<Box<dyn Client>>>,
    next_action: Time,
}

impl Operator {
    pub fn new(env: &Env) -> Operator {
        let missing = env.plan.topics.iter().map(|topic| topic.name.clone()).collect();
        Operator { logs: Vec::new(), missing, clients: Vec::new(), next_action: Time(1000) }
    }

    pub fn poll(&mut self, zookeeper: &mut Server, env: &mut Env) {
        let plan = env.plan.clone();
        for topic in &plan.topics {
            // A first registration raises no doubt only in a cluster that has no topics.
            if self.missing.contains(&topic.name) && env.is_due(Time(300)) {
                self.create(topic, zookeeper, env);
                env.after(CREATION_RETRY);
            }
        }
        if !env.is_healed() && env.is_due(self.next_action) {
            self.next_action = env.within(LONGEST_GAP);
            let action = env.dice.pick(&plan.actions);
            self.act(action, zookeeper, env);
        }
    }

    fn create(&mut self, topic: &TopicPlan, zookeeper: &mut Server, env: &mut Env) {
        let (name, topic_id) = (&topic.name, env.dice.uuid());
        let is_early = **name == *TopicName::TRANSACTION_STATE && self.missing.contains(TRANSACTED);
        if is_early || zookeeper.topic(name).is_some() {
            return;
        }
        let place = |index| {
            (index, Assignment::settled(env.dice.several(&env.plan.brokers, topic.replicas)))
        };
        let znode =
            Topic { id: Some(topic_id), partitions: (0..topic.partitions).map(place).collect() };
        let unclean = (
            "unclean.leader.election.enable".to_owned(),
            topic.policy.unclean_election.to_string(),
        );
        let min_isr = ("min.insync.replicas".to_owned(), topic.policy.min_isr.to_string());
        let config = Config(BTreeMap::from([unclean, min_isr]));
        let config = Op::create(paths::topic_config(name), config.encode());
        if !zookeeper.write(vec![config, Op::create(paths::topic(name), znode.encode())], env) {
            return;
        }
        self.missing.remove(name);
        for (index, assignment) in znode.partitions {
            let log = LogId { topic_id, partition: name.partition(index) };
            env.ledger.0.insert(log.clone(), Account::new(log.clone(), assignment.replicas, topic));
            if **name == *TopicName::TRANSACTION_STATE {
                let logs = self
                    .logs
                    .iter()
                    .filter(|log| *log.partition.topic == *TRANSACTED)
                    .cloned()
                    .collect();
                self.clients.push(Some(Box::new(Transactor::new(log.clone(), logs, env))));
            } else if name.is_internal() {
                self.clients.push(Some(Box::new(Committer::new(log.clone(), env))));
            } else {
                self.clients.push(Some(Box::new(Producer::new(log.clone(), Acks::All, env))));
                if env.dice.percent(30) {
                    env.ledger.account(&log).has_acks_one_writes = true;
                    self.clients.push(Some(Box::new(Producer::new(
                        log.clone(),
                        Acks::Leader,
                        env,
                    ))));
                }
            }
            self.logs.push(log);
        }
    }

    fn act(&mut self, action: Action, zookeeper: &mut Server, env: &mut Env) {
        if self.logs.is_empty() {
            return;
        }
        let partition = env.dice.pick(&self.logs).partition;
        let controller = zookeeper.controller().map(Node::Broker);
        let by_request = controller.filter(|_| env.dice.percent(50));
        let ask = |to, petition, env: &mut Env| {
            env.call(to, Request::Controller(petition));
        };
        match action {
            Action::Reassign => {
                env.count(Count::Reassignment);
                let target =
                    env.dice.several(&env.plan.brokers, env.plan.topic(&partition.topic).replicas);
                if let Some(to) = by_request {
                    return ask(to, Petition::Reassign([(partition, Some(target))].into()), env);
                }
                let data = Reassignments(vec![(partition, target)]).encode();
                zookeeper.write(vec![Op::create(paths::REASSIGN_PARTITIONS, data)], env);
            }
            Action::CancelReassignment => {
                let petition = Petition::Reassign([(partition, None)].into());
                controller.into_iter().for_each(|to| ask(to, petition.clone(), env));
            }
            Action::ElectPreferred => {
                if let Some(to) = by_request {
                    return ask(
                        to,
                        Petition::Elect { election: Election::Preferred, partitions: None },
                        env,
                    );
                }
                let data = Partitions(vec![partition]).encode();
                zookeeper.write(vec![Op::create(paths::PREFERRED_ELECTION, data)], env);
            }
            Action::Delete => self.delete(partition.topic, zookeeper, env),
        }
    }

    fn delete(&mut self, name: TopicName, zookeeper: &mut Server, env: &mut Env) {
        if name.is_internal()
            || *name == *TRANSACTED
            || !zookeeper.write(vec![Op::create_empty(paths::delete_topic(&name))], env)
        {
            return;
        }
        env.count(Count::Deletion);
        for log in self.logs.extract_if(.., |log| log.partition.topic == name) {
            env.ledger.account(&log).is_forfeit = true;
        }
        for client in &mut self.clients {
            client.take_if(|client| client.log().partition.topic == name);
        }
        self.missing.insert(name);
        env.after(CREATION_RETRY);
    }
}
