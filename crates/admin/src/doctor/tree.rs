//! The checks that read ZooKeeper.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_types::{BrokerId, HostPort, SecurityProtocol, Timestamp, TopicName};
use zooka_zk::{Error, Zk};
use zooka_znodes::{
    ConfigChange, ConfigEntity, Node, Payload, Registration, Topic, ZkError, check, paths,
};

use super::{Finding, Obstacle};

/// Brokers delete a notice after 15 minutes. The minute less allows for clocks that differ.
const NOTICE_KEPT: Duration = Duration::from_secs(14 * 60);
const DELETION_TAKES_AT_MOST: Duration = Duration::from_secs(60);

const SINGLES: [&str; 8] = [
    paths::CONFIG_CHANGES,
    paths::CONTROLLER,
    paths::CONTROLLER_EPOCH,
    paths::CLUSTER_ID,
    paths::FEATURE,
    paths::PRODUCER_ID_BLOCK,
    paths::REASSIGN_PARTITIONS,
    paths::PREFERRED_ELECTION,
];
const LISTS: [&str; 13] = [
    paths::BROKER_IDS,
    paths::TOPICS,
    paths::DELETE_TOPICS,
    paths::ISR_CHANGES,
    paths::LOG_DIR_EVENTS,
    paths::MARKERS,
    paths::DOUBTS,
    paths::TOPIC_CONFIGS,
    "/config/brokers",
    "/config/clients",
    "/config/users",
    "/config/ips",
    paths::CONFIG_CHANGES,
];

/// By path.
struct Tree(BTreeMap<String, Node>);

impl Tree {
    async fn read(zk: &Zk) -> Result<Tree, Error> {
        let mut tree = Tree(BTreeMap::new());
        tree.add(zk, SINGLES.map(str::to_owned).into()).await?;
        for list in LISTS {
            let read = async {
                let names = zk.children(list).await?;
                tree.add(zk, names.iter().map(|name| paths::child(list, name)).collect()).await
            };
            match read.await {
                // A secured cluster shows users' and brokers' settings only to its brokers.
                Err(error)
                    if error.zk() == Some(ZkError::NoAuth) && list.starts_with("/config") => {}
                outcome => outcome?,
            }
        }
        let states = tree.decoded::<Topic>(paths::TOPICS).flat_map(|(name, _, topic)| {
            let path = move |index| format!("{}/{name}/partitions/{index}/state", paths::TOPICS);
            topic.partitions.into_keys().map(path)
        });
        tree.add(zk, states.collect()).await?;
        Ok(tree)
    }

    async fn add(&mut self, zk: &Zk, paths: Vec<String>) -> Result<(), Error> {
        let nodes = zk.get_all(paths.clone()).await?;
        self.0.extend(paths.into_iter().zip(nodes).filter_map(|(path, node)| Some((path, node?))));
        Ok(())
    }

    /// With their paths from there.
    fn below(&self, parent: &str) -> impl Iterator<Item = (&str, &Node)> + use<'_> {
        let start = format!("{parent}/");
        let onwards = self.0.range(start.clone()..);
        onwards.map_while(move |(path, node)| Some((path.strip_prefix(&start)?, node)))
    }

    /// The children that can be read.
    fn decoded<P: Payload>(&self, parent: &str) -> impl Iterator<Item = (&str, &Node, P)> {
        let children = self.below(parent).filter(|(name, _)| !name.contains('/'));
        children.filter_map(|(name, node)| Some((name, node, P::decode(name, &node.data).ok()?)))
    }
}

/// Also gives each registered broker's first address in plain text.
pub async fn examine(
    zk: &Zk,
    findings: &mut Vec<Finding>,
) -> Result<Vec<(BrokerId, HostPort)>, Error> {
    let tree = Tree::read(zk).await?;
    if tree.below(paths::BROKER_IDS).next().is_none() {
        findings.push(Finding::NoBroker);
    }
    let unreadable = tree.0.iter().filter_map(|(path, node)| check(path, &node.data).err());
    findings.extend(unreadable.map(Finding::UnreadableZnode));
    findings.extend(unannounced(&tree).map(Finding::UnannouncedSettings));
    findings.extend(tree.below(paths::DELETE_TOPICS).filter_map(|marker| stuck(&tree, marker)));
    let addresses =
        tree.decoded::<Registration>(paths::BROKER_IDS).filter_map(|(name, _, found)| {
            let plain =
                found.endpoints.into_iter().find(|e| e.protocol == SecurityProtocol::Plaintext);
            Some((paths::broker_id(name)?, plain?.address))
        });
    Ok(addresses.collect())
}

/// Judged by the order of writes: Kafka describes a topic's znode, not the settings that it uses.
fn unannounced(tree: &Tree) -> impl Iterator<Item = ConfigEntity> {
    let notices = tree.decoded::<ConfigChange>(paths::CONFIG_CHANGES);
    // Their names are in the order of writing, so each entity keeps its latest.
    let announced: BTreeMap<_, _> = notices.map(|(_, node, to)| (to.0, node.stat.czxid)).collect();
    let oldest = |list| tree.below(list).map(|(_, node)| node.stat.czxid).min();
    let (oldest_notice, oldest_broker) = (oldest(paths::CONFIG_CHANGES), oldest(paths::BROKER_IDS));
    let none_was_deleted = (tree.0.get(paths::CONFIG_CHANGES))
        .is_some_and(|list| list.stat.cversion == list.stat.children);
    tree.below("/config").filter_map(move |(path, Node { data, stat })| {
        let entity = ConfigEntity::from_relative_path(path)?;
        let created = |path: String| Some(tree.0.get(&path)?.stat.czxid);
        // Settings are also read when a broker starts, and when a topic is created.
        let last_read = match &entity {
            ConfigEntity::Topic(name) => created(paths::topic(name))?.max(oldest_broker?),
            ConfigEntity::Broker(Some(id)) => created(paths::broker(*id))?,
            _ => oldest_broker?,
        };
        let notice_would_remain = none_was_deleted
            || oldest_notice.is_some_and(|zxid| zxid < stat.mzxid)
            || Timestamp::now() - stat.mtime < NOTICE_KEPT;
        let is_unread = stat.mzxid > last_read.max(announced.get(&entity).copied().unwrap_or(0));
        let is_mere_parent = stat.version == 0 && data.is_empty();
        (is_unread && notice_would_remain && !is_mere_parent).then_some(entity)
    })
}

fn stuck(tree: &Tree, (name, marker): (&str, &Node)) -> Option<Finding> {
    let topic = TopicName::new(name).ok()?;
    let partitions = Topic::decode(name, &tree.0.get(&paths::topic(&topic))?.data).ok()?.partitions;
    let mut holders: Vec<_> = partitions.values().flat_map(|each| each.replicas.clone()).collect();
    holders.sort_unstable();
    holders.dedup();
    let is_gone = |id: &BrokerId| !tree.0.contains_key(&paths::broker(*id));
    let obstacle = if holders.iter().any(is_gone) {
        Obstacle::Gone(holders.into_iter().filter(is_gone).collect())
    } else if partitions.values().any(|each| each.is_moving()) {
        Obstacle::Reassignment
    } else if Timestamp::now() - marker.stat.ctime > DELETION_TAKES_AT_MOST {
        Obstacle::Unknown(holders)
    } else {
        return None;
    };
    Some(Finding::StuckDeletion { topic, obstacle })
}
