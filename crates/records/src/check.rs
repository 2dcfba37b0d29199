//! Checks what a producer sent for one partition, in place, with Kafka's rules and error codes.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::time::Duration;

use zooka_types::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};

use crate::header::LOG_APPEND_TIME;
use crate::{
    Batch, BatchBuilder, BatchError, BatchHeader, Compression, Marker, OldFormat, Records,
    claimed_size, legacy, record,
};

const FIRST_VERSION_WITH_BATCHES: i16 = 3;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// Keeps the answer to a small batch of very many bad records small too.
const MAX_RECORD_ERRORS: usize = 10_000;
/// A thread keeps no more than this from one compressed batch to the next.
const KEPT_SCRATCH_BYTES: usize = 8 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A topic's settings, as far as they bear on one batch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProduceRules {
    pub max_batch_bytes: usize,
    pub compacted: bool,
    pub log_append_time: bool,
    pub timestamp_before_max: Option<Duration>,
    pub timestamp_after_max: Option<Duration>,
    /// `None` keeps the producer's choice.
    pub compression: Option<Compression>,
    /// For batches that have to be compressed anew. `None` is the codec's default.
    pub compression_level: Option<i32>,
}

impl Default for ProduceRules {
    fn default() -> ProduceRules {
        ProduceRules {
            max_batch_bytes: 1_048_588,
            compacted: false,
            log_append_time: false,
            timestamp_before_max: None,
            timestamp_after_max: None,
            compression: None,
            compression_level: None,
        }
    }
}

impl ProduceRules {
    fn allowed_times(&self, now: Timestamp) -> RangeInclusive<i64> {
        let millis = |bound: Option<Duration>| {
            i64::try_from(bound.filter(|_| !self.log_append_time)?.as_millis()).ok()
        };
        let earliest = millis(self.timestamp_before_max).map(|span| now.0.saturating_sub(span));
        let latest = millis(self.timestamp_after_max).map(|span| now.0.saturating_add(span));
        earliest.unwrap_or(i64::MIN)..=latest.unwrap_or(i64::MAX)
    }

    pub(crate) fn check_size(&self, size: usize) -> Result<(), Refusal> {
        if size <= self.max_batch_bytes {
            return Ok(());
        }
        Err(Refusal::new(
            ErrorCode::MessageTooLarge,
            format!(
                "the batch takes {size} bytes and the topic allows {}; \
                 send less at a time, or raise max.message.bytes",
                self.max_batch_bytes
            ),
        ))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
    /// The records at fault, by their index in the batch.
    pub record_errors: Vec<(i32, String)>,
}

impl Refusal {
    #[cold]
    fn new(code: ErrorCode, message: impl ToString) -> Refusal {
        Refusal { code, message: message.to_string(), record_errors: Vec::new() }
    }

    pub(crate) fn invalid(message: impl ToString) -> Refusal {
        Refusal::new(ErrorCode::InvalidRecord, message)
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Refusal {
        Refusal::new(error.code(), error)
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> ApiError {
        ApiError { code: refusal.code, message: Some(refusal.message) }
    }
}

/// A batch that is fit to be appended once it has been stamped.
#[derive(Debug)]
pub struct Checked<'a> {
    header: BatchHeader,
    sent: &'a mut [u8],
    /// Takes the place of `sent` when the records had to be renumbered or compressed anew.
    rebuilt: Option<Vec<u8>>,
    marker: Option<Marker>,
    from_client: bool,
}

#[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
impl Checked<'_> {
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    pub fn len(&self) -> usize {
        self.header.size
    }

    pub fn bytes(&self) -> &[u8] {
        self.rebuilt.as_deref().unwrap_or(self.sent)
    }

    pub fn marker(&self) -> Option<Marker> {
        self.marker
    }

    /// Only clients number their records; a coordinator's batches have no sequence to check.
    pub fn is_from_client(&self) -> bool {
        self.from_client
    }

    /// Gives the batch its place in the log, and the time if the topic asks for that.
    #[inline]
    pub fn stamp(&mut self, base_offset: Offset, epoch: LeaderEpoch, now: Timestamp) {
        let bytes = self.rebuilt.as_deref_mut().unwrap_or(self.sent);
        self.header.base_offset = base_offset;
        self.header.leader_epoch = Some(epoch);
        if self.header.is_log_append_time() && self.header.max_timestamp != now {
            self.header.max_timestamp = now;
            self.header.write(bytes);
        } else {
            self.header.write_position(bytes);
        }
    }
}

/// Checks the records of one partition of a Produce request. The order of the checks is Kafka's,
/// since it decides the code that a batch with several faults gets.
pub fn check_produced<'a>(
    bytes: &'a mut [u8],
    produce_version: i16,
    rules: &ProduceRules,
    now: Timestamp,
) -> Result<Checked<'a>, Refusal> {
    if let Some(format) = OldFormat::of(bytes) {
        claimed_size(bytes)?;
        if produce_version >= FIRST_VERSION_WITH_BATCHES {
            return Err(Refusal::invalid(format_args!(
                "Produce version {produce_version} cannot carry message format {}",
                format as u8
            )));
        }
        return check_old(bytes, format, rules, now);
    }
    let batch = Batch::first(bytes)?.ok_or_else(no_batch)?;
    let header = batch.header;
    if header.compression()? == Compression::Zstd && produce_version < FIRST_VERSION_WITH_ZSTD {
        return Err(Refusal::new(
            ErrorCode::UnsupportedCompressionType,
            "zstd needs Produce version 7; upgrade the client, or choose another codec",
        ));
    }
    let rest = &bytes[header.size..];
    if claimed_size(rest)?.is_some_and(|size| size <= rest.len()) {
        return Err(Refusal::invalid("a request may carry only one batch for each partition"));
    }
    if header.base_offset != Offset(0) {
        return Err(Refusal::invalid("a produced batch must begin at offset 0"));
    }
    rules.check_size(header.size)?;
    batch.verify()?;
    if header.is_control() {
        return Err(Refusal::invalid("clients cannot write control records"));
    }
    if header.producer.is_some_and(|producer| producer.base_sequence < 0) {
        return Err(Refusal::invalid("a batch with a producer id needs a sequence number"));
    }
    check_records(bytes, true, rules, now)
}

#[cold]
fn check_old<'a>(
    sent: &'a mut [u8],
    format: OldFormat,
    rules: &ProduceRules,
    now: Timestamp,
) -> Result<Checked<'a>, Refusal> {
    let (mut plain, codec) = legacy::upgrade(sent, format, rules)?;
    let rules = ProduceRules { compression: rules.compression.or(Some(codec)), ..rules.clone() };
    let Checked { header, rebuilt, .. } = check_records(&mut plain, true, &rules, now)?;
    Ok(Checked { header, sent, rebuilt: rebuilt.or(Some(plain)), marker: None, from_client: true })
}

/// Checks a batch that a coordinator of this broker built. It may be a transaction marker.
pub fn check_internal<'a>(
    bytes: &'a mut [u8],
    rules: &ProduceRules,
    now: Timestamp,
) -> Result<Checked<'a>, Refusal> {
    rules.check_size(bytes.len())?;
    check_records(bytes, false, rules, now)
}

fn no_batch() -> Refusal {
    Refusal::invalid("the records hold no whole batch")
}

fn check_records<'a>(
    bytes: &'a mut [u8],
    from_client: bool,
    rules: &ProduceRules,
    now: Timestamp,
) -> Result<Checked<'a>, Refusal> {
    let batch = Batch::first(bytes)?.ok_or_else(no_batch)?;
    let (sent, marker) = (batch.header, batch.marker()?);
    if sent.count <= 0 || sent.last_offset_delta != sent.count - 1 {
        return Err(Refusal::invalid(format_args!(
            "a batch counts {} records, but its last offset is {}",
            sent.count, sent.last_offset_delta
        )));
    }
    let (max_timestamp, rebuilt) = SCRATCH.with_borrow_mut(|scratch| {
        let outcome = examine(&batch, scratch, rules, now);
        if scratch.len() > KEPT_SCRATCH_BYTES {
            *scratch = Vec::new();
        }
        outcome
    })?;

    let (mut header, mut rebuilt) = match rebuilt {
        Some((header, bytes)) => (header, Some(bytes)),
        None => (sent, None),
    };
    rules.check_size(header.size)?;
    let as_written = header;
    if rules.log_append_time {
        header.attributes |= LOG_APPEND_TIME;
        header.max_timestamp = now;
    } else {
        // Indexes and retention go by the header, and some clients leave its largest time unset.
        header.attributes &= !LOG_APPEND_TIME;
        header.max_timestamp = max_timestamp;
    }
    let sent = &mut bytes[..sent.size];
    if header != as_written {
        header.write(rebuilt.as_deref_mut().unwrap_or(sent));
    }
    Ok(Checked { header, sent, rebuilt, marker, from_client })
}

type Rebuilt = (BatchHeader, Vec<u8>);

/// Gives the records' largest time, and a new batch if this one cannot be stored as it is.
fn examine(
    batch: &Batch,
    scratch: &mut Vec<u8>,
    rules: &ProduceRules,
    now: Timestamp,
) -> Result<(Timestamp, Option<Rebuilt>), Refusal> {
    let header = &batch.header;
    let inflated = batch.inflated(scratch)?;
    let summary = summarise(header, inflated).ok_or(BatchError::Records)?;
    let allowed = rules.allowed_times(now);
    if rules.compacted && summary.lacks_key
        || !allowed.contains(&summary.earliest)
        || !allowed.contains(&summary.latest)
        || header.is_log_append_time()
    {
        find_bad_records(header, inflated, rules, &allowed)?;
    }
    let source = header.compression()?;
    let target = rules.compression.unwrap_or(source);
    let rebuilt = if (target != source || summary.misnumbered) && !header.is_control() {
        Some(rebuild(header, inflated, BatchBuilder::new(target).level(rules.compression_level))?)
    } else {
        None
    };
    Ok((Timestamp(summary.latest).max(Timestamp::NONE), rebuilt))
}

struct Summary {
    earliest: i64,
    latest: i64,
    lacks_key: bool,
    misnumbered: bool,
}

/// The server's hottest loop. It only gathers; judging comes after, once for the batch.
fn summarise(header: &BatchHeader, mut rest: &[u8]) -> Option<Summary> {
    let mut summary =
        Summary { earliest: i64::MAX, latest: i64::MIN, lacks_key: false, misnumbered: false };
    for index in 0..i64::from(header.count) {
        let record = record::parse(&mut rest, Offset(0), header.base_timestamp)?;
        summary.earliest = summary.earliest.min(record.timestamp.0);
        summary.latest = summary.latest.max(record.timestamp.0);
        summary.lacks_key |= record.key.is_none();
        summary.misnumbered |= record.offset.0 != index;
    }
    rest.is_empty().then_some(summary)
}

/// With the times that the producer gave them, whatever the header says of log-append time.
fn records_as_created<'a>(header: &BatchHeader, inflated: &'a [u8]) -> Records<'a> {
    let attributes = header.attributes & !LOG_APPEND_TIME;
    Records::new(&BatchHeader { attributes, ..*header }, inflated)
}

#[cold]
fn find_bad_records(
    header: &BatchHeader,
    inflated: &[u8],
    rules: &ProduceRules,
    allowed: &RangeInclusive<i64>,
) -> Result<(), Refusal> {
    let claims_append_time = header.is_log_append_time();
    let mut code = ErrorCode::InvalidRecord;
    let mut record_errors = Vec::new();
    for (index, record) in (0..).zip(records_as_created(header, inflated)) {
        let record = record?;
        let time = record.timestamp;
        let fault = if rules.compacted && record.key.is_none() {
            "a compacted topic takes only records that have a key".to_owned()
        } else if claims_append_time && (rules.log_append_time || time == Timestamp::NONE) {
            code = ErrorCode::InvalidTimestamp;
            "only a broker may set the timestamp type LogAppendTime".to_owned()
        } else if time != Timestamp::NONE && !allowed.contains(&time.0) {
            code = ErrorCode::InvalidTimestamp;
            format!(
                "timestamp {} is outside {allowed:?}; check the producer's clock, and \
                 message.timestamp.before.max.ms and message.timestamp.after.max.ms",
                time.0
            )
        } else {
            continue;
        };
        record_errors.push((index, fault));
        if record_errors.len() == MAX_RECORD_ERRORS {
            break;
        }
    }
    match record_errors.first() {
        None => Ok(()),
        Some((index, fault)) => {
            Err(Refusal { code, message: format!("record {index}: {fault}"), record_errors })
        }
    }
}

fn rebuild(
    header: &BatchHeader,
    inflated: &[u8],
    mut builder: BatchBuilder,
) -> Result<Rebuilt, Refusal> {
    if let Some(producer) = header.producer {
        builder = builder.producer(producer);
    }
    if header.is_transactional() {
        builder = builder.transactional();
    }
    for record in records_as_created(header, inflated) {
        let record = record?;
        let headers: Vec<_> = record.headers().collect();
        builder.push_with_headers(record.timestamp, record.key, record.value, &headers);
    }
    Ok(builder.finish_with_header())
}
