//! The findings of `zooka doctor`.

use std::time::Duration;

use serde_json::{Value, json};
use zooka_admin::doctor::{Doctor, Finding};
use zooka_zk::Zk;

use super::secrets;
use crate::http::{Request, Result};
use crate::visitors::Visitor;

/// The least time between the two looks, in which a passing state can pass.
const SETTLE: Duration = Duration::from_secs(2);
const MAX_WATCH_SECONDS: u64 = 60;

pub async fn examine(
    visitor: &Visitor,
    zookeeper: Option<&zooka_zk::Options>,
    request: &Request,
) -> Result<Value> {
    let watch = request.parameter("watch")?.unwrap_or(0).min(MAX_WATCH_SECONDS);
    let watch = Duration::from_secs(watch);
    let mut doctor = Doctor { client: Some(visitor.new_client()), zk: None };
    let mut findings = Vec::new();
    if let Some(options) = zookeeper {
        match Zk::connect(options.clone()).await {
            Ok(zk) => doctor.zk = Some(zk),
            Err(error) => {
                let cause = crate::http::Failure::from(error).message;
                findings.push(Finding::Unanswered { subject: "the znodes", cause });
            }
        }
    }
    let first = doctor.look().await?;
    if let Some(pause) = first.pause(watch.max(SETTLE)) {
        tokio::time::sleep(pause).await;
        findings.extend(doctor.confirm(first, pause.min(watch)).await?);
    }
    let findings = findings.into_iter().map(|mut finding| {
        if let Finding::UnreadableZnode(error) = &mut finding {
            secrets::hide_in_error(error);
        }
        json!({ "kind": finding.kind(), "cause": finding.to_string(), "remedy": finding.remedy() })
    });
    Ok(json!({ "findings": findings.collect::<Value>() }))
}
