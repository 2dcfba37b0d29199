use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::client::*;
use super::{FULL_DIRS, Server, wait_until};
use crate::raft::{Applier, LogStore, Types};
use crate::server::Shared;
use crate::storage::Storage;
use crate::wire::opcode::*;
use crate::{Keeper, KeeperConfig, KeeperError, holds_data};

const SYNC_MARKER_BYTES: usize = 12;

struct Fresh;

impl StoreBuilder<Types, LogStore, Applier, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, Applier), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let config = Arc::new(KeeperConfig::on_free_port(dir.path()));
        let (storage, machine) = Storage::open(&config).unwrap();
        let (storage, shared) = (Arc::new(storage), Shared::new(config, machine, Vec::new()));
        Ok((dir, LogStore::new(storage.clone(), false), Applier::new(storage, Arc::new(shared))))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|file| file.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().contains(".log.")).collect();
    paths.sort();
    paths
}

fn snapshot(server: &Server) -> PathBuf {
    server.dir.path().join("zooka-keeper.snapshot")
}

fn fill(server: &Server, nodes: usize) {
    let node = |number| create_as(CREATE, &format!("/{number}"), Some(&[7; 200]), 0);
    server.client().run((0..nodes).map(node));
}

/// A stopped keeper whose first segment has given way to a snapshot.
fn compacted() -> Server {
    let mut server = Server::with(|config| config.segment_bytes = 2048);
    fill(&server, 60);
    wait_until(|| !segments(server.dir.path())[0].ends_with("zooka-keeper.log.0000000001"));
    server.stop();
    server
}

#[test]
fn snapshots_replace_the_log_and_lose_nothing() {
    let mut server = compacted();
    server.start().unwrap();
    let mut client = server.client();
    let stats: Vec<_> = (0..60).map(|number| client.stat(&format!("/{number}")).unwrap()).collect();
    assert!(stats.iter().map(|stat| stat.czxid).eq(2..62));
    server.restart();
    let mut client = client.resume(&server);
    assert!((0..60).map(|number| client.stat(&format!("/{number}")).unwrap()).eq(stats));
}

#[test]
fn a_torn_tail_is_cut_and_the_log_goes_on() {
    let mut server = Server::new();
    let (mut client, log) = (server.client(), segments(server.dir.path()).remove(0));
    client.run([create("/whole", 0)]);
    let whole = fs::read(&log).unwrap().len();
    client.run([create("/torn", 0)]);
    let mut bytes = fs::read(&log).unwrap();
    bytes.truncate(bytes.len() - SYNC_MARKER_BYTES);
    for cut in (whole..bytes.len()).step_by(23) {
        for zeros in [0, 4096] {
            server.stop();
            // The request ends in zeros, so the cut stays before those.
            fs::write(&log, [&bytes[..cut.min(bytes.len() - 8)], &vec![0; zeros]].concat())
                .unwrap();
            server.start().unwrap();
            server.client().run([create("/after", 0)]);
            server.restart();
            let mut client = server.client();
            let found = ["/whole", "/torn", "/after"].map(|path| client.stat(path).is_some());
            assert_eq!(found, [true, false, true]);
        }
    }
}

/// Flips each of the first `length` bytes in turn.
fn assert_damage_is_refused(server: &Server, file: &Path, length: impl Fn(usize) -> usize) {
    let bytes = fs::read(file).unwrap();
    for at in 0..length(bytes.len()) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        fs::write(file, &damaged).unwrap();
        match Storage::open(&KeeperConfig::on_free_port(server.dir.path())).err() {
            Some(KeeperError::Damaged { path, offset }) => {
                assert!(path == file && offset <= at as u64)
            }
            other => panic!("damage at byte {at} gave {other:?}"),
        }
        assert_eq!(fs::read(file).unwrap(), damaged, "the evidence is left alone");
    }
}

#[test]
fn damage_to_any_written_byte_is_refused() {
    let mut server = Server::new();
    fill(&server, 1);
    server.stop();
    let closing_frame = 12 + SYNC_MARKER_BYTES;
    assert_damage_is_refused(&server, &segments(server.dir.path())[0], |all| all - closing_frame);
    let server = compacted();
    assert_damage_is_refused(&server, &snapshot(&server), |_| 150);
}

/// A stopped keeper, its log as a crash after one large write would leave it, and the offset of
/// that write.
fn crash_after_write() -> (Server, PathBuf, Vec<u8>, usize) {
    let mut server = Server::new();
    let (mut client, log) = (server.client(), segments(server.dir.path()).remove(0));
    let start = fs::read(&log).unwrap().len();
    client.run([create_as(CREATE, "/last", Some(&[7; 2000]), 0)]);
    let bytes = fs::read(&log).unwrap();
    server.stop();
    (server, log, bytes, start)
}

#[test]
fn a_bit_flip_in_the_last_synced_entry_is_corruption_even_without_its_sync_marker() {
    let (mut server, log, bytes, start) = crash_after_write();
    for length in [bytes.len(), bytes.len() - SYNC_MARKER_BYTES] {
        for index in (start..bytes.len() - SYNC_MARKER_BYTES).step_by(7) {
            let mut corrupt = bytes[..length].to_vec();
            corrupt[index] ^= 0x10;
            fs::write(&log, corrupt).unwrap();
            assert!(matches!(server.start(), Err(KeeperError::Damaged { .. })), "byte {index}");
        }
    }
}

#[test]
fn a_zeroed_sector_is_corruption_after_the_sync_and_a_partial_write_before_it() {
    let (mut server, log, mut bytes, start) = crash_after_write();
    bytes[1024..1536].fill(0);
    fs::write(&log, &bytes).unwrap();
    assert!(matches!(server.start(), Err(KeeperError::Damaged { .. })));

    bytes.truncate(bytes.len() - SYNC_MARKER_BYTES);
    fs::write(&log, &bytes).unwrap();
    server.start().unwrap();
    assert!(server.client().stat("/last").is_none());
    let quarantined = fs::read(server.dir.path().join("zooka-keeper.quarantine")).unwrap();
    assert_eq!(quarantined, bytes[start..]);
}

#[test]
fn missing_files_are_refused() {
    let mut server = compacted();
    let aside = server.dir.path().join("aside");
    fs::rename(snapshot(&server), &aside).unwrap();
    assert!(server.start().unwrap_err().to_string().contains("lacks its latest snapshot"));
    fs::rename(&aside, snapshot(&server)).unwrap();
    segments(server.dir.path()).iter().for_each(|path| fs::remove_file(path).unwrap());
    assert!(server.start().unwrap_err().to_string().contains("lacks its log"));
}

#[test]
fn a_missing_last_segment_is_rejected() {
    let mut server = Server::with(|config| config.segment_bytes = 2048);
    // Without a snapshot, the earlier segments stay.
    fs::create_dir(snapshot(&server).with_added_extension("tmp")).unwrap();
    fill(&server, 30);
    server.stop();
    let last = segments(server.dir.path()).pop().unwrap();
    fs::remove_file(&last).unwrap();
    assert!(
        server
            .start()
            .unwrap_err()
            .to_string()
            .contains(&format!("lacks its log segment {last:?}"))
    );
}

#[test]
fn a_log_directory_of_its_own_cannot_be_forgotten() {
    let mut server = Server::with(|config| config.log_dir = Some(config.data_dir.join("log")));
    fill(&server, 1);
    wait_until(|| snapshot(&server).exists());
    server.restart();
    assert!(server.client().stat("/0").is_some());
    server.stop();
    server.adjust = |_| {};
    assert!(matches!(server.start(), Err(KeeperError::Incomplete { .. })));
}

#[test]
fn a_newer_format_is_refused() {
    let mut server = Server::new();
    server.stop();
    let mut header = b"zooka-kl\0\0\0\x03salt".to_vec();
    header.extend(crc32c::crc32c(&header).to_be_bytes());
    fs::write(&segments(server.dir.path())[0], header).unwrap();
    assert!(matches!(server.start(), Err(KeeperError::NewerFormat { version: 3, .. })));
}

#[test]
fn a_directory_serves_one_keeper_and_none_if_it_is_zookeepers() {
    let server = Server::new();
    let start =
        |dir: &Path| server.runtime.block_on(Keeper::start(KeeperConfig::on_free_port(dir)));
    assert!(holds_data(server.dir.path()).unwrap());
    assert!(matches!(start(server.dir.path()), Err(KeeperError::Locked(_))));

    let apache = server.dir.path().join("apache");
    assert!(!holds_data(&apache).unwrap());
    fs::create_dir_all(apache.join("version-2")).unwrap();
    fs::write(apache.join("version-2/snapshot.0"), "").unwrap();
    assert!(matches!(start(&apache), Err(KeeperError::ApacheData(_))));
    assert!(!holds_data(&apache).unwrap());
}

#[test]
fn a_full_disk_takes_only_urgent_writes_until_there_is_room() {
    let mut server = Server::with(|config| config.urgent_paths = vec!["/urgent".to_owned()]);
    let mut client = server.client();
    client.run([create("/a", 0), create("/b", 0)]);
    FULL_DIRS.lock().push(server.dir.path().to_owned());
    let large = || set("/a", &[1; 300_000], -1);
    let accepted = (0..20).take_while(|_| client.call(large()).is_ok()).count();

    [large(), delete("/b"), large(), create("/urgent", 0)].into_iter().for_each(|r| client.send(r));
    assert_eq!([(); 4].map(|()| client.receive().err()), [Some(-119), None, Some(-119), None]);
    assert_eq!(server.client().stat("/a").unwrap().version, accepted as i32);

    FULL_DIRS.lock().retain(|dir| dir != server.dir.path());
    client.run([large()]);
    server.restart();
    assert_eq!(server.client().stat("/a").unwrap().version, accepted as i32 + 1);
}

#[test]
fn a_snapshot_that_fails_stops_nothing() {
    let mut server = Server::with(|config| config.segment_bytes = 1024);
    let obstacle = snapshot(&server).with_added_extension("tmp");
    fs::create_dir(&obstacle).unwrap();
    fill(&server, 30);
    fs::remove_dir(&obstacle).unwrap();
    let mut client = server.client();
    wait_until(|| client.call(set("/0", &[1; 500], -1)).is_ok() && snapshot(&server).exists());
    wait_until(|| fs::create_dir(&obstacle).is_ok());
    client.run((0..30).map(|_| set("/0", &[1; 2000], -1)));
    server.restart();
    assert!(server.client().stat("/29").is_some());
}

/// Files that the first release wrote. They must load in every later one.
#[test]
fn format_1_still_loads() {
    let mut server = Server::new();
    server.stop();
    fs::write(&segments(server.dir.path())[0], include_bytes!("format-1.log")).unwrap();
    fs::write(snapshot(&server), include_bytes!("format-1.snapshot")).unwrap();
    server.start().unwrap();
    let mut client = server.client();
    assert_eq!(client.data("/in-snapshot"), Some(b"one".to_vec()));
    assert_eq!(client.data("/in-log"), Some(b"two".to_vec()));
    assert_ne!(client.stat("/ephemeral").unwrap().owner, 0);
    // What is written now lies behind a header that the first release refuses.
    let [old, new] = segments(server.dir.path()).try_into().unwrap();
    assert_eq!(fs::read(old).unwrap(), include_bytes!("format-1.log"));
    assert_eq!(fs::read(new).unwrap()[8..12], [0, 0, 0, 2]);
}
