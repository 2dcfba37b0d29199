//! `zooka doctor`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use zooka_admin::doctor::{Doctor, Finding};
use zooka_admin::{Client, ClientSettings};
use zooka_config::ZooKeeperConnect;
use zooka_tools::output::{self, note};
use zooka_tools::{Bootstrap, Options};
use zooka_types::SecurityProtocol;
use zooka_zk::Zk;
use zooka_znodes::paths;

use crate::text::{json_line, one_line};
use crate::{LOCAL_ZOOKEEPER, in_a_tools_words, zookeeper_options};

const CLIENT_ID: &str = "zooka-doctor";
const REQUEST_TIMEOUT_MS: u32 = 10_000;
const RETRY_MS: u32 = 3_000;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// A properties file for the client
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    command_config: Option<std::path::PathBuf>,
    /// The cluster's ZooKeeper, as host:port,host:port/chroot. Alone, it also finds the brokers
    /// [default: localhost:2181, unless --bootstrap-server is given]
    #[arg(long, value_name = "ADDRESSES")]
    zookeeper: Option<ZooKeeperConnect>,
    #[command(flatten)]
    tls: zooka_tools::ZooKeeperTls,
    /// How long to watch groups that lag and replicas that move; 0 leaves them out
    #[arg(long, default_value_t = 12, value_name = "SECONDS")]
    watch: u16,
    /// Print the findings as a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut doctor = connect(&arguments).await?;
    let first = doctor.look().await?;
    let findings = match first.pause(Duration::from_secs(arguments.watch.into())) {
        None => Vec::new(),
        Some(pause) => {
            if io::stderr().is_terminal() && !pause.is_zero() {
                note(format_args!(
                    "Looking again in {pause:?}, to tell a fault from a passing state."
                ));
            }
            tokio::time::sleep(pause).await;
            doctor.confirm(first, pause).await?
        }
    };
    if let Some(zk) = &doctor.zk {
        zk.close().await;
    }
    // The verdict stands though a reader has gone.
    match print(&findings, arguments.json) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(u8::from(!findings.is_empty()).into()),
    }
}

async fn connect(arguments: &Arguments) -> Result<Doctor> {
    let mut client = None;
    if arguments.bootstrap.is_given() {
        let timeout = format!("request.timeout.ms={REQUEST_TIMEOUT_MS}");
        let mut options = Options::read(arguments.command_config.as_deref(), &[timeout])?;
        let deadline = ("default.api.timeout.ms", RETRY_MS);
        client = Some(arguments.bootstrap.client(&mut options, CLIENT_ID, deadline)?);
        options.finish();
    }
    let address = match &arguments.zookeeper {
        Some(address) => address.clone(),
        None if client.is_none() => LOCAL_ZOOKEEPER.parse()?,
        None => {
            note("note: znodes and pending deletions are checked only with --zookeeper");
            return Ok(Doctor { client, zk: None });
        }
    };
    let options = zookeeper_options(&address, arguments.tls.security()?);
    let zk = Zk::connect(options).await.map_err(in_a_tools_words)?;
    ensure!(
        zk.exists(paths::BROKER_IDS).await.map_err(in_a_tools_words)?.is_some(),
        "ZooKeeper at {address} holds no Kafka cluster; give the brokers' zookeeper.connect, with \
         any /chroot"
    );
    if client.is_none() {
        client = registered_brokers(&zk).await?;
    }
    let mut doctor = Doctor { client, zk: Some(zk) };
    ensure!(
        !doctor.is_mismatched().await,
        "the brokers that answer belong to another cluster than ZooKeeper at {address}; check both \
         addresses"
    );
    Ok(doctor)
}

async fn registered_brokers(zk: &Zk) -> Result<Option<Client>> {
    let brokers = zk.brokers().await?;
    let plain = brokers.iter().filter_map(|broker| {
        broker.endpoints.iter().find(|endpoint| endpoint.protocol == SecurityProtocol::Plaintext)
    });
    let bootstrap: Vec<_> = plain.map(|endpoint| endpoint.address.clone()).collect();
    if bootstrap.is_empty() {
        note(
            "note: partitions and groups are not checked, since no broker offers PLAINTEXT; give --bootstrap-server and --command-config",
        );
        return Ok(None);
    }
    Ok(Some(Client::new(ClientSettings {
        bootstrap,
        security: Default::default(),
        client_id: CLIENT_ID.to_owned(),
        request_timeout: Duration::from_millis(REQUEST_TIMEOUT_MS.into()),
        retry_for: Duration::from_millis(RETRY_MS.into()),
        retry_pause: Duration::from_millis(50),
    })))
}

fn print(findings: &[Finding], json: bool) -> io::Result<()> {
    let mut out = output::stdout();
    if json {
        let object = |finding: &Finding| json!({ "kind": finding.kind(), "cause": finding.to_string(), "remedy": finding.remedy() });
        writeln!(out, "{}", json_line(&findings.iter().map(object).collect()))?;
    } else if findings.is_empty() {
        writeln!(out, "No faults found.")?;
    } else {
        for finding in findings {
            let (cause, remedy) = (one_line(finding.to_string()), one_line(finding.remedy()));
            writeln!(out, "{}: {cause}\n  remedy: {remedy}", finding.kind())?;
        }
    }
    out.flush()
}
