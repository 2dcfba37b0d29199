//! Consumer groups, and how far behind they are.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use zooka_admin::{Client, OffsetSpec, Offsets};
use zooka_types::{ErrorCode, Timestamp, TopicName};

use super::optional;
use crate::http::{Request, Result, Status};
use crate::visitors::Visitor;

/// Each costs a request to its coordinator.
const MAX_LISTED: usize = 100;

/// Each group's lag by topic, over the partitions that have a leader and a commit.
pub async fn lags(
    client: &mut Client,
    groups: &[&str],
) -> zooka_admin::Result<Vec<BTreeMap<TopicName, i64>>> {
    let mut commits = Vec::new();
    for group in groups {
        commits.push(match client.group_offsets(group).await {
            Err(error) if error.code() == Some(ErrorCode::GroupAuthorizationFailed) => {
                Offsets::new()
            }
            outcome => outcome?,
        });
    }
    let read: BTreeSet<_> = commits.iter().flat_map(Offsets::keys).cloned().collect();
    let ends = client.log_offsets(&Vec::from_iter(read), OffsetSpec::Latest).await?;
    let by_topic = |commits: Offsets| {
        let mut topics = BTreeMap::<_, i64>::new();
        for (partition, committed) in commits {
            if let Some(end) = ends.get(&partition) {
                let lag = topics.entry(partition.topic).or_default();
                *lag = lag.saturating_add((*end - committed).max(0));
            }
        }
        topics
    };
    Ok(commits.into_iter().map(by_topic).collect())
}

pub async fn list(visitor: &Visitor, request: &Request) -> Result<Value> {
    let search = request.parameter::<String>("search")?.unwrap_or_default().to_lowercase();
    let mut client = visitor.client();
    let mut groups = client.groups().await?;
    let total = groups.len();
    groups.retain(|group| group.id.to_lowercase().contains(&search));
    let matching = groups.len();
    groups.truncate(MAX_LISTED);
    let ids: Vec<_> = groups.iter().map(|group| group.id.as_str()).collect();
    let lags = optional(lags(&mut client, &ids)).await.unwrap_or_default();
    let groups = groups.iter().enumerate().map(|(place, group)| {
        let topics = lags.get(place).filter(|topics| !topics.is_empty());
        json!({
            "id": group.id,
            "state": group.state,
            "topics": topics.into_iter().flatten().map(|(name, _)| name.as_str()).collect::<Value>(),
            "lag": topics.map(|topics| topics.values().copied().fold(0, i64::saturating_add)),
        })
    });
    Ok(json!({
        "time": Timestamp::now().0,
        "total": total,
        "matching": matching,
        "groups": groups.collect::<Value>(),
    }))
}

/// The id is a parameter, since a browser would take one such as `..` out of a path.
pub async fn describe(visitor: &Visitor, request: &Request) -> Result<Value> {
    let id = request.parameter::<String>("id")?.unwrap_or_default();
    let mut client = visitor.client();
    // To look for a coordinator would create the topic of offsets.
    let is_known = client.groups().await?.iter().any(|group| group.id == id);
    if !is_known {
        return Err(Status::NotFound.because(format_args!("there is no group {id:?}")));
    }
    let group = client.describe_group(&id).await?;
    let mut positions = client.positions(&group).await?;
    positions.sort_by(|a, b| a.partition.cmp(&b.partition));
    let positions = positions.iter().map(|position| {
        json!({
            "topic": position.partition.topic.as_str(),
            "partition": position.partition.index,
            "committed": position.committed.map(|offset| offset.0),
            "end": position.end.map(|offset| offset.0),
            "lag": position.lag().map(|lag| lag.max(0)),
            "member": position.member.map(|member| &member.id),
        })
    });
    let members = group.members.iter().map(|member| {
        json!({
            "id": member.id,
            "instance_id": member.instance_id,
            "client_id": member.client_id,
            "host": member.host,
        })
    });
    Ok(json!({
        "time": Timestamp::now().0,
        "id": group.id,
        "state": group.state,
        "assignor": group.assignor,
        "coordinator": group.coordinator.0.map(|id| id.0),
        "members": members.collect::<Value>(),
        "positions": positions.collect::<Value>(),
    }))
}
