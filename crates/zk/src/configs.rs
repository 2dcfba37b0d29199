//! Reading and writing dynamic settings.

use std::collections::BTreeMap;

use tokio::time::Instant;
use zooka_znodes::{Config, ConfigChange, ConfigEntity, Op, Payload, Reply, Request, paths};

use crate::{Error, Zk};

type Settings = BTreeMap<String, String>;

impl Zk {
    /// Pipelined. An entity with no znode has no settings; an unreadable znode affects no other.
    pub async fn configs(
        &self,
        entities: &[ConfigEntity],
    ) -> Result<Vec<Result<Settings, Error>>, Error> {
        let paths: Vec<String> = entities.iter().map(ConfigEntity::path).collect();
        let results = self.read_each::<Config>(&paths).await?.into_iter();
        Ok(results.map(|result| Ok(result?.unwrap_or_default().0)).collect())
    }

    /// Every client, user, user's client and address that has a znode, sorted.
    pub async fn quota_entities(&self) -> Result<Vec<ConfigEntity>, Error> {
        let mut parents = ["clients", "users", "ips"].map(String::from).to_vec();
        let mut entities = Vec::new();
        while !parents.is_empty() {
            let list = |path| Request::Children { path, watch: false };
            let paths = parents.iter().map(|parent| paths::child("/config", parent));
            let replies = self.read_all(paths.collect::<Vec<_>>(), list).await?;
            for (parent, reply) in std::mem::take(&mut parents).into_iter().zip(replies) {
                let Some(Reply::Children(names)) = reply else { continue };
                for path in names.iter().map(|name| format!("{parent}/{name}")) {
                    entities.extend(ConfigEntity::from_relative_path(&path));
                    parents.extend((parent == "users").then(|| format!("{path}/clients")));
                }
            }
        }
        entities.sort();
        Ok(entities)
    }

    /// Writes what `edit` makes of the settings, together with the notice that brokers follow.
    /// `edit` runs again if someone else wrote meanwhile. If it refuses, nothing is written.
    pub async fn update_config<E>(
        &self,
        entity: &ConfigEntity,
        mut edit: impl FnMut(&mut Settings) -> Result<(), E>,
    ) -> Result<Result<(), E>, Error> {
        let (path, since) = (entity.path(), Instant::now());
        loop {
            let mut ops = self.groundwork(entity).await?;
            let (mut config, stat) = match self.read::<Config>(&path).await? {
                Some((config, stat)) => (config, Some(stat)),
                None => (Config::default(), None),
            };
            if let Err(refusal) = edit(&mut config.0) {
                return Ok(Err(refusal));
            }
            let is_quota = !matches!(entity, ConfigEntity::Topic(_) | ConfigEntity::Broker(_));
            let is_needless = is_quota && config.0.is_empty();
            ops.push(match stat {
                None if is_needless => return Ok(Ok(())),
                None => Op::create(&path, config.encode()),
                Some(stat) if is_needless && stat.children == 0 => {
                    Op::delete(&path, Some(stat.version))
                }
                Some(stat) => Op::set(&path, config.encode(), Some(stat.version)),
            });
            let notice = ConfigChange(entity.clone()).encode();
            ops.push(Op::sequential(paths::CONFIG_CHANGE_PREFIX, notice));
            match self.multi(ops).await {
                Err(error) if error.is_conflict() && self.has_patience(since) => {}
                outcome => return outcome.map(|_| Ok(())),
            }
        }
    }

    /// What must come before the write of an entity's settings.
    async fn groundwork(&self, entity: &ConfigEntity) -> Result<Vec<Op>, Error> {
        match entity {
            ConfigEntity::Topic(name) => {
                let topic = paths::topic(name);
                let stat = self.exists(&topic).await?;
                let stat = stat.ok_or_else(|| Error::UnknownTopic(name.clone()))?;
                Ok(vec![Op::check(topic, stat.version)])
            }
            ConfigEntity::UserClient(user, _) => {
                let user = ConfigEntity::User(user.clone()).path();
                let parents = [user.clone(), paths::child(&user, "clients")];
                let found = self.exists_all(parents.clone()).await?;
                let missing = parents.into_iter().zip(found).filter(|(_, stat)| stat.is_none());
                Ok(missing.map(|(path, _)| Op::create_empty(path)).collect())
            }
            _ => Ok(Vec::new()),
        }
    }
}
