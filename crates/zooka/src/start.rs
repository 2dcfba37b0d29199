//! `zooka start`: a broker, a keeper, or both.

use std::fmt::{Display, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use zooka_broker::{Prepared, Server};
use zooka_config::BrokerConfig;
use zooka_types::{HostPort, SecurityProtocol};

use crate::console::Console;
use crate::embedded::Metadata;
use crate::process::{self, StopSignals};

#[derive(clap::Parser)]
pub struct Start {
    /// Kafka's settings file. Without one, zooka serves localhost:9092 from ./zooka-data
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// Set one of Kafka's settings, whatever the file says
    #[arg(long = "override", value_name = "key=value")]
    overrides: Vec<String>,
}

impl Start {
    pub fn run(self) -> anyhow::Result<()> {
        crate::logging::start()?;
        let config = BrokerConfig::load(self.file.as_deref(), &self.overrides)?;
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let runtime = process::runtime(None)?;
        let outcome = runtime.block_on(serve(config));
        // Files that are still being deleted are found again at the next start.
        runtime.shutdown_background();
        outcome
    }
}

async fn serve(config: BrokerConfig) -> anyhow::Result<()> {
    let mut signals = StopSignals::listen()?;
    crate::storage::refuse_kraft_data(&config)?;
    let is_broker = config.quorum().is_none_or(|quorum| quorum.is_broker);
    let prepared = is_broker.then(|| Prepared::new(config.clone())).transpose()?;
    let console = Console::of_broker(&config)?;
    let console = console.as_ref();
    let metadata = Metadata::start(&config, prepared.as_ref()).await?;
    let outcome = match prepared {
        Some(prepared) => serve_broker(&config, prepared, &metadata, console, &mut signals).await,
        None => {
            console.inspect(|console| console.show_keeper(metadata.keeper.as_ref()));
            process::say(&banner(&config, None, &metadata, console));
            tokio::select! {
                () = signals.received() => Ok(()),
                failure = metadata.failed() => Err(failure),
            }
        }
    };
    outcome.and(metadata.shutdown().await)
}

async fn serve_broker(
    config: &BrokerConfig,
    mut prepared: Prepared,
    metadata: &Metadata,
    console: Option<&Console>,
    signals: &mut StopSignals,
) -> anyhow::Result<()> {
    prepared.zookeeper_security = metadata.security.clone();
    prepared.quorum = config.quorum().map(|quorum| metadata.quorum_source(quorum));
    let mut server = tokio::select! {
        server = prepared.start(&metadata.zookeeper) => server?,
        () = signals.received() => return Ok(()),
        failure = metadata.failed() => return Err(failure),
    };
    console.inspect(|console| console.show_broker(config, &server, metadata.keeper.as_ref()));
    process::say(&banner(config, Some(&server), metadata, console));
    let outcome = tokio::select! {
        () = signals.received() => Ok(()),
        reason = server.failed() => Err(anyhow!(reason)),
        failure = metadata.failed() => Err(failure),
    };
    tracing::info!("stopping");
    console.inspect(|console| console.note_stopping());
    if outcome.is_ok() {
        // A second signal says not to wait for the controller.
        tokio::select! {
            () = server.hand_over() => {}
            () = signals.received() => {}
        }
    }
    let stopped = server.stop().await;
    outcome.and(stopped.map_err(Into::into))
}

fn banner(
    config: &BrokerConfig,
    server: Option<&Server>,
    metadata: &Metadata,
    console: Option<&Console>,
) -> String {
    let role = match (server, config.quorum()) {
        (Some(server), _) => format!("broker {}", server.id()),
        (None, quorum) => format!("controller {}", quorum.map_or(-1, |quorum| quorum.id.0)),
    };
    let mut text = format!("zooka {} is ready, as {role}.\n\n", env!("CARGO_PKG_VERSION"));
    let mut line = |label: &str, value: &dyn Display| {
        let _ = writeln!(text, "  {label:<10} {value}");
    };
    let endpoints = server.map_or(&[][..], Server::endpoints);
    endpoints.iter().for_each(|endpoint| line("Kafka", endpoint));
    metadata.tools_address(config).iter().for_each(|address| line("ZooKeeper", address));
    if let Some(zookeeper) = config.zookeeper() {
        line(if config.quorum().is_some() { "Quorum" } else { "ZooKeeper" }, zookeeper);
    }
    let label = if server.is_some() { "Console" } else { "Metrics" };
    console.inspect(|console| line(label, &console.url()));
    config.log_dirs().iter().for_each(|dir| line("Data", &dir.display()));
    // The suggested commands have no certificate or password.
    let open = endpoints.iter().find(|at| at.protocol == SecurityProtocol::Plaintext);
    text + &open.map(|open| suggestions(&open.address)).unwrap_or_default()
}

/// What a newcomer can type next.
pub fn suggestions(broker: &HostPort) -> String {
    let program = crate::scripts::program();
    let at = match broker.to_string().as_str() {
        "localhost:9092" => String::new(),
        other => format!(" --bootstrap-server {other}"),
    };
    format!(
        "\nIn another terminal, try:\n\n  \
         echo hello | {program} produce{at} --topic greetings\n  \
         {program} consume{at} --topic greetings --from-beginning\n\n\
         Ctrl-C stops it."
    )
}
