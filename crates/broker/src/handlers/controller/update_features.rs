//! UpdateFeatures (key 57). A cluster on ZooKeeper has no features, so each update is refused.
//! v1 replaces the flag for a downgrade with a type of change.

use std::collections::HashSet;

use zooka_types::ErrorCode;
use zooka_wire::StrBytes;
use zooka_wire::messages::update_features_request::FeatureUpdateKey;
use zooka_wire::messages::update_features_response::UpdatableFeatureResult;
use zooka_wire::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::check_controller;
use crate::handlers::Context;

pub(super) async fn handle(cx: Context, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let response = UpdateFeaturesResponse::default().with_error_message(None);
    if let Err(error) = check_controller(&cx).await {
        return response.with_error_code(error.code());
    }
    let mut seen = HashSet::new();
    let results = request.feature_updates.iter().filter(|update| seen.insert(&update.feature)).map(
        |update| {
            UpdatableFeatureResult::default()
                .with_feature(update.feature.clone())
                .with_error_code(ErrorCode::InvalidRequest.code())
                .with_error_message(Some(StrBytes::from_static_str(reason(update))))
        },
    );
    response.with_results(results.collect())
}

fn reason(update: &FeatureUpdateKey) -> &'static str {
    if update.feature.is_empty() {
        "a feature needs a name"
    } else {
        "a cluster on ZooKeeper has no features; inter.broker.protocol.version sets what its brokers speak"
    }
}
