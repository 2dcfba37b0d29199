//! The stored bytes, spelled out from Kafka's schemas.

use std::num::NonZeroU32;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_groups::format::{Key, StoredGroup};
use zooka_groups::machine::{Effect, Event, Machine, Now, Record, partition_for};
use zooka_groups::*;
use zooka_types::{LeaderEpoch, Offset, Timestamp, TopicName};

use crate::driver::Driver;

const OFFSET_KEY: &str = "0001 0001 67 0001 74 00000002";
const GROUP_KEY: &str = "0002 0001 67";
const OFFSETS: [&str; 5] = [
    "0000 0000000000000007 0001 6d 0000000000000009",
    "0001 0000000000000007 0001 6d 0000000000000009 000000000000000b",
    "0002 0000000000000007 0001 6d 0000000000000009",
    "0003 0000000000000007 00000005 0001 6d 0000000000000009",
    "0004 0000000000000007 00000005 02 6d 0000000000000009 00",
];
const GROUPS: [&str; 5] = [
    "0000 0001 63 00000004 0001 72 0001 61 00000001 0001 61 0001 63 0001 68 00000064 00000001 01 00000001 02",
    "0001 0001 63 00000004 0001 72 0001 61 00000001 0001 61 0001 63 0001 68 000000c8 00000064 00000001 01 00000001 02",
    "0002 0001 63 00000004 0001 72 0001 61 0000000000000009 00000001 \
     0001 61 0001 63 0001 68 000000c8 00000064 00000001 01 00000001 02",
    "0003 0001 63 00000004 0001 72 0001 61 0000000000000009 00000001 \
     0001 61 0001 69 0001 63 0001 68 000000c8 00000064 00000001 01 00000001 02",
    "0004 02 63 00000004 02 72 02 61 0000000000000009 02 \
     02 61 02 69 02 63 02 68 000000c8 00000064 02 01 02 02 01 07 01 ff 00",
];

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
fn keys() {
    let offset = Key::Offset { group: "g", topic: "t", partition: 2 };
    for (key, bytes) in [(offset, hex(OFFSET_KEY)), (Key::Group("g"), hex(GROUP_KEY))] {
        assert_eq!(key.encode(), bytes);
        assert_eq!(Key::decode(&bytes), Ok(Some(key)));
    }
    assert_eq!(Key::decode(&hex("0000 0001 67 0001 74 00000002")), Ok(Some(offset)));
    assert_eq!(Key::decode(&hex("0003 0001 67")), Ok(None));
}

#[test]
fn offsets_are_read_at_every_version_and_written_at_1_or_3() {
    let read = OFFSETS.map(|text| CommittedOffset::decode(&hex(text)).unwrap());
    for (version, value) in read.iter().enumerate() {
        let expected = CommittedOffset {
            topic_id: None,
            offset: 7,
            leader_epoch: (version >= 3).then_some(LeaderEpoch(5)),
            metadata: "m".into(),
            committed_at: Timestamp(9),
            expires_at: (version == 1).then_some(Timestamp(11)),
        };
        assert_eq!(*value, expected);
    }
    assert_eq!(read[1].encode(), hex(OFFSETS[1]));
    assert_eq!(read[4].encode(), hex(OFFSETS[3]));
    assert!(CommittedOffset::decode(&hex(&OFFSETS[4].replacen("0004", "0005", 1))).is_err());
}

#[test]
fn groups_are_read_at_every_version_and_written_at_3() {
    let read = GROUPS.map(|text| StoredGroup::decode(&hex(text)).unwrap());
    assert_eq!(read[4].encode(), hex(GROUPS[3]));
    let mut expected = read[4].clone();
    assert_eq!(expected.members[0].session_timeout, Duration::from_millis(100));
    assert_eq!(read[3], expected);
    expected.members[0].described.identity.instance_id = None;
    assert_eq!(read[2], expected);
    expected.state_since = None;
    assert_eq!(read[1], expected);
    expected.members[0].rebalance_timeout = Duration::from_millis(100);
    assert_eq!(read[0], expected);
}

#[test]
fn damaged_records_are_refused_or_load() {
    let mut random = StdRng::seed_from_u64(1);
    let mut refused = 0;
    for round in 0..4000 {
        let (key, values) = [(OFFSET_KEY, OFFSETS), (GROUP_KEY, GROUPS)][round % 2];
        let mut parts = [hex(key), hex(values[round % 5])];
        let part = &mut parts[usize::from(random.random_bool(0.9))];
        let at = random.random_range(0..part.len());
        if random.random_bool(0.2) {
            part.truncate(at)
        } else {
            part[at] = random.random()
        }
        let [key, value] = parts;
        let mut shard = Shard::new(Config::default(), 0);
        let outcome = shard.replay(Record::new(key.into(), Some(value.into())).at(Offset(0)));
        shard.step(Event::Started, Now::default());
        if outcome.is_err() {
            refused += 1;
            assert_eq!(shard.deadline(), None, "a refused record made a group");
        }
    }
    assert!((1000..4000).contains(&refused), "{refused}");
}

#[test]
fn a_large_deletion_is_split_into_small_batches() {
    let mut driver = Driver::new(Config::default());
    let (topic, offset) =
        (TopicName::new("t").unwrap(), CommittedOffset::decode(&hex(OFFSETS[3])).unwrap());
    let offsets = (0..10_000).map(|index| (topic.partition(index), offset.clone())).collect();
    let commit = Commit { member: Identity::default(), generation: Generation(-1), offsets };
    driver.ask(Request::Commit { group: "g".into(), commit });
    driver.effects.clear();
    driver.ask(Request::Delete { group: "g".into() });
    let Effect::Append(_, batches) = &driver.effects[0] else { panic!("{:?}", driver.effects) };
    assert_eq!((batches.len(), batches.concat().len()), (4, 10_000));
}

#[test]
fn groups_fall_in_kafkas_partitions() {
    let fifty = NonZeroU32::new(50).unwrap();
    // The last hashes as two UTF-16 units: 31 * 0xd83d + 0xde00.
    for (group, partition) in
        [("test", 48), ("my-group", 12), ("polygenelubricants", 0), ("😀", 49)]
    {
        assert_eq!(partition_for(group, fifty), partition, "{group}");
    }
}
