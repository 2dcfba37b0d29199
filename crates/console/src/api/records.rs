//! Reading a page of a topic's records, and sending one.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use zooka_admin::{Acks, Client, NewRecord, OffsetSpec, Producer, ProducerSettings};
use zooka_records::{Compression, Record};
use zooka_types::{Offset, Timestamp, TopicName, TopicPartition};

use super::payload::{MAX_SHOWN_BYTES, payload};
use crate::http::{Request, Result, Status};
use crate::visitors::Visitor;

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;
const MAX_HEADERS_SHOWN: usize = 32;

/// How far back a search of the newest records looks in each partition.
const SEARCHED_TAIL: i64 = 10_000;

/// One request stops after this long, or once it holds this much. Its cursor says where.
const TIME_BUDGET: Duration = Duration::from_secs(1);
const KEPT_BYTES_BUDGET: usize = 8 << 20;

/// A fetch starts small, since most pages need little, and grows while a search goes on.
const FETCH_BYTES: std::ops::RangeInclusive<i32> = 32 << 10..=1 << 20;

struct Query {
    /// Keep the last records and not the first.
    newest: bool,
    limit: usize,
    /// In lower case.
    search: Option<String>,
}

/// One partition's part of a page.
struct Lane {
    partition: TopicPartition,
    /// The next offset to look at.
    next: Offset,
    end: Offset,
    found: VecDeque<Found>,
}

struct Found {
    offset: Offset,
    time: Timestamp,
    bytes: usize,
    shown: Value,
}

struct Spent {
    since: Instant,
    kept_bytes: usize,
    scanned: u64,
}

impl Spent {
    fn is_all(&self) -> bool {
        self.since.elapsed() > TIME_BUDGET || self.kept_bytes > KEPT_BYTES_BUDGET
    }
}

pub async fn read(visitor: &Visitor, name: &TopicName, request: &Request) -> Result<Value> {
    let from = request.parameter::<String>("from")?;
    let query = Query {
        newest: from.as_deref() == Some("newest"),
        limit: request.parameter("limit")?.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT),
        search: request.parameter::<String>("search")?.map(|text| text.to_lowercase()),
    };
    let mut client = visitor.client();
    let (mut lanes, offline) = place_lanes(&mut client, name, from.as_deref(), request).await?;
    let mut spent = Spent { since: Instant::now(), kept_bytes: 0, scanned: 0 };
    let mut skipped = 0;
    for place in 0..lanes.len() {
        let lane = &mut lanes[place];
        if query.newest {
            let window = if query.search.is_some() { SEARCHED_TAIL } else { query.limit as i64 };
            let start = lane.next.max(lane.end + -window);
            skipped += start - std::mem::replace(&mut lane.next, start);
        }
        lane.scan(&mut client, &query, &mut spent).await?;
        let is_crowded = !lane.found.is_empty() && spent.kept_bytes > KEPT_BYTES_BUDGET / 2;
        // What can no longer be among the newest must not use up the room of later lanes.
        if query.newest && (is_crowded || place + 1 == lanes.len()) {
            let kept: usize = lanes.iter().map(|lane| lane.found.len()).sum();
            for older in merge(&mut lanes, kept.saturating_sub(query.limit)) {
                spent.kept_bytes -= older.bytes;
                skipped += 1;
            }
        }
    }
    let records: Value = merge(&mut lanes, query.limit).into_iter().map(|it| it.shown).collect();
    let cursor: Vec<_> = lanes.iter().map(|lane| lane.resume_at().to_string()).collect();
    Ok(json!({
        "records": records,
        "cursor": cursor.join("."),
        "at_end": lanes.iter().all(|lane| lane.resume_at() >= lane.end),
        "scanned": spent.scanned,
        "skipped": skipped,
        "offline": offline,
    }))
}

/// Also gives the partitions that cannot be read now. Their lanes are empty.
async fn place_lanes(
    client: &mut Client,
    name: &TopicName,
    from: Option<&str>,
    request: &Request,
) -> Result<(Vec<Lane>, Vec<i32>)> {
    let count = client.cluster_with(name).await?.partition_count(name);
    let partitions: Vec<_> = match request.parameter("partition")? {
        None => (0..count).map(|index| name.partition(index)).collect(),
        Some(index) if (0..count).contains(&index) => vec![name.partition(index)],
        Some(index) => {
            return Err(Status::NotFound.because(format_args!("{name} has no partition {index}")));
        }
    };
    let cursor = request.parameter::<String>("cursor")?;
    let cursor = cursor.map(|text| text.split('.').map(offset).collect::<Result<Vec<_>>>());
    let cursor = cursor.transpose()?;
    let floor = match from {
        None | Some("oldest" | "newest") => Offset(0),
        Some(text) => offset(text)?,
    };
    let starts = client.log_offsets(&partitions, OffsetSpec::Earliest).await?;
    let ends = client.log_offsets(&partitions, OffsetSpec::Latest).await?;
    let timed = match request.parameter::<i64>("time")?.filter(|_| cursor.is_none()) {
        Some(time) => Some(client.log_offsets(&partitions, OffsetSpec::At(time.max(0))).await?),
        None => None,
    };
    let (mut lanes, mut offline) = (Vec::new(), Vec::new());
    for (place, partition) in partitions.into_iter().enumerate() {
        let bounds = starts.get(&partition).zip(ends.get(&partition));
        let wanted = match (&cursor, &timed, bounds) {
            // A partition that the cursor lacks is new.
            (Some(cursor), ..) => cursor.get(place).copied().unwrap_or_default(),
            (_, Some(timed), Some((_, end))) => *timed.get(&partition).unwrap_or(end),
            _ => floor,
        };
        let (next, end) = match bounds {
            Some((start, end)) => (wanted.max(*start).min(*end), *end),
            None => {
                offline.push(partition.index);
                (wanted, wanted)
            }
        };
        lanes.push(Lane { partition, next, end, found: VecDeque::new() });
    }
    Ok((lanes, offline))
}

fn offset(text: &str) -> Result<Offset> {
    let parsed = text.trim().parse().ok().and_then(Offset::from_wire);
    parsed.ok_or_else(|| Status::BadRequest.because(format_args!("{text:?} is not an offset")))
}

impl Lane {
    async fn scan(&mut self, client: &mut Client, query: &Query, spent: &mut Spent) -> Result<()> {
        let is_full = |found: &VecDeque<_>| !query.newest && found.len() >= query.limit;
        let mut fetch_bytes = *FETCH_BYTES.start();
        while self.next < self.end && !is_full(&self.found) && !spent.is_all() {
            let (found, mut stopped_at) = (&mut self.found, None);
            let look = |record: Record| {
                if stopped_at.is_some() || is_full(found) || spent.kept_bytes > KEPT_BYTES_BUDGET {
                    stopped_at.get_or_insert(record.offset);
                    return;
                }
                spent.scanned += 1;
                if query.search.as_ref().is_none_or(|text| holds(&record, text)) {
                    let kept = keep(self.partition.index, &record);
                    spent.kept_bytes += kept.bytes;
                    found.push_back(kept);
                    if found.len() > query.limit {
                        spent.kept_bytes -= found.pop_front().map_or(0, |old| old.bytes);
                    }
                }
            };
            let after = client.sample(&self.partition, self.next, fetch_bytes, look).await?;
            // Compaction may have left nothing between here and the end.
            self.next = stopped_at.unwrap_or(if after > self.next { after } else { self.end });
            fetch_bytes = (fetch_bytes * 4).min(*FETCH_BYTES.end());
        }
        Ok(())
    }

    fn resume_at(&self) -> Offset {
        self.found.front().map_or(self.next, |found| found.offset)
    }
}

/// Takes up to `limit` records: by time, but each partition's in their own order.
fn merge(lanes: &mut [Lane], limit: usize) -> Vec<Found> {
    let head = |lane: &Lane, place| Some(Reverse((lane.found.front()?.time, place)));
    let heads = lanes.iter().enumerate().filter_map(|(place, lane)| head(lane, place));
    let (mut heads, mut merged) = (heads.collect::<BinaryHeap<_>>(), Vec::new());
    while merged.len() < limit
        && let Some(Reverse((_, place))) = heads.pop()
    {
        merged.extend(lanes[place].found.pop_front());
        heads.extend(head(&lanes[place], place));
    }
    merged
}

fn parts<'a>(record: &Record<'a>) -> impl Iterator<Item = &'a [u8]> {
    let headers = record.headers().flat_map(|(key, value)| [Some(key), value]);
    [record.key, record.value].into_iter().chain(headers).flatten()
}

fn holds(record: &Record, text: &str) -> bool {
    parts(record).any(|bytes| String::from_utf8_lossy(bytes).to_lowercase().contains(text))
}

fn keep(partition: i32, record: &Record) -> Found {
    /// Roughly, the JSON around one part.
    const OVERHEAD_BYTES: usize = 256;
    let headers = record.headers().take(MAX_HEADERS_SHOWN);
    let headers =
        headers.map(|(key, value)| json!({ "key": payload(Some(key)), "value": payload(value) }));
    let sizes = parts(record).take(2 + 2 * MAX_HEADERS_SHOWN).map(|bytes| bytes.len());
    Found {
        offset: record.offset,
        time: record.timestamp,
        bytes: sizes
            .fold(OVERHEAD_BYTES, |sum, size| sum + size.min(MAX_SHOWN_BYTES) + OVERHEAD_BYTES),
        shown: json!({
            "partition": partition,
            "offset": record.offset.0,
            "time": record.timestamp.0,
            "key": payload(record.key),
            "value": payload(record.value),
            "headers": headers.collect::<Value>(),
            "header_count": record.headers().count(),
        }),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sending {
    key: Option<String>,
    value: Option<String>,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    key: String,
    value: Option<String>,
}

pub async fn send(visitor: &Visitor, name: TopicName, request: &Request) -> Result<Value> {
    fn bytes(text: &Option<String>) -> Option<&[u8]> {
        text.as_deref().map(str::as_bytes)
    }
    let Sending { key, value, headers } = request.json()?;
    let mut client = visitor.new_client();
    // A producer would create it.
    client.cluster_with(&name).await?;
    let settings = ProducerSettings {
        acks: Acks::All,
        idempotent: true,
        compression: Compression::None,
        batch_bytes: 1,
    };
    let mut producer = Producer::open(client, name, settings).await?;
    let headers = headers.iter().map(|header| (header.key.as_bytes(), bytes(&header.value)));
    producer.push(&NewRecord {
        key: bytes(&key),
        value: bytes(&value),
        headers: headers.collect(),
    });
    producer.flush().await?;
    Ok(json!({}))
}
