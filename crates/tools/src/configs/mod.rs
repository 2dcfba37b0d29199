//! `kafka-configs.sh`.

mod describe;
mod entities;
mod scram;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::ArgGroup;
use zooka_admin::{Client, ConfigChanges};
use zooka_config::{is_secret, properties};
use zooka_znodes::ConfigEntity;

use crate::connect::{Access, AdminOrZooKeeper};
use crate::output::line;
use crate::tree;
use entities::{Entities, Selection};

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, group = ArgGroup::new("action").required(true))]
#[command(group = ArgGroup::new("change").multiple(true).conflicts_with("describe"))]
pub struct Arguments {
    #[command(flatten)]
    route: AdminOrZooKeeper,
    /// Show what is set
    #[arg(long, group = "action")]
    describe: bool,
    /// Set or remove keys
    #[arg(long, group = "action", requires = "change")]
    alter: bool,
    /// Also show what comes from files and defaults
    #[arg(long, conflicts_with_all = ["alter", "zookeeper"])]
    all: bool,
    #[command(flatten)]
    entities: Entities,
    /// Keys to set, such as k1=v1,k2=[a,b]
    #[arg(long, value_name = "PAIRS", group = "change")]
    add_config: Vec<String>,
    /// A properties file of keys to set
    #[arg(long, value_name = "FILE", group = "change", conflicts_with = "add_config")]
    add_config_file: Option<PathBuf>,
    /// Keys to remove, such as k1,k2
    #[arg(long, value_name = "KEYS", group = "change")]
    delete_config: Vec<String>,
    /// Has no effect: nothing asks for confirmation
    #[arg(long = "force", hide = true)]
    _force: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "alter")]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (selection, changes) = (arguments.entities.selection()?, arguments.changes()?);
    ensure!(
        arguments.describe || selection.is_one(),
        "--alter needs --entity-name or --entity-default for each --entity-type"
    );
    if let Some(passwords) = scram::changes(&changes)? {
        let ConfigEntity::User(Some(user)) = selection.znode()? else {
            bail!("only a user has credentials; give --entity-type users and one --entity-name");
        };
        let work = async |access: &mut Access| {
            match access {
                Access::Brokers(client) => client.alter_scram_user(&user, &passwords).await?,
                Access::Tree(zk) => scram::store(zk, &user, &passwords).await?,
            }
            Ok(line(format_args!("Completed updating config for user {user}."))?)
        };
        // Brokers that log in by SCRAM need their user before the first of them starts.
        return arguments.route.reach(passwords.values().all(Option::is_some), work).await;
    }
    let work = async |access: &mut Access| match access {
        Access::Brokers(client) if arguments.alter => alter(client, &selection, &changes).await,
        Access::Brokers(client) => describe::by_request(client, &selection, &arguments).await,
        Access::Tree(zk) if arguments.describe => {
            describe::znodes(zk, &selection, arguments.json).await
        }
        Access::Tree(zk) => {
            let entity = selection.znode()?;
            let old = zk.configs(std::slice::from_ref(&entity)).await?.pop().transpose()?;
            check_removals(&changes, |key| old.as_ref().is_some_and(|old| old.contains_key(key)))?;
            tree::alter_config(zk, &entity, &changes).await?;
            let entity = describe::old_name(&entity);
            Ok(line(format_args!("Completed Updating config for entity: {entity}."))?)
        }
    };
    arguments.route.with(work).await
}

impl Arguments {
    fn changes(&self) -> Result<ConfigChanges> {
        let file = self.add_config_file.as_deref().map(properties::read).transpose()?;
        let mut set = file.unwrap_or_default();
        let is_hidden = |key: &str| is_secret(key) || scram::is_credential(key);
        for text in self.add_config.iter().flat_map(|list| split_pairs(list)) {
            let (key, value) = properties::pair(text).map_err(|error| {
                match set.keys().find(|key| is_hidden(key)) {
                    Some(key) => anyhow!(
                        "a part after {key} is not key=value; put a value with a comma in [ ]"
                    ),
                    None => anyhow!("{error}, and a list as key=[a,b]"),
                }
            })?;
            // A password keeps the brackets inside it.
            let value = match value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                inner if is_hidden(&key) => inner.unwrap_or(&value).to_owned(),
                _ => value.replace(['[', ']'], ""),
            };
            set.insert(key, value.trim().to_owned());
        }
        let mut changes: ConfigChanges = set.into_iter().map(|(k, v)| (k, Some(v))).collect();
        for key in self.delete_config.iter().flat_map(|list| properties::items(list)) {
            let was_set = changes.insert(key.to_owned(), None).flatten().is_some();
            ensure!(!was_set, "{key:?} is both to be set and to be removed; keep one");
        }
        ensure!(
            self.describe || !changes.is_empty(),
            "no key is named, so there is nothing to change"
        );
        Ok(changes)
    }
}

/// At each comma outside square brackets.
fn split_pairs(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = list.split(move |character| {
        is_inside = character == '[' || (is_inside && character != ']');
        character == ',' && !is_inside
    });
    parts.filter(|part| !part.trim().is_empty())
}

async fn alter(client: &mut Client, selection: &Selection, changes: &ConfigChanges) -> Result<()> {
    if let Some(resource) = selection.resource()? {
        let old = client.describe_configs(std::slice::from_ref(&resource)).await?.concat();
        check_removals(changes, |key| old.iter().any(|entry| entry.is_own && entry.name == key))?;
        client.alter_configs(&[(resource, changes.clone())]).await?;
    } else {
        let (kinds, entity) = selection.quota_filter();
        let old = client.quotas(&kinds, &entity).await?;
        check_removals(changes, |key| old.values().any(|quotas| quotas.contains_key(key)))?;
        client.alter_quotas(&entity, &as_numbers(changes)?).await?;
    }
    let kind = selection.kind();
    Ok(line(match selection.name() {
        Some(name) => format!("Completed updating config for {} {name}.", kind.singular()),
        None => {
            format!("Completed updating default config for {}s in the cluster.", kind.singular())
        }
    })?)
}

fn check_removals(changes: &ConfigChanges, is_set: impl Fn(&str) -> bool) -> Result<()> {
    match changes.iter().find(|(key, value)| value.is_none() && !is_set(key)) {
        Some((key, _)) => {
            bail!("{key:?} is not set, so it cannot be removed; --describe shows what is")
        }
        None => Ok(()),
    }
}

pub fn as_numbers(changes: &ConfigChanges) -> Result<BTreeMap<String, Option<f64>>> {
    let number = |(key, value): (&String, &Option<String>)| {
        let parse = |text: &str| {
            text.parse().map_err(|_| anyhow!("{key:?} cannot be {text:?}; a quota is a number"))
        };
        Ok((key.clone(), value.as_deref().map(parse).transpose()?))
    };
    changes.iter().map(number).collect()
}

#[test]
fn brackets_keep_a_list_together() {
    assert_eq!(Vec::from_iter(split_pairs("a=1, b=[x,y],c=,")), ["a=1", " b=[x,y]", "c="]);
}
