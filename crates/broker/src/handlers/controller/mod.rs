//! The requests that only the controller serves. Any other broker answers `NOT_CONTROLLER`.

mod allocate_producer_ids;
mod alter_partition;
mod alter_partition_reassignments;
mod controlled_shutdown;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod elect_leaders;
mod list_partition_reassignments;
mod update_features;

use std::collections::HashSet;
use std::hash::Hash;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use zooka_types::{ApiError, ErrorCode, TopicName, TopicPartition};
use zooka_wire::StrBytes;
use zooka_wire::convert::text;
use zooka_wire::messages::{
    AllocateProducerIdsResponse, AlterPartitionReassignmentsResponse, AlterPartitionResponse,
    ControlledShutdownResponse, ListPartitionReassignmentsResponse, UpdateFeaturesResponse,
};

use super::{Context, Operation, Route};
use crate::cluster_view::{ClusterView, TopicView};

/// Enough for ZooKeeper to sync many writes at once, and few enough to bound their memory.
const TOPICS_AT_ONCE: usize = 32;

pub(super) fn routes() -> Vec<Route> {
    use Operation::{Alter, ClusterAction, Describe};
    vec![
        Route::on_cluster(ClusterAction, allocate_producer_ids::handle, |_, code| {
            AllocateProducerIdsResponse::default().with_error_code(code)
        }),
        Route::on_cluster(ClusterAction, alter_partition::handle, |_, code| {
            AlterPartitionResponse::default().with_error_code(code)
        }),
        Route::on_cluster(Alter, alter_partition_reassignments::handle, |_, code| {
            let response = AlterPartitionReassignmentsResponse::default();
            response.with_error_code(code).with_error_message(None)
        }),
        Route::on_cluster(ClusterAction, controlled_shutdown::handle, |_, code| {
            ControlledShutdownResponse::default().with_error_code(code)
        }),
        Route::checking(create_partitions::handle),
        Route::checking(create_topics::handle),
        Route::checking(delete_topics::handle),
        Route::checking(elect_leaders::handle),
        Route::on_cluster(Describe, list_partition_reassignments::handle, |_, code| {
            let response = ListPartitionReassignmentsResponse::default();
            response.with_error_code(code).with_error_message(None)
        }),
        Route::on_cluster(Alter, update_features::handle, |_, code| {
            UpdateFeaturesResponse::default().with_error_code(code).with_error_message(None)
        }),
    ]
}

/// Until when a request waits for its change to show in this broker's metadata.
#[derive(Clone, Copy)]
struct Deadline(Option<Instant>);

impl Deadline {
    fn after(timeout_ms: i32) -> Deadline {
        let span = Duration::from_millis(timeout_ms.unsigned_abs().into());
        Deadline((timeout_ms > 0).then(|| Instant::now() + span))
    }

    /// With no timeout, Kafka answers `REQUEST_TIMED_OUT` to a change that it has started.
    async fn wait_until(
        self,
        cx: &Context,
        holds: impl Fn(&ClusterView) -> bool,
    ) -> Result<(), ApiError> {
        let timed_out = || {
            ErrorCode::RequestTimedOut
                .because("the change is accepted, but did not take effect within the timeout")
        };
        let left = self.0.ok_or_else(timed_out)?.saturating_duration_since(Instant::now());
        let wait = cx.broker.cluster.wait_for(left, |view| holds(view).then_some(()));
        wait.await.ok_or_else(timed_out)
    }
}

/// Waits until the broker knows the cluster, so that its view can judge a request.
async fn check_controller(cx: &Context) -> Result<(), ErrorCode> {
    cx.broker.introduced.wait().await;
    cx.broker.controller.check_active()
}

async fn in_batches<F: Future>(work: Vec<F>) -> Vec<F::Output> {
    let (mut work, mut results) = (work.into_iter(), Vec::new());
    while work.len() > 0 {
        results.extend(join_all(work.by_ref().take(TOPICS_AT_ONCE)).await);
    }
    results
}

fn has_leaders(topic: &TopicView, mut partitions: std::ops::Range<i32>) -> bool {
    partitions.all(|index| topic.partitions.get(&index).is_some_and(|each| each.leader.is_some()))
}

fn repeated<T: Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> HashSet<T> {
    let mut seen = HashSet::new();
    items.filter(|item| !seen.insert(item.clone())).collect()
}

/// `None` for a name that no topic can have.
fn partition(topic: &str, index: i32) -> Option<TopicPartition> {
    Some(TopicName::new(topic).ok()?.partition(index))
}

fn code_and_message<T>(outcome: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(error) => (error.code.code(), error.message.as_deref().map(text)),
    }
}
