mod apache_files;
mod client;
mod damaged_input;
mod ensemble;
mod fsync;
mod machine;
mod members;
mod moving;
mod peers;
mod quorum;
mod relocation;
mod sessions;
mod storage;
mod tree;
mod watches;
mod zoo_cfg;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::{Keeper, KeeperConfig, KeeperError};
use client::Client;
pub use fsync::inject_fsync_error;

const DEADLINE: Duration = Duration::from_secs(60);

/// The directories whose disk is to seem full.
static FULL_DIRS: parking_lot::Mutex<Vec<std::path::PathBuf>> = parking_lot::Mutex::new(Vec::new());

pub fn disk_is_full(file: &File) -> bool {
    let inode = file.metadata().unwrap().ino();
    let holds_it = |dir: &Path| {
        dir.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|f| f.metadata())
            .any(|f| f.ino() == inode)
    };
    FULL_DIRS.lock().iter().any(|dir| holds_it(dir))
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "the condition never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A keeper for blocking clients.
struct Server {
    keeper: Option<Keeper>,
    runtime: Runtime,
    dir: TempDir,
    adjust: fn(&mut KeeperConfig),
}

impl Server {
    fn new() -> Server {
        Server::with(|_| {})
    }

    fn with(adjust: fn(&mut KeeperConfig)) -> Server {
        let (runtime, dir) = (Runtime::new().unwrap(), TempDir::new().unwrap());
        let mut server = Server { keeper: None, runtime, dir, adjust };
        server.start().unwrap();
        server
    }

    fn start(&mut self) -> Result<(), KeeperError> {
        let mut config = KeeperConfig::on_free_port(self.dir.path());
        config.tick = Duration::from_millis(50);
        (self.adjust)(&mut config);
        self.keeper = Some(self.runtime.block_on(Keeper::start(config))?);
        Ok(())
    }

    fn stop(&mut self) {
        self.runtime.block_on(self.keeper.take().unwrap().shutdown()).unwrap();
    }

    fn restart(&mut self) {
        self.stop();
        self.start().unwrap();
    }

    fn address(&self) -> std::net::SocketAddr {
        self.keeper.as_ref().unwrap().local_addrs()[0]
    }

    fn client(&self) -> Client {
        Client::connect(self, 60_000, 0, [0; 16])
    }
}
