//! The vocabulary that zooka's crates share: ids, offsets, epochs, names, time and error codes.
//!
//! Internal to zooka: nothing here is promised to stay.

mod cluster;
mod endpoint;
mod error_code;
mod names;
mod numbers;
mod time;
mod transaction;
mod uuid;

pub use cluster::{Assignment, BrokerInfo, IsrProposal, LeaderAndIsr, PartitionRole};
pub use endpoint::{Endpoint, HostPort, InvalidAddress, ListenerName, SecurityProtocol};
pub use error_code::{ApiError, ErrorCode};
pub use names::{InvalidTopicName, TopicName, TopicPartition, by_topic};
pub use numbers::{
    BrokerEpoch, BrokerId, ControllerEpoch, LeaderEpoch, Offset, PartitionEpoch, ProducerEpoch,
    ProducerId, SessionId,
};
pub use time::{Time, Timestamp};
pub use transaction::{Clearance, Writer};
pub use uuid::{InvalidUuid, TopicId, Uuid};
