//! `zooka cluster`: several brokers on this machine, each a process of its own.

mod files;
mod relay;
mod relocation;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use zooka_config::Environment;
use zooka_types::{BrokerId, HostPort};

use crate::console::Console;
use crate::process::{self, StopSignals};
use crate::start::suggestions;
use files::Home;

#[derive(clap::Args)]
pub struct Cluster {
    /// How many brokers to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    brokers: u16,
    /// Where settings, logs and data go. Settings files that are already there are kept
    #[arg(long, default_value = "zooka-cluster")]
    dir: PathBuf,
    /// The first broker's port; the others follow it. With 0 each gets a free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// The port for ZooKeeper tools, or 0 for a free one
    #[arg(long, default_value_t = 2181)]
    keeper_port: u16,
    /// The console's port, or 0 for a free one [default: 9180, if it is free]
    #[arg(long)]
    console_port: Option<u16>,
    /// Set one of Kafka's settings on every broker
    #[arg(long = "override", value_name = "key=value")]
    overrides: Vec<String>,
}

const KEEPER: &str = "keeper";

struct Member {
    name: String,
    /// What starts it again.
    arguments: Vec<String>,
    log: PathBuf,
    child: Child,
}

impl Cluster {
    pub fn run(self) -> anyhow::Result<()> {
        crate::logging::start()?;
        process::runtime(Some(1))?.block_on(async {
            let mut signals = StopSignals::listen()?;
            let mut members = Vec::new();
            let outcome = tokio::select! {
                outcome = self.supervise(&mut members) => outcome,
                () = signals.received() => Ok(()),
            };
            // One by one and the keepers last, so that each broker can hand its partitions on.
            for member in members.iter_mut().rev() {
                member.stop().await;
            }
            outcome
        })
    }

    async fn supervise(&self, members: &mut Vec<Member>) -> anyhow::Result<()> {
        let dir = std::path::absolute(&self.dir)?;
        fs::create_dir_all(&dir)
            .map_err(|error| anyhow!("cannot create {}: {error}", dir.display()))?;
        relocation::relocate_data_paths(&dir)?;

        // Served from here, it outlives any broker.
        let console = Console::of_local_cluster(self.console_port)?;
        let mut text =
            format!("A cluster is ready. Its settings and logs are in {}.\n\n", dir.display());
        let home = match files::voters(&dir, self.brokers)? {
            Some(voters) => {
                text += &format!("  {KEEPER:<10} {}\n", self.start_relay(&voters)?);
                Home::Quorum(voters)
            }
            None => {
                let arguments = vec![KEEPER.to_owned(), files::keeper(&dir, self.keeper_port)?];
                members.push(Member::launch(&dir, KEEPER.to_owned(), arguments)?);
                let address = members[0].address("ZooKeeper", &dir).await?;
                text += &members[0].row(&address);
                Home::Keeper(address)
            }
        };
        let first_broker = members.len();
        for id in 1..=self.brokers {
            let file = files::broker(&dir, id, self.brokers, self.port, &home)?;
            let overrides = self.overrides.iter().map(|pair| format!("--override={pair}"));
            let arguments = ["start".to_owned(), file].into_iter().chain(overrides).collect();
            members.push(Member::launch(&dir, format!("broker-{id}"), arguments)?);
        }
        // No voter is ready before the others run, and any of them may be the one that fails.
        let brokers = &mut members[first_broker..];
        let addresses = brokers.iter_mut().map(|member| member.address("Kafka", &dir));
        let addresses = try_join_all(addresses).await?;
        text.extend(brokers.iter().zip(&addresses).map(|(member, address)| member.row(address)));
        if let Some(console) = &console {
            let keepers = match home {
                Home::Keeper(address) => vec![address],
                Home::Quorum(voters) => voters.into_iter().map(|(_, address)| address).collect(),
            };
            console.show_local_cluster(addresses.clone(), keepers);
            text += &format!("  {:<10} {}\n", "Console", console.url());
        }
        process::say(&(text + &suggestions(&addresses[0])));

        let mut child_ended = signal(SignalKind::child())?;
        loop {
            members.retain_mut(Member::still_runs);
            if members.is_empty() {
                bail!("every process of the cluster has ended");
            }
            child_ended.recv().await;
        }
    }

    fn start_relay(&self, voters: &[(BrokerId, HostPort)]) -> anyhow::Result<HostPort> {
        let running = voters.iter().filter(|(id, _)| id.0 <= i32::from(self.brokers)).count();
        let needed = voters.len() / 2 + 1;
        ensure!(
            running >= needed,
            "the cluster in {:?} needs {needed} of its voters; raise --brokers, or give another --dir",
            self.dir
        );
        let voters: Arc<[HostPort]> = voters.iter().map(|(_, address)| address.clone()).collect();
        let sockets = zooka_broker::bind(&files::localhost(self.keeper_port), "--keeper-port")?;
        let address = sockets[0].local_addr()?.into();
        for socket in sockets {
            tokio::spawn(relay::relay(tokio::net::TcpListener::from_std(socket)?, voters.clone()));
        }
        Ok(address)
    }
}

fn shell_word(word: &str) -> String {
    match word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/.-_=:,".contains(&byte)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

impl Member {
    fn launch(dir: &Path, name: String, arguments: Vec<String>) -> anyhow::Result<Member> {
        let log = dir.join(format!("{name}.log"));
        let is_inherited =
            |name: &OsString| !name.to_str().is_some_and(Environment::is_for_settings);
        let child = Command::new(std::env::current_exe()?)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)))
            .args(&arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::options().create(true).append(true).open(&log)?)
            // Ctrl-C reaches only us, and we stop the members in order.
            .process_group(0)
            .spawn()?;
        Ok(Member { name, arguments, log, child })
    }

    /// Waits for the address that its banner gives under `label`.
    async fn address(&mut self, label: &str, dir: &Path) -> anyhow::Result<HostPort> {
        let mut banner = BufReader::new(self.child.stdout.take().context("no output")?).lines();
        while let Some(line) = banner.next_line().await? {
            if let Some(address) = line.trim().strip_prefix(label) {
                return Ok(address.rsplit('/').next().unwrap_or_default().parse()?);
            }
        }
        let said = fs::read_to_string(&self.log)?;
        let reason = said.lines().last().unwrap_or_default().trim_start_matches("error: ");
        bail!("{} did not start: {reason} (its settings are in {})", self.name, dir.display())
    }

    fn row(&self, address: &HostPort) -> String {
        let pid = self.child.id().unwrap_or_default();
        format!("  {:<10} {:<16} pid {pid}\n", self.name, address.to_string())
    }

    fn still_runs(&mut self) -> bool {
        let Ok(Some(status)) = self.child.try_wait() else { return true };
        let quoted: Vec<_> = self.arguments.iter().map(|word| shell_word(word)).collect();
        let (name, log, arguments) = (&self.name, self.log.display(), quoted.join(" "));
        process::say(&format!(
            "{name} ended ({status}); see {log}. To start it again: zooka {arguments}"
        ));
        false
    }

    async fn stop(&mut self) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            // It may have ended already, or have been paused.
            let _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
            let _ = self.child.wait().await;
        }
    }
}
