//! The keeper's Raft group. A lone keeper is a group of one voter.

mod applier;
mod log_store;
pub mod seat;

use std::collections::BTreeSet;
use std::sync::Arc;

use openraft::type_config::alias;
use openraft::{EntryPayload, SnapshotPolicy};

pub use applier::Applier;
pub use log_store::LogStore;
pub use seat::Seat;

use crate::command::Batch;
use crate::storage::{Record, Storage};
use crate::{KeeperConfig, KeeperError};

openraft::declare_raft_types!(pub Types: D = Batch, R = (), Node = Seat);

/// Random for each data directory, so that a wiped server is not taken for the voter it was.
pub type RaftId = u64;
pub type Raft = openraft::Raft<Types, Applier>;
pub type Entry = alias::EntryOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Membership = openraft::Membership<RaftId, Seat>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Payload = alias::PayloadOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Vote = alias::VoteOf<Types>;

/// The directory's Raft id, once it is known to suit the settings. Waits for the disk.
pub fn claim(storage: &Storage, config: &KeeperConfig) -> Result<RaftId, KeeperError> {
    let unfit = |reason| KeeperError::WrongQuorum { dir: config.data_dir.clone(), reason };
    let fresh = rand::random();
    let id = match (storage.log.owner(), storage.membership()?, &config.quorum) {
        (Some(id), Some(membership), None) if !seat::is_only_voter(&membership, id) => {
            return Err(unfit(format!(
                "belongs to a quorum of {} voters, and alone it could lose their writes; list \
                 the quorum's servers in the settings",
                membership.voter_ids().count()
            )));
        }
        (Some(id), Some(membership), Some(quorum)) => match seat::member_at(&membership, id) {
            Some(member) if member.id != quorum.id => {
                return Err(unfit(format!(
                    "belongs to server {}, but this is server {}; correct the id, or give this \
                     server an empty directory",
                    member.id, quorum.id
                )));
            }
            _ => id,
        },
        (Some(id), Some(_), None) | (Some(id), None, Some(_)) => id,
        (_, _, None) => storage.log.write(&founding_records(fresh)).map(|()| fresh)?,
        (_, _, Some(_)) => storage.log.write(&[Record::Owner(fresh)]).map(|()| fresh)?,
    };
    // Votes, blank entries and memberships are appended without a check for free space.
    storage.log.make_room(0)?;
    // A standalone keeper has no vote to protect, and saves this fsync at a restart.
    if config.quorum.is_some() || !storage.log.manifest_path().exists() {
        storage.log.renew_manifest();
    }
    Ok(id)
}

pub fn settings(config: &KeeperConfig) -> Result<Arc<openraft::Config>, KeeperError> {
    let alone = config.quorum.is_none();
    let timeout = config.election_timeout().as_millis() as u64;
    let settings = openraft::Config {
        cluster_name: "keeper".to_owned(),
        // With no peers there is nothing to time, and an idle keeper sleeps.
        enable_tick: !alone,
        heartbeat_interval: timeout / 5,
        // A follower waits for the maximum, and then for a time between the two.
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        enable_pre_vote: Some(true),
        // A restarted leader does not campaign at once, since the other voters have usually elected
        // a successor. The only voter of a group triggers its own election.
        enable_leader_restore: Some(false),
        // The leader then resends the entries that a follower has lost. This setting affects only
        // replication progress: `quorum::election_guard` protects elections.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        backoff: Some("100ms 100ms 100ms".to_owned()),
        // `Quorum::snapshot_if_due` asks for snapshots, by bytes, and in a quorum for purges.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: if alone { 0 } else { u64::MAX },
        purge_batch_size: 1,
        ..Default::default()
    };
    Ok(Arc::new(settings.validate().map_err(KeeperError::stopped)?))
}

fn founding_log_id(id: RaftId, index: u64) -> LogId {
    LogId::new(LeaderId { term: index, node_id: id }, index)
}

fn lone_membership(id: RaftId) -> Membership {
    Membership::new_with_defaults(vec![BTreeSet::from([id])], [])
}

/// The log that forming a group of one and winning its first election would leave.
fn founding_records(id: RaftId) -> [Record; 5] {
    let entry =
        |index, payload| Record::Entry(Entry { log_id: founding_log_id(id, index), payload });
    [
        Record::Owner(id),
        Record::Cluster(id),
        Record::Vote(Vote::new_committed(1, id)),
        entry(0, EntryPayload::Membership(lone_membership(id))),
        entry(1, EntryPayload::Blank),
    ]
}

/// Makes an empty directory that of a lone keeper with this tree. Waits for the disk.
pub fn seed(config: &KeeperConfig, machine: &crate::machine::Machine) -> Result<(), KeeperError> {
    let storage = Storage::open_empty(config)?;
    let id = rand::random();
    let last = founding_log_id(id, 1);
    let last_membership =
        openraft::StoredMembership::new(Some(founding_log_id(id, 0)), lone_membership(id));
    // A snapshot without a log is refused, so a crash between the two cannot pass for success.
    let meta = SnapshotMeta { last_log_id: Some(last), last_membership };
    storage.snapshots.save(meta, &machine.image())?;
    let vote = Record::Vote(Vote::new_committed(1, id));
    storage.log.write(&[Record::Owner(id), vote, Record::PurgeThrough(last)])?;
    storage.close(true)
}

/// Keeps work that waits for the disk off the threads that serve sockets.
pub async fn on_disk<T: Send + 'static>(
    storage: &Arc<Storage>,
    work: impl FnOnce(&Storage) -> Result<T, KeeperError> + Send + 'static,
) -> Result<T, KeeperError> {
    let storage = storage.clone();
    tokio::task::spawn_blocking(move || work(&storage)).await.map_err(KeeperError::stopped)?
}
