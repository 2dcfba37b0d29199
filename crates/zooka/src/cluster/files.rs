//! The settings files of a local cluster. Those that already exist are not written again.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use zooka_config::{BrokerConfig, properties};
use zooka_types::{BrokerId, HostPort};

const VOTERS: u16 = 3;

/// Where the brokers of a local cluster keep their metadata.
pub enum Home {
    /// In a process of its own.
    Keeper(HostPort),
    /// In the first brokers.
    Quorum(Vec<(BrokerId, HostPort)>),
}

/// `None` asks for a separate keeper: the directory has one, or too few brokers could vote.
pub fn voters(dir: &Path, brokers: u16) -> Result<Option<Vec<(BrokerId, HostPort)>>> {
    let first = dir.join("broker-1.properties");
    if dir.join("zoo.cfg").exists() {
        Ok(None)
    } else if first.exists() {
        let config = BrokerConfig::from_properties(properties::read(&first)?)?;
        Ok(config.quorum().map(|quorum| quorum.voters.clone()))
    } else if brokers < VOTERS {
        Ok(None)
    } else {
        let voter = |id: u16| Ok((BrokerId(id.into()), localhost(or_free(0)?)));
        (1..=VOTERS).map(voter).collect::<Result<_>>().map(Some)
    }
}

pub fn keeper(dir: &Path, port: u16) -> Result<String> {
    write_once(&dir.join("zoo.cfg"), || {
        Ok(format!(
            "dataDir={}\nclientPortAddress=localhost\nclientPort={}\nmaxClientCnxns=0\n\
             4lw.commands.whitelist=*\n",
            escaped(&dir.join("keeper")),
            or_free(port)?
        ))
    })
}

pub fn broker(dir: &Path, id: u16, of: u16, first_port: u16, home: &Home) -> Result<String> {
    write_once(&dir.join(format!("broker-{id}.properties")), || {
        let port = match first_port {
            0 => or_free(0)?,
            first => first.checked_add(id - 1).context("--port leaves no room for every broker")?,
        };
        let data = escaped(&dir.join(format!("broker-{id}")));
        let mut text =
            format!("broker.id={id}\nlog.dirs={data}\nlisteners=PLAINTEXT://localhost:{port}");
        text += &match home {
            Home::Keeper(address) => format!("\nzookeeper.connect={address}\n"),
            Home::Quorum(voters) => {
                let own = voters.iter().find(|(voter, _)| voter.0 == i32::from(id));
                let (listener, role) = match own {
                    Some((_, address)) => (format!(",CONTROLLER://{address}"), ",controller"),
                    None => Default::default(),
                };
                let list: Vec<_> = voters.iter().map(|(id, at)| format!("{id}@{at}")).collect();
                format!(
                    "{listener}\nprocess.roles=broker{role}\ncontroller.quorum.voters={}\n\
                     controller.listener.names=CONTROLLER\n",
                    list.join(",")
                )
            }
        };
        let replication = zooka_config::local_replication(of);
        text.extend(replication.iter().map(|(key, value)| format!("{key}={value}\n")));
        Ok(text + "group.initial.rebalance.delay.ms=0\nconsole.listener=\n")
    })
}

pub fn localhost(port: u16) -> HostPort {
    HostPort { host: "localhost".to_owned(), port }
}

/// A port that is written down survives the restart of its server, which port 0 would not.
fn or_free(port: u16) -> Result<u16> {
    if port != 0 {
        return Ok(port);
    }
    Ok(zooka_broker::bind(&localhost(0), "--port")?[0].local_addr()?.port())
}

pub fn escaped(path: &Path) -> String {
    path.display().to_string().replace('\\', "\\\\").replace('\n', "\\n")
}

/// Writes the file unless it exists, and returns its path.
fn write_once(path: &Path, text: impl FnOnce() -> Result<String>) -> Result<String> {
    if !path.exists() {
        fs::write(path, text()?)
            .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
    }
    Ok(path.display().to_string())
}
