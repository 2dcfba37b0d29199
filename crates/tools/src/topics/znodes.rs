//! `topics --zookeeper`, with the writes and the words of Kafka 2.2.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use zooka_admin::{Cluster, ConfigChanges};
use zooka_config::{BrokerConfig, Properties, TopicConfig};
use zooka_controller::placement::{Start, check_replicas, place};
use zooka_types::{Assignment, BrokerId, TopicName};
use zooka_zk::Zk;
use zooka_znodes::{ConfigEntity, Topic, paths};

use super::{Arguments, added, created, describe};
use crate::output::{self, line};
use crate::tree;

pub async fn run(zk: &Zk, arguments: &Arguments, assignment: &[Vec<BrokerId>]) -> Result<()> {
    let mut names = tree::topic_names(zk, paths::TOPICS).await?;
    if arguments.create {
        return create(zk, arguments, assignment, &names).await;
    }
    ensure!(arguments.topic_id.is_none(), "--topic-id needs --bootstrap-server; or use --topic");
    let is_wanted = arguments.filter()?;
    names.retain(|name| is_wanted(name, None));
    let marked = BTreeSet::from_iter(tree::topic_names(zk, paths::DELETE_TOPICS).await?);
    if arguments.list && arguments.json {
        output::json(&Vec::from_iter(names.iter().map(TopicName::as_str)))
    } else if arguments.list {
        let mark = |name| if marked.contains(name) { " - marked for deletion" } else { "" };
        Ok(names.iter().try_for_each(|name| line(format_args!("{name}{}", mark(name))))?)
    } else if names.is_empty() {
        arguments.none_found()
    } else if arguments.delete {
        delete(zk, &names, &marked).await
    } else if arguments.alter {
        alter(zk, &tree::cluster(zk, &names).await?, arguments, assignment).await
    } else {
        let cluster = tree::cluster(zk, &names).await?;
        let entities: Vec<_> = cluster.topics.keys().cloned().map(ConfigEntity::Topic).collect();
        let configs: Vec<_> = zk.configs(&entities).await?.into_iter().collect::<Result<_, _>>()?;
        let topics = cluster.topics.iter().zip(configs).map(|(topic, config)| {
            let config = config.into_iter().map(|(key, value)| (key, Some(value))).collect();
            let is_marked = Some(marked.contains(topic.0));
            describe::Topic::new(topic, config, &BTreeMap::new(), is_marked, &arguments.filters)
        });
        describe::print(topics, arguments)
    }
}

async fn create(
    zk: &Zk,
    arguments: &Arguments,
    assignment: &[Vec<BrokerId>],
    existing: &[TopicName],
) -> Result<()> {
    let mut topic = arguments.new_topic(assignment)?;
    zooka_config::Owner::Topic.respell(&mut topic.configs);
    TopicConfig::check(&BrokerConfig::from_properties(Properties::new())?, &topic.configs)?;
    let (name, unified) = (&topic.name, topic.name.replace('.', "_"));
    if let Some(other) = existing.iter().find(|o| *o != name && o.replace('.', "_") == unified) {
        bail!(
            "topic {name} collides with {other}, since '.' and '_' count as the same; choose another name"
        );
    }
    let replicas = match (topic.partitions, topic.replication_factor) {
        _ if !assignment.is_empty() => topic.assignment,
        (Some(count), Some(factor)) => {
            let brokers = candidates(&tree::cluster(zk, &[]).await?, arguments)?;
            place(&brokers, 0..count, factor, Start::from_random(rand::random()))?
        }
        _ => bail!(
            "with --zookeeper no broker gives defaults; add --partitions and --replication-factor"
        ),
    };
    check_replicas(&replicas)?;
    let placed = Topic { id: None, partitions: numbered(0, replicas) };
    match zk.create_topic(name, &placed, &topic.configs).await {
        Err(zooka_zk::Error::TopicExists(_)) if arguments.if_not_exists => Ok(()),
        outcome => created(name, outcome),
    }
}

async fn alter(
    zk: &Zk,
    cluster: &Cluster,
    arguments: &Arguments,
    assignment: &[Vec<BrokerId>],
) -> Result<()> {
    let set = arguments.configs()?.into_iter().map(|(key, value)| (key, Some(value)));
    let removed = arguments.delete_config.iter().map(|key| (key.trim().to_owned(), None));
    let changes: ConfigChanges = set.chain(removed).collect();
    ensure!(
        arguments.partitions.is_some() || !changes.is_empty(),
        "--alter needs --partitions, --config or --delete-config"
    );
    for (name, topic) in &cluster.topics {
        if !changes.is_empty() {
            tree::alter_config(zk, &ConfigEntity::Topic(name.clone()), &changes).await?;
            line(format_args!("Updated config for topic {name}."))?;
        }
        let (Some(count), Some(first)) = (arguments.partitions, topic.partitions.first()) else {
            continue;
        };
        let old = topic.partitions.len() as i32;
        ensure!(
            !name.is_internal(),
            "{name} cannot grow: brokers find its records by their partition"
        );
        ensure!(count > old, "{name} has {old} partitions, and can only grow; ask for more");
        let (factor, given) = (first.replicas.len(), added(name, assignment, old as usize)?);
        let replicas = if given.is_empty() {
            let brokers = candidates(cluster, arguments)?;
            let start = Start::continuing(&brokers, first.replicas[0]);
            place(&brokers, old..count, factor.try_into()?, start)?
        } else {
            ensure!(
                assignment.len() == count as usize && given[0].len() == factor,
                "--replica-assignment must list {count} partitions with {factor} replicas each"
            );
            given.to_vec()
        };
        zk.add_partitions(name, numbered(old, replicas)).await?;
        output::note("warning: with more partitions, keys go to other partitions than before");
        line("Adding partitions succeeded!")?;
    }
    Ok(())
}

async fn delete(zk: &Zk, names: &[TopicName], marked: &BTreeSet<TopicName>) -> Result<()> {
    if let Some(name) = names.iter().find(|name| name.is_internal()) {
        bail!("{name} is the brokers' own, and cannot be deleted; leave it out of --topic");
    }
    for name in names {
        if marked.contains(name) {
            line(format_args!("Topic {name} is already marked for deletion."))?;
            continue;
        }
        zk.mark_for_deletion(name).await?;
        line(format_args!("Topic {name} is marked for deletion."))?;
        line("Note: This will have no impact if delete.topic.enable is not set to true.")?;
    }
    Ok(())
}

fn candidates(cluster: &Cluster, arguments: &Arguments) -> Result<Vec<zooka_types::BrokerInfo>> {
    tree::candidates(cluster, cluster.brokers.keys().copied(), !arguments.disable_rack_aware)
}

fn numbered(first: i32, replicas: Vec<Vec<BrokerId>>) -> BTreeMap<i32, Assignment> {
    (first..).zip(replicas.into_iter().map(Assignment::settled)).collect()
}
