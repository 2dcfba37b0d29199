//! The leader's group commit: all that the members send during one sync becomes the next entry.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use openraft::impls::ProgressResponder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use zooka_types::{SessionId, Timestamp};

use super::Quorum;
use crate::KeeperError;
use crate::codec::Reader;
use crate::command::{Batch, Command, Origin};
use crate::raft::{LeaderId, seat};
use crate::server::{FULL_PARCEL_BYTES, Item, Part};
use crate::storage::Room;

/// Of the followers' parcels that wait for their turn.
const MAX_WAITING_BYTES: usize = 8 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

struct Parcel {
    run: u64,
    bytes: Bytes,
    /// For a follower's parcel: where the tickets go that there is no room for.
    sender: Option<(mpsc::UnboundedSender<u64>, OwnedSemaphorePermit)>,
}

/// Where followers hand in their parcels, for as long as one leader lasts.
#[derive(Clone)]
pub struct Intake {
    pub leader: LeaderId,
    parcels: mpsc::UnboundedSender<Parcel>,
    room: Arc<Semaphore>,
}

impl Intake {
    /// `None` once that leader's time is over.
    pub async fn put(
        &self,
        run: u64,
        bytes: Bytes,
        refused: &mpsc::UnboundedSender<u64>,
    ) -> Option<()> {
        let size = bytes.len().min(MAX_WAITING_BYTES) as u32;
        let permit = self.room.clone().acquire_many_owned(size).await.ok()?;
        self.parcels.send(Parcel { run, bytes, sender: Some((refused.clone(), permit)) }).ok()
    }
}

/// What one leader has let into the log. The next can start empty, since a server sends to it
/// only after applying all that came before.
#[derive(Default)]
struct Gate {
    /// The last ticket of each run. A follower that reconnects sends some again.
    seen: HashMap<u64, u64>,
    /// The run that each session has moved to.
    owners: HashMap<SessionId, u64>,
}

impl Gate {
    fn is_due(&mut self, run: u64, item: &Item) -> bool {
        let seen = self.seen.entry(run).or_default();
        let is_new = item.origin.ticket > *seen;
        *seen = item.origin.ticket.max(*seen);
        let has_moved = || self.owners.get(&item.origin.session).is_some_and(|owner| *owner != run);
        is_new && !(matches!(item.part, Part::Uses | Part::Closes) && has_moved())
    }

    fn note_logged(&mut self, run: u64, item: &Item) {
        match item.part {
            Part::Takes => _ = self.owners.insert(item.origin.session, run),
            Part::Closes | Part::Expires => _ = self.owners.remove(&item.origin.session),
            Part::Uses | Part::Unrelated => {}
        }
    }
}

impl Quorum {
    /// Returns only when the log or Raft has failed.
    pub(super) async fn lead(&self, leader: LeaderId) -> Result<Infallible, KeeperError> {
        self.close_copied_sessions(leader).await?;
        let (sender, mut forwarded) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
        self.followers_have_room.lock().clear();
        self.intake.send_replace(Some(Intake { leader, parcels: sender, room }));
        let (mut gate, mut disk_was_full) = (Gate::default(), false);
        loop {
            self.snapshot_if_due().await?;
            // Followers may have committed the last entry before this disk has it.
            drop(self.storage.appending.lock().await);
            let parcels = self.next_parcels(leader, &mut forwarded).await;
            let bytes = parcels.iter().map(|parcel| parcel.bytes.len() as u64).sum();
            let room = self.room_to_lead(bytes).await?;
            match (std::mem::replace(&mut disk_was_full, room.ordinary < bytes), disk_was_full) {
                (false, true) => tracing::error!(
                    "The keeper's disk is full: until space is freed it takes deletes, but \
                     refuses other writes"
                ),
                (true, false) => tracing::info!("The keeper's disk has room again"),
                _ => {}
            }
            let mut commands = Vec::with_capacity(bytes as usize);
            for parcel in parcels {
                self.admit(leader, &mut gate, &parcel, room, &mut commands);
            }
            if !commands.is_empty() {
                self.commit(leader, commands.into()).await?;
            }
        }
    }

    /// In a copy of a cluster, the stored sessions belong to the original's clients. Their ephemeral
    /// znodes, such as Kafka's broker registrations, would lead the copy's clients to the original.
    async fn close_copied_sessions(&self, leader: LeaderId) -> Result<(), KeeperError> {
        let stored = self.metrics().membership_config;
        // A standalone keeper stores no address, so only its files show that it is a copy.
        let is_single_copy =
            self.storage.log.is_copy() && seat::is_only_voter(stored.membership(), self.id());
        if !is_single_copy && !self.identity.is_whole_quorum_relocated(stored.membership()) {
            return Ok(());
        }
        let mut commands = Vec::new();
        for (&session, _) in self.shared.hub.lock().machine.sessions() {
            Command::CloseSession.encode(Origin { session, ticket: 0 }, &mut commands);
        }
        if !commands.is_empty() {
            self.room_for(commands.len() as u64).await?;
            self.commit(leader, commands.into()).await?;
            tracing::warn!("The keeper's data was copied or moved, so its sessions were closed");
        }
        if is_single_copy {
            self.accept_copy().await?;
        }
        self.has_closed_copied_sessions.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn next_parcels(
        &self,
        leader: LeaderId,
        forwarded: &mut mpsc::UnboundedReceiver<Parcel>,
    ) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        loop {
            let mut bytes = 0;
            while bytes < FULL_PARCEL_BYTES
                && let Ok(parcel) = forwarded.try_recv()
            {
                bytes += parcel.bytes.len();
                parcels.push(parcel);
            }
            let own = self.shared.hub.lock().take_parcel(leader);
            parcels.extend(own.map(|bytes| Parcel { run: self.run, bytes, sender: None }));
            if !parcels.is_empty() {
                return parcels;
            }
            tokio::select! {
                Some(parcel) = forwarded.recv() => parcels.push(parcel),
                () = self.shared.proposed.notified() => {}
            }
        }
    }

    /// Takes the commands that there is room for, and refuses the rest.
    fn admit(
        &self,
        leader: LeaderId,
        gate: &mut Gate,
        parcel: &Parcel,
        room: Room,
        out: &mut Vec<u8>,
    ) {
        let input = &mut Reader(&parcel.bytes);
        while let Ok(item) = Item::decode(input) {
            if !gate.is_due(parcel.run, &item) {
                continue;
            }
            let room = if item.urgent { room.urgent } else { room.ordinary };
            if (out.len() + item.command.len()) as u64 <= room {
                gate.note_logged(parcel.run, &item);
                out.extend_from_slice(item.command);
            } else if let Some((refused, _)) = &parcel.sender {
                // A follower that has gone sees the refusal when a later command is applied.
                let _ = refused.send(item.origin.ticket);
            } else {
                self.shared.hub.lock().refuse(leader, item.origin.ticket);
            }
        }
    }

    /// Never gives up, which would leave a gap in a session's writes: a leader out of touch with
    /// its majority turns entries down for a while. The next leader's first entry ends the wait.
    async fn commit(&self, leader: LeaderId, commands: Bytes) -> Result<(), KeeperError> {
        loop {
            let batch = Batch { time: Timestamp::now(), commands: commands.clone() };
            let (responder, committed, _applied) = ProgressResponder::new();
            let write = self.raft.write(batch).with_leader(leader).responder(responder);
            write.await.map_err(KeeperError::stopped)?;
            if committed.await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
