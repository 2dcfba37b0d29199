//! Znode payloads and paths, and the records of the internal topics.

#![no_main]

use std::fmt::Debug;

use libfuzzer_sys::fuzz_target;
use zooka_fuzz::{plant, tagged};
use zooka_groups::CommittedOffset;
use zooka_groups::format::{Key, StoredGroup};
use zooka_transactions::Transaction;
use zooka_types::{ControllerEpoch, LeaderAndIsr};
use zooka_znodes::*;

/// A parser, and an input that it takes.
type Case = (fn(&[u8]), &'static [u8]);

const CASES: &[Case] = &[
    znode::<Registration>(),
    znode::<Topic>(),
    znode::<LeaderAndIsr>(),
    znode::<Controller>(),
    znode::<ControllerEpoch>(),
    znode::<ClusterId>(),
    znode::<Config>(),
    znode::<ConfigChange>(),
    znode::<Partitions>(),
    znode::<Reassignments>(),
    znode::<LogDirEvent>(),
    znode::<ProducerIdBlock>(),
    znode::<Features>(),
    znode::<Marker>(),
    znode::<Doubt>(),
    znode::<Token>(),
    znode::<TokenChange>(),
    znode::<zooka_access::znodes::Entries>(),
    znode::<zooka_access::znodes::Notice>(),
    (path_and_data, b"/kafka/brokers/topics/t/partitions/0/state {\"leader\":1}"),
    (path_and_data, b"/config/users/a%20b/clients/<default> {\"config\":{}}"),
    (internal_record, b"\0\x01\0\x01g\0\x01t\0\0\0\x02"),
    (internal_record, b"\0\x04\x02c\0\0\0\x04\x02r\x02a\0\0\0\0\0\0\0\x09\x01\0"),
    (internal_record, b"\0\x02\0\0\0\0\0\0\0\x07\0\x01m\0\0\0\0\0\0\0\x09"),
];

fuzz_target!(init: plant("payloads", seeds()), |input: &[u8]| {
    if let [choice, bytes @ ..] = input {
        CASES[usize::from(*choice) % CASES.len()].0(bytes);
    }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    CASES.iter().enumerate().map(|(choice, (_, example))| tagged(choice, example))
}

const fn znode<P: Payload + PartialEq + Debug>() -> Case {
    (round_trip::<P>, P::EXAMPLE.as_bytes())
}

fn round_trip<P: Payload + PartialEq + Debug>(data: &[u8]) {
    match P::decode("/p", data) {
        Ok(read) => assert_eq!(P::decode("/p", &read.encode()), Ok(read)),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
}

fn path_and_data(bytes: &[u8]) {
    let Some((path, data)) = str::from_utf8(bytes).ok().and_then(|text| text.split_once(' '))
    else {
        return;
    };
    let _ = (paths::parse(path), paths::marker_owner(path), paths::sequence(path));
    let _ = explain(path, Some((data.as_bytes(), 0)));
}

fn internal_record(bytes: &[u8]) {
    let _ = (Key::decode(bytes), zooka_transactions::format::decode_key(bytes));
    if let Ok(offset) = CommittedOffset::decode(bytes) {
        CommittedOffset::decode(&offset.encode()).unwrap();
    }
    if let Ok(group) = StoredGroup::decode(bytes) {
        StoredGroup::decode(&group.encode()).unwrap();
    }
    if let Ok(transaction) = Transaction::decode(bytes) {
        Transaction::decode(&transaction.encode()).unwrap();
    }
}
