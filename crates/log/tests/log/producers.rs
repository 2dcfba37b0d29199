//! Idempotence and transactions.

use zooka_types::ErrorCode::*;
use zooka_types::{Offset, ProducerId};

use crate::broker::*;

fn two(id: i64, epoch: i16, sequence: i32) -> Vec<u8> {
    batch(idempotent(id, epoch, sequence), &[NOW.0; 2])
}

fn in_transaction(id: i64, sequence: i32) -> Vec<u8> {
    batch(idempotent(id, 0, sequence).transactional(), &[NOW.0])
}

#[test]
fn the_last_five_batches_are_known_again_after_any_stop() {
    for stop in STOPS {
        let mut broker = Broker::new(small_segments());
        for index in 0..12 {
            assert_eq!(broker.put(two(1, 0, 2 * index)), Ok(2 * i64::from(index)));
        }
        let mut broker = broker.restart(stop);
        for index in 7..12 {
            assert_eq!(broker.put(two(1, 0, 2 * index)), Ok(2 * i64::from(index)));
        }
        assert_eq!(broker.put(two(1, 0, 12)), Err(OutOfOrderSequenceNumber));
        assert_eq!(broker.log.end_offset(), Offset(24));
    }
}

#[test]
fn sequences_and_epochs_follow_kafkas_rules() {
    let mut broker = Broker::new(small_segments());
    let first_batch = zooka_records::Producer {
        id: ProducerId(1),
        epoch: zooka_types::ProducerEpoch(3),
        base_sequence: i32::MAX,
    };
    assert!(broker.log.allow_first_batch(first_batch));
    assert_eq!(broker.put(two(1, 3, 1)), Err(OutOfOrderSequenceNumber));
    assert_eq!(broker.put(two(1, 3, i32::MAX)), Ok(0));
    assert_eq!(broker.put(two(1, 3, 2)), Err(OutOfOrderSequenceNumber));
    assert_eq!(broker.put(two(1, 3, 1)), Ok(2));
    assert_eq!(broker.put(two(1, 2, 3)), Err(InvalidProducerEpoch));
    assert_eq!(broker.put(two(1, 4, 1)), Err(OutOfOrderSequenceNumber));
    assert_eq!(broker.put(two(1, 4, 0)), Ok(4));

    broker.log.truncate_to(Offset(4), NOW).unwrap().run().unwrap();
    assert_eq!(broker.put(two(1, 3, 3)), Ok(4));
    let expired = NOW + broker.log.config().producer_expiry;
    broker.log.maintain(Offset(6), expired).unwrap().run().unwrap();
    assert_eq!(broker.put(two(1, 0, 99)), Ok(6));
}

#[test]
fn an_open_transaction_outlives_retention_and_a_loss_of_power() {
    for seed in 0..20 {
        let mut broker = Broker::new(small_segments());
        broker.put(in_transaction(1, 0)).unwrap();
        broker.log.request_sync();
        sync(&mut broker.log).unwrap();
        let expired = NOW + 2 * broker.log.config().retention_age.unwrap();
        broker.log.maintain(Offset(1), expired).unwrap().run().unwrap();
        let mut broker = broker.stop(Stop::PowerLoss(seed)).start().unwrap();
        assert!(broker.log.first_unstable_offset(Offset(1)).is_some(), "seed {seed}");
    }
}

#[test]
fn a_read_is_told_only_of_the_aborted_transactions_that_it_meets() {
    for stop in STOPS {
        let mut broker = Broker::new(small_segments());
        for sequence in 0..30 {
            broker.put(in_transaction(1, sequence)).unwrap();
            broker.put(marker(1, 0, false, 5)).unwrap();
        }
        broker.fill(40);
        let mut log = broker.restart(stop).log;
        for (from, max_bytes) in (0..100).flat_map(|from| [1, 400, 5000].map(|it| (from, it))) {
            let (from, end) = (Offset(from), log.end_offset());
            let slice = log.read(from, max_bytes, end, true).unwrap().unwrap();
            let last = zooka_records::batches(&slice.read().unwrap())
                .last()
                .unwrap()
                .unwrap()
                .header
                .last_offset();
            let listed = log.aborted_in(&slice, from, end).unwrap();
            let firsts = Vec::from_iter(listed.iter().map(|txn| txn.first_offset.0));
            let up_to = |last: i64| Vec::from_iter((from.0 / 2 * 2..=last.min(59)).step_by(2));
            // The slice may end with a part of one more batch.
            assert!([up_to(last.0), up_to(last.0 + 1)].contains(&firsts), "{from}: {firsts:?}");
        }
    }
}

#[test]
fn aborted_transactions_are_listed_in_the_order_of_their_markers() {
    for stop in STOPS {
        let mut broker = Broker::new(small_segments());
        broker.put(in_transaction(1, 0)).unwrap();
        broker.put(marker(1, 0, false, 5)).unwrap();
        let mut broker = broker.restart(stop);
        for batch in [
            in_transaction(1, 1),
            marker(1, 0, true, 5),
            in_transaction(1, 2),
            in_transaction(2, 0),
            marker(2, 0, false, 5),
        ] {
            broker.put(batch).unwrap();
        }
        let mut broker = broker.restart(stop);
        assert_eq!(broker.log.first_unstable_offset(Offset(7)), Some(Offset(4)));
        assert_eq!(broker.put(two(1, 0, 3)), Err(InvalidTxnState));
        assert_eq!(broker.put(marker(1, 0, false, 4)), Err(TransactionCoordinatorFenced));
        assert_eq!(broker.put(marker(1, 1, false, 5)), Ok(7));
        assert_eq!(broker.put(in_transaction(1, 3)), Err(InvalidProducerEpoch));
        assert_eq!(broker.log.first_unstable_offset(Offset(7)), Some(Offset(4)));
        assert_eq!(broker.log.first_unstable_offset(Offset(8)), None);
        for (from, below, firsts) in [(0, 8, &[0, 5, 4][..]), (2, 8, &[5, 4]), (2, 5, &[4])] {
            let aborted = broker.log.aborted(Offset(from), Offset(below)).unwrap();
            assert_eq!(Vec::from_iter(aborted.iter().map(|txn| txn.first_offset.0)), firsts);
        }
    }
}

#[test]
fn a_sequence_number_of_an_ended_transaction_is_rejected_after_any_stop() {
    for (stop, commit) in STOPS.into_iter().flat_map(|stop| [(stop, false), (stop, true)]) {
        let mut broker = Broker::new(small_segments());
        assert_eq!(broker.put(in_transaction(1, 0)), Ok(0));
        broker.put(marker(1, 0, commit, 5)).unwrap();
        assert_eq!(broker.put(in_transaction(1, 0)), Err(UnknownProducerId));

        let mut broker = broker.restart(stop);
        let longer_batch = batch(idempotent(1, 0, 0).transactional(), &[NOW.0; 3]);
        assert_eq!(broker.put(longer_batch), Err(UnknownProducerId));
        assert_eq!(broker.put(in_transaction(1, 0)), Err(UnknownProducerId));
        assert_eq!(broker.put(in_transaction(1, 2)), Err(OutOfOrderSequenceNumber));
        assert_eq!(broker.put(in_transaction(1, 1)), Ok(2));

        let mut broker = broker.restart(stop);
        assert_eq!(broker.put(in_transaction(1, 0)), Err(UnknownProducerId));
        assert_eq!(broker.put(in_transaction(1, 1)), Ok(2));
        assert_eq!(broker.log.end_offset(), Offset(3));
    }
}

#[test]
fn a_new_producer_must_start_at_sequence_zero() {
    for stop in STOPS {
        let mut broker = Broker::new(small_segments()).restart(stop);
        for (id, base_offset) in [(2, 0), (1, 4)] {
            assert_eq!(broker.put(two(id, 0, 2)), Err(OutOfOrderSequenceNumber));
            assert_eq!(broker.put(two(id, 0, 0)), Ok(base_offset));
            assert_eq!(broker.put(two(id, 0, 2)), Ok(base_offset + 2));
        }
    }
}

#[test]
fn only_a_producer_that_may_have_expired_resumes_at_any_sequence() {
    for stop in STOPS {
        let mut broker = Broker::new(small_segments());
        broker.put(two(1, 0, 0)).unwrap();
        broker.put(two(2, 0, 0)).unwrap();
        let expired = NOW + broker.log.config().producer_expiry;
        broker.log.maintain(Offset(4), expired).unwrap().run().unwrap();
        assert_eq!(broker.put(two(3, 0, 2)), Err(OutOfOrderSequenceNumber));
        assert_eq!(broker.put(two(2, 0, 2)), Ok(4));
        assert_eq!(broker.restart(stop).put(two(1, 0, 2)), Ok(6));
    }
}

#[test]
fn a_producer_with_an_implausible_timestamp_expires_after_the_normal_time() {
    for timestamp in [1_800_000_000_000_000, -1] {
        let mut broker = Broker::new(small_segments());
        broker.put(batch(idempotent(1, 0, 0), &[timestamp])).unwrap();
        for (now, is_known) in [(NOW, true), (NOW + broker.log.config().producer_expiry, false)] {
            broker.log.maintain(Offset(1), now).unwrap().run().unwrap();
            assert_eq!(broker.log.producer(ProducerId(1)).is_some(), is_known);
        }
    }
}
