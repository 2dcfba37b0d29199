//! Starting and stopping servers as Kafka's scripts do.
//!
//! A server holds the lock of its pid file while it lives, so a file that it left behind can never
//! make us signal a stranger that has since got its id.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Invocation, run};
use crate::process;

/// A broker may be waiting for a ZooKeeper that the caller starts next.
const WATCH_START_FOR: Duration = Duration::from_secs(3);
const STOP_WITHIN: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum Kind {
    Kafka,
    ZooKeeper,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Kind::Kafka => "kafka",
            Kind::ZooKeeper => "zookeeper",
        }
    }
}

pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn state_dir() -> Result<PathBuf> {
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let dir = variable("XDG_STATE_HOME").or_else(usual);
    Ok(dir.context("there is no home directory; set XDG_STATE_HOME")?.join("zooka"))
}

pub fn start(kind: Kind, mut words: Vec<OsString>) -> Result<Invocation> {
    if words.first().is_some_and(|word| word == "-daemon") {
        let dir = variable("LOG_DIR").map_or_else(state_dir, Ok)?;
        let log = match kind {
            Kind::Kafka => "kafkaServer.out",
            Kind::ZooKeeper => "zookeeper.out",
        };
        words.remove(0);
        return daemon(&words, &dir.join(log)).map(|()| Invocation::Ended(ExitCode::SUCCESS));
    }
    let file =
        state_dir().map(|dir| dir.join(format!("{}-{}.pid", kind.name(), std::process::id())));
    // A container's server runs well without one.
    if let Err(error) = file.and_then(|file| hold_pid_file(&file)) {
        let _ =
            writeln!(io::stderr(), "warning: the stop script will not find this server: {error}");
    }
    Ok(match kind {
        Kind::Kafka => run("start", words),
        Kind::ZooKeeper => run("keeper", words),
    })
}

/// Runs this script again in the background, and reports a start that fails at once.
pub fn daemon(words: &[OsString], log: &Path) -> Result<()> {
    let output = create(log)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(std::env::args_os().next().unwrap_or_default()).args(words);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(output).process_group(0);
    let mut child = command.spawn()?;
    let banner = BufReader::new(child.stdout.take().context("no output")?);
    let (ready, is_ready) = mpsc::channel();
    std::thread::spawn(move || banner.lines().next().map(|_| ready.send(())));
    if is_ready.recv_timeout(WATCH_START_FOR) == Err(RecvTimeoutError::Disconnected) {
        child.wait()?;
        let said = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        let reason = said.lines().last().unwrap_or_default().trim_start_matches("error: ");
        bail!("the server did not start: {reason} (its log is {})", log.display());
    }
    Ok(())
}

/// Opens a file to append to, with the directories that it needs.
fn create(path: &Path) -> Result<File> {
    let file = fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| File::options().create(true).append(true).open(path));
    file.map_err(|error| anyhow!("cannot write {path:?}: {error}"))
}

pub fn hold_pid_file(path: &Path) -> Result<()> {
    let mut file = create(path)?;
    ensure!(file.try_lock().is_ok(), "a server that runs holds {path:?}; stop it first");
    file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()))?;
    // The lock ends with the process.
    std::mem::forget(file);
    Ok(())
}

/// The process that holds this pid file, if it lives.
pub fn holder(path: &Path) -> Option<Pid> {
    match File::open(path).ok()?.try_lock_shared() {
        Err(TryLockError::WouldBlock) => {
            let number: u32 = fs::read_to_string(path).ok()?.parse().ok()?;
            Pid::from_raw(number.try_into().ok()?)
        }
        _ => None,
    }
}

/// Waits for the end, so that the caller may start it again at once.
pub fn end(path: &Path, pid: Pid, signal: Signal) -> Result<()> {
    let (number, since) = (pid.as_raw_nonzero(), Instant::now());
    kill_process(pid, signal).map_err(|error| anyhow!("cannot stop process {number}: {error}"))?;
    while holder(path) == Some(pid) {
        ensure!(since.elapsed() < STOP_WITHIN, "process {number} is still stopping; see its log");
        std::thread::sleep(Duration::from_millis(20));
    }
    let _ = fs::remove_file(path);
    Ok(())
}

/// Stops every server of this kind that this user's start script began.
pub fn stop(kind: Kind, words: &[OsString]) -> Result<ExitCode> {
    if let Some(word) = words.first() {
        bail!("{word:?} is not understood: this script stops them all; to stop one, use kill");
    }
    let signal = match std::env::var("SIGNAL").as_deref().unwrap_or("").trim_start_matches("SIG") {
        "" | "TERM" | "15" => Signal::TERM,
        "INT" | "2" => Signal::INT,
        "KILL" | "9" => Signal::KILL,
        other => bail!("SIGNAL cannot be {other:?}; use TERM, INT or KILL"),
    };
    let is_of_kind =
        |name: &str| name.starts_with(&format!("{}-", kind.name())) && name.ends_with(".pid");
    let mut code = ExitCode::FAILURE;
    for entry in fs::read_dir(state_dir()?).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_of_kind) {
            match holder(&entry.path()) {
                Some(pid) => code = end(&entry.path(), pid, signal).map(|()| ExitCode::SUCCESS)?,
                None => _ = fs::remove_file(entry.path()),
            }
        }
    }
    if code == ExitCode::FAILURE {
        process::say(&format!("No {} server to stop", kind.name()));
    }
    Ok(code)
}
