//! The web console and its JSON API, with `/metrics`, `/healthz` and `/readyz`.
//!
//! It is a plain client of Kafka and ZooKeeper, so it serves Apache Kafka as it does zooka, and a
//! visitor can do only what the brokers let that visitor do. It has a thread of its own, which
//! sleeps while nobody asks.
//!
//! Internal to zooka: nothing here is promised to stay.

mod api;
mod guard;
mod http;
mod metrics;
mod pages;
mod server;
mod site;
mod visitors;

use std::sync::Arc;

pub use guard::Rules;
pub use server::Console;
use zooka_admin::Client;
use zooka_metrics::Monitored;
use zooka_types::BrokerId;

/// What a console shows.
#[derive(Default)]
pub struct Subject {
    /// Without one there are no pages and no API.
    pub cluster: Option<Cluster>,
    /// The servers of this process. The first, which clients come for, decides whether it is ready.
    pub servers: Vec<Arc<dyn Monitored>>,
}

pub struct Cluster {
    pub entry: Entry,
    /// Without it there is no tree.
    pub zookeeper: Option<zooka_zk::Options>,
    /// The broker of this process. `/metrics` then has the lag of only the groups that it coordinates.
    pub own_broker: Option<BrokerId>,
    /// False if it is known that everyone may do everything.
    pub may_restrict: bool,
}

/// Makes a client that is not yet connected.
pub type Dial = Arc<dyn Fn() -> Client + Send + Sync>;

/// For a user and a password, the ways to log in. They are tried in order.
pub type Logins = Box<dyn Fn(&str, &str) -> Vec<Dial> + Send + Sync>;

/// How a visitor comes to be a client of the brokers.
pub enum Entry {
    Open(Dial),
    Login(Logins),
    /// Nobody does, for this reason.
    Closed(String),
}
