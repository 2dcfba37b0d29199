//! Typed cluster operations, a producer and a consumer, as a plain Kafka client. It works against
//! Apache Kafka as it does against zooka.
//!
//! Internal to zooka: nothing here is promised to stay.

mod acls;
mod client;
mod configs;
mod consumer;
pub mod doctor;
mod error;
mod groups;
mod logs;
mod metadata;
mod offsets;
mod partitioner;
mod producer;
mod quorum;
mod quotas;
mod replicas;
mod tokens;
mod topics;
mod transactions;
mod users;

pub use client::{Client, ClientSettings, Target};
pub use configs::{ConfigChanges, ConfigEntry, ConfigSource, Resource, Synonym};
pub use consumer::{Consumed, Consumer, ConsumerSettings, GroupSettings, Subscription};
pub use error::{Error, Result};
pub use groups::{Group, GroupListing, Member, Position};
pub use logs::{LogDir, ReplicaLog};
pub use metadata::{Cluster, PartitionInfo, TopicInfo};
pub use offsets::{OffsetSpec, Offsets};
pub use producer::{Acks, NewRecord, Producer, ProducerSettings};
pub use quotas::{QuotaEntity, QuotaKind, Quotas};
pub use replicas::{Election, Outcomes};
pub use tokens::Token;
pub use topics::NewTopic;
pub use transactions::{ActiveProducer, Transaction, TransactionListing};
pub use users::{NewPassword, PasswordChanges};
pub use zooka_wire::quorum::{Member as QuorumMember, Quorum};
