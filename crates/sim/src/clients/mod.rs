//! Those who use the cluster. Each remembers what it was promised.

mod committer;
mod operator;
mod producer;
mod transactor;

pub use committer::{Committer, group_config};
pub use operator::{Action, Operator};
pub use producer::Producer;
pub use transactor::{Transactor, transaction_config};

use std::time::Duration;

use crate::broker::Host;
use crate::env::Env;
use crate::message::{Call, LogId, Node, Response};

const REQUEST_TIMEOUT: Duration = Duration::from_millis(800);
const RETRY: Duration = Duration::from_millis(400);

pub trait Client {
    fn answered(&mut self, call: Call, response: Response, env: &mut Env);

    /// Does all that is due, and names every deadline.
    fn poll(&mut self, hosts: &[Host], env: &mut Env);

    /// What the healed cluster has yet to do for this client.
    fn awaits(&self) -> Option<String>;

    fn log(&self) -> &LogId;
}

/// The leader as some broker sees it, however long ago that broker last heard.
fn find_leader(id: &LogId, hosts: &[Host], env: &mut Env) -> Option<Node> {
    let asked = &hosts[env.dice.within(0..=hosts.len() as u64 - 1) as usize];
    asked.process.as_ref()?.view.partitions.get(&id.partition)?.state.leader.map(Node::Broker)
}
