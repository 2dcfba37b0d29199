//! What coordinators and partitions' leaders both know of a transaction.

use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// A producer at one epoch. A later epoch fences it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Writer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

/// Where a partition stood before its leader learnt that a producer's transaction includes it.
/// That stays true until the producer's next marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Clearance {
    pub leader_epoch: LeaderEpoch,
    pub log_end: Offset,
}
