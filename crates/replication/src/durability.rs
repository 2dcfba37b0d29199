//! Which records must be synced before a replica acknowledges them.

use zooka_types::Offset;

use crate::Replica;
use crate::replica::Role;

/// The topic config `flush.before.ack`: when a write with `acks=all` waits for the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlushBeforeAck {
    /// While the ISR has one member, so that no single power loss takes an acknowledged record.
    Auto,
    /// On every in-sync replica.
    Always,
    Never,
}

impl FlushBeforeAck {
    /// `name` has passed the setting's validation.
    pub fn from_name(name: &str) -> FlushBeforeAck {
        match name {
            "auto" => FlushBeforeAck::Auto,
            "never" => FlushBeforeAck::Never,
            _ => FlushBeforeAck::Always,
        }
    }
}

impl Replica {
    /// The offset below which this replica's records count toward the high watermark: the log end
    /// offset, or the synced offset while a required sync is pending.
    pub fn durable_end(&self) -> Offset {
        if self.is_flush_required() {
            self.log.synced_offset()
        } else {
            self.get_flush_messages_end()
        }
    }

    /// The log end offset, or the synced offset once `flush.messages` records are unsynced.
    pub(crate) fn get_flush_messages_end(&self) -> Offset {
        let (end, synced) = (self.log.end_offset(), self.log.synced_offset());
        match self.log.config().flush_messages {
            Some(limit) if (end - synced).max(0).unsigned_abs() >= limit => synced,
            _ => end,
        }
    }

    pub(crate) fn request_required_flush(&mut self) {
        if self.is_flush_required() {
            self.log.request_sync();
        }
    }

    fn is_flush_required(&self) -> bool {
        let policy = match self.policy.flush_before_ack {
            // The other copy is deleted as soon as such a reassignment completes or is cancelled.
            FlushBeforeAck::Auto if self.may_become_sole_replica => FlushBeforeAck::Always,
            policy => policy,
        };
        let required_end = match (policy, &self.role) {
            (FlushBeforeAck::Auto, Role::Leader(leader)) if leader.isr.len() == 1 => {
                leader.acks_all_end
            }
            (FlushBeforeAck::Always, Role::Leader(leader)) => leader.acks_all_end,
            // A fetch response does not say which batches were written with `acks=all`.
            (FlushBeforeAck::Always, Role::Follower(_)) => self.log.end_offset(),
            _ => return false,
        };
        self.log.synced_offset() < required_end
    }
}
