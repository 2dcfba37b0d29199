//! Consumer groups, seen from outside.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use zooka_types::{BrokerId, ErrorCode, HostPort, Offset, TopicPartition};
use zooka_wire::consumer_group::ConsumerGroupDescribeRequest;
use zooka_wire::convert::{text, topic_name};
use zooka_wire::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use zooka_wire::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest, OffsetDeleteRequest,
};

use crate::consumer::assignment::decode_assignment;
use crate::error::{check, outcome};
use crate::metadata::{indexes_by_topic, name_from_wire};
use crate::{Client, Error, OffsetSpec, Outcomes, Result, Target};

const CONSUMER: &str = "consumer";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupListing {
    pub id: String,
    /// Empty if the broker is too old to say.
    pub state: String,
    /// `classic` or `consumer`, in any letter case. Empty if the broker is too old to say.
    pub kind: String,
}

#[derive(Debug, Clone)]
pub struct Group {
    pub id: String,
    /// Such as `Stable` or `Empty`. A group that does not exist is `Dead`.
    pub state: String,
    pub assignor: String,
    pub coordinator: (Option<BrokerId>, HostPort),
    pub members: Vec<Member>,
}

#[derive(Debug, Clone)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<TopicPartition>,
}

/// Where a group stands in one partition.
#[derive(Debug, Clone)]
pub struct Position<'a> {
    pub partition: TopicPartition,
    pub committed: Option<Offset>,
    /// `None` while the partition has no leader.
    pub end: Option<Offset>,
    pub member: Option<&'a Member>,
}

impl Position<'_> {
    pub fn lag(&self) -> Option<i64> {
        Some(self.end? - self.committed?)
    }
}

fn left_out(group: &str) -> Error {
    Error::Unreadable(format!("group {group:?}: the broker left it out"))
}

/// Only a classic group can have the empty id. Kafka 3.9 offers ConsumerGroupDescribe in ZooKeeper
/// mode, and then refuses it.
fn is_classic(error: &Error) -> bool {
    use ErrorCode::{GroupIdNotFound, InvalidGroupId, UnsupportedVersion};
    matches!(error.code(), Some(GroupIdNotFound | InvalidGroupId | UnsupportedVersion))
}

impl Client {
    /// The consumer groups of every running broker, sorted by id.
    pub async fn groups(&mut self) -> Result<Vec<GroupListing>> {
        let mut groups = BTreeMap::new();
        for id in self.brokers().await? {
            groups.extend(self.groups_of(id).await?.into_iter().map(|it| (it.id.clone(), it)));
        }
        Ok(groups.into_values().collect())
    }

    /// The consumer groups that one broker coordinates.
    pub async fn groups_of(&mut self, id: BrokerId) -> Result<Vec<GroupListing>> {
        let listed = self.retrying(async |client| {
            let response =
                client.call(Target::Broker(id), &ListGroupsRequest::default(), 5).await?;
            check(response.error_code, None, format_args!("the groups of broker {id}"))?;
            Ok(response.groups)
        });
        let mut listed = listed.await?;
        listed.retain(|group| matches!(group.protocol_type.as_str(), CONSUMER | ""));
        let listings = listed.iter().map(|group| GroupListing {
            id: group.group_id.to_string(),
            state: group.group_state.to_string(),
            kind: group.group_type.to_string(),
        });
        Ok(listings.collect())
    }

    pub async fn describe_group(&mut self, group: &str) -> Result<Group> {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group).into()]);
        self.retrying(async |client| {
            if client.cluster.brokers.is_empty() {
                client.fetch_metadata(Some(&[]), false).await?;
            }
            let address = client.locate(Target::Coordinator { group }).await?;
            let id = client.cluster.brokers.iter().find(|(_, known)| **known == address);
            let coordinator = (id.map(|(id, _)| *id), address.clone());
            match client.describe_consumers(group, &coordinator).await {
                Err(error) if error.is_withheld() || is_classic(&error) => {}
                outcome => return outcome,
            }
            let found = client.call_at(&address, &request, 5).await?.groups.pop();
            let found = found.ok_or_else(|| left_out(group))?;
            check(found.error_code, None, format_args!("group {group:?}"))?;
            let members = found.members.iter().map(|member| {
                Ok(Member {
                    id: member.member_id.to_string(),
                    instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
                    client_id: member.client_id.to_string(),
                    host: member.client_host.to_string(),
                    assignment: match found.protocol_type.as_str() {
                        CONSUMER => decode_assignment(&member.member_assignment)?,
                        _ => Vec::new(),
                    },
                })
            });
            Ok(Group {
                id: group.to_owned(),
                state: found.group_state.to_string(),
                assignor: found.protocol_data.to_string(),
                coordinator,
                members: members.collect::<Result<_>>()?,
            })
        })
        .await
    }

    /// For a group on Kafka 4's consumer protocol.
    async fn describe_consumers(
        &mut self,
        group: &str,
        coordinator: &(Option<BrokerId>, HostPort),
    ) -> Result<Group> {
        let request = ConsumerGroupDescribeRequest {
            group_ids: vec![group.to_owned()],
            ..Default::default()
        };
        let found = self.call_at(&coordinator.1, &request, 1).await?.groups.pop();
        let found = found.ok_or_else(|| left_out(group))?;
        check(found.error_code, None, format_args!("group {group:?}"))?;
        let members = found.members.into_iter().map(|member| {
            let mut assignment = Vec::new();
            for topic in member.assignment.topic_partitions {
                let name = name_from_wire(&topic_name(&topic.topic_name))?;
                assignment.extend(topic.partitions.iter().map(|index| name.partition(*index)));
            }
            Ok(Member {
                id: member.member_id,
                instance_id: member.instance_id,
                client_id: member.client_id,
                host: member.client_host,
                assignment,
            })
        });
        Ok(Group {
            id: group.to_owned(),
            state: found.group_state,
            assignor: found.assignor_name,
            coordinator: coordinator.clone(),
            members: members.collect::<Result<_>>()?,
        })
    }

    /// Each partition that is assigned or has a commit: by member, the busiest first.
    pub async fn positions<'a>(&mut self, group: &'a Group) -> Result<Vec<Position<'a>>> {
        let committed = self.group_offsets(&group.id).await?;
        let mut owners: BTreeMap<_, _> = committed.keys().map(|each| (each, None)).collect();
        for member in &group.members {
            owners.extend(member.assignment.iter().map(|each| (each, Some(member))));
        }
        let partitions: Vec<_> = owners.keys().copied().cloned().collect();
        let ends = self.log_offsets(&partitions, OffsetSpec::Latest).await?;
        let positions = owners.into_iter().map(|(partition, member)| Position {
            partition: partition.clone(),
            committed: committed.get(partition).copied(),
            end: ends.get(partition).copied(),
            member,
        });
        let mut positions: Vec<_> = positions.collect();
        positions.sort_by_key(|at| Reverse(at.member.map(|m| (m.assignment.len(), &m.id))));
        Ok(positions)
    }

    pub async fn delete_group(&mut self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group).into()]);
        self.retrying(async |client| {
            let results = client.call(Target::Coordinator { group }, &request, 2).await?.results;
            results.iter().try_for_each(|r| check(r.error_code, None, format_args!("{group:?}")))
        })
        .await
    }

    pub async fn delete_group_offsets(
        &mut self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Outcomes> {
        let topics = indexes_by_topic(partitions).into_iter().map(|(name, indexes)| {
            let wanted =
                |index| OffsetDeleteRequestPartition::default().with_partition_index(index);
            OffsetDeleteRequestTopic::default()
                .with_name(topic_name(&name))
                .with_partitions(indexes.into_iter().map(wanted).collect())
        });
        let request = OffsetDeleteRequest::default()
            .with_group_id(text(group).into())
            .with_topics(topics.collect());
        self.retrying(async |client| {
            let response = client.call(Target::Coordinator { group }, &request, 0).await?;
            check(response.error_code, None, format_args!("group {group:?}"))?;
            let mut outcomes = Outcomes::new();
            for topic in response.topics {
                let name = name_from_wire(&topic.name)?;
                outcomes.extend(topic.partitions.iter().map(|result| {
                    (name.partition(result.partition_index), outcome(result.error_code, None))
                }));
            }
            Ok(outcomes)
        })
        .await
    }
}
