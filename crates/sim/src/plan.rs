//! The shape of one run. Each seed leaves most kinds of trouble out, so that the rest go deep.

use std::sync::Arc;
use std::time::Duration;

use zooka_controller::Balance;
use zooka_log::LogConfig;
use zooka_replication::{FlushBeforeAck, Policy};
use zooka_types::{BrokerId, Time, TopicName};

use crate::clients::Action;
use crate::dice::Dice;
use crate::faults::Fault;

/// The topic that transactions write. It keeps all its records, and is never deleted.
pub const TRANSACTED: &str = "t";

#[derive(Debug)]
pub struct Plan {
    pub brokers: Vec<BrokerId>,
    /// The internal ones among them.
    pub topics: Vec<TopicPlan>,
    pub heals_at: Time,
    pub session_timeout: Duration,
    pub lag_max: Duration,
    pub balance: Option<Balance>,
    pub replace_after: Option<Duration>,
    pub fetch_bytes: usize,
    pub latency: Duration,
    pub sync_time: Duration,
    pub loss_percent: u32,
    pub duplicate_percent: u32,
    pub delay_percent: u32,
    /// Each as often as it is to be likely.
    pub faults: Vec<Fault>,
    pub fault_gap: Duration,
    pub actions: Vec<Action>,
    /// Disks may lose more than the promise allows. Partitions hit so need only come back.
    pub is_reckless: bool,
}

#[derive(Debug)]
pub struct TopicPlan {
    pub name: TopicName,
    pub partitions: i32,
    pub replicas: usize,
    pub policy: Policy,
    pub log: Arc<LogConfig>,
}

impl TopicPlan {
    fn draw(name: TopicName, brokers: usize, all_sync: bool, dice: &mut Dice) -> TopicPlan {
        let is_plain = !name.is_internal() && *name != *TRANSACTED;
        let shapes = [(3, 2), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (3, 3), (4, 2), (5, 3)];
        let syncs = all_sync || dice.percent(15);
        let flush_before_ack = match syncs && dice.percent(50) {
            true => FlushBeforeAck::Always,
            false => FlushBeforeAck::Auto,
        };
        let (replicas, min_isr) = match dice.percent(if syncs { 30 } else { 15 }) {
            true => (dice.pick(&[1, 2, 3]), 1),
            false => dice.pick(&shapes),
        };
        let log = LogConfig {
            segment_bytes: dice.pick(&[400, 1500, 1 << 20]),
            index_interval_bytes: 200,
            retention_bytes: (is_plain && dice.percent(30)).then_some(300),
            flush_messages: (syncs && flush_before_ack == FlushBeforeAck::Auto).then_some(1),
            ..LogConfig::default()
        };
        TopicPlan {
            partitions: if is_plain {
                dice.pick(&[1, 1, 2])
            } else if name.is_internal() {
                1
            } else {
                2
            },
            name,
            replicas: replicas.min(brokers),
            policy: Policy {
                min_isr,
                unclean_election: is_plain && dice.percent(4),
                flush_before_ack,
            },
            log: Arc::new(log),
        }
    }

    pub fn syncs(&self) -> bool {
        self.log.flush_messages.is_some()
    }
}

impl Plan {
    pub fn draw(dice: &mut Dice) -> Plan {
        let brokers: Vec<_> = (1..=dice.pick(&[3, 3, 3, 4, 4, 5])).map(BrokerId).collect();
        let all_sync = dice.percent(20);
        let names = ["a", "b"][..dice.pick(&[1, 2])].iter();
        let names = names.map(|name| TopicName::new(name).expect("it is a letter"));
        let transacted = TopicName::new(TRANSACTED).expect("it is a letter");
        let of_transactions =
            dice.percent(30).then(|| [transacted, TopicName::transaction_state()]);
        let names = names
            .chain([TopicName::consumer_offsets()])
            .chain(of_transactions.into_iter().flatten());
        let topics = names.map(|name| TopicPlan::draw(name, brokers.len(), all_sync, dice));
        Plan {
            topics: topics.collect(),
            brokers,
            heals_at: Time(dice.within(4000..=9000)),
            session_timeout: dice.millis(1500..=3000),
            lag_max: dice.millis(600..=2500),
            balance: dice
                .percent(20)
                .then_some(Balance { interval: Duration::from_secs(1), tolerated_percent: 0 }),
            replace_after: dice.percent(15).then_some(Duration::from_secs(1)),
            fetch_bytes: dice.pick(&[100, 400, 1 << 20, 1 << 20]),
            latency: Duration::from_millis(dice.pick(&[2, 10, 10, 30])),
            sync_time: Duration::from_millis(dice.pick(&[2, 20, 100])),
            loss_percent: dice.pick(&[0, 0, 1, 5]),
            duplicate_percent: dice.pick(&[0, 0, 2, 10]),
            delay_percent: dice.pick(&[0, 1, 3, 10]),
            faults: mix(Fault::ALL, dice),
            fault_gap: Duration::from_millis(dice.pick(&[600, 1200, 2500])),
            actions: mix(Action::ALL, dice),
            is_reckless: dice.percent(10),
        }
    }

    pub fn topic(&self, name: &TopicName) -> &TopicPlan {
        self.topics.iter().find(|topic| topic.name == *name).expect("all topics are planned")
    }
}

fn mix<T: Copy>(kinds: &[T], dice: &mut Dice) -> Vec<T> {
    let mut mix = vec![dice.pick(kinds)];
    for kind in kinds {
        mix.extend(std::iter::repeat_n(*kind, dice.pick(&[0, 0, 0, 1, 1, 3])));
    }
    mix
}
