//! `zooka keeper zoo.cfg`, and moving a tree in from Apache ZooKeeper or out to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use zooka_config::{Environment, KeeperVariables};
use zooka_keeper::machine::Machine;
use zooka_keeper::{KeeperConfig, Listen, apache};
use zooka_security::jvm::JvmOptions;

use crate::console::Console;
use crate::process::{self, StopSignals};
use crate::scripts::{source_adjacent_environment_files, source_environment_files};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Keeper {
    /// ZooKeeper's settings file. Without one, the ZOO_* or ZOOKEEPER_* variables of container images count
    #[arg(value_name = "zoo.cfg")]
    file: Option<PathBuf>,
    #[command(subcommand)]
    transfer: Option<Transfer>,
}

#[derive(clap::Subcommand)]
enum Transfer {
    /// Load Apache ZooKeeper's data, or a backup, into a keeper that has none yet
    Import {
        /// The keeper's settings file, or its data directory
        #[arg(value_name = "zoo.cfg|DIR")]
        keeper: PathBuf,
        /// ZooKeeper's dataDir; repeat it for its dataLogDir [default: the keeper's own]
        #[arg(long, value_name = "DIR")]
        from: Vec<PathBuf>,
        /// Take a snapshot that has no log beside it, and do without any later writes
        #[arg(long)]
        without_logs: bool,
    },
    /// Write a keeper's tree as Apache ZooKeeper's data. It is also the backup; the keeper may run
    Export {
        /// The keeper's settings file, or its data directory
        #[arg(value_name = "zoo.cfg|DIR")]
        keeper: PathBuf,
        /// Becomes a dataDir for ZooKeeper
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
}

impl Keeper {
    pub fn run(self) -> Result<()> {
        crate::logging::start()?;
        match self.transfer {
            None => serve(self.file.as_deref()),
            Some(Transfer::Import { keeper, from, without_logs }) => {
                import(&directories(&keeper)?, from, without_logs)
            }
            Some(Transfer::Export { keeper, to }) => export(&directories(&keeper)?, &to),
        }
    }
}

/// Does what an image's start script does.
fn from_variables(jvm_options: &JvmOptions) -> Result<(KeeperConfig, Vec<String>)> {
    let KeeperVariables { settings, id, mut warnings } = Environment::of_process()
        .keeper_settings()?
        .context("give a zoo.cfg, or set a variable such as ZOOKEEPER_CLIENT_PORT=2181")?;
    if let Some((id, dir)) = id.zip(settings.get("dataDir")) {
        let myid = Path::new(dir).join("myid");
        if !myid.exists() {
            let written = std::fs::create_dir_all(dir)
                .and_then(|()| std::fs::write(&myid, format!("{id}\n")));
            written.map_err(|error| {
                anyhow!("cannot write {myid:?}: {error}; check its permissions")
            })?;
        }
    }
    let (config, more) = KeeperConfig::from_variables(settings, jvm_options)?;
    warnings.extend(more);
    Ok((config, warnings))
}

fn serve(file: Option<&Path>) -> Result<()> {
    match (file, std::env::var_os("ZOO_CONF_DIR")) {
        (Some(file), _) => source_adjacent_environment_files(file)?,
        (None, Some(directory)) => source_environment_files(directory.as_ref())?,
        (None, None) => {}
    }
    let jvm_options = JvmOptions::from_keeper_environment();
    jvm_options.check_supported()?;
    let (config, warnings) = match file {
        Some(file) => KeeperConfig::from_zoo_cfg(file, &jvm_options)?,
        None => from_variables(&jvm_options)?,
    };
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let place = config.quorum.as_ref().map(|quorum| format!(", as server {}", quorum.id));
    process::runtime(None)?.block_on(async {
        let mut signals = StopSignals::listen()?;
        let console = config.metrics_address.as_ref().map_or(Ok(None), Console::of_keeper)?;
        let keeper = zooka_keeper::Keeper::start(config).await?;
        console.iter().for_each(|console| console.show_keeper(Some(&keeper)));
        let (place, address) =
            (place.unwrap_or_default(), zooka_broker::reachable(keeper.local_addrs()[0]));
        process::say(&format!("zooka's keeper is ready{place}.\n\n  ZooKeeper  {address}\n"));
        let outcome = tokio::select! {
            () = signals.received() => Ok(()),
            failure = keeper.failed() => Err(failure.into()),
        };
        outcome.and(keeper.shutdown().await.map_err(Into::into))
    })
}

fn directories(keeper: &Path) -> Result<KeeperConfig> {
    let is_named_as_settings =
        keeper.extension().is_some_and(|end| end == "cfg" || end == "properties");
    if keeper.is_file() || is_named_as_settings && !keeper.is_dir() {
        return Ok(KeeperConfig::dirs_from_zoo_cfg(
            keeper,
            &JvmOptions::from_keeper_environment(),
        )?);
    }
    Ok(KeeperConfig::new(keeper, Listen::Bound(Vec::new())))
}

fn import(config: &KeeperConfig, mut from: Vec<PathBuf>, without_logs: bool) -> Result<()> {
    if from.is_empty() {
        from.extend([config.data_dir.clone()].into_iter().chain(config.log_dir.clone()));
    }
    let loaded = apache::load(&from, !without_logs)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    zooka_keeper::seed(config, &loaded.machine)?;
    process::say(&format!("Imported {} into {:?}.", summary(&loaded.machine), config.data_dir));
    Ok(())
}

fn export(config: &KeeperConfig, to: &Path) -> Result<()> {
    ensure!(
        zooka_keeper::holds_data(&config.data_dir)?,
        "{:?} holds no zooka-keeper.* files; give the keeper's zoo.cfg or its data directory",
        config.data_dir
    );
    let machine = zooka_keeper::read_tree(config)?;
    let saved = apache::save(&machine, to);
    let saved = saved.map_err(|error| anyhow!("cannot export to {to:?}: {error}"))?;
    process::say(&format!("Exported {} to {saved:?}.", summary(&machine)));
    Ok(())
}

fn summary(machine: &Machine) -> String {
    let (nodes, sessions) = (machine.node_count(), machine.session_count());
    format!("{nodes} znodes and {sessions} sessions, up to zxid {:#x},", machine.zxid().0)
}
