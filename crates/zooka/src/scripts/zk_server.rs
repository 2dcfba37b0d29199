//! `zkServer.sh`, with its words, exit codes and pid file.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zooka_keeper::{KeeperConfig, Listen};
use zooka_security::jvm::JvmOptions;
use zooka_security::tls::Stream;

use super::Invocation;
use super::servers::{daemon, end, hold_pid_file, holder, state_dir, variable};
use crate::process::say;

const USAGE: &str =
    "write zkServer.sh [--config DIR] start|start-foreground|stop|restart|status|version [zoo.cfg]";
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub fn run(words: &[OsString]) -> Result<Invocation> {
    let (dir, rest) = match words {
        [flag, dir, rest @ ..] if flag == "--config" => (PathBuf::from(dir), rest),
        _ => (get_config_directory(), words),
    };
    let (action, named) = match rest {
        [action] => (action, None),
        [action, file] => (action, Some(PathBuf::from(file))),
        _ => bail!(USAGE),
    };
    let action = action.to_str().unwrap_or_default();
    if action == "version" {
        return Ok(Invocation::Run(vec!["--version".into()]));
    } else if !["start", "start-foreground", "stop", "restart", "status"].contains(&action) {
        bail!(USAGE);
    }
    super::source_environment_files(&dir)?;
    let file = match named {
        Some(file) if file.components().count() > 1 || file.exists() => file,
        name => {
            let name = name.or_else(|| variable("ZOOCFG")).unwrap_or("zoo.cfg".into());
            dir.join(name)
        }
    };
    let _ = writeln!(io::stderr(), "Using config: {}", file.display());
    let (config, _) = KeeperConfig::from_zoo_cfg(&file, &JvmOptions::from_keeper_environment())?;
    let pid_file = variable("ZOOPIDFILE").unwrap_or(config.data_dir.join("zookeeper_server.pid"));
    let succeeded = match action {
        "start-foreground" => {
            hold_pid_file(&pid_file)?;
            return Ok(super::run("keeper", [file.into()]));
        }
        "start" => start(&file, &pid_file)?,
        "stop" => stop(&pid_file).map(|()| true)?,
        "restart" => stop(&pid_file).and_then(|()| start(&file, &pid_file))?,
        _ => status(&config)?,
    };
    Ok(Invocation::Ended(ExitCode::from(u8::from(!succeeded))))
}

/// `ZOOCFGDIR`, or else `../conf` or `../etc/zookeeper` from the directory that holds the link.
pub fn get_config_directory() -> PathBuf {
    if let Some(directory) = variable("ZOOCFGDIR") {
        return directory;
    }
    let script = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = || std::env::split_paths(&path).find(|dir| dir.join(&script).exists());
    let named = script.parent().filter(|dir| !dir.as_os_str().is_empty()).map(Path::to_owned);
    let prefix = named.or_else(on_path).unwrap_or_default().join("..");
    let packaged = prefix.join("etc/zookeeper");
    if !prefix.join("conf").exists() && packaged.exists() { packaged } else { prefix.join("conf") }
}

fn start(file: &Path, pid_file: &Path) -> Result<bool> {
    if let Some(pid) = holder(pid_file) {
        say(&format!(
            "Starting zookeeper ... already running as process {}.",
            pid.as_raw_nonzero()
        ));
        return Ok(false);
    }
    let log = variable("ZOO_LOG_DIR").map_or_else(state_dir, Ok)?.join("zookeeper.out");
    let started = daemon(&["start-foreground".into(), std::path::absolute(file)?.into()], &log);
    say(&format!(
        "Starting zookeeper ... {}",
        if started.is_ok() { "STARTED" } else { "FAILED TO START" }
    ));
    started.map(|()| true)
}

fn stop(pid_file: &Path) -> Result<()> {
    let outcome = match holder(pid_file) {
        Some(pid) => end(pid_file, pid, Signal::TERM).map(|()| "STOPPED".to_owned())?,
        None => format!("no zookeeper to stop (no keeper holds {})", pid_file.display()),
    };
    say(&format!("Stopping zookeeper ... {outcome}"));
    Ok(())
}

/// With only a port for TLS, the client's stores come from `CLIENT_JVMFLAGS`.
fn status(config: &KeeperConfig) -> Result<bool> {
    let (address, tls) = match (&config.listen, &config.security.secure_port) {
        (Listen::Address(address), _) => (address, None),
        (_, Some((address, _))) => {
            let secure = |key: &str| (key == "zookeeper.client.secure").then(|| "true".to_owned());
            (address, zooka_zk::Security::new(secure)?.tls.map(|tls| tls.current()))
        }
        _ => return Ok(false),
    };
    let host = match address.host.as_str() {
        "" | "0.0.0.0" => "localhost",
        host => host,
    };
    let (port, uses_tls) = (address.port, tls.is_some());
    say(&format!("Client port found: {port}. Client address: {host}. Client SSL: {uses_tls}."));
    let ask = async {
        let socket = TcpStream::connect((host, port)).await?;
        let mut stream = Stream::connect(socket, host, tls.as_ref()).await?;
        stream.write_all(b"srvr").await?;
        stream.flush().await?;
        let mut answer = String::new();
        stream.take(64 << 10).read_to_string(&mut answer).await.map(|_| answer)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(ANSWER_WITHIN, ask).await? });
    let answer = answer.unwrap_or_default();
    let mode = answer.lines().find(|line| line.starts_with("Mode: "));
    let shown = mode.map(|line| line.escape_debug().to_string());
    say(shown.as_deref().unwrap_or("Error contacting service. It is probably not running."));
    Ok(mode.is_some())
}
