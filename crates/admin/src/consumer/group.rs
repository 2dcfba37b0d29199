//! A member of a classic group, which rebalances eagerly.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use zooka_types::{ErrorCode, TopicName, TopicPartition};
use zooka_wire::StrBytes;
use zooka_wire::convert::text;
use zooka_wire::messages::join_group_request::JoinGroupRequestProtocol;
use zooka_wire::messages::join_group_response::JoinGroupResponseMember;
use zooka_wire::messages::sync_group_request::SyncGroupRequestAssignment;
use zooka_wire::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};

use super::assignment;
use crate::client::millis;
use crate::error::check;
use crate::{Client, Offsets, Result, Target};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub struct GroupSettings {
    pub id: String,
    pub session_timeout: Duration,
    pub commits: bool,
}

pub struct Member {
    pub settings: GroupSettings,
    pub must_join: bool,
    id: StrBytes,
    /// `None` between generations.
    generation: Option<i32>,
    last_heartbeat: Instant,
    committed: Offsets,
}

impl Member {
    pub fn new(settings: GroupSettings) -> Member {
        let (id, committed) = Default::default();
        Member {
            settings,
            must_join: true,
            id,
            generation: None,
            last_heartbeat: Instant::now(),
            committed,
        }
    }

    /// Commits and sends a heartbeat when they are due, and before a rebalance.
    pub async fn keep_alive(&mut self, client: &mut Client, positions: &Offsets) -> Result<()> {
        let Some(generation) = self.generation else { return Ok(()) };
        if !self.must_join && self.last_heartbeat.elapsed() < HEARTBEAT_INTERVAL {
            return Ok(());
        }
        let committed = self.commit(client, positions).await;
        self.note(committed)?;
        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.settings.id).into())
            .with_member_id(self.id.clone())
            .with_generation_id(generation);
        let response = client.call(self.coordinator(), &request, 4).await?;
        self.last_heartbeat = Instant::now();
        self.stays(response.error_code).map(drop)
    }

    pub async fn commit(&mut self, client: &mut Client, positions: &Offsets) -> Result<()> {
        if let Some(generation) = self.generation
            && self.settings.commits
            && *positions != self.committed
        {
            client.commit_offsets(&self.settings.id, &self.id, generation, positions).await?;
            self.committed = positions.clone();
        }
        Ok(())
    }

    /// Our partitions, or `None` if the coordinator asks for another try.
    pub async fn join(
        &mut self,
        client: &mut Client,
        topics: &[TopicName],
    ) -> Result<Option<Vec<TopicPartition>>> {
        self.generation = None;
        let range = JoinGroupRequestProtocol::default()
            .with_name(text("range"))
            .with_metadata(assignment::encode_subscription(topics)?);
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.settings.id).into())
            .with_session_timeout_ms(millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(millis(REBALANCE_TIMEOUT))
            .with_member_id(self.id.clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![range]);
        let coordinator = client.locate(self.coordinator()).await?;
        let pending = client.send(&coordinator, &request, 5).await?;
        let joined = client.receive::<JoinGroupRequest>(pending, REBALANCE_TIMEOUT).await?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id;
        }
        if !self.stays(joined.error_code)? {
            return Ok(None);
        }
        let request = SyncGroupRequest::default()
            .with_group_id(request.group_id)
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_assignments(assign(client, joined.members).await?);
        let pending = client.send(&coordinator, &request, 3).await?;
        let synced = client.receive::<SyncGroupRequest>(pending, REBALANCE_TIMEOUT).await?;
        if !self.stays(synced.error_code)? {
            return Ok(None);
        }
        self.generation = Some(joined.generation_id);
        assignment::decode_assignment(&synced.assignment).map(Some)
    }

    pub async fn leave(&mut self, client: &mut Client) {
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default()
                .with_group_id(text(&self.settings.id).into())
                .with_member_id(self.id.clone());
            // If this fails, the session's end removes us.
            let _ = client.call(self.coordinator(), &request, 2).await;
        }
    }

    fn coordinator(&self) -> Target<'_> {
        Target::Coordinator { group: &self.settings.id }
    }

    fn stays(&mut self, code: i16) -> Result<bool> {
        self.note(check(code, None, format_args!("group {:?}", self.settings.id)))
    }

    /// False if the outcome means that we must join again.
    fn note(&mut self, outcome: Result<()>) -> Result<bool> {
        let Err(error) = outcome else { return Ok(true) };
        match error.code() {
            Some(ErrorCode::UnknownMemberId) => self.id = StrBytes::default(),
            Some(
                ErrorCode::RebalanceInProgress
                | ErrorCode::IllegalGeneration
                | ErrorCode::MemberIdRequired,
            ) => {}
            _ => return Err(error),
        }
        self.must_join = true;
        Ok(false)
    }
}

/// Only the leader is told the members.
async fn assign(
    client: &mut Client,
    mut members: Vec<JoinGroupResponseMember>,
) -> Result<Vec<SyncGroupRequestAssignment>> {
    if members.is_empty() {
        return Ok(Vec::new());
    }
    members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    let subscriptions =
        members.iter().map(|member| assignment::decode_subscription(&member.metadata));
    let subscriptions = subscriptions.collect::<Result<Vec<_>>>()?;
    let topics: BTreeSet<_> = subscriptions.iter().flatten().cloned().collect();
    client.fetch_metadata(Some(&Vec::from_iter(topics)), false).await?;
    let shares = assignment::range(&subscriptions, |topic| client.cluster.partition_count(topic));
    let share = |(member, partitions): (JoinGroupResponseMember, Vec<_>)| {
        let share = SyncGroupRequestAssignment::default().with_member_id(member.member_id);
        Ok(share.with_assignment(assignment::encode_assignment(&partitions)?))
    };
    members.into_iter().zip(shares).map(share).collect()
}
