//! ControlledShutdown (key 7), from a broker about to stop. v2 adds its broker epoch.

use zooka_controller::{Request, Response};
use zooka_types::{BrokerEpoch, BrokerId, ErrorCode};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::controlled_shutdown_response::RemainingPartition;
use zooka_wire::messages::{ControlledShutdownRequest, ControlledShutdownResponse};

use super::Context;

pub(super) async fn handle(
    cx: Context,
    request: ControlledShutdownRequest,
) -> ControlledShutdownResponse {
    let (broker, epoch) =
        (BrokerId(request.broker_id.0), BrokerEpoch::from_wire(request.broker_epoch));
    let outcome = cx.broker.controller.ask(Request::ControlledShutdown { broker, epoch }).await;
    let response = ControlledShutdownResponse::default().with_error_code(ErrorCode::of(&outcome));
    let Ok(Response::ControlledShutdown(still_led)) = outcome else { return response };
    let remaining = still_led.iter().map(|key| {
        RemainingPartition::default()
            .with_topic_name(topic_name(&key.topic))
            .with_partition_index(key.index)
    });
    response.with_remaining_partitions(remaining.collect())
}
