//! The machine, as `openraft` wants it. A snapshot's data is the path of its file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};

use super::{LogId, SnapshotMeta, Types, on_disk, seat};
use crate::machine::Image;
use crate::server::{Hub, Shared};
use crate::storage::Storage;

pub struct Applier {
    storage: Arc<Storage>,
    shared: Arc<Shared>,
    applied: SnapshotMeta,
}

impl Applier {
    /// `shared` holds the machine that the snapshot gave.
    pub fn new(storage: Arc<Storage>, shared: Arc<Shared>) -> Applier {
        let applier =
            Applier { applied: storage.snapshots.meta().unwrap_or_default(), storage, shared };
        applier.tell_place(&mut applier.shared.hub.lock());
        applier
    }

    fn tell_place(&self, hub: &mut Hub) {
        hub.members = seat::members_of(self.applied.last_membership.membership());
        if let Some(last) = self.applied.last_log_id {
            hub.follow(last.leader_id);
        }
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = PathBuf;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut hub = self.shared.hub.lock();
            hub.follow(entry.log_id.leader_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(batch) => hub.apply(&batch).map_err(|_| {
                    io::Error::other(format!("log entry {} cannot be read", entry.log_id.index))
                })?,
                EntryPayload::Membership(membership) => {
                    hub.apply_members(seat::members_of(&membership));
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), membership);
                }
            }
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let image = Arc::new(self.shared.hub.lock().machine.image());
        SnapshotBuilder { storage: self.storage.clone(), meta: self.applied.clone(), image }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: PathBuf) -> io::Result<()> {
        let machine =
            on_disk(&self.storage, move |storage| storage.snapshots.install(&file)).await?;
        self.applied = meta.clone();
        let mut hub = self.shared.hub.lock();
        hub.replace_machine(machine);
        self.tell_place(&mut hub);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, PathBuf>>> {
        let snapshots = &self.storage.snapshots;
        Ok(snapshots.meta().map(|meta| Snapshot { meta, snapshot: snapshots.path() }))
    }
}

pub struct SnapshotBuilder {
    storage: Arc<Storage>,
    meta: SnapshotMeta,
    image: Arc<Image>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = PathBuf;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, PathBuf>> {
        let (meta, image) = (self.meta.clone(), self.image.clone());
        let saved = on_disk(&self.storage, move |storage| storage.snapshots.save(meta, &image));
        // An error would stop Raft. The old snapshot and the log still hold everything.
        // If it is an fsync that failed, `Syncer` stops the keeper.
        if let Err(error) = saved.await {
            tracing::warn!("No snapshot was taken, so the log keeps growing: {error}");
        }
        let snapshots = &self.storage.snapshots;
        Ok(Snapshot { meta: snapshots.meta().unwrap_or_default(), snapshot: snapshots.path() })
    }
}
