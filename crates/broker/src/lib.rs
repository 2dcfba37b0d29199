//! The Kafka broker: listeners, one handler for each request, and the drivers that connect the
//! state machines to sockets, disks and ZooKeeper.
//!
//! Internal to zooka: nothing here is promised to stay.

mod acls;
mod broker;
mod cluster_view;
mod controller;
mod controller_link;
mod coordinator;
mod handlers;
mod limits;
mod logins;
mod membership;
mod metrics;
pub mod migration;
mod net;
mod producer_ids;
mod quotas;
mod replicas;
mod settings;
mod start;
mod stop;
mod storage;
mod transactions;

pub(crate) use broker::Broker;
pub use handlers::describe_quorum::QuorumSource;
pub use logins::VisitorAccess;
pub use metrics::Monitor;
pub use net::{BindError, bind};
pub use start::{Prepared, StartError, reachable};
pub use stop::Server;
