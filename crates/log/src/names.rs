//! The names in a log directory.

use std::fmt;

use zooka_types::{Offset, Timestamp, TopicName, TopicPartition};

pub const LOCK: &str = ".lock";
pub const META: &str = "meta.properties";
pub const CLEAN_SHUTDOWN: &str = ".kafka_cleanshutdown";
pub const BOOT: &str = "zooka-boot";
pub const EPOCHS: &str = "leader-epoch-checkpoint";
pub const PARTITION_METADATA: &str = "partition.metadata";
pub const DELETE_DEADLINE: &str = "zooka-delete-deadline";
pub const TXN_INDEX_CHECKSUMS: &str = "zooka-txnindex-checksums";
pub const LOST_OFFSETS: &str = "zooka-lost-offsets";

const MAX_NAME_BYTES: usize = 255;

/// The files that are named after an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Log,
    OffsetIndex,
    TimeIndex,
    TxnIndex,
    Snapshot,
}

impl Kind {
    pub const ALL: [Kind; 5] =
        [Kind::Log, Kind::OffsetIndex, Kind::TimeIndex, Kind::TxnIndex, Kind::Snapshot];

    fn extension(self) -> &'static str {
        ["log", "index", "timeindex", "txnindex", "snapshot"][self as usize]
    }
}

/// Compaction writes `Cleaned` files, renames them `Swap`, and then lets them replace the old ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Live,
    Deleted,
    Cleaned,
    Swap,
}

impl Stage {
    const ALL: [Stage; 4] = [Stage::Live, Stage::Deleted, Stage::Cleaned, Stage::Swap];

    fn suffix(self) -> &'static str {
        ["", ".deleted", ".cleaned", ".swap"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub base: Offset,
    pub kind: Kind,
    pub stage: Stage,
}

impl FileName {
    pub fn live(base: Offset, kind: Kind) -> FileName {
        FileName { base, kind, stage: Stage::Live }
    }

    pub fn parse(name: &str) -> Option<FileName> {
        let (digits, rest) = name.split_once('.')?;
        if digits.len() != 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let (kind, suffix) = Kind::ALL
            .into_iter()
            .find_map(|kind| Some((kind, rest.strip_prefix(kind.extension())?)))?;
        let stage = Stage::ALL.into_iter().find(|stage| stage.suffix() == suffix)?;
        Some(FileName { base: Offset(digits.parse().ok()?), kind, stage })
    }

    pub fn text(self) -> String {
        format!("{:020}.{}{}", self.base.0, self.kind.extension(), self.stage.suffix())
    }
}

/// `<first offset>-<creation time in milliseconds>.quarantine`, which Apache Kafka ignores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuarantineName {
    pub offset: Offset,
    pub created: Timestamp,
}

impl QuarantineName {
    pub fn parse(name: &str) -> Option<QuarantineName> {
        let (offset, created) = name.strip_suffix(".quarantine")?.split_once('-')?;
        let (offset, created) = (Offset(offset.parse().ok()?), Timestamp(created.parse().ok()?));
        Some(QuarantineName { offset, created })
    }
}

impl fmt::Display for QuarantineName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}-{}.quarantine", self.offset.0, self.created.0)
    }
}

/// Reads `topic-index`, in the one spelling that leads back to the same directory.
pub fn partition(name: &str) -> Option<TopicPartition> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: i32 = digits.parse().ok()?;
    (index.to_string() == digits).then_some(TopicName::new(topic).ok()?.partition(index))
}

/// `topic-index.<32 hex digits>-purpose`, with the topic cut so that the name fits.
pub fn tagged_dir(partition: &TopicPartition, tag: u128, purpose: &str) -> String {
    let ending = format!("-{}.{tag:032x}-{purpose}", partition.index);
    let topic = partition.topic.as_str();
    format!("{}{ending}", &topic[..topic.len().min(MAX_NAME_BYTES - ending.len())])
}

/// The partition and the purpose in a name of the shape that `tagged_dir` gives.
pub fn tagged(name: &str) -> Option<(TopicPartition, &str)> {
    let (replica, ending) = name.rsplit_once('.')?;
    let (tag, purpose) = ending.rsplit_once('-')?;
    let is_tag = tag.len() == 32 && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_tag.then_some((partition(replica)?, purpose))
}
