//! Keepers in this process, each on a runtime of its own so that it can be killed or paused, and
//! behind a relay that can cut it off from any other.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};
use std::task::Poll;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use zooka_types::HostPort;

use super::client::Client;
use super::wait_until;
use crate::codec::Reader;
use crate::quorum::{Greeting, MAGIC};
use crate::storage::Stored;
use crate::*;

/// Pairs of servers that cannot reach each other.
type Cuts = BTreeSet<(ServerId, ServerId)>;

/// Below the ports that the system hands out, so that it is still free after a restart.
fn lasting_address() -> SocketAddr {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 20) as u16 * 500;
    let next = || SocketAddr::from(([127, 0, 0, 1], first + TAKEN.fetch_add(1, Ordering::Relaxed)));
    std::iter::repeat_with(next).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

fn host_port(address: SocketAddr) -> HostPort {
    HostPort { host: address.ip().to_string(), port: address.port() }
}

fn one_thread() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

pub struct Node {
    pub member: Member,
    pub dir: TempDir,
    /// For clients, and behind the relay for members.
    pub address: SocketAddr,
    running: Option<(Keeper, Runtime, JoinHandle<()>)>,
}

pub struct Ensemble {
    pub nodes: Vec<Node>,
    /// What the settings of a server that starts now list.
    pub listed: Vec<Member>,
    pub election_timeout: Duration,
    pub adjust: fn(&mut KeeperConfig),
    pub runtime: Runtime,
    cuts: watch::Sender<Cuts>,
    /// Ends the relays' connections between members.
    resets: watch::Sender<()>,
}

impl Ensemble {
    /// Servers 0 and up, none started. The first `listed` are in the settings.
    pub fn planned(servers: usize, listed: usize) -> Ensemble {
        let node = |id| Node {
            member: Member::voter(id as ServerId, host_port(lasting_address())),
            dir: TempDir::new().unwrap(),
            address: lasting_address(),
            running: None,
        };
        let nodes: Vec<Node> = (0..servers).map(node).collect();
        Ensemble {
            listed: nodes[..listed].iter().map(|node| node.member.clone()).collect(),
            nodes,
            election_timeout: Duration::from_secs(3),
            adjust: |_| {},
            runtime: one_thread(),
            cuts: watch::Sender::default(),
            resets: watch::Sender::default(),
        }
    }

    pub fn of_three() -> Ensemble {
        Ensemble::planned(3, 3).started()
    }

    pub fn started(mut self) -> Ensemble {
        (0..self.listed.len()).for_each(|id| self.start(id));
        (0..self.listed.len()).for_each(|id| self.await_quorum(id, true));
        self
    }

    pub fn config(&self, id: usize) -> KeeperConfig {
        let node = &self.nodes[id];
        let mut config = KeeperConfig::new(node.dir.path(), Listen::Bound(Vec::new()));
        let listen = Listen::Address(host_port(node.address));
        let mut quorum = QuorumConfig::new(node.member.id, self.listed.clone(), listen);
        (quorum.admits_clients, quorum.election_timeout) = (true, self.election_timeout);
        (config.quorum, config.tick) = (Some(quorum), Duration::from_millis(50));
        // Nothing here cuts the power, and the disk is shared with every other test.
        config.sync_writes = false;
        (self.adjust)(&mut config);
        config
    }

    pub fn start(&mut self, id: usize) {
        self.start_with(id, self.config(id)).unwrap();
    }

    pub fn start_with(&mut self, id: usize, config: KeeperConfig) -> Result<(), KeeperError> {
        let (runtime, node) = (one_thread(), &self.nodes[id]);
        let keeper = runtime.block_on(Keeper::start(config))?;
        let listener = tokio::net::TcpListener::bind(node.member.peer.to_string());
        let listener = self.runtime.block_on(listener).unwrap();
        let (to, cuts, resets) =
            ((node.member.id, node.address), self.cuts.clone(), self.resets.clone());
        let relay = self.runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(socket, to, cuts.subscribe(), resets.subscribe()));
            }
        });
        self.nodes[id].running = Some((keeper, runtime, relay));
        Ok(())
    }

    /// Its tasks end wherever they are, and its log is not closed.
    pub fn kill(&mut self, id: usize) {
        let (keeper, runtime, relay) = self.nodes[id].running.take().unwrap();
        relay.abort();
        let _ = self.runtime.block_on(relay);
        drop((runtime, keeper));
    }

    pub fn wipe(&mut self, id: usize) {
        self.nodes[id].dir = TempDir::new().unwrap();
    }

    /// Until the result is dropped.
    pub fn pause(&self, id: usize) -> impl Sized + use<> {
        let (resume, paused) = std::sync::mpsc::channel::<()>();
        self.nodes[id].running.as_ref().unwrap().1.spawn(async move { paused.recv() });
        resume
    }

    pub fn isolate(&self, id: usize) {
        (0..self.nodes.len()).for_each(|other| self.cut(id, other));
    }

    pub fn cut(&self, one: usize, other: usize) {
        let (one, other) = (one as ServerId, other as ServerId);
        self.cuts.send_modify(|cuts| cuts.extend([(one, other), (other, one)]));
    }

    pub fn heal(&self) {
        self.cuts.send_replace(Cuts::new());
    }

    pub fn reset_connections(&self) {
        self.resets.send_replace(());
    }

    pub fn keeper(&self, id: usize) -> &Keeper {
        &self.nodes[id].running.as_ref().unwrap().0
    }

    pub fn role(&self, id: usize) -> Role {
        self.nodes[id]
            .running
            .as_ref()
            .map_or(Role::Looking, |(keeper, ..)| *keeper.role().borrow())
    }

    pub fn await_quorum(&self, id: usize, has_quorum: bool) {
        wait_until(|| self.role(id).has_quorum() == has_quorum);
    }

    pub fn leader(&self) -> usize {
        self.leader_but(usize::MAX)
    }

    pub fn leader_but(&self, not: usize) -> usize {
        let mut found = None;
        wait_until(|| {
            found = (0..self.nodes.len()).find(|id| *id != not && self.role(*id) == Role::Leader);
            found.is_some()
        });
        found.unwrap()
    }

    /// The leader of three, and then the others.
    pub fn leader_first(&self) -> [usize; 3] {
        let leader = self.leader();
        [0, 1, 2].map(|step| (leader + step) % 3)
    }

    pub fn status(&self, id: usize) -> QuorumStatus {
        self.runtime.block_on(self.keeper(id).quorum_status()).unwrap()
    }

    pub fn change(&self, at: usize, change: MemberChange) -> Result<Vec<Member>, QuorumError> {
        self.runtime.block_on(self.keeper(at).change_members(change))
    }

    pub fn client(&self, id: usize) -> Client {
        self.client_for(id, 60_000)
    }

    pub fn client_for(&self, id: usize, timeout_ms: i32) -> Client {
        self.await_quorum(id, true);
        Client::connect(self.nodes[id].address, timeout_ms, 0, [0; 16])
    }
}

/// Holds the bytes back during a cut, as a network does that drops packets.
async fn relay(
    mut near: TcpStream,
    (to, address): (ServerId, SocketAddr),
    mut cuts: watch::Receiver<Cuts>,
    mut resets: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut start = vec![0; MAGIC.len() + 4];
    near.read_exact(&mut start).await?;
    let mut greeting = vec![0; Reader(&start[MAGIC.len()..]).u32().unwrap() as usize];
    near.read_exact(&mut greeting).await?;
    let from = Greeting::get(&mut Reader(&greeting)).unwrap().card.map_or(-1, |card| card.server);
    let is_cut = |cuts: &Cuts| cuts.contains(&(from, to));
    let _ = cuts.wait_for(|cuts| !is_cut(cuts)).await;
    let mut far = TcpStream::connect(address).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    far.write_all(&[start, greeting].concat()).await?;
    let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut near, &mut far));
    let mut changes = cuts.clone();
    // A new cut waits for the borrow to end, so no byte that is sent after it gets through.
    let mut unless_cut = poll_fn(|cx| {
        let cuts = cuts.borrow();
        if is_cut(&cuts) { Poll::Pending } else { copying.as_mut().poll(cx) }
    });
    loop {
        tokio::select! {
            copied = &mut unless_cut => return copied.map(drop),
            _ = resets.changed() => return Ok(()),
            Ok(()) = changes.changed() => {}
        }
    }
}
