//! The records of `__transaction_state`, as Kafka's decoder prints them.

use bytes::Buf;
use zooka_records::Record;
use zooka_transactions::Transaction;
use zooka_transactions::format::decode_key;

use crate::output::joined;

/// The key and the value.
pub fn decode(record: &Record) -> [Option<String>; 2] {
    let (mut key, offset) = (record.key.unwrap_or_default(), record.offset);
    let (id, value) = match (decode_key(key), record.value.map(Transaction::decode).transpose()) {
        (Ok(Some(id)), Ok(value)) => (id, value),
        (Ok(None), _) => {
            return [Some(format!("unknown::version={}", key.try_get_i16().unwrap_or(-1))), None];
        }
        _ => return [Some(format!("Error at offset {offset}, skipping.")), None],
    };
    let payload = value.map_or("<DELETE>".to_owned(), |transaction| {
        format!(
            "producerId:{},producerEpoch:{},state={},partitions=[{}],\
             txnLastUpdateTimestamp={},txnTimeoutMs={}",
            transaction.writer.id.0,
            transaction.writer.epoch.0,
            transaction.state.name(),
            joined(&transaction.partitions),
            transaction.updated_at.0,
            transaction.timeout_ms(),
        )
    });
    [Some(format!("transaction_metadata::transactionalId={id}")), Some(payload)]
}
