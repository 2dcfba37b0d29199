use std::collections::BTreeMap;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::timeout;
use zooka_keeper::{Keeper, KeeperConfig, Listen};
use zooka_types::{Assignment, BrokerId, HostPort, SessionId, TopicId, TopicName};
use zooka_znodes::{
    Change, ConfigChange, ConfigEntity, Failure, MAX_REQUEST_BYTES, Op, Payload, Request,
    SessionEvent, Topic, WatchEvent, ZkError, paths,
};

use crate::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn options(hosts: Vec<HostPort>) -> Options {
    let chroot = Some("/a/b".to_owned());
    let security = crate::Security::default();
    Options { hosts, chroot, session_timeout: PATIENCE, connect_timeout: PATIENCE, security }
}

async fn start() -> (Keeper, Zk, TempDir) {
    let dir = TempDir::new().unwrap();
    let keeper = Keeper::start(KeeperConfig::on_free_port(dir.path().to_owned())).await.unwrap();
    let zk = Zk::connect(options(vec![keeper.local_addrs()[0].into()])).await.unwrap();
    let (first, second) = tokio::join!(zk.ensure_base_paths(), zk.ensure_base_paths());
    first.and(second).unwrap();
    (keeper, zk, dir)
}

async fn next(events: &mut Events) -> Event {
    timeout(PATIENCE, events.recv()).await.unwrap().unwrap()
}

async fn connected(events: &mut Events) -> SessionId {
    match next(events).await {
        Event::Session(SessionEvent::Connected { session, .. }) => session,
        other => panic!("{other:?}"),
    }
}

fn on_broker_one(indexes: std::ops::Range<i32>) -> BTreeMap<i32, Assignment> {
    indexes.map(|index| (index, Assignment::settled(vec![BrokerId(1)]))).collect()
}

fn settings(value: &str) -> BTreeMap<String, String> {
    [("k".to_owned(), value.to_owned())].into()
}

#[tokio::test]
async fn topics_are_created_grown_and_marked() {
    let (_keeper, zk, _dir) = start().await;
    let name = TopicName::new("t").unwrap();
    assert_eq!(zk.mark_for_deletion(&name).await, Err(Error::UnknownTopic(name.clone())));
    zk.multi(vec![Op::create(paths::topic_config(&name), b"left over".to_vec())]).await.unwrap();

    let id = Some(TopicId::from_random([1; 16]));
    let topic = Topic { id, partitions: on_broker_one(0..1) };
    zk.create_topic(&name, &topic, &settings("first")).await.unwrap();
    let again = zk.create_topic(&name, &topic, &settings("second")).await;
    assert_eq!(again, Err(Error::TopicExists(name.clone())));
    let configs =
        zk.configs(&[ConfigEntity::Topic(name.clone()), ConfigEntity::Broker(None)]).await;
    assert_eq!(configs.unwrap(), [Ok(settings("first")), Ok(BTreeMap::new())]);

    zk.add_partitions(&name, on_broker_one(1..3)).await.unwrap();
    let stale = zk.add_partitions(&name, on_broker_one(1..2)).await;
    assert_eq!(stale, Err(Error::PartitionsChanged(name.clone())));
    let (grown, _) = zk.read::<Topic>("/brokers/topics/t").await.unwrap().unwrap();
    assert_eq!(grown, Topic { id, partitions: on_broker_one(0..3) });

    zk.mark_for_deletion(&name).await.and(zk.mark_for_deletion(&name).await).unwrap();
    assert_eq!(zk.at_root().children("/a/b/admin/delete_topics").await.unwrap(), ["t"]);
    zk.report_failed_log_dir(BrokerId(1)).await.unwrap();
    assert_eq!(zk.children(paths::LOG_DIR_EVENTS).await.unwrap(), ["log_dir_event_0000000000"]);
}

#[tokio::test]
async fn racing_edits_of_settings_all_count_and_are_announced() {
    let (_keeper, zk, _dir) = start().await;
    let entity = ConfigEntity::UserClient(Some("a b".into()), None);
    let mut changes = zk.config_changes().await.unwrap();
    let add = |key: &'static str| {
        zk.update_config(&entity, move |all| all.insert(key.into(), "v".into()).map_or(Ok(()), Err))
    };
    let outcomes = tokio::join!(add("a"), add("b"), add("c"));
    assert_eq!(outcomes, (Ok(Ok(())), Ok(Ok(())), Ok(Ok(()))));
    assert_eq!(add("a").await, Ok(Err("v".to_owned())));
    let changed = timeout(PATIENCE, changes.next()).await.unwrap();
    assert_eq!(changed, Changed::Entities(vec![entity.clone()]));

    let clear = zk.update_config(&entity, |all| match std::mem::take(all).len() {
        3 => Ok(()),
        count => Err(count),
    });
    assert_eq!(clear.await, Ok(Ok(())));
    assert_eq!(zk.exists(&entity.path()).await, Ok(None));
}

#[tokio::test]
async fn the_largest_write_passes_and_a_larger_one_costs_no_connection() {
    let (_keeper, zk, _dir) = start().await;
    let room = MAX_REQUEST_BYTES - Op::create_empty("/big").size();
    let refused = zk.multi(vec![Op::create("/big", vec![7; room + 1])]).await;
    assert_eq!(refused.unwrap_err().zk(), Some(ZkError::TooLarge));
    zk.multi(vec![Op::create("/big", vec![7; room])]).await.unwrap();
    let paths = ["/big".to_owned()].into_iter().chain((0..2_000).map(|n| format!("/{n}")));
    let nodes = zk.get_all(paths).await.unwrap();
    assert_eq!(nodes[0].as_ref().unwrap().data, vec![7; room]);
    assert_eq!(nodes[1..], vec![None; 2_000]);
}

#[tokio::test]
async fn the_session_and_its_watches_outlive_a_restart_of_the_server() {
    let (keeper, zk, dir) = start().await;
    let (port, mut events) = zk.subscribe();
    let session = connected(&mut events).await;
    port.submit(session, 1, Request::Exists { path: "/new".into(), watch: true });
    port.submit(session, 2, Request::Children { path: "/".into(), watch: true });
    port.submit(SessionId(session.0 + 1), 3, Request::Sync);
    port.submit(session, 4, Request::Multi(vec![Op::check("/", 0), Op::delete("/admin", None)]));
    assert!(matches!(next(&mut events).await, Event::Reply(1, Ok(_))));
    assert!(matches!(next(&mut events).await, Event::Reply(2, Ok(_))));
    assert_eq!(next(&mut events).await, Event::Reply(3, Err(ZkError::SessionExpired.into())));
    let not_empty = Failure { error: ZkError::NotEmpty, op: 1 };
    assert_eq!(next(&mut events).await, Event::Reply(4, Err(not_empty)));

    let listen = Listen::Address(keeper.local_addrs()[0].into());
    keeper.shutdown().await.unwrap();
    assert_eq!(next(&mut events).await, Event::Session(SessionEvent::Disconnected));
    let _keeper = Keeper::start(KeeperConfig::new(dir.path().to_owned(), listen)).await.unwrap();
    assert_eq!(connected(&mut events).await, session);
    zk.multi(vec![Op::create_empty("/new")]).await.unwrap();
    for (path, change) in [("/new", Change::Created), ("/", Change::Children)] {
        assert_eq!(next(&mut events).await, Event::Watch(WatchEvent { path: path.into(), change }));
    }
    zk.close().await;
    assert_eq!(next(&mut events).await, Event::Session(SessionEvent::Expired));
    assert_eq!(zk.get("/new").await.unwrap_err().zk(), Some(ZkError::SessionExpired));
}

#[tokio::test]
async fn a_dead_host_is_passed_over_or_named() {
    let (keeper, _zk, _dir) = start().await;
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = HostPort::from(unheard.local_addr().unwrap());
    let hosts = vec![dead.clone(), keeper.local_addrs()[0].into(), dead.clone()];
    assert_eq!(Zk::connect(options(hosts)).await.unwrap().cluster_id().await.unwrap().len(), 22);

    let connect_timeout = Duration::from_millis(100);
    let alone = Zk::connect(Options { connect_timeout, ..options(vec![dead.clone()]) }).await;
    let error = alone.err().unwrap().to_string();
    assert!(error.contains(&dead.to_string()) && error.contains("zookeeper.connect"), "{error}");
}

#[tokio::test]
async fn only_a_notification_that_was_never_read_leads_to_a_full_reload() {
    let (_keeper, zk, _dir) = start().await;
    let entity = ConfigEntity::Broker(None);
    let create =
        || Op::sequential(paths::CONFIG_CHANGE_PREFIX, ConfigChange(entity.clone()).encode());
    let delete =
        |sequence: u32| Op::delete(format!("{}{sequence:010}", paths::CONFIG_CHANGE_PREFIX), None);
    let mut changes = zk.config_changes().await.unwrap();
    let entity_changed = Changed::Entities(vec![entity.clone()]);
    for (ops, expected) in [
        (vec![create()], entity_changed.clone()),
        (vec![delete(0), create()], entity_changed.clone()),
        (vec![create(), delete(2)], Changed::Unknown),
        (vec![create(), delete(3), create()], Changed::Unknown),
        (vec![delete(1), delete(4), create()], entity_changed),
        (vec![Op::sequential(paths::CONFIG_CHANGE_PREFIX, b"{".to_vec())], Changed::Unknown),
    ] {
        zk.multi(ops).await.unwrap();
        assert_eq!(timeout(PATIENCE, changes.next()).await.unwrap(), expected);
    }
}
