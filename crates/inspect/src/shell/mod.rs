//! `zooka shell`: ZooKeeper's shell, with its commands, output and exit codes.

mod commands;
mod ensemble;
mod input;
mod print;
mod quotas;
mod syntax;
mod walk;

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use zooka_config::ZooKeeperConnect;
use zooka_tools::output;
use zooka_zk::Security;
use zooka_zk::plain::{Session, State};

use crate::{LOCAL_ZOOKEEPER, in_a_tools_words, zookeeper_options};
use input::{Input, Keyboard};
use syntax::{COMMANDS, Call};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// ZooKeeper's address as host:port,host:port/chroot [default: localhost:2181], then a
    /// command. Without a command, it reads them from standard input; `help` lists them
    #[arg(trailing_var_arg = true, value_name = "[ADDRESSES] [COMMAND]")]
    words: Vec<String>,
    /// The session timeout to ask for
    #[arg(long, default_value_t = 30_000, value_name = "MS")]
    timeout: u32,
    /// Print the opening lines of ZooKeeper's own shell too, for scripts that skip them
    #[arg(long)]
    greet: bool,
    #[command(flatten)]
    tls: zooka_tools::ZooKeeperTls,
}

/// Why a command failed.
enum Failure {
    /// One line for standard error.
    Refused(String),
    Unknown(String),
    Output(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Output(error)
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Failure {
        Failure::Refused(message)
    }
}

struct Shell {
    zk: Session,
    server: ZooKeeperConnect,
    timeout: Duration,
    security: Security,
    out: BufWriter<StdoutLock<'static>>,
    history: Vec<String>,
    prints_watches: bool,
    /// The last command's.
    exit_code: u8,
    has_quit: bool,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (server, command) = match arguments.words.split_first() {
        // No host has a bare name that is followed by a path, so that is a mistyped command.
        Some((first, rest))
            if syntax::find(first).is_none()
                && rest.first().is_none_or(|second| !second.starts_with('/')) =>
        {
            (first.as_str(), rest)
        }
        _ => (LOCAL_ZOOKEEPER, &arguments.words[..]),
    };
    if let Some(name) = command.first().filter(|name| syntax::find(name).is_none()) {
        return Ok(report(Failure::Unknown(name.clone()))?.into());
    }
    let server: ZooKeeperConnect = server.parse()?;
    let timeout = Duration::from_millis(arguments.timeout.into());
    let security = arguments.tls.security()?;
    let mut shell = Shell {
        zk: open(&server, timeout, &security).await?,
        security,
        server,
        timeout,
        out: output::stdout(),
        history: Vec::new(),
        prints_watches: true,
        exit_code: 0,
        has_quit: false,
    };
    if arguments.greet {
        writeln!(shell.out, "Connecting to {}", shell.server)?;
        if command.is_empty() {
            let editing = if io::stdin().is_terminal() { "enabled" } else { "disabled" };
            writeln!(shell.out, "Welcome to ZooKeeper!\nJLine support is {editing}")?;
        }
    } else {
        shell.zk.take_notice();
    }
    let ended = match command {
        [] => shell.converse().await,
        words => shell.execute(words).await.map_err(Into::into),
    };
    // Also after a closed pipe, so that our ephemeral nodes go at once.
    shell.zk.close().await;
    ended.map(|()| shell.exit_code.into())
}

async fn open(
    server: &ZooKeeperConnect,
    session_timeout: Duration,
    security: &Security,
) -> Result<Session> {
    let options =
        zooka_zk::Options { session_timeout, ..zookeeper_options(server, security.clone()) };
    Session::open(options).await.map_err(in_a_tools_words)
}

/// Gives the exit code.
fn report(failure: Failure) -> io::Result<u8> {
    let (message, code) = match failure {
        Failure::Output(error) => return Err(error),
        Failure::Refused(message) => (message, 1),
        Failure::Unknown(name) => (format!("Command not found: {name}; `help` lists them"), 127),
    };
    output::note(message);
    Ok(code)
}

impl Shell {
    async fn converse(&mut self) -> Result<()> {
        let mut keyboard = Keyboard::open()?;
        while !self.has_quit {
            self.write_notices()?;
            keyboard.ask(self.prompt());
            let line = loop {
                tokio::select! {
                    biased;
                    input = keyboard.next() => match input? {
                        Input::Line(line) => break line,
                        Input::End => return Ok(()),
                        Input::Children(path, reply) => {
                            let found = self.zk.children(&path, false).await;
                            let _ = reply.send(found.map(|(names, _)| names).unwrap_or_default());
                        }
                    },
                    () = self.zk.idle() => {}
                }
                let notices = self.take_notices();
                if !notices.is_empty() && !keyboard.print_above_prompt(&notices)? {
                    write!(self.out, "{notices}").and_then(|()| self.out.flush())?;
                }
            };
            let words = syntax::split(&line);
            if words.as_ref().is_ok_and(Vec::is_empty) {
                continue;
            }
            self.history.push(line);
            match words {
                Ok(words) => self.execute(&words).await?,
                Err(message) => self.exit_code = report(message.into())?,
            }
        }
        Ok(())
    }

    fn prompt(&self) -> String {
        let state = match self.zk.state() {
            State::Connected => "CONNECTED",
            State::Disconnected => "CONNECTING",
            State::AuthFailed => "AUTH_FAILED",
            State::Expired | State::Closed => "CLOSED",
        };
        format!("[zk: {}({state}) {}] ", self.server, self.history.len())
    }

    fn take_notices(&mut self) -> String {
        let notices = std::iter::from_fn(|| self.zk.take_notice());
        notices.filter(|_| self.prints_watches).map(|notice| print::notice(&notice)).collect()
    }

    fn write_notices(&mut self) -> io::Result<()> {
        let notices = self.take_notices();
        write!(self.out, "{notices}").and_then(|()| self.out.flush())
    }

    async fn execute(&mut self, words: &[String]) -> io::Result<()> {
        self.write_notices()?;
        let outcome = self.interpret(words).await;
        self.out.flush()?;
        if !self.has_quit {
            self.exit_code = outcome.map_or_else(report, |()| Ok(0))?;
        }
        Ok(())
    }

    /// Carries out the commands that concern the shell itself, and hands the others on.
    async fn interpret(&mut self, words: &[String]) -> Result<(), Failure> {
        let mut call = Call::parse(words)?;
        if call.name == "redo" {
            let earlier = &self.history[..self.history.len().saturating_sub(1)];
            let line = call.arguments[0].parse().ok().and_then(|at: usize| earlier.get(at));
            let line = line.ok_or("Command index out of range".to_owned())?.clone();
            call = Call::parse(&syntax::split(&line)?)?;
            self.history.pop();
            self.history.push(line);
        }
        match (call.name, call.argument(0)) {
            ("redo", _) => Err("No redoing redos".to_owned())?,
            ("quit", _) => self.has_quit = true,
            ("close", _) => self.zk.close().await,
            ("connect", server) => {
                let refusal = |error: anyhow::Error| error.to_string();
                let server = server.map_or(Ok(self.server.clone()), str::parse);
                let server = server.map_err(|error| refusal(error.into()))?;
                let zk = open(&server, self.timeout, &self.security).await.map_err(refusal)?;
                self.zk.close().await;
                self.write_notices()?;
                (self.zk, self.server) = (zk, server);
            }
            ("help", _) => {
                for command in COMMANDS {
                    writeln!(self.out, "\t{} {}", command.name, command.usage)?;
                }
            }
            ("history", _) => {
                let lines = self.history.iter().enumerate();
                for (number, line) in lines.skip(self.history.len().saturating_sub(11)) {
                    writeln!(self.out, "{number} - {}", crate::text::one_line(line))?;
                }
            }
            ("printwatches", Some(choice)) => self.prints_watches = choice == "on",
            ("printwatches", None) => {
                let choice = if self.prints_watches { "on" } else { "off" };
                writeln!(self.out, "printwatches is {choice}")?;
            }
            ("version", _) => {
                writeln!(self.out, "ZooKeeper CLI version: zooka {}", env!("CARGO_PKG_VERSION"))?;
            }
            _ if self.zk.is_over() => Err("Not connected; `connect` opens a session".to_owned())?,
            _ => commands::carry_out(&call, &mut self.zk, &mut self.out).await?,
        }
        Ok(())
    }
}
