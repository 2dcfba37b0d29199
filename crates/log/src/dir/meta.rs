//! The small files that say whose data this is: `meta.properties`, `partition.metadata`, `zooka-boot`.

use std::collections::BTreeMap;
use std::path::Path;

use zooka_types::{BrokerId, Timestamp, TopicId};

use crate::disk::{Disk, Open};
use crate::error::{At, OpenError, Result};

/// Apache Kafka's JSON. The final newline, which Kafka accepts and does not write, is the flag
/// that `has_log_start_flag` reads.
pub const CLEAN_SHUTDOWN_TEXT: &[u8] = b"{\"version\":0,\"brokerEpoch\":-1}\n";

/// The last line of `zooka-boot`.
const LOG_START_FLAG: &str = "log_start_offsets: recorded\n";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Meta {
    pub broker_id: Option<BrokerId>,
    pub cluster_id: Option<String>,
}

/// Keeps the keys that we do not use, such as `directory.id`.
#[derive(Clone, Default)]
pub struct MetaFile {
    pub meta: Meta,
    /// Java begins a properties file with a comment, and we write none.
    pub is_kafkas: bool,
    others: BTreeMap<String, String>,
}

impl MetaFile {
    pub fn read(disk: &(dyn Disk + 'static), dir: &Path) -> Result<Option<MetaFile>, OpenError> {
        let path = dir.join(crate::names::META);
        disk.read(&path)?.map(|bytes| MetaFile::parse(&bytes, &path)).transpose()
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<MetaFile, OpenError> {
        let refuse = |reason: String| OpenError::not_understood(path, reason);
        // The library panics on bytes that end within a character or a byte order mark.
        let pairs = java_properties::read(String::from_utf8_lossy(bytes).as_bytes())
            .map_err(|error| refuse(format!("is not a properties file ({error}); correct it")))?;
        let mut others: BTreeMap<_, _> =
            pairs.into_iter().map(|(key, value)| (key, value.trim().to_owned())).collect();
        match others.remove("version").as_deref() {
            None | Some("0") => {}
            Some("1") => {
                return Err(refuse(
                    "belongs to a KRaft cluster, whose data zooka cannot take over; \
                     point log.dirs at another directory"
                        .to_owned(),
                ));
            }
            Some(other) => return Err(refuse(format!("has version {other:?}; only 0 is known"))),
        }
        let broker_id = match others.remove("broker.id") {
            None => None,
            Some(id) => BrokerId::from_wire(id.parse().map_err(|_| {
                refuse(format!("has broker.id={id:?}, which is not a number; correct it"))
            })?),
        };
        let meta = Meta { broker_id, cluster_id: others.remove("cluster.id") };
        Ok(MetaFile { meta, is_kafkas: bytes.starts_with(b"#"), others })
    }

    pub fn render(&self) -> Vec<u8> {
        let broker_id = self.meta.broker_id.map(|id| id.to_string());
        let ours = [
            ("version", Some("0")),
            ("broker.id", broker_id.as_deref()),
            ("cluster.id", self.meta.cluster_id.as_deref()),
        ];
        let ours = ours.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let others = self.others.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut bytes = if self.is_kafkas { b"#\n".to_vec() } else { Vec::new() };
        let mut writer = java_properties::PropertiesWriter::new(&mut bytes);
        let written = ours.chain(others).try_for_each(|(key, value)| writer.write(key, value));
        written.and_then(|()| writer.finish()).expect("writing to memory does not fail");
        drop(writer);
        bytes
    }
}

/// The value in a file of the two lines `version: 0` and `key: value`. Such a file is written
/// without a sync, so one that cannot be read counts as absent, unless it names a later version.
fn read_value(
    disk: &(dyn Disk + 'static),
    path: &Path,
    key: &str,
) -> Result<Option<String>, OpenError> {
    let bytes = disk.read(path)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let value = |key: &str| {
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|pair| pair.0.trim() == key).map(|pair| pair.1.trim().to_owned())
    };
    match value("version").and_then(|version| version.parse::<u32>().ok()) {
        Some(version @ 1..) => Err(OpenError::not_understood(
            path,
            format!("has version {version}, and only 0 is known; use the release that wrote it"),
        )),
        _ => Ok(value(key)),
    }
}

pub fn read_topic_id(
    disk: &(dyn Disk + 'static),
    path: &Path,
) -> Result<Option<TopicId>, OpenError> {
    Ok(read_value(disk, path, "topic_id")?.and_then(|id| id.parse().ok()))
}

/// Until when the files of the deleted replica in `dir` stay.
pub fn read_delete_deadline(
    disk: &(dyn Disk + 'static),
    dir: &Path,
) -> Result<Timestamp, OpenError> {
    let value = read_value(disk, &dir.join(crate::names::DELETE_DEADLINE), "deadline_ms")?;
    Ok(Timestamp(value.and_then(|text| text.parse().ok()).unwrap_or_default()))
}

pub fn render_delete_deadline(deadline: Timestamp) -> Vec<u8> {
    format!("version: 0\ndeadline_ms: {}\n", deadline.0).into_bytes()
}

pub fn read_boot_id(disk: &(dyn Disk + 'static), path: &Path) -> Result<Option<String>, OpenError> {
    Ok(read_value(disk, path, "boot_id")?.filter(|id| !id.is_empty()))
}

/// Whether the last broker recorded each log start offset before it deleted segments. Apache Kafka
/// and earlier releases do not, and they overwrite the clean shutdown file. The flag in
/// `zooka-boot` outlives them, so it counts only without `Marks::has_foreign_checkpoint`.
pub fn has_log_start_flag(disk: &(dyn Disk + 'static), dir: &Path) -> Result<bool, OpenError> {
    Ok(match disk.read(&dir.join(crate::names::CLEAN_SHUTDOWN))? {
        Some(contents) => contents == CLEAN_SHUTDOWN_TEXT,
        None => read_value(disk, &dir.join(crate::names::BOOT), "log_start_offsets")?.is_some(),
    })
}

/// Needs no disk space.
pub fn clear_log_start_flag(disk: &(dyn Disk + 'static), dir: &Path) -> Result<()> {
    let path = dir.join(crate::names::BOOT);
    let contents = disk.read(&path)?.unwrap_or_default();
    let Some(kept) = contents.strip_suffix(LOG_START_FLAG.as_bytes()) else { return Ok(()) };
    let file = disk.open(&path, Open::Existing).at(&path)?;
    file.truncate(kept.len() as u64).and_then(|()| file.sync()).at(&path)
}

pub fn boot_text(boot_id: Option<&str>, has_log_starts: bool) -> Vec<u8> {
    let flag = if has_log_starts { LOG_START_FLAG } else { "" };
    format!("version: 0\nboot_id: {}\n{flag}", boot_id.unwrap_or_default().trim()).into_bytes()
}
