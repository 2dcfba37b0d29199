//! Serving one partition of a Fetch, to a consumer or a follower.

use zooka_log::FileSlice;
use zooka_types::{ErrorCode, LeaderEpoch, Offset, ProducerId, Time};

use crate::leader::FollowerFetch;
use crate::replica::Role;
use crate::{Failure, Replica};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

#[derive(Debug, Clone, Copy)]
pub enum Reader {
    Consumer {
        isolation: Isolation,
        from_leader_only: bool,
    },
    /// `is_fresh` is false when a parked request is read again: that says nothing new of its sender.
    Follower {
        fetch: FollowerFetch,
        is_fresh: bool,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct ReadRequest {
    pub reader: Reader,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the last batch that the reader holds.
    pub last_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
    pub at_least_one_batch: bool,
}

#[derive(Default)]
pub struct Read {
    pub records: Option<FileSlice>,
    /// The last epoch that both logs may share, and where it ends in ours.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// Each producer with the first offset of its transaction, for `Isolation::Committed`.
    pub aborted: Option<Vec<(ProducerId, Offset)>>,
    /// The reader may see records at its offset, whether or not they fitted.
    pub is_behind: bool,
}

impl Replica {
    pub fn read(&mut self, request: &ReadRequest, now: Time) -> Result<Read, Failure> {
        self.admit(request)?;
        let offset = request.offset;
        if offset < self.log.start_offset() {
            return Err(ErrorCode::OffsetOutOfRange.into());
        }
        if let Some(last_epoch) = request.last_epoch {
            let (epoch, end) =
                self.log.end_of_epoch(last_epoch).ok_or(ErrorCode::OffsetOutOfRange)?;
            if epoch < last_epoch || end < offset {
                return Ok(Read { diverging: Some((epoch, end)), ..Read::default() });
            }
        }
        let below = self.visible_end(&request.reader);
        let records =
            self.log.read(offset, request.max_bytes, below, request.at_least_one_batch)?;
        let mut aborted = None;
        match request.reader {
            Reader::Follower { fetch, is_fresh: true } => self.note_fetch(fetch, now),
            Reader::Consumer { isolation: Isolation::Committed, .. } => {
                let found = match &records {
                    Some(slice) => self.log.aborted_in(slice, offset, below)?,
                    None => Vec::new(),
                };
                aborted =
                    Some(found.iter().map(|txn| (txn.producer_id, txn.first_offset)).collect());
            }
            _ => {}
        }
        Ok(Read { records, diverging: None, aborted, is_behind: offset < below })
    }

    /// Where the log ends for a consumer.
    pub fn readable_end(&mut self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.last_stable(),
        }
    }

    fn visible_end(&mut self, reader: &Reader) -> Offset {
        match reader {
            Reader::Consumer { isolation, .. } => self.readable_end(*isolation),
            Reader::Follower { .. } => self.log.end_offset(),
        }
    }

    fn admit(&self, request: &ReadRequest) -> Result<(), ErrorCode> {
        self.check_epoch(request.leader_epoch)?;
        match &request.reader {
            Reader::Consumer { from_leader_only: false, .. } => Ok(()),
            Reader::Consumer { .. } => self.leader().map(drop),
            Reader::Follower { fetch, .. } if self.leader()?.knows(fetch) => Ok(()),
            // It may know of an assignment that has not reached us.
            Reader::Follower { .. } if request.leader_epoch.is_some() => {
                Err(ErrorCode::UnknownLeaderEpoch)
            }
            Reader::Follower { .. } => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    fn note_fetch(&mut self, fetch: FollowerFetch, now: Time) {
        if let Role::Leader(leader) = &mut self.role {
            leader.note_fetch(fetch, self.log.end_offset(), now);
            leader.review(&fetch, self.high_watermark);
        }
        self.advance(now);
    }
}
