//! The flags and options that every tool reaches a cluster by.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use zooka_admin::{Client, ClientSettings};
use zooka_config::ZooKeeperConnect;
use zooka_config::properties::items;
use zooka_zk::Zk;

use crate::options::Options;

#[derive(Debug, clap::Args)]
pub struct Bootstrap {
    /// Brokers to ask first, as host:port,host:port [default: localhost:9092]
    #[arg(long, alias = "broker-list", value_name = "ADDRESSES")]
    bootstrap_server: Option<String>,
}

impl Bootstrap {
    pub fn is_given(&self) -> bool {
        self.bootstrap_server.is_some()
    }

    /// `deadline` is the option that limits this kind of client's retries, and its default.
    pub fn client(
        &self,
        options: &mut Options,
        client_id: &str,
        deadline: (&'static str, u32),
    ) -> Result<Client> {
        let security = options.security()?;
        options.set("bootstrap.servers", self.bootstrap_server.as_ref());
        let list = options.text("bootstrap.servers").unwrap_or_else(|| "localhost:9092".to_owned());
        let mut bootstrap = Vec::new();
        for item in items(&list) {
            let (protocol, address) = item.split_once("://").unwrap_or(("", item));
            if protocol.to_ascii_uppercase().contains("SSL") && security.tls.is_none() {
                bail!(
                    "{item:?} asks for TLS, and the client has none; set security.protocol in --command-config"
                );
            }
            bootstrap.push(address.parse()?);
        }
        ensure!(!bootstrap.is_empty(), "--bootstrap-server is empty; write host:port");
        Ok(Client::new(ClientSettings {
            bootstrap,
            security,
            client_id: options.text("client.id").unwrap_or_else(|| client_id.to_owned()),
            request_timeout: options.millis("request.timeout.ms", 30_000)?,
            retry_for: options.millis(deadline.0, deadline.1)?,
            retry_pause: options.millis("retry.backoff.ms", 50)?,
        }))
    }
}

#[derive(Debug, clap::Args)]
pub struct Admin {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// A properties file for the client
    #[arg(long, alias = "admin.config", value_name = "FILE")]
    command_config: Option<PathBuf>,
}

impl Admin {
    pub fn client(&self) -> Result<Client> {
        self.client_within(None)
    }

    pub fn command_config(&self) -> Option<&std::path::Path> {
        self.command_config.as_deref()
    }

    /// `millis` is a flag that limits retries.
    pub fn client_within(&self, millis: Option<u32>) -> Result<Client> {
        self.client_of(None, millis)
    }

    /// `brokers` take the place of those in the client's file.
    pub fn client_of(&self, brokers: Option<String>, millis: Option<u32>) -> Result<Client> {
        const DEADLINE: &str = "default.api.timeout.ms";
        let mut options = Options::read(self.command_config.as_deref(), &[])?;
        options.set(DEADLINE, millis);
        options.set("bootstrap.servers", brokers);
        let client = self.bootstrap.client(&mut options, "zooka-admin", (DEADLINE, 30_000))?;
        options.finish();
        Ok(client)
    }
}

/// For the tools that Kafka 2.2 also ran against ZooKeeper.
#[derive(Debug, clap::Args)]
pub struct AdminOrZooKeeper {
    #[command(flatten)]
    admin: Admin,
    /// Read and write the znodes in place of asking brokers, at host:port,host:port/chroot
    #[arg(long, value_name = "ADDRESSES", conflicts_with = "command_config")]
    zookeeper: Option<ZooKeeperConnect>,
    #[command(flatten)]
    tls: crate::ZooKeeperTls,
}

pub enum Access {
    Brokers(Box<Client>),
    Tree(Zk),
}

impl AdminOrZooKeeper {
    /// For a tool that has another way to say `--zookeeper`.
    pub fn or_zookeeper(&mut self, connect: Option<ZooKeeperConnect>) {
        self.zookeeper = self.zookeeper.take().or(connect);
    }

    pub async fn with(&self, work: impl AsyncFnOnce(&mut Access) -> Result<()>) -> Result<()> {
        self.reach(false, work).await
    }

    /// With `may_found`, a ZooKeeper that holds no cluster yet is given the paths of one.
    pub async fn reach(
        &self,
        may_found: bool,
        work: impl AsyncFnOnce(&mut Access) -> Result<()>,
    ) -> Result<()> {
        let Some(connect) = &self.zookeeper else {
            return work(&mut Access::Brokers(Box::new(self.admin.client()?))).await;
        };
        ensure!(
            self.admin.bootstrap.bootstrap_server.is_none(),
            "--zookeeper cannot be used with --bootstrap-server; keep one"
        );
        let zk = crate::tree::connect(connect, &self.tls, may_found).await?;
        let outcome = work(&mut Access::Tree(zk.clone())).await;
        zk.close().await;
        outcome
    }
}
