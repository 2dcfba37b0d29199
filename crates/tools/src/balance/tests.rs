use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::index::sample;
use rand::{RngExt, SeedableRng};
use zooka_types::BrokerId;

use super::planner::{Brokers, Partition, balance, drain};

const GIB: u64 = 1 << 30;

fn brokers(count: usize, racks: usize) -> Brokers {
    (0..count)
        .map(|id| (BrokerId(id as i32), id.checked_rem(racks).map(|r| r.to_string())))
        .collect()
}

fn scattered(
    random: &mut StdRng,
    count: usize,
    over: usize,
    factor: usize,
    most_bytes: u64,
) -> Vec<Partition> {
    let partition = |_| Partition {
        replicas: sample(random, over, factor).iter().map(|id| BrokerId(id as i32)).collect(),
        bytes: random.random_range(0..=most_bytes),
    };
    (0..count).map(partition).collect()
}

/// Replicas, leaders and bytes, for each broker.
fn loads(brokers: &Brokers, partitions: &[Partition]) -> [Vec<u64>; 3] {
    let measures: [fn(&Partition, &BrokerId) -> u64; 3] =
        [|_, _| 1, |each, id| u64::from(each.replicas[0] == *id), |each, _| each.bytes];
    measures.map(|measure| {
        let held = |id| partitions.iter().filter(move |each| each.replicas.contains(id));
        brokers.keys().map(|id| held(id).map(|each| measure(each, id)).sum()).collect()
    })
}

fn spread(loads: &[u64]) -> u64 {
    loads.iter().max().unwrap() - loads.iter().min().unwrap()
}

fn copies(before: &[Partition], after: &[Partition]) -> u64 {
    let new = |(old, new): (&Partition, &Partition)| {
        new.replicas.iter().filter(|id| !old.replicas.contains(id)).count()
    };
    before.iter().zip(after).map(new).sum::<usize>() as u64
}

fn racks(brokers: &Brokers, partition: &Partition) -> usize {
    BTreeSet::from_iter(partition.replicas.iter().map(|id| &brokers[id])).len()
}

#[test]
fn replicas_and_leaders_are_evened_out_with_the_fewest_moves() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let (used, factor) = (random.random_range(3..7), random.random_range(1..4));
        let (all, count) =
            (brokers(used + random.random_range(0..3), 0), random.random_range(0..60));
        let before = scattered(&mut random, count, used, factor, 1000);
        let mut after = before.clone();
        balance(&all, &mut after);
        let [replicas, leaders, _] = loads(&all, &after);
        assert!(spread(&replicas) <= 1 && spread(&leaders) <= 1, "{replicas:?} {leaders:?}");
        let [mut old, ..] = loads(&all, &before);
        let mut even = replicas;
        old.sort_unstable();
        even.sort_unstable();
        let fewest: u64 = old.iter().zip(even).map(|(old, even)| old.saturating_sub(even)).sum();
        assert_eq!(copies(&before, &after), fewest);
    }
}

#[test]
fn bytes_are_evened_out_racks_are_put_apart_and_a_second_run_changes_nothing() {
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..100 {
        let (all, factor) = (brokers(6, 3), random.random_range(1..4));
        let mut partitions = scattered(&mut random, 200, 4, factor, GIB);
        partitions
            .iter_mut()
            .filter(|each| each.replicas[0].0 == 0)
            .for_each(|each| each.bytes *= 4);
        balance(&all, &mut partitions);
        assert!(partitions.iter().all(|each| racks(&all, each) == factor));
        let [replicas, _, bytes] = loads(&all, &partitions);
        assert!(spread(&replicas) <= 1, "{replicas:?}");
        assert!(spread(&bytes) <= bytes.iter().sum::<u64>() / 60, "{bytes:?}");
        let once = partitions.clone();
        balance(&all, &mut partitions);
        assert_eq!(partitions, once);
    }
}

#[test]
fn a_drain_moves_only_what_the_broker_holds_and_keeps_racks_apart() {
    let mut random = StdRng::seed_from_u64(3);
    let (mut all, leaving) = (brokers(6, 3), BrokerId(4));
    let mut before = scattered(&mut random, 300, 6, 2, GIB);
    balance(&all, &mut before);
    all.remove(&leaving);
    let mut after = before.clone();
    drain(&all, &mut after, &[leaving]).unwrap();
    assert_eq!(copies(&before, &after), 100);
    for (old, new) in before.iter().zip(&after) {
        assert_eq!(racks(&all, new), 2);
        assert!(old.replicas.contains(&leaving) || old == new);
    }
    assert!(spread(&loads(&all, &after)[0]) <= 2);
    let mut full = scattered(&mut random, 1, 3, 3, 0);
    assert_eq!(drain(&brokers(2, 0), &mut full, &[BrokerId(2)]), Err(0));
}

#[test]
fn a_new_broker_gets_its_share_of_many_partitions() {
    let all = brokers(4, 0);
    let before = scattered(&mut StdRng::seed_from_u64(4), 20_000, 3, 3, 0);
    let mut after = before.clone();
    balance(&all, &mut after);
    assert_eq!(copies(&before, &after), 15_000);
    assert_eq!(loads(&all, &after)[1], [5000; 4]);
}
