//! What the two requests that change settings share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::task::block_in_place;
use zooka_config::{Edit, Layer, Owner, Properties};
use zooka_types::{ApiError, ErrorCode, TopicName};
use zooka_wire::StrBytes;
use zooka_zk::Changed;
use zooka_znodes::ConfigEntity;

use super::{BROKER, BROKER_LOGGER, TOPIC, guardian};
use crate::handlers::{Operation, Rights};
use crate::logins::passwords;
use crate::{Broker, settings};

/// One resource of a request.
pub(super) struct Change<'a> {
    pub kind: i8,
    pub name: &'a str,
    pub edits: Result<Vec<(String, Edit)>, ApiError>,
    /// Keys that it does not name are removed.
    pub replaces_all: bool,
}

pub(super) fn required(name: &str, value: Option<&StrBytes>) -> Result<String, ApiError> {
    let missing = || invalid(format_args!("{name:?} has no value; give it one"));
    value.map(ToString::to_string).ok_or_else(missing)
}

pub(super) fn invalid(message: impl std::fmt::Display) -> ApiError {
    ErrorCode::InvalidRequest.because(message)
}

/// The code and the message of an outcome.
pub(super) fn to_wire(outcome: Result<(), ApiError>) -> (i16, Option<StrBytes>) {
    outcome.err().map_or((0, None), |error| (error.code.code(), error.message.map(Into::into)))
}

/// When it returns, the changes are in force on this broker. The others follow `/config/changes`.
pub(super) async fn carry_out(
    broker: &Arc<Broker>,
    rights: &Rights,
    changes: Vec<Change<'_>>,
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let mut mentions = HashMap::<_, usize>::new();
    changes.iter().for_each(|each| *mentions.entry((each.kind, each.name)).or_default() += 1);
    let (mut outcomes, mut written) = (Vec::new(), Vec::new());
    for change in changes {
        let outcome = match mentions[&(change.kind, change.name)] {
            1 => write(broker, rights, change, validate_only).await,
            _ => Err(invalid("Each resource must appear at most once.")),
        };
        outcomes.push(outcome.map(|entity| written.push(entity)));
    }
    if !validate_only {
        settings::apply(broker, Changed::Entities(written)).await;
    }
    outcomes
}

async fn write(
    broker: &Broker,
    rights: &Rights,
    change: Change<'_>,
    validate_only: bool,
) -> Result<ConfigEntity, ApiError> {
    rights.require(Operation::AlterConfigs, guardian(change.kind, change.name))?;
    let (entity, owner) = resolve(broker, change.kind, change.name)?;
    let mut edits = change.edits?;
    if edits.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < edits.len() {
        return Err(invalid("a key is named twice; keep one"));
    }
    let (config, none) = (broker.config(), Properties::new());
    let code =
        if owner == Owner::Topic { ErrorCode::InvalidConfig } else { ErrorCode::InvalidRequest };
    if owner != Owner::Topic {
        block_in_place(|| passwords::encrypt(&config, &mut edits)).map_err(invalid)?;
    }
    let is_of_listeners =
        edits.iter().any(|(name, _)| name.contains("ssl.") || name.contains("sasl."));
    let edit = |entries: &mut Properties| {
        let edited = owner.edit(&config, if change.replaces_all { &none } else { entries }, &edits);
        *entries = edited.map_err(|error| code.because(error))?;
        if let (Owner::Broker(layer), true) = (owner, is_of_listeners) {
            block_in_place(|| {
                // A password may hold a reference, which is visible only after decryption.
                let decrypted = passwords::decrypt(&config, entries).0;
                config.check_dynamic(layer, &decrypted).map_err(invalid)?;
                let changed = config.with_dynamic(layer, &decrypted);
                broker.logins.build(&changed).map_err(|error| invalid(changed.redact(error)))
            })?;
        }
        Ok::<_, ApiError>(())
    };
    if validate_only {
        let stored = broker.zk.read::<zooka_znodes::Config>(&entity.path()).await?;
        edit(&mut stored.unwrap_or_default().0.0)?;
    } else {
        broker.zk.update_config(&entity, edit).await??;
        let keys: Vec<_> = edits.iter().map(|(name, _)| name).collect();
        tracing::info!("a request has changed {keys:?} in {}", entity.path());
    }
    Ok(entity)
}

fn resolve(broker: &Broker, kind: i8, name: &str) -> Result<(ConfigEntity, Owner), ApiError> {
    match kind {
        TOPIC if name.is_empty() => Err(invalid("topics have no default; set the brokers'")),
        TOPIC => {
            let topic = TopicName::new(name).ok();
            let topic = topic.filter(|topic| broker.cluster.view().topics.contains_key(topic));
            let unknown = || {
                ErrorCode::UnknownTopicOrPartition
                    .because(format_args!("the topic {name:?} does not exist"))
            };
            Ok((ConfigEntity::Topic(topic.ok_or_else(unknown)?), Owner::Topic))
        }
        BROKER if name.is_empty() => {
            Ok((ConfigEntity::Broker(None), Owner::Broker(Layer::ClusterWide)))
        }
        BROKER if name.parse() == Ok(broker.id.0) => {
            Ok((ConfigEntity::Broker(Some(broker.id)), Owner::Broker(Layer::PerBroker)))
        }
        BROKER => Err(invalid(format_args!(
            "this is broker {}; send each broker the changes to its own settings",
            broker.id
        ))),
        BROKER_LOGGER => Err(invalid("zooka has none of Java's loggers")),
        other => Err(invalid(format_args!("resources of type {other} have no settings"))),
    }
}
