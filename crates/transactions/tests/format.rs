use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_transactions::format::{decode_key, encode_key};
use zooka_transactions::{State, Transaction};
use zooka_types::{ProducerEpoch, ProducerId, Timestamp, TopicName, Writer};

/// Producer 7 at epoch 2, with a timeout of 1,000 ms.
const HEAD: &[u8] = b"\0\0\0\0\0\0\0\x07\0\x02\0\0\x03\xe8";
const TIMES: &[u8] = b"\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x08";

fn ongoing() -> Transaction {
    let topic = TopicName::new("t").unwrap();
    Transaction {
        writer: Writer { id: ProducerId(7), epoch: ProducerEpoch(2) },
        timeout: Duration::from_secs(1),
        state: State::Ongoing,
        partitions: [topic.partition(0), topic.partition(3)].into(),
        updated_at: Timestamp(9),
        started_at: Timestamp(8),
    }
}

fn flexible() -> Vec<u8> {
    [b"\0\x01", HEAD, b"\x01\x02\x02t\x03\0\0\0\0\0\0\0\x03\x01\x05\x01z", TIMES, b"\0"].concat()
}

#[test]
fn records_are_laid_out_as_kafkas() {
    assert_eq!(encode_key("id"), b"\0\0\0\x02id"[..]);
    assert_eq!(decode_key(b"\0\0\0\x02id"), Ok(Some("id")));
    assert_eq!(decode_key(b"\0\x01a later kind"), Ok(None));

    let partitions = b"\x01\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\0\0\0\0\x03";
    let empty = Transaction { state: State::Empty, partitions: [].into(), ..ongoing() };
    for (transaction, middle) in [(ongoing(), &partitions[..]), (empty, b"\0\xff\xff\xff\xff")] {
        let bytes = [b"\0\0", HEAD, middle, TIMES].concat();
        assert_eq!(transaction.encode(), bytes);
        assert_eq!(Transaction::decode(&bytes), Ok(transaction));
    }
    assert_eq!(Transaction::decode(&flexible()), Ok(ongoing()));
    assert!(Transaction::decode(&[b"\0\x02", &flexible()[2..]].concat()).is_err());
}

#[test]
fn a_damaged_value_is_refused_or_can_be_stored_again() {
    let (mut random, mut refused) = (StdRng::seed_from_u64(1), 0);
    for round in 0..20_000 {
        let mut bytes = if round % 2 == 0 { flexible() } else { ongoing().encode().to_vec() };
        for _ in 0..random.random_range(1..4) {
            let place = random.random_range(0..bytes.len());
            bytes[place] = random.random();
        }
        bytes.truncate(random.random_range(0..bytes.len() * 4));
        match Transaction::decode(&bytes) {
            Ok(read) => {
                assert_eq!(Transaction::decode(&read.encode()).unwrap().writer, read.writer)
            }
            Err(_) => refused += 1,
        }
    }
    assert!((1000..19_000).contains(&refused), "{refused}");
}
