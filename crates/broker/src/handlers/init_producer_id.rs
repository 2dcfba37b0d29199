//! InitProducerId (key 22). From v3 a producer can send the id that it had.

use zooka_transactions::{Answer, Change, transactional_id};
use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, Writer};
use zooka_wire::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::transactions::{change, writer};
use super::{Context, Operation, Resource, Rights};
use crate::transactions::{mismatch, settings};

pub(super) async fn handle(
    cx: Context,
    rights: Rights,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let granted = grant(&cx, &rights, request).await;
    InitProducerIdResponse::default()
        .with_error_code(ErrorCode::of(&granted))
        .with_producer_id(ProducerId::to_wire(granted.ok().map(|writer| writer.id)).into())
        .with_producer_epoch(ProducerEpoch::to_wire(granted.ok().map(|writer| writer.epoch)))
}

async fn grant(
    cx: &Context,
    rights: &Rights,
    request: InitProducerIdRequest,
) -> Result<Writer, ErrorCode> {
    match &request.transactional_id {
        Some(id) => rights.require(Operation::Write, Resource::TransactionalId(id))?,
        None => rights.require_idempotence()?,
    }
    let current = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        _ => Some(writer(request.producer_id, request.producer_epoch)),
    };
    let next_id = || cx.broker.producer_ids.next(&cx.broker);
    let Some(id) = request.transactional_id else {
        return Ok(Writer { id: next_id().await?, epoch: ProducerEpoch(0) });
    };
    let id = transactional_id(&id)?;
    let timeout = settings(&cx.broker.config()).timeout(request.transaction_timeout_ms)?;
    let mut unused_id = None;
    loop {
        match change(cx, &id, Change::Init { timeout, current, unused_id }).await? {
            Answer::Granted(writer) => return Ok(writer),
            Answer::NeedsProducerId => unused_id = Some(next_id().await?),
            other => mismatch(other),
        }
    }
}
