//! What a truncation has removed stays removed.

use std::path::Path;
use std::sync::Arc;

use zooka_log::{LogConfig, LogDir, MemoryDisk, OpenFiles};
use zooka_records::{BatchBuilder, Compression, ProduceRules, check_internal};
use zooka_types::{LeaderEpoch, Offset, Timestamp, TopicName};

#[test]
fn a_loss_of_power_brings_no_truncated_record_back() {
    let (now, config) = (Timestamp(1), Arc::new(LogConfig::default()));
    for seed in 0..40 {
        let disk = MemoryDisk::new();
        let open = || {
            let dir = LogDir::open(disk.clone(), Path::new("/d"), OpenFiles::new(9)).unwrap();
            let logs = dir.load(None, &|_| config.clone(), now).unwrap().logs;
            (dir, logs)
        };
        let (dir, _) = open();
        let partition = TopicName::new("t").unwrap().partition(0);
        let mut log = dir.create(partition, None, config.clone(), now).unwrap();
        for _ in 0..3 {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(now, None, Some(b"v"));
            let mut bytes = builder.finish();
            let batch = check_internal(&mut bytes, &ProduceRules::default(), now).unwrap();
            log.append(batch, LeaderEpoch(0), now).unwrap();
        }
        log.request_sync();
        let done = log.sync_job(now).unwrap().run();
        log.synced(done).unwrap();
        log.truncate_to(Offset(1), now).unwrap().run().unwrap();
        drop((log, dir));
        disk.crash(seed);
        assert_eq!(open().1[0].0.end_offset(), Offset(1), "seed {seed}");
    }
}
