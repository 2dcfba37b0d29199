//! A log directory in which one file (a segment, an index, a checkpoint, a producer snapshot or
//! the metadata) holds anything: it is refused, or gives a log that can be used.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use zooka_fuzz::{plant, seal_batches, tagged};
use zooka_log::*;
use zooka_records::*;
use zooka_types::*;

const NOW: Timestamp = Timestamp(1_000_000);
const ROOT: &str = "/logs";

/// The files of a directory that was closed cleanly.
static SOUND: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(sound_files);

fuzz_target!(init: plant("log_files", seeds()), |input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let (crashed, victim) = (choice & 0x80 != 0, usize::from(choice & 0x7f) % SOUND.len());
    let disk = MemoryDisk::new();
    disk.create_dir(Path::new(ROOT)).unwrap();
    disk.create_dir(&Path::new(ROOT).join("t-0")).unwrap();
    for (position, (path, sound)) in SOUND.iter().enumerate() {
        let content = if position == victim { &sealed(path, bytes) } else { sound };
        if !(crashed && path.ends_with(".kafka_cleanshutdown")) {
            disk.open(path, Open::Fresh).unwrap().write_at(0, content).unwrap();
        }
    }
    let Ok(dir) = LogDir::open(disk, Path::new(ROOT), OpenFiles::new(8)) else { return };
    let Ok(loaded) = dir.load(None, &|_| config(), NOW) else { return };
    loaded.logs.into_iter().for_each(|(log, _)| use_every_way(log));
});

fn sealed(path: &Path, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("log") => seal_batches(&mut bytes),
        Some("snapshot") if bytes.len() >= 6 => {
            let crc = crc32c::crc32c(&bytes[6..]);
            bytes[2..6].copy_from_slice(&crc.to_be_bytes());
        }
        _ => {}
    }
    bytes
}

fn use_every_way(mut log: Log) {
    for offset in (0..12).map(Offset) {
        if let Ok(Some(slice)) = log.read(offset, 200, offset + 3, true) {
            assert_eq!(slice.read().unwrap().len(), slice.len());
        }
        let _ = log.offset_for_timestamp(Timestamp(NOW.0 + offset.0));
        let _ = log.aborted(offset, offset + 3);
    }
    let _ = log.max_timestamp();
    let _ = append(&mut log, transactional(8), LeaderEpoch(9));
    let _ = log.truncate_to(Offset(5), NOW);
    let _ = log.maintain(log.end_offset(), NOW);
    let _ = log.close();
}

fn config() -> Arc<LogConfig> {
    Arc::new(LogConfig { segment_bytes: 500, index_interval_bytes: 100, ..LogConfig::default() })
}

fn transactional(base_sequence: i32) -> Vec<u8> {
    let producer = Producer { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence };
    let mut builder = BatchBuilder::new(Compression::None).producer(producer).transactional();
    builder.push(Timestamp(NOW.0 + i64::from(base_sequence)), Some(b"key"), Some(b"value"));
    builder.finish()
}

fn append(log: &mut Log, mut batch: Vec<u8>, epoch: LeaderEpoch) -> Result<Appended, AppendError> {
    log.append(check_internal(&mut batch, &ProduceRules::default(), NOW).unwrap(), epoch, NOW)
}

fn sound_files() -> Vec<(PathBuf, Vec<u8>)> {
    let (disk, root) = (MemoryDisk::new(), Path::new(ROOT));
    let dir = LogDir::open(disk.clone(), root, OpenFiles::new(8)).unwrap();
    dir.write_meta(&Meta { broker_id: Some(BrokerId(1)), cluster_id: None }).unwrap();
    dir.load(Some("boot"), &|_| config(), NOW).unwrap();
    let partition = TopicName::new("t").unwrap().partition(0);
    let mut log = dir.create(partition.clone(), Some(Uuid([7; 16])), config(), NOW).unwrap();
    for sequence in 0..8 {
        let epoch = LeaderEpoch(sequence / 3);
        append(&mut log, transactional(sequence), epoch).unwrap();
        if sequence % 3 == 2 {
            let abort = Marker { commit: false, coordinator_epoch: 0 };
            append(&mut log, marker_batch(ProducerId(1), ProducerEpoch(0), abort, NOW), epoch)
                .unwrap();
        }
    }
    log.close().unwrap();
    dir.close([(partition, log.end_offset())]).unwrap();

    let listed = [root.to_owned(), root.join("t-0")].into_iter().flat_map(|dir| {
        disk.list(&dir).unwrap().into_iter().map(move |entry| dir.join(entry.name))
    });
    let read = listed.filter(|path| !path.ends_with("t-0")).map(|path| {
        let file = disk.open(&path, Open::Existing).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        (path, bytes)
    });
    read.collect()
}

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let files = SOUND.iter().enumerate();
    files.flat_map(|(position, (_, bytes))| {
        [0, 0x80].map(|crashed| tagged(position | crashed, bytes))
    })
}
