//! DescribeClientQuotas (key 48).

use zooka_access::quota::get_quota_keys;
use zooka_types::{ApiError, ErrorCode};
use zooka_wire::convert::text;
use zooka_wire::messages::describe_client_quotas_request::ComponentData;
use zooka_wire::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use zooka_wire::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use zooka_znodes::ConfigEntity;

use super::alter::{invalid, to_wire};
use super::{CLIENT, IP, USER};
use crate::Broker;
use crate::handlers::Context;

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub(super) async fn handle(
    cx: Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let mut found = None;
    let outcome = describe(&cx.broker, &request).await.map(|entries| found = Some(entries));
    let (code, message) = to_wire(outcome);
    let response = DescribeClientQuotasResponse::default().with_entries(found);
    response.with_error_code(code).with_error_message(message)
}

async fn describe(
    broker: &Broker,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<EntryData>, ApiError> {
    check(&request.components)?;
    let mut entities = broker.zk.quota_entities().await?;
    entities.retain(|entity| {
        let parts = parts(entity);
        let is_met = |filter| parts.iter().any(|part| meets(*part, filter));
        request.components.iter().all(is_met)
            && (!request.strict || parts.len() == request.components.len())
    });
    let configs = broker.zk.configs(&entities).await?;
    let mut entries = Vec::new();
    for (entity, config) in entities.iter().zip(configs) {
        let config = config.map_err(|error| ErrorCode::InvalidConfig.because(error))?;
        let rates = get_quota_keys(entity).parse_rates(&config).map_err(|error| {
            ErrorCode::InvalidConfig.because(format_args!("{:?}: {error}", entity.path()))
        })?;
        let values = rates
            .into_iter()
            .map(|(key, rate)| ValueData::default().with_key(key.into()).with_value(rate));
        let entity = parts(entity).into_iter().map(|(kind, name)| {
            EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
        });
        entries
            .push(EntryData::default().with_entity(entity.collect()).with_values(values.collect()));
    }
    entries.retain(|entry| !entry.values.is_empty());
    Ok(entries)
}

fn check(filters: &[ComponentData]) -> Result<(), ApiError> {
    let mut kinds: Vec<&str> = filters.iter().map(|filter| &*filter.entity_type).collect();
    kinds.sort_unstable();
    if let Some(kind) = kinds.iter().find(|kind| !matches!(**kind, USER | CLIENT | IP | "")) {
        return Err(ErrorCode::UnsupportedVersion.because(format_args!("{kind:?} has no quotas")));
    }
    if !matches!(kinds[..], [] | [USER | CLIENT | IP] | [CLIENT, USER]) {
        return Err(invalid("a filter is on a user, a client-id, both of these, or an ip"));
    }
    match filters.iter().find(|filter| !(MATCH_NAME..=MATCH_ANY).contains(&filter.match_type)) {
        Some(filter) => Err(invalid(format_args!("{} is no way to match", filter.match_type))),
        None => Ok(()),
    }
}

fn meets((kind, name): (&str, Option<&str>), filter: &ComponentData) -> bool {
    kind == &*filter.entity_type
        && match filter.match_type {
            MATCH_NAME => name == filter._match.as_deref(),
            MATCH_DEFAULT => name.is_none(),
            _ => true,
        }
}

fn parts(entity: &ConfigEntity) -> Vec<(&'static str, Option<&str>)> {
    match entity {
        ConfigEntity::Client(client) => vec![(CLIENT, client.as_deref())],
        ConfigEntity::User(user) => vec![(USER, user.as_deref())],
        ConfigEntity::UserClient(user, client) => {
            vec![(USER, user.as_deref()), (CLIENT, client.as_deref())]
        }
        ConfigEntity::Ip(address) => vec![(IP, address.as_deref())],
        ConfigEntity::Topic(_) | ConfigEntity::Broker(_) => Vec::new(),
    }
}
