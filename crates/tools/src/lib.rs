//! Kafka's command-line tools, with the flags, output and exit codes of its scripts.
//!
//! Internal to zooka: nothing here is promised to stay.

mod acls;
mod balance;
mod configs;
mod connect;
mod consume;
#[cfg(test)]
mod damage;
mod delete_records;
mod dump_log;
mod election;
mod files;
mod get_offsets;
mod groups;
mod log_dirs;
mod options;
pub mod output;
mod produce;
mod reassign;
pub mod signals;
mod tokens;
mod topics;
mod transactions;
mod tree;

use std::process::ExitCode;

pub use connect::{Admin, Bootstrap};
pub use options::Options;
pub use tree::ZooKeeperTls;

#[derive(Debug, clap::Subcommand)]
pub enum Tool {
    /// Create, list, describe, grow or delete topics
    Topics(topics::Arguments),
    /// List and describe transactions, and find and abort those that hang
    Transactions(transactions::Arguments),
    /// Write each line of standard input to a topic
    Produce(produce::Arguments),
    /// Print the records of a topic
    Consume(consume::Arguments),
    /// Describe or change the settings of topics and brokers, quotas and SCRAM users
    Configs(configs::Arguments),
    /// List, add or remove ACLs
    Acls(Box<acls::Arguments>),
    /// List, describe or delete groups, and reset their offsets
    ConsumerGroups(groups::Arguments),
    /// Move replicas between brokers by a plan
    ReassignPartitions(reassign::Arguments),
    /// Elect the leaders of partitions
    LeaderElection(election::Arguments),
    /// Create, renew, expire or describe delegation tokens
    DelegationTokens(tokens::Arguments),
    /// Print where logs start or end, or the offsets at a time
    GetOffsets(get_offsets::Arguments),
    /// Delete the records before an offset
    DeleteRecords(delete_records::Arguments),
    /// Print the size of each replica on brokers' disks
    LogDirs(log_dirs::Arguments),
    /// Print segment, index and snapshot files
    DumpLog(dump_log::Arguments),
    /// Elect preferred leaders, as Kafka 2's script did
    PreferredReplicaElection(election::Preferred),
    /// Even out replicas, leaders and bytes with few moves
    Balance(balance::Arguments),
    /// Move every replica off a broker
    Drain(balance::Drain),
}

pub fn run(tool: Tool) -> ExitCode {
    let work = async {
        match tool {
            Tool::Topics(arguments) => topics::run(arguments).await,
            Tool::Transactions(arguments) => transactions::run(arguments).await,
            Tool::Produce(arguments) => produce::run(arguments).await,
            Tool::Consume(arguments) => consume::run(arguments).await,
            Tool::Configs(arguments) => configs::run(arguments).await,
            Tool::Acls(arguments) => acls::run(*arguments).await,
            Tool::ConsumerGroups(arguments) => groups::run(arguments).await,
            Tool::ReassignPartitions(arguments) => reassign::run(arguments).await,
            Tool::LeaderElection(arguments) => election::run(arguments).await,
            Tool::DelegationTokens(arguments) => tokens::run(arguments).await,
            Tool::GetOffsets(arguments) => get_offsets::run(arguments).await,
            Tool::DeleteRecords(arguments) => delete_records::run(arguments).await,
            Tool::LogDirs(arguments) => log_dirs::run(arguments).await,
            Tool::DumpLog(arguments) => dump_log::run(arguments),
            Tool::PreferredReplicaElection(arguments) => election::preferred(arguments).await,
            Tool::Balance(arguments) => balance::run(arguments, &[]).await,
            Tool::Drain(drain) => balance::run(drain.arguments, &drain.brokers).await,
        }
    };
    finish(async { work.await.map(|()| ExitCode::SUCCESS) })
}

/// Does a tool's work, and reports its failure in one line.
pub fn finish(work: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Err(error) if !output::is_closed_pipe(&error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        outcome => outcome.unwrap_or(ExitCode::SUCCESS),
    }
}

/// Reports a wrong command line in one line, with exit code 1 as Kafka's scripts have it.
pub fn usage_error(error: &clap::Error) -> ExitCode {
    use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand as NoArguments;
    if !error.use_stderr() || error.kind() == NoArguments {
        let _ = error.print();
        return ExitCode::from(u8::from(error.use_stderr()));
    }
    let text = error.to_string();
    let parts = text
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts: Vec<_> =
        parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    output::note(format_args!("{}; see --help", parts.join("; ")));
    ExitCode::FAILURE
}

#[test]
fn flags_refer_only_to_flags_that_exist() {
    <Tool as clap::Subcommand>::augment_subcommands(clap::Command::new("zooka")).debug_assert();
}
