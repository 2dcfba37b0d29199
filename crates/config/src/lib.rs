//! Kafka's broker and topic settings. One table gives each key's type, default, range, scope and
//! help; the checks, DescribeConfigs and `docs/settings.md` all come from it.
//!
//! Internal to zooka: nothing here is promised to stay.

mod broker;
mod describe;
mod dynamic;
mod edit;
mod environment;
mod listeners;
#[cfg(test)]
mod manual;
pub mod properties;
pub mod providers;
pub mod quorum;
pub mod quota;
mod review;
mod setting;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod topic;
#[cfg(test)]
mod usage;
mod value;
mod version;
mod zookeeper;

pub use broker::{BrokerConfig, local_replication};
pub use describe::{Described, Source, Synonym, is_sensitive};
pub use dynamic::Layer;
pub use edit::{Edit, Owner};
pub use environment::{Environment, KeeperVariables};
pub use properties::Properties;
pub use review::Review;
pub use setting::{Kind, host_counts};
pub use table::topic::keys as topic_keys;
pub use table::{Key, TopicKey, is_honoured, is_secret, keys};
pub use topic::TopicConfig;
pub use version::ProtocolVersion;
pub use zookeeper::ZooKeeperConnect;

/// One line with the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::ConfigError(format!($($message)*)))
    };
}
use refuse;
