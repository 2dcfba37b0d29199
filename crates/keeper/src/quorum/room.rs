//! Full disks. A quorum takes ordinary writes while a majority has room, and otherwise keeps every
//! member's reserve for deletes and sessions.

use std::sync::atomic::Ordering;

use tokio::time::sleep;

use super::Quorum;
use super::status::log_end_of;
use crate::KeeperError;
use crate::raft::{RaftId, on_disk};
use crate::storage::Room;

impl Quorum {
    /// On this server's disk.
    pub(super) async fn room_for(&self, bytes: u64) -> Result<Room, KeeperError> {
        let mut room = self.storage.log.room();
        if room.ordinary < bytes {
            room = on_disk(&self.storage, move |storage| storage.log.make_room(bytes)).await?;
        }
        if room.ordinary < bytes {
            self.lacked_bytes.fetch_max(bytes, Ordering::Relaxed);
        }
        Ok(room)
    }

    /// Whether what last found no room here would find some now.
    pub(super) async fn has_room(&self) -> Result<bool, KeeperError> {
        let lacked = self.lacked_bytes.swap(0, Ordering::Relaxed);
        Ok(self.room_for(lacked).await?.ordinary >= lacked)
    }

    /// What a leader may log. One that is full among followers that are not hands over instead,
    /// and the next leader is sent the same commands.
    pub(super) async fn room_to_lead(&self, bytes: u64) -> Result<Room, KeeperError> {
        let room = self.room_for(bytes).await?;
        let reports = self.followers_have_room.lock().clone();
        if room.ordinary >= bytes && !reports.values().any(|has_room| !has_room) {
            return Ok(room);
        }
        let metrics = self.metrics();
        let voters: Vec<RaftId> = metrics.membership_config.voter_ids().collect();
        let saying = |has_room| -> Vec<RaftId> {
            voters.iter().copied().filter(|id| reports.get(id) == Some(&has_room)).collect()
        };
        if room.ordinary >= bytes {
            let is_majority_left = 2 * saying(false).len() < voters.len();
            return Ok(if is_majority_left { room } else { Room { ordinary: 0, ..room } });
        }
        let mut heirs = saying(true);
        heirs.retain(|id| self.hears(&metrics, *id));
        if 2 * heirs.len() > voters.len()
            && let Some(heir) = heirs.into_iter().max_by_key(|id| log_end_of(&metrics, *id))
        {
            tracing::warn!("The keeper's disk is full, so it lets another server lead");
            self.raft.trigger().transfer_leader(heir).await.map_err(KeeperError::stopped)?;
            // The next leader's first entry ends this wait, and this task.
            sleep(2 * self.timeout()).await;
        }
        Ok(room)
    }
}
