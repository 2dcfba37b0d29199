//! Which brokers get the replicas of new partitions. From the same start the result is Kafka's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use zooka_types::{ApiError, BrokerId, BrokerInfo, ErrorCode};

/// More than this never fit a topic's znode, which ZooKeeper limits to 1 MB.
pub const MAX_PARTITIONS: i32 = 100_000;

/// Where in the list of brokers placement begins. Both numbers count modulo its length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Start {
    /// The leader of partition 0.
    pub leader: u32,
    /// How far its first follower lies beyond the next broker.
    pub shift: u32,
}

impl Start {
    /// For a new topic.
    pub fn from_random(random: u64) -> Start {
        Start { leader: random as u32, shift: (random >> 32) as u32 }
    }

    /// For partitions added to a topic whose partition 0 prefers `first_leader`.
    pub fn continuing(brokers: &[BrokerInfo], first_leader: BrokerId) -> Start {
        let before = brokers.iter().filter(|broker| broker.id < first_leader).count() as u32;
        Start { leader: before, shift: before }
    }
}

/// The replicas of each of `partitions`, preferred leader first, spread over racks if any are set.
pub fn place(
    brokers: &[BrokerInfo],
    partitions: Range<i32>,
    replication_factor: i16,
    start: Start,
) -> Result<Vec<Vec<BrokerId>>, ApiError> {
    if partitions.is_empty() || partitions.start < 0 {
        return Err(ErrorCode::InvalidPartitions.because("a topic needs at least one partition"));
    }
    check_partition_count(partitions.end as usize)?;
    let wanted = usize::try_from(replication_factor).unwrap_or(0);
    if wanted == 0 {
        return Err(ErrorCode::InvalidReplicationFactor
            .because("the replication factor must be at least 1"));
    }
    if wanted > brokers.len() {
        return Err(ErrorCode::InvalidReplicationFactor.because(format_args!(
            "the replication factor is {wanted}, but only {} broker(s) are available; \
             lower it or start more brokers",
            brokers.len()
        )));
    }
    let ring = Ring::new(brokers)?;
    let size = brokers.len();
    let mut shift = start.shift as usize % size;
    let replicas_of = |partition: i32| {
        let partition = partition as usize;
        if partition > 0 && partition.is_multiple_of(size) {
            shift += 1;
        }
        ring.replicas((partition + start.leader as usize % size) % size, shift, wanted)
    };
    Ok(partitions.map(replicas_of).collect())
}

/// Checks replica lists that a user chose. Their brokers need not be running.
pub fn check_replicas(partitions: &[Vec<BrokerId>]) -> Result<(), ApiError> {
    check_partition_count(partitions.len())?;
    let invalid = |cause| Err(ErrorCode::InvalidReplicaAssignment.because(cause));
    for replicas in partitions {
        if replicas.is_empty() {
            return invalid("a partition needs at least one replica");
        }
        if replicas.iter().any(|broker| broker.0 < 0) {
            return invalid("a broker id cannot be negative");
        }
        if replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
            return invalid("a partition cannot have two replicas on one broker");
        }
    }
    if partitions.windows(2).any(|pair| pair[0].len() != pair[1].len()) {
        return invalid("all partitions of a topic need the same number of replicas");
    }
    Ok(())
}

fn check_partition_count(count: usize) -> Result<(), ApiError> {
    if count > MAX_PARTITIONS as usize {
        return Err(ErrorCode::InvalidPartitions.because(format_args!(
            "a topic has at most {MAX_PARTITIONS} partitions, not {count}; use several topics"
        )));
    }
    Ok(())
}

/// The brokers, one from each rack in turn. With no racks set they all count as one rack.
struct Ring<'a> {
    brokers: Vec<&'a BrokerInfo>,
    racks: usize,
}

impl<'a> Ring<'a> {
    fn new(brokers: &'a [BrokerInfo]) -> Result<Ring<'a>, ApiError> {
        let mut racks: BTreeMap<Option<&str>, Vec<&BrokerInfo>> = BTreeMap::new();
        for broker in brokers {
            racks.entry(broker.rack.as_deref()).or_default().push(broker);
        }
        racks.values_mut().for_each(|rack| rack.sort_by_key(|broker| broker.id));
        if let Some([unracked, ..]) = racks.get(&None).map(Vec::as_slice)
            && racks.len() > 1
        {
            return Err(ErrorCode::InvalidReplicationFactor.because(format_args!(
                "broker {} has no broker.rack while others have one; \
                 set it on all brokers or on none, or name the replicas yourself",
                unracked.id
            )));
        }
        let turns = racks.values().map(Vec::len).max().unwrap_or(0);
        let in_turn = (0..turns).flat_map(|turn| racks.values().filter_map(move |r| r.get(turn)));
        Ok(Ring { brokers: in_turn.copied().collect(), racks: racks.len() })
    }

    fn replicas(&self, leader: usize, shift: usize, wanted: usize) -> Vec<BrokerId> {
        let size = self.brokers.len();
        let mut chosen = vec![self.brokers[leader]];
        let mut racks_used = 1;
        let mut step = shift * self.racks;
        while chosen.len() < wanted {
            let candidate = self.brokers[(leader + 1 + step % (size - 1)) % size];
            step += 1;
            if chosen.iter().all(|broker| broker.rack != candidate.rack) {
                racks_used += 1;
                chosen.push(candidate);
            } else if racks_used == self.racks && chosen.iter().all(|b| b.id != candidate.id) {
                chosen.push(candidate);
            }
        }
        chosen.iter().map(|broker| broker.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZERO: Start = Start { leader: 0, shift: 0 };

    /// One letter a broker: its rack, or `-` for none.
    fn brokers(racks: &str) -> Vec<BrokerInfo> {
        let broker = |(id, rack): (i32, char)| BrokerInfo {
            id: BrokerId(id),
            endpoints: Vec::new(),
            rack: (rack != '-').then(|| rack.to_string()),
        };
        (0..).zip(racks.chars()).map(broker).collect()
    }

    fn placed(racks: &str, partitions: Range<i32>, start: Start) -> String {
        let lists = place(&brokers(racks), partitions, 3, start).unwrap();
        let digits = |list: &Vec<BrokerId>| list.iter().map(|id| id.to_string()).collect();
        lists.iter().map(digits).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn followers_shift_with_each_round_of_the_brokers() {
        assert_eq!(placed("-----", 0..10, ZERO), "012 123 234 340 401 023 134 240 301 412");
    }

    #[test]
    fn racks_take_turns() {
        assert_eq!(placed("accbba", 0..8, ZERO), "031 315 154 542 420 203 042 320");
    }

    #[test]
    fn added_partitions_carry_on_the_round() {
        let start = Start::continuing(&brokers("-----"), BrokerId(2));
        let whole = placed("-----", 0..8, start);
        assert!(whole.starts_with('2') && whole.ends_with(&placed("-----", 3..8, start)));
    }

    #[test]
    fn every_start_uses_distinct_brokers_and_as_many_racks_as_it_can() {
        let brokers = brokers("aaaabbc");
        for (leader, shift, wanted) in (0..343).map(|n| (n % 7, n / 7 % 7, n as usize / 49 + 1)) {
            for list in place(&brokers, 0..20, wanted as i16, Start { leader, shift }).unwrap() {
                let racks = list.iter().map(|id| &brokers[id.0 as usize].rack);
                assert_eq!(racks.collect::<BTreeSet<_>>().len(), wanted.min(3));
                assert_eq!(list.iter().collect::<BTreeSet<_>>().len(), wanted);
            }
        }
    }

    #[test]
    fn impossible_requests_get_kafkas_codes() {
        let code =
            |racks, count, factor| place(&brokers(racks), 0..count, factor, ZERO).unwrap_err().code;
        assert_eq!(code("-", 0, 1), ErrorCode::InvalidPartitions);
        assert_eq!(code("-", i32::MAX, 1), ErrorCode::InvalidPartitions);
        assert_eq!(code("-", 1, 0), ErrorCode::InvalidReplicationFactor);
        assert_eq!(code("-", 1, 2), ErrorCode::InvalidReplicationFactor);
        assert_eq!(code("a-", 1, 1), ErrorCode::InvalidReplicationFactor);
    }

    #[test]
    fn chosen_replicas_are_checked() {
        let check = |lists: &[&[i32]]| {
            let ids = |list: &&[i32]| list.iter().copied().map(BrokerId).collect();
            check_replicas(&lists.iter().map(ids).collect::<Vec<_>>()).is_ok()
        };
        assert!(check(&[&[1, 2], &[9, 1]]));
        assert!(!check(&[&[]]) && !check(&[&[-1]]) && !check(&[&[1, 1]]));
        assert!(!check(&[&[1], &[1, 2]]));
    }
}
