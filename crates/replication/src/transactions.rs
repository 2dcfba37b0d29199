//! Keeps a late write from opening a transaction that its coordinator has already ended.

use zooka_types::{Clearance, ErrorCode, Writer};

use crate::{Failure, Replica};

impl Replica {
    /// With whether the writer's transaction is open here. If not, the clearance counts only once
    /// the coordinator has confirmed that the transaction includes this partition.
    pub fn clearance(&self, writer: Writer) -> Result<(Clearance, bool), ErrorCode> {
        self.check_leader(None)?;
        let known = self.log.producer(writer.id);
        let is_open = known
            .is_some_and(|known| known.epoch == writer.epoch && known.transaction_start.is_some());
        Ok((
            Clearance {
                leader_epoch: self.leader_epoch().unwrap_or_default(),
                log_end: self.log.end_offset(),
            },
            is_open,
        ))
    }

    /// Call it together with the append, so that no marker comes between them.
    pub fn check_clearance(&self, writer: Writer, clearance: Clearance) -> Result<(), Failure> {
        self.check_leader(Some(clearance.leader_epoch)).or(Err(ErrorCode::NotLeaderOrFollower))?;
        match self.log.producer(writer.id) {
            Some(known) if known.epoch > writer.epoch => {
                Err(ErrorCode::InvalidProducerEpoch.into())
            }
            Some(known) if known.last_marker >= Some(clearance.log_end) => Err(Failure::Refused(
                ErrorCode::InvalidTxnState
                    .because("the transaction ended before this batch could join it"),
            )),
            _ => Ok(()),
        }
    }
}
