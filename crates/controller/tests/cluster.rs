//! Controllers on the keeper's tree, among model brokers. Each `step` does one thing, so a test can
//! interfere between any two.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use zooka_controller::*;
use zooka_types::*;
use zooka_znodes::{Doubt, DoubtReason, Op, Payload, Registration, Topic, ZkError, paths};

use crate::tree::Tree;

/// What outlives a broker's process.
#[derive(Default)]
pub struct Disk {
    /// The leader epoch of each record.
    pub logs: BTreeMap<TopicPartition, Vec<LeaderEpoch>>,
    pub broken: BTreeSet<TopicPartition>,
}

pub struct Broker {
    session: SessionId,
    pub epoch: BrokerEpoch,
    controller: Option<Controller>,
    pub is_controller: bool,
    /// Its controller's requests to ZooKeeper, and the events on their way to it.
    calls: VecDeque<(u64, zooka_znodes::Request)>,
    inbox: VecDeque<Event>,
    pub is_deaf: bool,
    pub is_java: bool,
    newest_controller: ControllerEpoch,
    pub roles: BTreeMap<TopicPartition, PartitionRole>,
    pub metadata: BTreeMap<TopicPartition, PartitionMetadata>,
    known_brokers: Vec<BrokerId>,
}

pub enum Happening {
    Wrote(Vec<Op>),
    Obeyed(BrokerId, Command),
    Other(BrokerId, Effect),
}

#[derive(Clone, Copy, PartialEq)]
pub enum WriteFault {
    LoseReply,
    LoseRequest,
    Refuse,
}

/// What can happen next.
#[derive(Clone, Copy)]
pub enum Step {
    Call(BrokerId),
    Event(BrokerId),
    Delivery(usize),
}

pub struct Cluster {
    pub tree: Tree,
    pub now: Time,
    pub settings: Settings,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub disks: BTreeMap<BrokerId, Disk>,
    deliveries: Vec<(BrokerId, SessionId, Delivery)>,
    /// `Refuse` lasts; the others hit the next write only.
    pub write_fault: Option<WriteFault>,
    pub happenings: Vec<Happening>,
    pub reads: usize,
    tickets: u64,
}

impl Cluster {
    pub fn new() -> Cluster {
        Cluster {
            tree: Tree::new(),
            now: Time(0),
            settings: Settings {
                broker: BrokerId(0),
                listener: ListenerName::new("PLAINTEXT"),
                delete_topics: true,
                unclean_election: false,
                min_isr: 1,
                marks_recovery: true,
                balance: None,
                replace_after: None,
            },
            brokers: BTreeMap::new(),
            disks: BTreeMap::new(),
            deliveries: Vec::new(),
            write_fault: None,
            happenings: Vec::new(),
            reads: 0,
            tickets: 0,
        }
    }

    /// Restarts it if it runs.
    pub fn start(&mut self, id: BrokerId, stands: bool, in_doubt: bool, rack: Option<&str>) {
        self.kill(id);
        let session = self.tree.open_session();
        let address = HostPort { host: format!("b{id}"), port: 9092 };
        let (listener, protocol) = (self.settings.listener.clone(), SecurityProtocol::Plaintext);
        let endpoints = vec![Endpoint { listener, protocol, address }];
        let rack = rack.map(String::from);
        let registration = Registration { endpoints, rack, timestamp: Timestamp(0) };
        let mut ops = vec![Op::ephemeral(paths::broker(id), registration.encode())];
        let doubt = Doubt { reason: DoubtReason::Reboot }.encode();
        ops.extend(in_doubt.then(|| self.tree.put(&paths::doubt(id), doubt)));
        self.tree.call(session, &zooka_znodes::Request::Multi(ops)).unwrap();
        let settings = Settings { broker: id, ..self.settings.clone() };
        let (clock, random) = ((self.now, Timestamp(0)), (session.0 as u128) << 64);
        let broker = Broker {
            session,
            epoch: BrokerEpoch(self.tree.get(&paths::broker(id)).unwrap().stat.czxid),
            controller: stands.then(|| Controller::new(settings, session, clock, random)),
            is_controller: false,
            calls: VecDeque::new(),
            inbox: VecDeque::new(),
            is_deaf: false,
            is_java: false,
            newest_controller: ControllerEpoch(0),
            roles: BTreeMap::new(),
            metadata: BTreeMap::new(),
            known_brokers: Vec::new(),
        };
        self.brokers.insert(id, broker);
        self.disks.entry(id).or_default();
    }

    pub fn kill(&mut self, id: BrokerId) {
        if let Some(broker) = self.brokers.remove(&id) {
            self.tree.close_session(broker.session);
        }
    }

    pub fn create_topic(&mut self, name: &str, replicas: Vec<Vec<BrokerId>>) {
        let partitions = (0..).zip(replicas.into_iter().map(Assignment::settled)).collect();
        let id = TopicId::from_random(std::array::from_fn(|at| name.as_bytes()[at % name.len()]));
        let path = paths::topic(&name.parse().unwrap());
        let op = self.tree.put(&path, Topic { id: Some(id), partitions }.encode());
        self.tree.write(vec![op]);
    }

    /// To the controller, or to `broker`.
    pub fn tell(&mut self, broker: Option<BrokerId>, event: Event) {
        let is_meant =
            |id: &BrokerId, each: &Broker| broker.map_or(each.is_controller, |b| b == *id);
        if let Some((_, to)) = self.brokers.iter_mut().find(|(id, each)| is_meant(id, each)) {
            to.inbox.push_back(event);
        }
    }

    pub fn ask(&mut self, broker: Option<BrokerId>, request: Request) {
        self.tickets += 1;
        self.tell(broker, Event::Request { ticket: self.tickets, request });
    }

    /// What `leader` would send for this ISR, from the role that it holds.
    pub fn proposal(
        &self,
        leader: BrokerId,
        key: &TopicPartition,
        isr: &[BrokerId],
    ) -> IsrProposal {
        let role = &self.brokers[&leader].roles[key];
        let heard = self.brokers[&leader].metadata.get(key).map(|each| &each.state);
        let heard = heard.filter(|state| state.leader_epoch == role.state.leader_epoch);
        IsrProposal {
            partition: key.clone(),
            topic_id: role.topic_id,
            leader_epoch: role.state.leader_epoch,
            partition_epoch: heard.unwrap_or(&role.state).partition_epoch,
            isr: isr.iter().map(|id| (*id, self.brokers.get(id).map(|each| each.epoch))).collect(),
            recovering: false,
        }
    }

    pub fn propose(&mut self, broker: BrokerId, proposal: IsrProposal) {
        let epoch = Some(self.brokers[&broker].epoch);
        let proposals = vec![proposal];
        self.ask(None, Request::AlterPartition { broker, epoch, proposals, is_irrevocable: false });
    }

    pub fn state(&mut self, key: &TopicPartition) -> Option<LeaderAndIsr> {
        zooka_znodes::decode_state("", &self.tree.get(&paths::state(key))?).ok()
    }

    pub fn steps(&mut self) -> Vec<Step> {
        self.route_watches();
        let mut steps = Vec::new();
        for (id, broker) in &mut self.brokers {
            let Some(controller) = &broker.controller else { continue };
            if broker.inbox.is_empty() && controller.deadline().is_some_and(|at| at <= self.now) {
                broker.inbox.push_back(Event::Tick);
            }
            steps.extend(broker.inbox.front().map(|_| Step::Event(*id)));
            steps.extend(broker.calls.front().map(|_| Step::Call(*id)));
        }
        let is_heard = |to| self.brokers.get(to).is_none_or(|broker| !broker.is_deaf);
        let heard = self.deliveries.iter().enumerate().filter(|(_, (.., d))| is_heard(&d.to));
        steps.extend(heard.map(|(at, _)| Step::Delivery(at)));
        steps
    }

    fn route_watches(&mut self) {
        for (session, event) in self.tree.take_watches() {
            if let Some(broker) = self.brokers.values_mut().find(|each| each.session == session) {
                broker.inbox.push_back(Event::Watch(event));
            }
        }
    }

    pub fn run(&mut self) {
        for _ in 0..2_000_000 {
            let Some(step) = self.steps().first().copied() else { return };
            self.take(step);
        }
        panic!("the controller never comes to rest");
    }

    pub fn advance(&mut self, span: Duration) {
        let until = self.now + span;
        loop {
            self.run();
            let controllers = self.brokers.values().filter_map(|each| each.controller.as_ref());
            match controllers.filter_map(Controller::deadline).min().filter(|at| *at <= until) {
                Some(deadline) => self.now = deadline,
                None => break self.now = until,
            }
        }
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Call(id) => self.call(id),
            Step::Event(id) => self.hand_event(id),
            Step::Delivery(at) => {
                let (sender, session, delivery) = self.deliveries.remove(at);
                let (tag, from, answer) = (delivery.tag, delivery.to, self.obey(&delivery));
                if let Some(sender) = self.brokers.get_mut(&sender).filter(|b| b.session == session)
                {
                    sender.inbox.push_back(Event::Answered { tag, from, answer });
                }
            }
        }
    }

    fn call(&mut self, id: BrokerId) {
        let broker = self.brokers.get_mut(&id).unwrap();
        let (session, (tag, request)) = (broker.session, broker.calls.pop_front().unwrap());
        let is_write = matches!(request, zooka_znodes::Request::Multi(_));
        let fault = self.write_fault.filter(|_| is_write);
        self.write_fault.take_if(|fault| is_write && *fault != WriteFault::Refuse);
        self.reads += usize::from(!is_write);
        let mut outcome = match fault {
            Some(WriteFault::LoseRequest) => Err(ZkError::ConnectionLoss.into()),
            Some(WriteFault::Refuse) => Err(ZkError::Other(-119).into()),
            _ => self.tree.call(session, &request),
        };
        if let (zooka_znodes::Request::Multi(ops), Ok(_)) = (request, &outcome) {
            self.happenings.push(Happening::Wrote(ops));
        }
        if fault == Some(WriteFault::LoseReply) {
            outcome = Err(ZkError::ConnectionLoss.into());
        }
        self.route_watches();
        self.brokers.get_mut(&id).unwrap().inbox.push_back(Event::ZooKeeper { tag, outcome });
    }

    fn hand_event(&mut self, id: BrokerId) {
        let broker = self.brokers.get_mut(&id).unwrap();
        let event = broker.inbox.pop_front().unwrap();
        for effect in broker.controller.as_mut().unwrap().step(event, self.now) {
            match effect {
                Effect::ZooKeeper { tag, request } => broker.calls.push_back((tag, request)),
                Effect::Send(delivery) => self.deliveries.push((id, broker.session, delivery)),
                effect => {
                    broker.is_controller |= matches!(effect, Effect::Elected(_));
                    broker.is_controller &= !matches!(effect, Effect::Resigned);
                    self.happenings.push(Happening::Other(id, effect));
                }
            }
        }
    }

    fn obey(&mut self, delivery: &Delivery) -> Answer {
        let Some(broker) = self.brokers.get_mut(&delivery.to).filter(|broker| {
            broker.epoch == delivery.broker_epoch
                && broker.newest_controller <= delivery.controller_epoch
        }) else {
            return Answer::Failed("it is gone or knows better".into());
        };
        broker.newest_controller = delivery.controller_epoch;
        let disk = self.disks.get_mut(&delivery.to).unwrap();
        self.happenings.push(Happening::Obeyed(delivery.to, Command::clone(&delivery.command)));
        let mut errors = Vec::new();
        match &*delivery.command {
            Command::LeaderAndIsr { roles, .. } => {
                for role in roles {
                    let (key, epoch) = (role.partition.clone(), role.state.leader_epoch);
                    let leader = role.state.leader;
                    assert!(leader.is_none_or(|leader| broker.known_brokers.contains(&leader)));
                    if disk.broken.contains(&key) {
                        errors.push((key, ErrorCode::KafkaStorageError));
                    } else if broker.roles.get(&key).is_some_and(|r| r.state.leader_epoch >= epoch)
                    {
                        errors.push((key, ErrorCode::StaleControllerEpoch));
                    } else {
                        disk.logs.entry(key.clone()).or_default();
                        broker.roles.insert(key, role.clone());
                    }
                }
            }
            Command::UpdateMetadata { brokers, partitions } => {
                broker.known_brokers = brokers.iter().map(|each| each.id).collect();
                for each in partitions {
                    match each.deleted {
                        true => broker.metadata.remove(&each.partition),
                        false => broker.metadata.insert(each.partition.clone(), (**each).clone()),
                    };
                }
            }
            Command::StopReplica(stops) => {
                for Stop { partition, fate, .. } in stops {
                    broker.roles.remove(partition);
                    if disk.broken.contains(partition) {
                        errors.push((partition.clone(), ErrorCode::KafkaStorageError));
                    } else if *fate != Fate::Keep {
                        disk.logs.remove(partition);
                    }
                }
            }
            Command::LogEnds(asked) => {
                let end = |(key, leaderless_at): &(TopicPartition, LeaderEpoch)| {
                    let end = disk.logs.get(key).map(|log| LogEnd {
                        epoch: broker.is_java.then_some(*leaderless_at).or(log.last().copied()),
                        offset: Offset(log.len() as i64),
                    });
                    (key.clone(), end.ok_or(ErrorCode::UnknownTopicOrPartition))
                };
                return Answer::LogEnds(asked.iter().map(end).collect());
            }
        }
        Answer::Done(errors)
    }

    /// At rest, every broker knows the live brokers, and of each partition what the tree holds.
    pub fn check_agreement(&mut self) {
        let live: Vec<_> = self.brokers.keys().copied().collect();
        let doomed = self.tree.children(paths::DELETE_TOPICS);
        for name in self.tree.children(paths::TOPICS).iter().filter(|name| !doomed.contains(name)) {
            let Ok(name) = TopicName::new(name) else { continue };
            let Ok(topic) = Topic::parse(&self.tree.get(&paths::topic(&name)).unwrap().data) else {
                continue;
            };
            for key in topic.partitions.keys().map(|index| name.partition(*index)) {
                let state = self.state(&key).unwrap_or_default();
                for (id, broker) in self.brokers.iter().filter(|(_, broker)| !broker.is_deaf) {
                    assert_eq!(broker.known_brokers, live);
                    let metadata = &broker.metadata[&key];
                    assert_eq!((Some(metadata.topic_id), &metadata.state), (topic.id, &state));
                    let role = broker.roles.get(&key).map(|role| role.state.leader_epoch);
                    if state.leader.is_some() && state.isr.contains(id) {
                        assert_eq!(role, Some(state.leader_epoch), "{key} on {id}");
                    }
                }
            }
        }
    }
}
