//! The `zooka` command. Wiring only.

mod cluster;
mod console;
mod embedded;
mod keeper;
mod logging;
mod metadata_security;
mod migrate;
mod output;
mod process;
mod scripts;
mod start;
mod storage;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use scripts::Invocation;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Kafka with its ZooKeeper inside.
#[derive(Parser)]
#[command(name = "zooka", version, propagate_version = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a Kafka broker, with a keeper inside unless zookeeper.connect is set
    Start(start::Start),
    /// Run a ZooKeeper server alone
    Keeper(keeper::Keeper),
    /// Run a cluster on this machine, each broker a process of its own
    Cluster(cluster::Cluster),
    /// Check an Apache Kafka cluster before and between the steps of its replacement
    #[command(subcommand)]
    Migrate(migrate::Migrate),
    /// Serve the web console for any Kafka cluster
    Console(console::Arguments),
    #[command(flatten)]
    Tool(Box<zooka_tools::Tool>),
    #[command(flatten)]
    Inspect(Box<zooka_inspect::Tool>),
    /// Act as kafka-storage.sh, for scripts that format before they start
    #[command(subcommand)]
    Storage(storage::Storage),
    /// Make links that are named as Kafka's and ZooKeeper's scripts, and act as them
    Link(scripts::Link),
    /// Print the script that completes zooka's commands and flags in a shell
    Completions(scripts::Completions),
}

/// To describe every tool to the parser would cost a broker a megabyte of resident code.
fn parse(words: Vec<OsString>) -> Result<Command, clap::Error> {
    if words.get(1).is_some_and(|word| word == "start")
        && let Ok(start) = start::Start::try_parse_from(&words[1..])
    {
        return Ok(Command::Start(start));
    }
    Arguments::try_parse_from(words).map(|arguments| arguments.command)
}

fn main() -> ExitCode {
    let words = match scripts::invocation() {
        Ok(Invocation::Run(words)) => ["zooka".into()].into_iter().chain(words),
        Ok(Invocation::Ended(code)) => return code,
        Err(error) => {
            process::say_error(&error);
            return ExitCode::FAILURE;
        }
    };
    let command = match parse(words.collect()) {
        Ok(command) => command,
        Err(error) => return zooka_tools::usage_error(&error),
    };
    let outcome = match command {
        Command::Start(start) => start.run(),
        Command::Keeper(keeper) => keeper.run(),
        Command::Cluster(cluster) => cluster.run(),
        Command::Migrate(migrate) => return migrate.run(),
        Command::Console(console) => console.run(),
        Command::Tool(tool) => return zooka_tools::run(*tool),
        Command::Inspect(tool) => return zooka_inspect::run(*tool),
        Command::Storage(storage) => storage.run(),
        Command::Link(link) => link.run(),
        Command::Completions(completions) => completions.run(),
    };
    let outcome = outcome.inspect_err(process::say_error);
    output::flush_streams();
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
