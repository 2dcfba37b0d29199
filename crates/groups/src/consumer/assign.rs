//! The assignors: who should own which partition.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use zooka_types::TopicId;

use crate::{Partitions, Topic};

/// Evening out one pool can unsettle another that shares its members. Few passes are ever needed.
const MAX_PASSES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Assignor {
    /// Even counts, with as few moves as it takes.
    Uniform,
    /// Consecutive partitions of each topic, so that topics of one size are split alike.
    Range,
}

/// A member as an assignor sees it.
pub struct Candidate<'a> {
    /// Its place in the list of subscriptions.
    pub subscription: usize,
    pub previous: &'a Partitions,
}

/// Topics that have the same subscribers. Most groups have one pool.
struct Pool {
    topics: Vec<Topic>,
    /// Places in the list of candidates, ascending.
    members: Vec<usize>,
}

impl Assignor {
    pub const ALL: [Assignor; 2] = [Assignor::Uniform, Assignor::Range];

    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Assignor> {
        Assignor::ALL.into_iter().find(|assignor| assignor.name() == name)
    }

    /// Returns each member's partitions, in the members' order.
    pub fn assign(self, subscriptions: &[Vec<Topic>], members: &[Candidate]) -> Vec<Partitions> {
        let pools = pools(subscriptions, members);
        let mut shares = vec![Vec::new(); members.len()];
        match self {
            Assignor::Uniform => uniform(&pools, members, &mut shares),
            Assignor::Range => pools.iter().for_each(|pool| range(pool, &mut shares)),
        }
        shares.into_iter().map(Partitions::from_iter).collect()
    }
}

/// The pools with the fewest members come first, since they leave the least choice.
fn pools(subscriptions: &[Vec<Topic>], members: &[Candidate]) -> Vec<Pool> {
    let mut subscribers = vec![Vec::new(); subscriptions.len()];
    for (place, member) in members.iter().enumerate() {
        subscribers[member.subscription].push(place);
    }
    let mut wanted = BTreeMap::<TopicId, (Topic, Vec<usize>)>::new();
    for (place, topics) in subscriptions.iter().enumerate() {
        for topic in topics.iter().filter(|_| !subscribers[place].is_empty()) {
            wanted.entry(topic.id).or_insert((*topic, Vec::new())).1.push(place);
        }
    }
    let mut pools = BTreeMap::<Vec<usize>, Vec<Topic>>::new();
    wanted.into_values().for_each(|(topic, by)| pools.entry(by).or_default().push(topic));
    let pools = pools.into_iter().map(|(by, topics)| {
        let mut members = Vec::from_iter(by.iter().flat_map(|at| &subscribers[*at]).copied());
        members.sort_unstable();
        Pool { topics, members }
    });
    let mut pools = Vec::from_iter(pools);
    pools.sort_by_key(|pool| pool.members.len());
    pools
}

type Hand = Vec<(TopicId, i32)>;

fn range(pool: &Pool, shares: &mut [Hand]) {
    for topic in &pool.topics {
        let (count, mut indexes) = (topic.partitions as usize, 0..topic.partitions);
        let (each, extra) = (count / pool.members.len(), count % pool.members.len());
        for (place, member) in pool.members.iter().take(count).enumerate() {
            let taken = indexes.by_ref().take(each + usize::from(place < extra));
            shares[*member].extend(taken.map(|index| (topic.id, index)));
        }
    }
}

fn uniform(pools: &[Pool], members: &[Candidate], shares: &mut [Hand]) {
    // For each topic its pool, and which of its partitions stay where they are.
    let mut kept = BTreeMap::new();
    for (place, pool) in pools.iter().enumerate() {
        let unkept = |topic: &Topic| (topic.id, (place, vec![false; topic.partitions as usize]));
        kept.extend(pool.topics.iter().map(unkept));
    }
    let mut hands = vec![BTreeMap::<usize, Hand>::new(); pools.len()];
    let mut loads = vec![0; members.len()];
    for (member, candidate) in members.iter().enumerate() {
        for &(id, index) in candidate.previous {
            if let Some((pool, kept)) = kept.get_mut(&id)
                && pools[*pool].members.binary_search(&member).is_ok()
                && let Some(is_kept @ false) = kept.get_mut(index as usize)
            {
                *is_kept = true;
                hands[*pool].entry(member).or_default().push((id, index));
                loads[member] += 1;
            }
        }
    }
    for (pool, hands) in pools.iter().zip(&mut hands) {
        // A hand is given up from its end: first what is new to it, then some of each topic.
        hands.values_mut().for_each(|hand| hand.sort_by_key(|(_, index)| *index));
        let free = pool.topics.iter().flat_map(|topic| {
            let kept = &kept[&topic.id].1;
            (0..topic.partitions).filter(|at| !kept[*at as usize]).map(|at| (topic.id, at))
        });
        let mut lightest: BinaryHeap<_> =
            pool.members.iter().map(|member| Reverse((loads[*member], *member))).collect();
        for partition in free {
            let Reverse((load, member)) = &mut *lightest.peek_mut().expect("a pool has members");
            hands.entry(*member).or_default().push(partition);
            *load += 1;
            loads[*member] += 1;
        }
    }
    for _ in 0..MAX_PASSES {
        let passes = pools.iter().zip(&mut hands);
        if passes.map(|(pool, hands)| even_out(pool, hands, &mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
    hands.into_iter().flatten().for_each(|(member, hand)| shares[member].extend(hand));
}

/// Moves a pool's partitions from its busiest members to its idlest. Returns how many.
fn even_out(pool: &Pool, hands: &mut BTreeMap<usize, Hand>, loads: &mut [usize]) -> usize {
    let least = pool.members.iter().map(|at| loads[*at]).min().unwrap_or(0);
    if hands.keys().all(|at| loads[*at] <= least + 1) {
        return 0;
    }
    let mut takers: BTreeSet<_> = pool.members.iter().map(|at| (loads[*at], *at)).collect();
    let mut givers: BinaryHeap<_> = hands.keys().map(|at| (loads[*at], *at)).collect();
    let mut moves = 0;
    while let Some((most, giver)) = givers.pop()
        && let Some(&(least, taker)) = takers.first().filter(|(least, _)| least + 1 < most)
    {
        let Some(partition) = hands.get_mut(&giver).and_then(Vec::pop) else { continue };
        hands.entry(taker).or_default().push(partition);
        for (member, load) in [(giver, most - 1), (taker, least + 1)] {
            takers.remove(&(loads[member], member));
            takers.insert((load, member));
            loads[member] = load;
        }
        givers.push((most - 1, giver));
        moves += 1;
    }
    moves
}
