//! Plays the broker's part for one log on a disk in memory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

pub const ROOT: &str = "/data/logs";
pub const NOW: Timestamp = Timestamp(1_000_000);
pub const TOPIC_ID: TopicId = Uuid([7; 16]);

pub fn partition() -> TopicPartition {
    TopicName::new("t").unwrap().partition(0)
}

pub fn small_segments() -> LogConfig {
    LogConfig { segment_bytes: 1000, index_interval_bytes: 150, ..LogConfig::default() }
}

pub fn batch(mut builder: BatchBuilder, times: &[i64]) -> Vec<u8> {
    for time in times {
        builder.push(Timestamp(*time), Some(b"key"), Some(&time.to_be_bytes()));
    }
    builder.finish()
}

/// 79 bytes for one record.
pub fn plain(times: &[i64]) -> Vec<u8> {
    batch(BatchBuilder::new(Compression::None), times)
}

pub fn idempotent(id: i64, epoch: i16, base_sequence: i32) -> BatchBuilder {
    let producer = Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch), base_sequence };
    BatchBuilder::new(Compression::None).producer(producer)
}

pub fn marker(id: i64, epoch: i16, commit: bool, coordinator_epoch: i32) -> Vec<u8> {
    marker_batch(ProducerId(id), ProducerEpoch(epoch), Marker { commit, coordinator_epoch }, NOW)
}

pub fn append(log: &mut Log, bytes: &mut [u8], epoch: i32) -> Result<Appended, AppendError> {
    let rules = ProduceRules::default();
    let checked = if BatchHeader::parse(bytes).unwrap().unwrap().is_control() {
        check_internal(bytes, &rules, NOW)
    } else {
        check_produced(bytes, 9, &rules, NOW)
    };
    log.append(checked.unwrap(), LeaderEpoch(epoch), NOW)
}

pub fn sync(log: &mut Log) -> Result<(), StorageError> {
    while let Some(job) = log.sync_job(NOW) {
        log.synced(job.run())?;
    }
    Ok(())
}

/// Every batch from the one that holds the log's start.
pub fn read_all(log: &mut Log) -> Vec<Vec<u8>> {
    let (mut all, mut offset) = (Vec::new(), log.start_offset());
    while let Some(slice) = log.read(offset, 700, Offset(i64::MAX), true).unwrap() {
        for batch in batches(&slice.read().unwrap()).map(Result::unwrap) {
            offset = batch.header.next_offset();
            all.push(batch.bytes().to_vec());
        }
    }
    all
}

pub fn header(batch: &[u8]) -> BatchHeader {
    BatchHeader::parse(batch).unwrap().unwrap()
}

pub fn open(disk: &Arc<MemoryDisk>) -> Result<LogDir, OpenError> {
    LogDir::open(disk.clone(), Path::new(ROOT), OpenFiles::new(3))
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    Clean,
    Kill,
    PowerLoss(u64),
}

pub const STOPS: [Stop; 3] = [Stop::Clean, Stop::Kill, Stop::PowerLoss(1)];

pub struct Broker {
    pub disk: Arc<MemoryDisk>,
    pub dir: LogDir,
    pub log: Log,
    pub has_lost_records: bool,
    boot: u32,
}

/// A broker that is not running.
pub struct Stopped {
    pub disk: Arc<MemoryDisk>,
    config: Arc<LogConfig>,
    boot: u32,
}

impl Broker {
    pub fn new(config: LogConfig) -> Broker {
        Stopped { disk: MemoryDisk::new(), config: config.into(), boot: 0 }.start().unwrap()
    }

    pub fn put(&mut self, mut batch: Vec<u8>) -> Result<i64, ErrorCode> {
        let epoch = self.log.latest_epoch().unwrap_or_default();
        let appended = append(&mut self.log, &mut batch, epoch.0).map_err(ApiError::from);
        appended.map(|appended| appended.base_offset.0).map_err(|error| error.code)
    }

    pub fn fill(&mut self, batches: i64) {
        for _ in 0..batches {
            self.put(plain(&[NOW.0 + self.log.end_offset().0])).unwrap();
        }
    }

    pub fn close(&mut self) -> Result<(), StorageError> {
        self.log.close()?;
        self.dir.close([])
    }

    pub fn stop(mut self, how: Stop) -> Stopped {
        if how == Stop::Clean {
            self.close().unwrap();
        }
        let mut stopped =
            Stopped { config: self.log.config().clone(), disk: self.disk, boot: self.boot };
        if let Stop::PowerLoss(seed) = how {
            stopped.lose_power(seed);
        }
        stopped
    }

    /// Loses no record, even with the power.
    pub fn restart(mut self, how: Stop) -> Broker {
        if matches!(how, Stop::PowerLoss(_)) {
            self.log.request_sync();
            sync(&mut self.log).unwrap();
        }
        self.stop(how).start().unwrap()
    }
}

impl Stopped {
    pub fn lose_power(&mut self, seed: u64) {
        self.disk.crash(seed);
        self.boot += 1;
    }

    pub fn start(&self) -> Result<Broker, OpenError> {
        let dir = open(&self.disk)?;
        let mut loaded = dir.load(Some(&self.boot.to_string()), &|_| self.config.clone(), NOW)?;
        loaded.leftovers.run()?;
        let log = match loaded.logs.pop() {
            Some((log, _)) => log,
            None => dir.create(partition(), Some(TOPIC_ID), self.config.clone(), NOW)?,
        };
        let (disk, boot, has_lost_records) =
            (self.disk.clone(), self.boot, loaded.has_lost_records);
        Ok(Broker { disk, dir, log, has_lost_records, boot })
    }
}

/// Paths are from the log directory.
pub trait Files {
    fn get(&self, name: &str) -> Vec<u8>;
    fn set(&self, name: &str, bytes: &[u8]);
    fn names(&self, dir: &str) -> Vec<String>;
}

pub fn path(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

pub fn file(base: i64, extension: &str) -> String {
    format!("t-0/{base:020}.{extension}")
}

impl Files for MemoryDisk {
    fn get(&self, name: &str) -> Vec<u8> {
        let file = self.open(&path(name), Open::Existing).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        bytes
    }

    fn set(&self, name: &str, bytes: &[u8]) {
        self.open(&path(name), Open::Fresh).unwrap().write_at(0, bytes).unwrap();
    }

    fn names(&self, dir: &str) -> Vec<String> {
        let entries = self.list(&path(dir)).unwrap().into_iter();
        entries.map(|entry| Path::new(dir).join(entry.name).display().to_string()).collect()
    }
}
