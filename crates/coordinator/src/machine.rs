//! What a coordinator's state machine and its driver say to each other.
//!
//! The driver replays the partition's log, sends `Started`, and then serves. When it stops
//! leading it drops the machine and answers every open ticket itself.

use std::fmt;
use std::num::NonZeroU32;

use bytes::Bytes;
use zooka_types::{Clearance, ErrorCode, Offset, ProducerId, Time, Timestamp, TopicId, Writer};

pub trait Machine {
    type Request;
    type Answer;

    /// Applies one entry of the log. Entries come in the log's order: first all that it held at
    /// the start, then each new one as it commits. An unreadable one changes nothing.
    fn replay(&mut self, entry: Entry<'_>) -> Result<(), Unreadable>;

    fn step(&mut self, event: Event<Self::Request>, now: Now) -> Vec<Effect<Self::Answer>>;

    /// When the machine next needs a `Tick`.
    fn deadline(&self) -> Option<Time>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Now {
    pub time: Time,
    pub wall: Timestamp,
}

/// The driver's name for a request. Each gets exactly one reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// The machine's name for an append. Each is settled exactly once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriteId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event<Request> {
    /// The whole log has been replayed.
    Started,
    Request(Ticket, Request),
    /// Every batch of the write that reached the log has committed and been replayed. An error
    /// is the log's reason for refusing the rest. Writes that succeed settle in order.
    Settled(WriteId, Result<(), ErrorCode>),
    Tick,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect<Answer> {
    /// Append these batches in order, and stop at the first that the log refuses. There may be
    /// none: such a write still settles after the writes before it.
    Append(WriteId, Vec<Vec<Record>>),
    /// Append one batch as part of a producer's transaction.
    AppendInTransaction(WriteId, Vec<Record>, InTransaction),
    Reply(Ticket, Result<Answer, ErrorCode>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InTransaction {
    pub writer: Writer,
    /// What the append must check, unless verification is switched off.
    pub clearance: Option<Clearance>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub key: Bytes,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    /// Of the topic that the key names. It is stored in the header `TOPIC_ID_HEADER`.
    pub topic_id: Option<TopicId>,
}

/// Every Kafka release ignores the headers of these records, whereas Kafka 2.8 cannot load the
/// version of the offset value that has a field for the topic id.
pub const TOPIC_ID_HEADER: &[u8] = b"topic-id";

impl Record {
    pub fn new(key: Bytes, value: Option<Bytes>) -> Record {
        Record { key, value, topic_id: None }
    }

    /// The entry that this record is once it lies at `offset`, outside any transaction.
    pub fn at(&self, offset: Offset) -> Entry<'_> {
        let Record { key, value, topic_id } = self;
        Entry::Record {
            offset,
            transaction: None,
            key,
            value: value.as_deref(),
            topic_id: *topic_id,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry<'a> {
    Record {
        offset: Offset,
        transaction: Option<ProducerId>,
        key: &'a [u8],
        value: Option<&'a [u8]>,
        topic_id: Option<TopicId>,
    },
    /// The end of a producer's transaction.
    Marker { producer: ProducerId, commit: bool },
}

/// Why a record could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unreadable(pub &'static str);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Unreadable {}

/// The partition of an internal topic that holds a group or a transactional id.
pub fn partition_for(key: &str, partitions: NonZeroU32) -> i32 {
    // Java's `String.hashCode`.
    let hash =
        key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0).cast_unsigned() % partitions).cast_signed()
}

/// What a client is told when the log refuses a write.
pub fn translate(error: ErrorCode, too_large: ErrorCode, timed_out: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::UnknownTopicOrPartition
        | ErrorCode::NotEnoughReplicas
        | ErrorCode::NotEnoughReplicasAfterAppend => ErrorCode::CoordinatorNotAvailable,
        ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator,
        ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge => too_large,
        ErrorCode::RequestTimedOut => timed_out,
        other => other,
    }
}

/// Batches that delete `keys`, each far below any usable `max.message.bytes`.
pub fn tombstones(keys: &[Bytes]) -> Vec<Vec<Record>> {
    const BATCH_BYTES: usize = 32 * 1024;
    let longest = keys.iter().map(Bytes::len).max().unwrap_or(1);
    let tombstone = |key: &Bytes| Record::new(key.clone(), None);
    keys.chunks(BATCH_BYTES.div_ceil(longest))
        .map(|keys| keys.iter().map(tombstone).collect())
        .collect()
}
