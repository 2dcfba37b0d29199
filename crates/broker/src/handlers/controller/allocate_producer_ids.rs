//! AllocateProducerIds (key 67), from a broker that has run out of them.

use zooka_controller::{Request, Response};
use zooka_types::{BrokerEpoch, BrokerId, ErrorCode};
use zooka_wire::messages::{AllocateProducerIdsRequest, AllocateProducerIdsResponse};

use super::Context;

pub(super) async fn handle(
    cx: Context,
    request: AllocateProducerIdsRequest,
) -> AllocateProducerIdsResponse {
    let (broker, epoch) =
        (BrokerId(request.broker_id.0), BrokerEpoch::from_wire(request.broker_epoch));
    let outcome = cx.broker.controller.ask(Request::AllocateProducerIds { broker, epoch }).await;
    let response = AllocateProducerIdsResponse::default().with_error_code(ErrorCode::of(&outcome));
    let Ok(Response::AllocateProducerIds(block)) = outcome else { return response };
    response
        .with_producer_id_start(block.first.0.into())
        .with_producer_id_len((block.last.0 - block.first.0 + 1) as i32)
}
