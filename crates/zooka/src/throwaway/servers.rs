//! Each server has a thread and a runtime of its own, so that the caller needs none, and so that
//! stopping it leaves no task behind.

use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;
use zooka_broker::Prepared;
use zooka_config::BrokerConfig;
use zooka_keeper::{Keeper, KeeperConfig};
use zooka_types::HostPort;

use super::Error;

type Thread = JoinHandle<Result<(), Error>>;

/// Dropping it stops the server in haste, and waits for that.
pub struct Running(Option<(oneshot::Sender<()>, Thread)>);

impl Running {
    /// Lets the server hand its work on first.
    pub fn stop(mut self) -> Result<(), Error> {
        let Some((stop, thread)) = self.0.take() else { return Ok(()) };
        let _ = stop.send(());
        outcome(thread)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn outcome(thread: Thread) -> Result<(), Error> {
    thread.join().unwrap_or_else(|_| Err(Error::from("a server panicked; this is a bug in zooka")))
}

pub fn keeper(dir: PathBuf) -> Result<(Running, HostPort), Error> {
    launch(async move |ready, stop| {
        let keeper = Keeper::start(KeeperConfig::on_free_port(dir)).await.map_err(Error::from)?;
        let _ = ready.send(keeper.local_addrs()[0].into());
        let _ = stop.await;
        keeper.shutdown().await.map_err(Error::from)?;
        Ok(())
    })
}

pub fn broker(config: BrokerConfig) -> Result<(Running, HostPort), Error> {
    launch(async move |ready, stop| {
        let zookeeper = config.zookeeper().cloned().expect("the cluster sets zookeeper.connect");
        let prepared = Prepared::new(config).map_err(Error::from)?;
        let mut server = prepared.start(&zookeeper).await.map_err(Error::from)?;
        let _ = ready.send(server.endpoints()[0].address.clone());
        let asked = tokio::select! {
            asked = stop => Ok(asked.is_ok()),
            reason = server.failed() => Err(Error(reason)),
        };
        if matches!(asked, Ok(true)) {
            server.hand_over().await;
        }
        let stopped = server.stop().await.map_err(Error::from);
        asked.and(stopped)
    })
}

/// Returns when `serve` has sent its address, or has failed.
fn launch(
    serve: impl AsyncFnOnce(mpsc::Sender<HostPort>, oneshot::Receiver<()>) -> Result<(), Error>
    + Send
    + 'static,
) -> Result<(Running, HostPort), Error> {
    let ((ready, address), (stop, stopping)) = (mpsc::channel(), oneshot::channel());
    let run = move || {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("zooka").enable_all().build();
        runtime.map_err(Error::from)?.block_on(serve(ready, stopping))
    };
    let thread = thread::Builder::new().name("zooka".to_owned()).spawn(run).map_err(Error::from)?;
    match address.recv() {
        Ok(address) => Ok((Running(Some((stop, thread))), address)),
        Err(ended) => outcome(thread).and(Err(Error::from(ended))),
    }
}
