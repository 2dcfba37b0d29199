//! The work that a change causes, counted in requests. `ZOOKA_TOPICS` sets the cluster's size.

use zooka_controller::Command;
use zooka_types::{BrokerId, TopicName};

use crate::cluster::{Cluster, Happening};

#[derive(Debug, Default, PartialEq)]
struct Cost {
    reads: usize,
    writes: usize,
    commands: usize,
    /// Over all commands.
    partitions: usize,
}

fn cost(cluster: &mut Cluster) -> Cost {
    cluster.run();
    let mut cost = Cost { reads: std::mem::take(&mut cluster.reads), ..Cost::default() };
    for happening in cluster.happenings.drain(..) {
        match happening {
            Happening::Wrote(_) => cost.writes += 1,
            Happening::Obeyed(_, command) => {
                cost.commands += 1;
                cost.partitions += match command {
                    Command::LeaderAndIsr { roles, .. } => roles.len(),
                    Command::UpdateMetadata { partitions, .. } => partitions.len(),
                    Command::StopReplica(stops) => stops.len(),
                    Command::LogEnds(asked) => asked.len(),
                };
            }
            Happening::Other(..) => {}
        }
    }
    cost
}

#[test]
fn work_is_in_proportion_to_the_change() {
    let topics: usize = std::env::var("ZOOKA_TOPICS").map_or(25, |count| count.parse().unwrap());
    let total = topics * 100;
    let mut cluster = Cluster::new();
    let [one, two] = [BrokerId(1), BrokerId(2)];
    (0..3).for_each(|id| cluster.start(BrokerId(id), id == 0, false, None));
    (0..topics).for_each(|n| cluster.create_topic(&format!("t{n}"), vec![vec![one, two]; 100]));
    cost(&mut cluster);

    cluster.create_topic("new", vec![vec![one, two]; 3]);
    assert_eq!(cost(&mut cluster), Cost { reads: 2, writes: 1, commands: 5, partitions: 15 });

    let key = TopicName::new("t7").unwrap().partition(7);
    cluster.propose(one, cluster.proposal(one, &key, &[one]));
    assert_eq!(cost(&mut cluster), Cost { reads: 0, writes: 1, commands: 3, partitions: 3 });

    cluster.start(BrokerId(0), true, false, None);
    let Cost { reads, writes, commands, partitions } = cost(&mut cluster);
    assert_eq!((writes, commands, partitions), (1, 5, 5 * (total + 3)));
    assert!(reads < total + topics + 40, "{reads}");

    cluster.kill(one);
    let Cost { reads, writes, commands, .. } = cost(&mut cluster);
    assert!(reads < 20 && writes <= total / 999 + 1 && commands == 3, "{reads} {writes}");
    cluster.check_agreement();
}

#[test]
fn a_deaf_broker_hears_only_the_latest() {
    let mut cluster = Cluster::new();
    let [one, two] = [BrokerId(1), BrokerId(2)];
    (0..3).for_each(|id| cluster.start(BrokerId(id), id == 0, false, None));
    cluster.create_topic("t", vec![vec![one, two]]);
    cost(&mut cluster);
    cluster.brokers.get_mut(&two).unwrap().is_deaf = true;
    let key = TopicName::new("t").unwrap().partition(0);
    for round in 0..100 {
        cluster.propose(one, cluster.proposal(one, &key, &[one, two][..=round % 2]));
        assert_eq!(cost(&mut cluster).writes, 1);
    }
    cluster.brokers.get_mut(&two).unwrap().is_deaf = false;
    assert_eq!(cost(&mut cluster).commands, 2);
    cluster.check_agreement();
}

/// The counts behind the estimate in `docs/performance.md`.
#[test]
fn among_a_hundred_brokers_only_a_new_controller_tells_everyone_everything() {
    const BROKERS: usize = 100;
    let total = 10 * BROKERS;
    let mut cluster = Cluster::new();
    (0..=BROKERS).for_each(|id| cluster.start(BrokerId(id as i32), id == 0, false, None));
    let replicas = |n| Vec::from_iter((n..n + 3).map(|n| BrokerId(1 + (n % BROKERS) as i32)));
    cluster.create_topic("t", (0..total).map(replicas).collect());
    cost(&mut cluster);

    cluster.start(BrokerId(0), true, false, None);
    let Cost { reads, partitions, .. } = cost(&mut cluster);
    assert_eq!(partitions, (BROKERS + 1 + 3) * total);
    assert!(reads < total + 4 * BROKERS, "{reads}");

    cluster.kill(BrokerId(1));
    let Cost { writes, partitions, .. } = cost(&mut cluster);
    assert_eq!((writes, partitions), (1, (BROKERS + 2) * 3 * total / BROKERS));
    cluster.check_agreement();
}
