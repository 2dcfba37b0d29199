//! A follower's side of replication: what to ask the leader for, and what to do with its answer.

use zooka_log::DeleteJob;
use zooka_types::{BrokerId, LeaderEpoch, Offset, Timestamp};

use crate::{Failure, Now, Replica};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FetchPosition {
    pub leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
    pub log_start: Offset,
    pub offset: Offset,
    pub last_epoch: Option<LeaderEpoch>,
}

/// How a follower finds where its log agrees with its present leader's. Logs in message formats
/// 0 and 1 have no epochs, and then only what was committed is known to agree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Footing {
    Epochs,
    /// The leader knows no epochs.
    HighWatermark,
    /// It has been cut to its high watermark, and all that follows came from this leader.
    Agreed,
}

pub enum LeaderReply<'a> {
    Records {
        bytes: &'a [u8],
        high_watermark: Offset,
        log_start: Offset,
    },
    /// The last epoch that both logs may share, and where it ends on the leader.
    Diverging(LeaderEpoch, Offset),
    /// The fetch was out of range, and this is the leader's range.
    Range {
        start: Offset,
        end: Offset,
    },
}

impl Replica {
    /// `None` unless this replica follows a leader.
    ///
    /// A fetch tells the leader that we hold all below its offset, so send it only once
    /// `durable_end` has reached that.
    pub fn fetch_position(&self) -> Option<FetchPosition> {
        let end = self.refetch_from.unwrap_or(self.log.end_offset());
        let log_start = self.log.start_offset().min(end);
        let compares = end > log_start && self.footing == Footing::Epochs;
        let last_epoch = compares.then(|| self.log.epoch_at(end + -1)).flatten();
        let agrees = last_epoch.is_some() || self.footing == Footing::Agreed;
        Some(FetchPosition {
            leader: self.followed()?,
            leader_epoch: self.leader_epoch?,
            log_start,
            offset: if agrees { end } else { self.high_watermark.clamp(log_start, end) },
            last_epoch,
        })
    }

    /// A reply to a position that is no longer ours is dropped. Returns the files to delete.
    pub fn follow(
        &mut self,
        asked: &FetchPosition,
        reply: LeaderReply<'_>,
        clocks: Now,
    ) -> Result<Option<DeleteJob>, Failure> {
        let key = |position: &FetchPosition| {
            (position.leader_epoch, position.offset, position.last_epoch)
        };
        if self.fetch_position().as_ref().map(key) != Some(key(asked)) {
            return Ok(None);
        }
        let now = clocks.wall;
        match reply {
            LeaderReply::Records { bytes, high_watermark, log_start } => {
                if self.may_have_missed_tombstones(asked, bytes, high_watermark, clocks) {
                    tracing::warn!(
                        "{} is copied again from offset {log_start}: broker {} has compacted past \
                         its log end offset {}, and may have removed tombstones that it lacks",
                        self.log.partition(),
                        asked.leader,
                        asked.offset
                    );
                    return self.truncate_fully(log_start, now).map(Some);
                }
                let cut = self.truncate(asked.offset, now)?;
                if !bytes.is_empty() {
                    self.log.append_as_follower(bytes, asked.leader_epoch, now)?;
                    self.request_required_flush();
                }
                let has_epoch = self.log.epoch_at(self.log.end_offset() + -1).is_some();
                let is_empty = self.log.end_offset() == self.log.start_offset();
                if self.footing == Footing::HighWatermark || !has_epoch && !is_empty {
                    self.footing = Footing::Agreed;
                }
                let committed = high_watermark.min(self.log.end_offset());
                self.high_watermark = self.high_watermark.max(committed);
                self.log.raise_start(log_start.min(self.high_watermark));
                Ok(cut)
            }
            // If we lack that epoch, this cuts back to an earlier one, and the next fetch tries it.
            LeaderReply::Diverging(epoch, leader_end) => {
                let own_end = self.log.end_of_epoch(epoch).map_or(leader_end, |(_, end)| end);
                self.truncate(own_end.min(leader_end), now)
            }
            LeaderReply::Range { start, .. } if asked.offset < start => {
                self.truncate_fully(start, now).map(Some)
            }
            LeaderReply::Range { end, .. } if asked.offset <= end && asked.last_epoch.is_some() => {
                self.footing = Footing::HighWatermark;
                Ok(None)
            }
            LeaderReply::Range { end, .. } => self.truncate(end, now),
        }
    }

    fn truncate(&mut self, offset: Offset, now: Timestamp) -> Result<Option<DeleteJob>, Failure> {
        if offset >= self.log.end_offset() {
            return Ok(None);
        }
        self.quarantine_committed_records(offset, now)?;
        let job = self.log.truncate_to(offset, now)?;
        let end = self.log.end_offset();
        self.high_watermark = self.high_watermark.min(end);
        self.recovered_end = self.recovered_end.min(end);
        self.refetch_from = self.refetch_from.filter(|lost| *lost < end);
        Ok(Some(job))
    }

    /// Empties the log, which then starts at the leader's log start offset `start`.
    fn truncate_fully(&mut self, start: Offset, now: Timestamp) -> Result<DeleteJob, Failure> {
        self.quarantine_committed_records(start, now)?;
        let job = self.log.restart_at(start, now)?;
        (self.high_watermark, self.recovered_end, self.refetch_from) = (start, start, None);
        Ok(job)
    }
}
