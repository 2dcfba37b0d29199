//! The quotas of clients, users and addresses.

use std::collections::BTreeMap;

use zooka_wire::convert::text;
use zooka_wire::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use zooka_wire::messages::describe_client_quotas_request::ComponentData;
use zooka_wire::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use crate::error::check;
use crate::{Client, Result, Target};

const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaKind {
    User,
    Client,
    Ip,
}

/// A name of each kind that the quota is for. `None` is the default of that kind.
pub type QuotaEntity = BTreeMap<QuotaKind, Option<String>>;

pub type Quotas = BTreeMap<QuotaEntity, BTreeMap<String, f64>>;

impl QuotaKind {
    fn name(self) -> &'static str {
        match self {
            QuotaKind::User => "user",
            QuotaKind::Client => "client-id",
            QuotaKind::Ip => "ip",
        }
    }
}

impl Client {
    /// The entities made of exactly `kinds`. Where `names` has a kind, only that name matches.
    pub async fn quotas(&mut self, kinds: &[QuotaKind], names: &QuotaEntity) -> Result<Quotas> {
        let components = kinds.iter().map(|kind| {
            let component = ComponentData::default().with_entity_type(text(kind.name()));
            match names.get(kind) {
                Some(Some(name)) => component.with_match(Some(text(name))),
                Some(None) => component.with_match_type(MATCH_DEFAULT).with_match(None),
                None => component.with_match_type(MATCH_ANY).with_match(None),
            }
        });
        let request = DescribeClientQuotasRequest::default()
            .with_components(components.collect())
            .with_strict(true);
        let response =
            self.retrying(async |client| client.call(Target::Any, &request, 1).await).await?;
        check(response.error_code, response.error_message.as_ref(), "quotas")?;
        let entries = response.entries.into_iter().flatten().map(|entry| {
            let entity = entry.entity.iter().filter_map(|part| {
                let kind = kinds.iter().find(|kind| kind.name() == part.entity_type.as_str())?;
                Some((*kind, part.entity_name.as_ref().map(ToString::to_string)))
            });
            let values = entry.values.iter().map(|quota| (quota.key.to_string(), quota.value));
            (entity.collect(), values.collect())
        });
        Ok(entries.collect())
    }

    /// `None` removes the key.
    pub async fn alter_quotas(
        &mut self,
        entity: &QuotaEntity,
        changes: &BTreeMap<String, Option<f64>>,
    ) -> Result<()> {
        let entity = entity.iter().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(text(kind.name()))
                .with_entity_name(name.as_deref().map(text))
        });
        let ops = changes.iter().map(|(key, value)| {
            let op = OpData::default().with_key(text(key));
            op.with_value(value.unwrap_or_default()).with_remove(value.is_none())
        });
        let entry = EntryData::default().with_entity(entity.collect()).with_ops(ops.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        self.retrying(async |client| {
            let results = client.call(Target::Any, &request, 1).await?.entries;
            results.iter().try_for_each(|r| check(r.error_code, r.error_message.as_ref(), "quotas"))
        })
        .await
    }
}
