//! Seeded runs in which brokers, controllers and writes fail between any two steps. No leader may
//! lack an acknowledged record, and once all is healed every partition must have a leader.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use zooka_controller::{Election, Request};
use zooka_types::{BrokerId, LeaderEpoch, PartitionEpoch, TopicName, TopicPartition};
use zooka_znodes::{Op, paths};

use crate::cluster::{Cluster, WriteFault};

const BROKERS: [BrokerId; 4] = [BrokerId(1), BrokerId(2), BrokerId(3), BrokerId(4)];

struct Run {
    cluster: Cluster,
    random: StdRng,
    acknowledged: BTreeMap<TopicPartition, Vec<LeaderEpoch>>,
    proposed: BTreeMap<(TopicPartition, LeaderEpoch, PartitionEpoch), Vec<BrokerId>>,
    /// Brokers that are down and have lost records.
    cut: Vec<BrokerId>,
    /// A run has either power cuts or reassignments: a move may delete the last whole copy.
    has_power_cuts: bool,
    is_honest: bool,
}

#[test]
fn no_acknowledged_record_is_lost() {
    let seeds = std::env::var("ZOOKA_SEEDS").map_or(30, |count| count.parse().unwrap());
    let records: usize = (0..seeds).map(|seed| Run::new(seed).play()).sum();
    assert!(records as u64 > seeds * 10, "only {records} records were acknowledged");
}

#[test]
#[should_panic = "lacks acknowledged records"]
fn records_are_lost_if_brokers_hide_their_doubts() {
    (0..100).for_each(|seed| _ = Run { is_honest: false, ..Run::new(seed) }.play());
}

impl Run {
    fn new(seed: u64) -> Run {
        println!("seed {seed}");
        let mut cluster = Cluster::new();
        BROKERS.iter().for_each(|id| cluster.start(*id, true, false, None));
        let lists = [&BROKERS[..3], &BROKERS[1..], &BROKERS[2..]];
        cluster.create_topic("t", lists.map(Vec::from).into());
        cluster.run();
        let keys = (0..3).map(|index| TopicName::new("t").unwrap().partition(index));
        Run {
            cluster,
            random: StdRng::seed_from_u64(seed),
            acknowledged: keys.map(|key| (key, Vec::new())).collect(),
            proposed: BTreeMap::new(),
            cut: Vec::new(),
            has_power_cuts: !seed.is_multiple_of(3),
            is_honest: true,
        }
    }

    /// Returns how many records were acknowledged.
    fn play(mut self) -> usize {
        for _ in 0..250 {
            self.interfere();
            for _ in 0..[0, 3, 20, 200][self.random.random_range(0..4)] {
                let Some(step) = self.cluster.steps().choose(&mut self.random).copied() else {
                    break;
                };
                self.cluster.take(step);
                self.check_leaders();
            }
        }
        self.heal();
        self.acknowledged.values().map(Vec::len).sum()
    }

    fn interfere(&mut self) {
        let broker = *BROKERS.choose(&mut self.random).unwrap();
        let key = TopicName::new("t").unwrap().partition(self.random.random_range(0..3));
        let epoch = self.cluster.brokers.get(&broker).map(|live| live.epoch);
        match self.random.random_range(0..40) {
            0 => self.cluster.kill(broker),
            1..=3 if self.has_power_cuts => self.cut_power(broker),
            1..=3 => {
                let mut target = BROKERS.to_vec();
                target.shuffle(&mut self.random);
                target.truncate(self.random.random_range(0..4));
                let target = Some(target).filter(|target| !target.is_empty());
                self.cluster.ask(None, Request::Reassign([(key, target)].into()));
            }
            4 => self.start(broker),
            5..=13 if epoch.is_none() => self.start(broker),
            14 if self.cluster.tree.get(paths::CONTROLLER).is_some() => {
                self.cluster.tree.write(vec![Op::delete(paths::CONTROLLER, None)]);
            }
            15 | 16 => {
                let faults = [WriteFault::LoseReply, WriteFault::LoseRequest, WriteFault::Refuse];
                self.cluster.write_fault = faults.choose(&mut self.random).copied();
            }
            17..=20 => {
                self.cluster.write_fault = None;
                self.cluster.now = self.cluster.now + Duration::from_secs(5);
            }
            21 => self.cluster.ask(None, Request::ControlledShutdown { broker, epoch }),
            22 => {
                let election = Election::Preferred;
                self.cluster.ask(None, Request::Elect { election, partitions: None });
            }
            23..=30 => self.replicate(&key),
            _ => self.produce(&key),
        }
    }

    fn start(&mut self, broker: BrokerId) {
        self.cluster.start(broker, true, self.is_honest && self.cut.contains(&broker), None);
        self.cut.retain(|id| *id != broker);
    }

    /// Cuts each log whose acknowledged records some other replica holds.
    fn cut_power(&mut self, broker: BrokerId) {
        self.cluster.kill(broker);
        self.cut.push(broker);
        for (key, records) in &self.acknowledged {
            let mut others = self.cluster.disks.iter().filter(|(id, _)| **id != broker);
            if others
                .any(|(_, disk)| disk.logs.get(key).is_some_and(|log| log.starts_with(records)))
                && let Some(log) = self.cluster.disks.get_mut(&broker).unwrap().logs.get_mut(key)
            {
                log.truncate(self.random.random_range(0..=log.len()));
            }
        }
    }

    /// The leader in the tree, if it knows that it leads, and the replicas that follow it.
    fn leadership(&mut self, key: &TopicPartition) -> Option<(BrokerId, Vec<BrokerId>)> {
        let state = self.cluster.state(key)?;
        let current = self.cluster.brokers.iter().filter(|(_, broker)| {
            broker.roles.get(key).is_some_and(|role| role.state.leader_epoch == state.leader_epoch)
        });
        let current: Vec<_> = current.map(|(id, _)| *id).collect();
        Some((state.leader.filter(|leader| current.contains(leader))?, current))
    }

    fn copy_log(&mut self, key: &TopicPartition, from: BrokerId, to: &[BrokerId]) {
        let log = self.cluster.disks[&from].logs[key].clone();
        for follower in to {
            self.cluster.disks.get_mut(follower).unwrap().logs.insert(key.clone(), log.clone());
        }
    }

    fn replicate(&mut self, key: &TopicPartition) {
        let Some((leader, mut current)) = self.leadership(key) else { return };
        self.copy_log(key, leader, &current);
        current.retain(|id| *id == leader || self.random.random_bool(0.9));
        let proposal = self.cluster.proposal(leader, key, &current);
        let against = (key.clone(), proposal.leader_epoch, proposal.partition_epoch);
        self.proposed.entry(against).or_default().extend(current);
        self.cluster.propose(leader, proposal);
    }

    /// A record is acknowledged when the ISR has it, and so has any ISR that may yet be accepted.
    fn produce(&mut self, key: &TopicPartition) {
        let Some((leader, current)) = self.leadership(key) else { return };
        let state = self.cluster.state(key).unwrap();
        let log = self.cluster.disks.get_mut(&leader).unwrap().logs.get_mut(key).unwrap();
        log.push(state.leader_epoch);
        let log = log.clone();
        let proposed = self.proposed.get(&(key.clone(), state.leader_epoch, state.partition_epoch));
        if state.isr.iter().chain(proposed.into_iter().flatten()).all(|id| current.contains(id)) {
            self.copy_log(key, leader, &current);
            self.acknowledged.insert(key.clone(), log);
        }
    }

    fn check_leaders(&mut self) {
        self.cluster.happenings.clear();
        for (id, broker) in &self.cluster.brokers {
            for (key, role) in broker.roles.iter().filter(|(_, r)| r.state.leader == Some(*id)) {
                // A deposed leader need not hold what its successors have acknowledged.
                let records = &self.acknowledged[key];
                let is_deposed = records.last() > Some(&role.state.leader_epoch);
                let log = &self.cluster.disks[id].logs[key];
                assert!(
                    is_deposed || log.starts_with(records),
                    "{id} lacks acknowledged records: {role:?}"
                );
            }
        }
    }

    fn heal(&mut self) {
        self.cluster.write_fault = None;
        BROKERS.into_iter().for_each(|id| self.start(id));
        self.cluster.advance(Duration::from_secs(20));
        self.cluster.check_agreement();
        self.check_leaders();
        for key in self.acknowledged.keys().cloned().collect::<Vec<_>>() {
            assert!(self.leadership(&key).is_some(), "{key} has no leader");
        }
        assert_eq!(self.cluster.tree.children(paths::DOUBTS), [""; 0]);
    }
}
