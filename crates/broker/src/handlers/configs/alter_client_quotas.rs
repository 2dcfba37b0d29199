//! AlterClientQuotas (key 49).

use std::net::IpAddr;

use zooka_access::quota::get_quota_keys;
use zooka_config::Properties;
use zooka_types::ApiError;
use zooka_wire::messages::alter_client_quotas_request::{EntityData, EntryData};
use zooka_wire::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};
use zooka_zk::Changed;
use zooka_znodes::ConfigEntity;

use super::alter::{invalid, to_wire};
use super::{CLIENT, IP, USER};
use crate::handlers::Context;
use crate::{Broker, settings};

pub(super) async fn handle(
    cx: Context,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let (mut entries, mut written) = (Vec::new(), Vec::new());
    for entry in request.entries {
        let outcome = write(&cx.broker, &entry, request.validate_only).await;
        let (code, message) = to_wire(outcome.map(|entity| written.push(entity)));
        entries.push(echo(entry).with_error_code(code).with_error_message(message));
    }
    if !request.validate_only {
        settings::apply(&cx.broker, Changed::Entities(written)).await;
    }
    AlterClientQuotasResponse::default().with_entries(entries)
}

pub(super) fn refuse(request: AlterClientQuotasRequest, code: i16) -> AlterClientQuotasResponse {
    let entries = request.entries.into_iter().map(|entry| echo(entry).with_error_code(code));
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn echo(entry: EntryData) -> response::EntryData {
    let entity = entry.entity.into_iter().map(|part| {
        response::EntityData::default()
            .with_entity_type(part.entity_type)
            .with_entity_name(part.entity_name)
    });
    response::EntryData::default().with_entity(entity.collect()).with_error_message(None)
}

async fn write(
    broker: &Broker,
    entry: &EntryData,
    validate_only: bool,
) -> Result<ConfigEntity, ApiError> {
    let entity = entity(&entry.entity)?;
    let keys = get_quota_keys(&entity);
    // A user's znode also holds its credentials, which this request must not remove.
    let edit = |entries: &mut Properties| {
        for op in &entry.ops {
            if !op.remove {
                entries.insert(op.key.to_string(), keys.store(&op.key, op.value).map_err(invalid)?);
            } else if keys.has(&op.key) {
                entries.remove(op.key.as_str());
            }
        }
        Ok::<_, ApiError>(())
    };
    edit(&mut Properties::new())?;
    if !validate_only {
        broker.zk.update_config(&entity, edit).await??;
    }
    Ok(entity)
}

fn entity(parts: &[EntityData]) -> Result<ConfigEntity, ApiError> {
    let named = |part: &EntityData| part.entity_name.as_ref().map(ToString::to_string);
    let mut parts: Vec<_> = parts.iter().map(|part| (&*part.entity_type, named(part))).collect();
    parts.sort();
    if parts.iter().any(|(_, name)| matches!(name.as_deref(), Some("" | "." | ".."))) {
        return Err(invalid("a quota cannot be for an empty name, '.' or '..'"));
    }
    match &parts[..] {
        [(CLIENT, client)] => Ok(ConfigEntity::Client(client.clone())),
        [(USER, user)] => Ok(ConfigEntity::User(user.clone())),
        [(CLIENT, client), (USER, user)] => {
            Ok(ConfigEntity::UserClient(user.clone(), client.clone()))
        }
        [(IP, Some(address))] if address.parse::<IpAddr>().is_err() => {
            Err(invalid(format_args!("{address:?} is not an IP address")))
        }
        [(IP, address)] => Ok(ConfigEntity::Ip(address.clone())),
        _ => Err(invalid("a quota is for a user, a client-id, both of these, or an ip")),
    }
}
