//! The tools that read a cluster's ZooKeeper, and find its faults. They are plain clients, so
//! they work against Apache ZooKeeper and Apache Kafka too.
//!
//! Internal to zooka: nothing here is promised to stay.

mod doctor;
mod events;
mod quorum;
mod shell;
mod text;
mod txnlog;

use std::process::ExitCode;
use std::time::Duration;

use zooka_config::ZooKeeperConnect;

pub use quorum::describe_quorum;

const LOCAL_ZOOKEEPER: &str = "localhost:2181";

#[derive(Debug, clap::Subcommand)]
pub enum Tool {
    /// Read and write znodes, as ZooKeeper's shell does
    Shell(shell::Arguments),
    /// Print the transaction logs and snapshots of ZooKeeper or the keeper
    Txnlog(txnlog::Arguments),
    /// Tell what happens to brokers, topics and leaders, as it happens
    Events(events::Arguments),
    /// Find what is wrong with a cluster, and say how to mend it
    Doctor(doctor::Arguments),
    /// Show the leader, the voters and the lag of a quorum of keepers, or change its voters
    Quorum(quorum::Arguments),
}

pub fn run(tool: Tool) -> ExitCode {
    zooka_tools::finish(async {
        match tool {
            Tool::Shell(arguments) => shell::run(arguments).await,
            Tool::Txnlog(arguments) => txnlog::run(arguments).map(|()| ExitCode::SUCCESS),
            Tool::Events(arguments) => events::run(arguments).await,
            Tool::Quorum(arguments) => quorum::run(arguments).await,
            Tool::Doctor(arguments) => doctor::run(arguments).await,
        }
    })
}

pub fn zookeeper_options(
    connect: &ZooKeeperConnect,
    security: zooka_zk::Security,
) -> zooka_zk::Options {
    zooka_zk::Options {
        hosts: connect.hosts.clone(),
        chroot: connect.chroot.clone(),
        session_timeout: Duration::from_secs(30),
        connect_timeout: Duration::from_secs(5),
        security,
    }
}

/// The client's own message names the broker's setting, which a tool's user has not set.
fn in_a_tools_words(error: zooka_zk::Error) -> anyhow::Error {
    match error {
        zooka_zk::Error::Unreachable { hosts, cause, .. } => anyhow::anyhow!(
            "cannot reach ZooKeeper at {hosts}: {cause}; start it, or give its address"
        ),
        other => zooka_tools::ZooKeeperTls::explain_error(other),
    }
}

#[test]
fn flags_refer_only_to_flags_that_exist() {
    <Tool as clap::Subcommand>::augment_subcommands(clap::Command::new("zooka")).debug_assert();
}
