//! The real driver and client against a real keeper. Each broker has a runtime of its own, whose
//! end closes its sockets as `kill -9` does.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use zooka_config::ZooKeeperConnect;
use zooka_keeper::{Keeper, KeeperConfig, Listen};
use zooka_membership::Memory;
use zooka_types::{Endpoint, SecurityProtocol};
use zooka_wire::{Message, StrBytes};
use zooka_znodes::{Doubt, DoubtReason, Marker, Op, Stat, paths};

use super::*;

/// No test lasts this long, so whatever happens in one did not wait for an expiry.
const LONG_MS: u32 = 300_000;
const SHORT_MS: u32 = 4_000;
const UNCLEAN: LogsFound =
    LogsFound { clean_stop: false, has_lost_records: false, page_cache_lost: false };

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

fn config(id: i32, session_ms: u32) -> BrokerConfig {
    BrokerConfig::standalone([
        ("broker.id", id.to_string()),
        ("zookeeper.session.timeout.ms", session_ms.to_string()),
        ("zookeeper.connection.timeout.ms", "60000".to_owned()),
    ])
    .unwrap()
}

#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

struct Process {
    // First, so that it ends before anything can say goodbye to ZooKeeper.
    runtime: Runtime,
    membership: Arc<Membership>,
    probed: Arc<AtomicU64>,
}

impl Process {
    fn epoch(&self) -> Option<BrokerEpoch> {
        self.membership.broker_epoch().filter(|_| self.membership.lease_holds(Time::now()))
    }
}

async fn answer_probe(mut stream: TcpStream, membership: Arc<Membership>, probed: Arc<AtomicU64>) {
    let Ok(length) = stream.read_u32().await else { return };
    let mut frame = vec![0; length as usize];
    stream.read_exact(&mut frame).await.unwrap();
    let body_start = 10 + usize::from(frame[9]) + 1;
    let request = ApiVersionsRequest::decode(Bytes::from(frame[body_start..].to_vec()), 3).unwrap();
    let (mut response, mut out) = (ApiVersionsResponse::default(), frame[4..8].to_vec());
    membership.sign(&request, &mut response);
    response.encode(&mut out, 3).unwrap();
    let _ = stream.write_all(&[&(out.len() as u32).to_be_bytes()[..], &out].concat()).await;
    probed.fetch_add(1, Ordering::SeqCst);
    let _ = stream.read_u8().await;
}

struct Lab {
    keeper: Option<Keeper>,
    address: ZooKeeperConnect,
    zk: Zk,
    runtime: Runtime,
    root: TempDir,
}

impl Lab {
    fn new() -> Lab {
        let (root, runtime) = (TempDir::new().unwrap(), runtime());
        let keeper = Keeper::start(KeeperConfig::on_free_port(root.path().join("keeper")));
        let keeper = runtime.block_on(keeper).unwrap();
        let address = format!("{}/a/b", keeper.local_addrs()[0]).parse().unwrap();
        let zk =
            runtime.block_on(connect(&config(0, LONG_MS), &address, Default::default())).unwrap();
        runtime.block_on(zk.ensure_base_paths()).unwrap();
        Lab { keeper: Some(keeper), address, zk, runtime, root }
    }

    fn dir(&self, name: &str) -> PathBuf {
        let dir = self.root.path().join(name);
        fs::create_dir_all(&dir).unwrap();
        dir
    }

    fn open(&self, config: &BrokerConfig, stored: &[StoredIds]) -> Result<Process, Error> {
        let runtime = runtime();
        let membership = runtime.block_on(async {
            Membership::open(
                config,
                connect(config, &self.address, Default::default()).await?,
                stored,
            )
            .await
        })?;
        Ok(Process { runtime, membership: Arc::new(membership), probed: Arc::default() })
    }

    fn open_dir(&self, id: i32, dir: &str, session_ms: u32) -> Process {
        let stored = StoredIds { dir: self.dir(dir), broker_id: None, cluster_id: None };
        self.open(&config(id, session_ms), &[stored]).unwrap()
    }

    fn start(&self, id: i32, dir: &str, session_ms: u32) -> Result<Process, Error> {
        let process = self.open_dir(id, dir, session_ms);
        let listener = process.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = Endpoint {
            listener: ListenerName::new("PLAINTEXT"),
            protocol: SecurityProtocol::Plaintext,
            address: listener.local_addr().unwrap().into(),
        };
        let (membership, probed) = (process.membership.clone(), process.probed.clone());
        process.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer_probe(stream, membership.clone(), probed.clone()));
            }
        });
        let info = BrokerInfo { id: BrokerId(id), endpoints: vec![endpoint], rack: None };
        process.runtime.block_on(process.membership.register(info, UNCLEAN))?;
        Ok(process)
    }

    fn stat(&self, path: &str) -> Option<Stat> {
        self.runtime.block_on(self.zk.exists(path)).unwrap()
    }

    fn write(&self, ops: Vec<Op>) {
        self.runtime.block_on(self.zk.multi(ops)).unwrap();
    }

    fn take_doubt(&self) -> Option<DoubtReason> {
        let path = paths::doubt(BrokerId(1));
        let (doubt, stat) = self.runtime.block_on(self.zk.read::<Doubt>(&path)).unwrap()?;
        assert_eq!(Some(stat.mzxid), self.stat("/brokers/ids/1").map(|stat| stat.czxid));
        self.write(vec![Op::delete(path, Some(stat.version))]);
        Some(doubt.reason)
    }
}

fn become_controller(process: &Process) {
    let ops = vec![
        Op::ephemeral(paths::CONTROLLER, Vec::new()),
        Op::create(paths::CONTROLLER_EPOCH, b"1".to_vec()),
    ];
    process.runtime.block_on(process.membership.zk.multi(ops)).unwrap();
}

fn copy_memory(from: &Path, to: &Path) {
    fs::copy(from.join(Memory::FILE_NAME), to.join(Memory::FILE_NAME)).unwrap();
}

#[test]
fn a_killed_broker_takes_its_place_back_at_once() {
    let lab = Lab::new();
    let first = lab.start(1, "1", LONG_MS).unwrap();
    become_controller(&first);
    let old_epoch = first.epoch().unwrap();
    assert!(!first.membership.heritage.same_boot);
    drop(first);
    assert!(lab.stat(paths::CONTROLLER).is_some());

    let second = lab.start(1, "1", LONG_MS).unwrap();
    assert_eq!(second.membership.heritage.same_boot, cfg!(target_os = "linux"));
    assert!(second.epoch().unwrap() > old_epoch);
    assert_eq!(lab.stat("/brokers/ids/1").unwrap().czxid, second.epoch().unwrap().0);
    assert_eq!(lab.stat(paths::MARKERS).unwrap().children, 1);
    assert_eq!(lab.stat(paths::CONTROLLER), None);

    second.runtime.block_on(second.membership.shutdown());
    assert_eq!((second.epoch(), lab.stat("/brokers/ids/1")), (None, None));
}

#[test]
fn a_duplicate_id_and_a_copy_of_a_running_broker_are_refused() {
    let lab = Lab::new();
    let original = lab.start(1, "1", LONG_MS).unwrap();
    let epoch = original.epoch().unwrap();
    let duplicate = lab.start(1, "other", SHORT_MS).err().unwrap();
    assert!(matches!(duplicate, Error::Refused(Refusal::DuplicateId { .. })), "{duplicate}");
    copy_memory(&lab.dir("1"), &lab.dir("copy"));
    for _ in 0..2 {
        let copy = lab.start(1, "copy", LONG_MS).err().unwrap();
        assert!(matches!(copy, Error::Refused(Refusal::CopiedDirectory { .. })), "{copy}");
    }
    assert_eq!(lab.stat("/brokers/ids/1").unwrap().czxid, epoch.0);

    drop(original);
    assert!(lab.start(1, "copy", LONG_MS).unwrap().epoch().unwrap() > epoch);
}

#[test]
fn peers_evict_a_killed_controller() {
    let lab = Lab::new();
    let [one, two, three] = [1, 2, 3].map(|id| lab.start(id, &id.to_string(), LONG_MS).unwrap());
    become_controller(&two);
    until(|| two.probed.load(Ordering::SeqCst) >= 2);
    drop(two);
    until(|| lab.stat("/brokers/ids/2").is_none());
    assert_eq!(lab.stat(paths::CONTROLLER), None);
    assert_eq!(lab.stat(paths::MARKERS).unwrap().children, 2);
    assert!(one.epoch().is_some() && three.epoch().is_some());
}

#[test]
fn a_live_victim_returns_and_says_so() {
    let lab = Lab::new();
    let victim = lab.start(1, "1", LONG_MS).unwrap();
    let session = lab.stat("/brokers/ids/1").unwrap().owner.unwrap();
    let marker = paths::marker(BrokerId(1), session);
    for (evictions, also) in [(1, Some(Op::delete(&marker, None))), (2, None)] {
        let epoch = victim.epoch();
        lab.write([Op::delete("/brokers/ids/1", None)].into_iter().chain(also).collect());
        until(|| victim.epoch() > epoch);
        let (found, _) = lab.runtime.block_on(lab.zk.read::<Marker>(&marker)).unwrap().unwrap();
        assert_eq!(found.evictions, evictions);
    }
}

#[test]
fn the_lease_lapses_while_zookeeper_is_down_and_the_broker_returns() {
    let mut lab = Lab::new();
    let broker = lab.start(1, "1", SHORT_MS).unwrap();
    lab.runtime.block_on(lab.keeper.take().unwrap().shutdown()).unwrap();
    until(|| broker.epoch().is_none());
    until(|| *broker.membership.status().borrow() == Status::Lapsed);
    let listen = Listen::Address(lab.address.hosts[0].clone());
    let keeper = Keeper::start(KeeperConfig::new(lab.dir("keeper"), listen));
    lab.keeper = Some(lab.runtime.block_on(keeper).unwrap());
    until(|| {
        let registered = lab.stat("/brokers/ids/1").map(|stat| BrokerEpoch(stat.czxid));
        registered.is_some() && registered == broker.epoch()
    });
}

#[test]
fn a_frozen_broker_loses_its_lease_before_its_session_and_returns_in_a_new_one() {
    let lab = Lab::new();
    let broker = lab.start(1, "1", SHORT_MS).unwrap();
    let epoch = broker.membership.broker_epoch();
    let (thaw, frozen) = std::sync::mpsc::channel::<()>();
    broker.runtime.spawn(async move { frozen.recv() });
    until(|| lab.stat("/brokers/ids/1").is_none());
    assert_eq!(broker.epoch(), None);
    drop(thaw);
    until(|| broker.epoch() > epoch);
}

#[cfg(target_os = "linux")]
#[test]
fn doubt_reaches_zookeeper_even_if_the_broker_dies_on_the_way() {
    let lab = Lab::new();
    lab.write(vec![Op::create_empty("/brokers/topics/t")]);
    let restart = || {
        let _broker = lab.start(1, "1", LONG_MS).unwrap();
        lab.take_doubt()
    };
    assert_eq!(restart(), Some(DoubtReason::EmptyDisk));
    assert_eq!(restart(), None);

    drop(lab.open_dir(1, "1", LONG_MS));
    assert_eq!(restart(), Some(DoubtReason::EarlierStart));

    let file = lab.dir("1").join(Memory::FILE_NAME);
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("\"boot\":\"", "\"boot\":\"x"))
        .unwrap();
    drop(lab.open_dir(1, "1", LONG_MS));
    assert_eq!(restart(), Some(DoubtReason::Reboot));
    assert_eq!(restart(), None);
}

#[test]
fn ids_are_settled_against_the_directories() {
    let lab = Lab::new();
    let stored = |name, id: Option<i32>, cluster: Option<&str>| StoredIds {
        dir: lab.dir(name),
        broker_id: id.map(BrokerId),
        cluster_id: cluster.map(str::to_owned),
    };
    let settle = |id, dirs: &[StoredIds]| {
        lab.open(&config(id, LONG_MS), dirs).map(|process| process.membership.broker_id().0)
    };
    let cluster = lab.runtime.block_on(lab.zk.cluster_id()).unwrap();
    let seven = stored("a", Some(7), Some(&cluster));
    assert_eq!(settle(-1, &[stored("a", None, None)]).unwrap(), 1001);
    assert_eq!(settle(-1, &[stored("b", None, None), seven.clone()]).unwrap(), 7);
    let mixed = settle(-1, &[seven.clone(), stored("b", Some(8), None)]);
    assert!(matches!(mixed, Err(Error::MixedDirectories(..))));
    assert!(matches!(settle(8, &[seven]), Err(Error::WrongBroker { .. })));
    let foreign = settle(7, &[stored("a", Some(7), Some("other"))]);
    assert!(matches!(foreign, Err(Error::WrongCluster { .. })));
    lab.write(vec![Op::create_empty(paths::MIGRATION)]);
    assert!(matches!(settle(7, &[]), Err(Error::Migrating(_))));
}

#[test]
fn only_a_peer_is_told_the_process() {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(StrBytes::from_static_str("librdkafka"));
    let mut response = ApiVersionsResponse::default();
    probe::sign(Uuid([1; 16]), &request, &mut response);
    assert_eq!(response, ApiVersionsResponse::default());
}
