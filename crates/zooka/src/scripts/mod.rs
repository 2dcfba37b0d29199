//! Called by the name of one of Kafka's or ZooKeeper's scripts, the binary acts as that script.

mod environment_files;
mod servers;
mod zk_server;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::CommandFactory;

use crate::{Arguments, process};
pub use environment_files::{source_adjacent_environment_files, source_environment_files};
use servers::Kind;

/// The subcommands that are `kafka-<subcommand>.sh`, where this binary has them.
const TOOLS: [&str; 14] = [
    "acls",
    "broker-api-versions",
    "configs",
    "consumer-groups",
    "delegation-tokens",
    "delete-records",
    "dump-log",
    "get-offsets",
    "leader-election",
    "log-dirs",
    "preferred-replica-election",
    "reassign-partitions",
    "topics",
    "transactions",
];

#[derive(Clone, Copy)]
enum Script {
    Subcommand(&'static str),
    Shell,
    ZkCli,
    Start(Kind),
    Stop(Kind),
    ZkServer,
}

fn scripts() -> Vec<(String, Script)> {
    let others = [
        ("kafka-console-consumer", Script::Subcommand("consume")),
        ("kafka-console-producer", Script::Subcommand("produce")),
        ("kafka-metadata-quorum", Script::Subcommand("quorum")),
        ("kafka-storage", Script::Subcommand("storage")),
        ("kafka-server-start", Script::Start(Kind::Kafka)),
        ("kafka-server-stop", Script::Stop(Kind::Kafka)),
        ("zookeeper-server-start", Script::Start(Kind::ZooKeeper)),
        ("zookeeper-server-stop", Script::Stop(Kind::ZooKeeper)),
        ("zookeeper-shell", Script::Shell),
        ("zkCli", Script::ZkCli),
        ("zkServer", Script::ZkServer),
    ];
    let tools =
        TOOLS.into_iter().filter(|name| <crate::Command as clap::Subcommand>::has_subcommand(name));
    let tools = tools.map(|name| (format!("kafka-{name}"), Script::Subcommand(name)));
    tools.chain(others.map(|(name, script)| (name.to_owned(), script))).collect()
}

fn called_as() -> Option<Script> {
    let program = PathBuf::from(std::env::args_os().next()?);
    let name = program.file_name()?.to_str()?;
    let name = name.strip_suffix(".sh").unwrap_or(name);
    scripts().into_iter().find(|(known, _)| known == name).map(|(_, script)| script)
}

/// How to call zooka's own subcommands.
pub fn program() -> String {
    let own = std::env::current_exe().ok().filter(|_| called_as().is_some());
    let program = own.map(OsString::from).or_else(|| std::env::args_os().next());
    program.map_or("zooka".to_owned(), |program| program.display().to_string())
}

pub enum Invocation {
    /// Arguments for zooka's own command line.
    Run(Vec<OsString>),
    Ended(ExitCode),
}

pub fn invocation() -> Result<Invocation> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    match called_as() {
        None => Ok(Invocation::Run(words)),
        Some(Script::Subcommand(name)) => Ok(run(name, words)),
        Some(Script::Shell) => shell(words),
        Some(Script::ZkCli) => {
            source_environment_files(&zk_server::get_config_directory())?;
            shell(words)
        }
        Some(Script::Start(kind)) => servers::start(kind, words),
        Some(Script::Stop(kind)) => servers::stop(kind, &words).map(Invocation::Ended),
        Some(Script::ZkServer) => zk_server::run(&words),
    }
}

fn run(subcommand: &str, words: impl IntoIterator<Item = OsString>) -> Invocation {
    Invocation::Run([subcommand.into()].into_iter().chain(words).collect())
}

/// `zookeeper-shell.sh` takes the address first, and `zkCli.sh` after `-server`.
fn shell(words: Vec<OsString>) -> Result<Invocation> {
    let (mut flags, mut rest) = (vec![OsString::from("--greet")], Vec::new());
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or_else(|| anyhow!("{word:?} needs a value"));
        match word.to_str().unwrap_or_default() {
            "-server" => rest = vec![value()?],
            "-timeout" => flags.extend(["--timeout".into(), value()?]),
            // The shell always waits, and needs no more than a server with a quorum gives.
            "-waitforconnection" | "-r" => {}
            "-client-configuration" | "-zk-tls-config-file" => {
                flags.extend(["--zk-tls-config-file".into(), value()?]);
            }
            _ if rest.is_empty() => rest.push(word),
            _ => rest.extend([word].into_iter().chain(words.by_ref())),
        }
    }
    Ok(run("shell", flags.into_iter().chain(rest)))
}

#[derive(clap::Args)]
pub struct Link {
    /// Where the links go, such as a directory on your PATH
    dir: PathBuf,
    /// Leave .sh off the names, as Confluent's and Homebrew's packages do
    #[arg(long)]
    bare: bool,
}

impl Link {
    /// It never replaces a file, and makes no link unless it can make all.
    pub fn run(self) -> Result<()> {
        let (binary, dir) = (std::env::current_exe()?, &self.dir);
        let ending = if self.bare { "" } else { ".sh" };
        let links: Vec<_> =
            scripts().iter().map(|(name, _)| dir.join(name.clone() + ending)).collect();
        let is_ours = |link: &Path| {
            fs::read_link(link)
                .is_ok_and(|to| to == binary || to.file_name() == Some("zooka".as_ref()))
        };
        if let Some(taken) = links.iter().find(|l| l.symlink_metadata().is_ok() && !is_ours(l)) {
            bail!("{taken:?} exists and is no link to zooka; move it, or name another directory");
        }
        let make = |link: &PathBuf| {
            if is_ours(link) {
                fs::remove_file(link)?;
            }
            std::os::unix::fs::symlink(&binary, link)
        };
        let made = fs::create_dir_all(dir).and_then(|()| links.iter().try_for_each(make));
        made.map_err(|error| anyhow!("cannot make links in {dir:?}: {error}"))?;
        process::say(&format!("{} scripts in {} now run zooka.", links.len(), dir.display()));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Written whole, since the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "zooka", &mut script);
        process::say(String::from_utf8_lossy(&script).trim_end());
        Ok(())
    }
}
