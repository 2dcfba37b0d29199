//! `zooka storage`, which is also `kafka-storage.sh`. zooka needs no format step; this keeps the
//! scripts that have one going, and gives their cluster the id that they ask for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use zooka_config::{BrokerConfig, properties};
use zooka_log::{LogDir, Meta, OpenFiles, RealDisk};
use zooka_types::Uuid;

use crate::{embedded, process};

#[derive(clap::Subcommand)]
pub enum Storage {
    /// Print a new cluster id
    RandomUuid,
    /// Note the id that a new cluster is to get. zooka starts without this too
    Format(Format),
}

#[derive(clap::Args)]
pub struct Format {
    /// The node's settings file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    #[arg(long, short = 't', value_name = "ID", allow_hyphen_values = true)]
    cluster_id: String,
    /// Pass over a directory that belongs to another cluster
    #[arg(long, short = 'g')]
    ignore_formatted: bool,
    /// Accepted, as the next flags are, with no effect: the settings file names the voters
    #[arg(long, short)]
    standalone: bool,
    #[arg(long, short = 'N')]
    no_initial_controllers: bool,
    #[arg(long, short = 'I', value_name = "LIST")]
    initial_controllers: Option<String>,
    #[arg(long, short, value_name = "VERSION")]
    release_version: Option<String>,
    #[arg(long, short, value_name = "NAME=LEVEL")]
    feature: Vec<String>,
    #[arg(long, short = 'S', hide = true)]
    add_scram: Vec<String>,
}

impl Storage {
    pub fn run(self) -> Result<()> {
        match self {
            Storage::RandomUuid => process::say(&Uuid::from_random(rand::random()).to_string()),
            Storage::Format(format) => format.run()?,
        }
        Ok(())
    }
}

impl Format {
    fn run(self) -> Result<()> {
        ensure!(
            self.add_scram.is_empty(),
            "--add-scram is not supported; start a controller, and add the user with zooka configs \
             --zookeeper"
        );
        let id = self.cluster_id.trim();
        ensure!(!id.is_empty(), "--cluster-id is empty; take one from zooka storage random-uuid");
        let config = BrokerConfig::load(Some(&self.config), &[])?;
        let Some(quorum) = config.quorum() else {
            bail!("{:?} does not set process.roles, so there is nothing to format", self.config);
        };
        refuse_kraft_data(&config)?;
        // A controller learns the id from the first broker.
        for path in config.log_dirs().iter().filter(|_| quorum.is_broker) {
            let dir = LogDir::open(Arc::new(RealDisk), path, OpenFiles::new(8))?;
            let meta = dir.meta().unwrap_or_default();
            match meta.cluster_id {
                None => dir.write_meta(&Meta { cluster_id: Some(id.to_owned()), ..meta })?,
                Some(found) if found == id || self.ignore_formatted => {}
                Some(found) => bail!(
                    "{path:?} belongs to cluster {found:?}; give that id, or --ignore-formatted"
                ),
            }
        }
        process::say(&format!("Node {} is ready to start.", quorum.id));
        Ok(())
    }
}

/// Looks before anything is locked or created, so that Kafka finds its directories as it left them.
pub fn refuse_kraft_data(config: &BrokerConfig) -> Result<()> {
    let is_krafts = |dir: &Path| {
        let meta = properties::read(&dir.join("meta.properties")).unwrap_or_default();
        meta.get("version").is_some_and(|version| version == "1")
            || dir.join("bootstrap.checkpoint").exists()
    };
    let named = embedded::named_dir(config);
    if let Some(dir) = config.log_dirs().iter().chain(&named).find(|dir| is_krafts(dir)) {
        bail!(
            "{dir:?} was written by Apache Kafka in KRaft mode, whose metadata log zooka cannot \
             read; name an empty directory, and copy the topics with MirrorMaker"
        );
    }
    Ok(())
}
