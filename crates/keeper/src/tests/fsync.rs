//! A failed fsync stops the keeper, whichever file it was for.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::client::*;
use super::ensemble::Ensemble;
use super::{DEADLINE, Server, wait_until};
use crate::Keeper;

/// The next fsync of each path reports a full disk.
static FAILING_PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn inject_fsync_error(path: &Path) -> io::Result<()> {
    match FAILING_PATHS.lock().extract_if(.., |failing| failing == path).next() {
        Some(_) => Err(io::ErrorKind::StorageFull.into()),
        None => Ok(()),
    }
}

fn assert_stops_for(runtime: &tokio::runtime::Runtime, keeper: &Keeper, path: &Path) {
    let failure = runtime.block_on(async { tokio::time::timeout(DEADLINE, keeper.failed()).await });
    let message = failure.unwrap().to_string();
    assert!(message.contains("fsync of") && message.contains(path.to_str().unwrap()), "{message}");
}

#[test]
fn one_failed_fsync_of_any_file_stops_the_keeper() {
    let names = ["log.0000000001", "log.0000000002.tmp", "snapshot.tmp"];
    for name in names.map(|name| format!("zooka-keeper.{name}")).into_iter().chain([String::new()])
    {
        let mut server = Server::with(|config| config.segment_bytes = 2048);
        let mut client = server.client();
        client.run([create("/acknowledged", 0)]);
        let path: PathBuf = server.dir.path().join(name).components().collect();
        FAILING_PATHS.lock().push(path.clone());
        // The first write fills the segment, and the second starts a new one.
        (0..2).for_each(|_| client.send(set("/acknowledged", &[1; 600_000], -1)));
        assert_stops_for(&server.runtime, server.keeper.as_ref().unwrap(), &path);
        server.restart();
        assert!(server.client().stat("/acknowledged").is_some());
    }
}

#[test]
fn an_entry_whose_fsync_failed_is_not_recovered_from_the_page_cache() {
    let mut server = Server::new();
    let mut client = server.client();
    let path = server.dir.path().join("zooka-keeper.log.0000000001");
    FAILING_PATHS.lock().push(path.clone());
    client.send(create("/unsynced", 0));
    assert_stops_for(&server.runtime, server.keeper.as_ref().unwrap(), &path);
    server.restart();
    assert!(server.client().stat("/unsynced").is_none());
}

#[test]
fn a_failed_fsync_of_a_received_snapshot_stops_the_keeper() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.adjust = |config| config.segment_bytes = 1024;
    let mut keepers = keepers.started();
    let [leader, follower, _] = keepers.leader_first();
    keepers.kill(follower);
    let mut client = keepers.client(leader);
    client.run([create("/node", 0)]);
    let segment = keepers.nodes[leader].dir.path().join("zooka-keeper.log.0000000002");
    wait_until(|| client.call(set("/node", &[1; 500], -1)).is_ok() && segment.exists());
    wait_until(|| client.call(set("/node", &[1; 500], -1)).is_ok() && !segment.exists());
    let path = keepers.nodes[follower].dir.path().join("zooka-keeper.snapshot.incoming");
    FAILING_PATHS.lock().push(path.clone());
    keepers.start(follower);
    assert_stops_for(&keepers.runtime, keepers.keeper(follower), &path);
}
