//! What can be asked of a shard, and what it answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use zooka_coordinator::machine::InTransaction;
use zooka_types::{
    ApiError, ErrorCode, LeaderEpoch, Timestamp, TopicId, TopicName, TopicPartition,
};

use crate::{Beat, ConsumerDescription, Standing};

/// A name that a client chose. It can hold anything, so it is logged with `{:?}`.
pub type Text = Arc<str>;

/// Counts a group's rebalances; the consumer protocol calls it an epoch. A client
/// that is not a member sends a negative one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub i32);

impl Generation {
    pub(crate) fn next(self) -> Generation {
        Generation(self.0.checked_add(1).unwrap_or(1))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Answered by `Joined` or `JoinRefused`.
    Join { group: Text, join: Join },
    /// Answered by `Synced`.
    Sync { group: Text, sync: Sync },
    /// Answered by `Done`.
    Heartbeat { group: Text, member: Identity, generation: Generation },
    /// Answered by `Standing` or `Refused`.
    ConsumerHeartbeat { group: Text, beat: Box<Beat> },
    /// Answered by `Each`.
    Leave { group: Text, members: Vec<Identity> },
    /// Answered by `Each`.
    Commit { group: Text, commit: Commit },
    /// Answered by `Each`. The offsets count once a marker commits the transaction.
    CommitInTransaction { group: Text, commit: Commit, transaction: InTransaction },
    /// Answered by `Offsets`. No list of partitions means all that have an offset.
    Fetch {
        group: Text,
        partitions: Option<Vec<TopicPartition>>,
        require_stable: bool,
        /// A member on the consumer protocol names itself and its epoch.
        member: Option<(Text, Generation)>,
    },
    /// Answered by `Each`.
    DeleteOffsets { group: Text, partitions: Vec<TopicPartition> },
    /// Answered by `Description`.
    Describe { group: Text },
    /// Answered by `Consumers`.
    DescribeConsumers { group: Text },
    /// Answered by `Done`.
    Delete { group: Text },
    /// Answered by `Groups`.
    List,
    /// Drops every group's offsets for deleted topics. Answered by `Done` at once.
    ForgetTopics(Arc<BTreeSet<TopicName>>),
    /// The same for topics whose name may be in use again. Answered by `Done` at once.
    DeleteOffsetsByTopicId(BTreeSet<TopicId>),
}

impl Request {
    /// The group that the request is about, once its id has been checked.
    pub fn group(&self) -> Result<Option<&Text>, ErrorCode> {
        // Old clients commit offsets under the empty id, and tools must be able to see those.
        let (group, may_be_empty) = match self {
            Request::Join { group, .. }
            | Request::Sync { group, .. }
            | Request::Heartbeat { group, .. }
            | Request::ConsumerHeartbeat { group, .. }
            | Request::DescribeConsumers { group }
            | Request::Leave { group, .. }
            | Request::DeleteOffsets { group, .. } => (group, false),
            Request::Commit { group, .. }
            | Request::CommitInTransaction { group, .. }
            | Request::Fetch { group, .. }
            | Request::Describe { group }
            | Request::Delete { group } => (group, true),
            Request::List | Request::ForgetTopics(_) | Request::DeleteOffsetsByTopicId(_) => {
                return Ok(None);
            }
        };
        if (group.is_empty() && !may_be_empty) || group.len() > crate::format::MAX_TEXT_BYTES {
            return Err(ErrorCode::InvalidGroupId);
        }
        Ok(Some(group))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Done,
    /// One outcome for each item of the request, in its order.
    Each(Vec<Result<(), ErrorCode>>),
    Joined(Joined),
    /// A refusal that changes the client's member id: to a new one, or to none.
    JoinRefused {
        error: ErrorCode,
        member_id: Text,
    },
    Synced(Synced),
    Standing(Standing),
    /// A refusal with words for the client.
    Refused(ApiError),
    Offsets(Vec<(TopicPartition, Result<Option<CommittedOffset>, ErrorCode>)>),
    Description(Description),
    Consumers(ConsumerDescription),
    Groups(Vec<Listed>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    /// Empty until the coordinator has given one.
    pub member_id: Text,
    /// Set by a static member.
    pub instance_id: Option<Text>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Protocol {
    pub name: Text,
    pub metadata: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Join {
    pub member: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: Text,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
    /// The client will join again with an id that it is handed.
    pub takes_member_id: bool,
    /// The client can be told that it leads and yet must not assign.
    pub can_skip_assignment: bool,
    /// The client's words, for the log.
    pub reason: Option<Text>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Joined {
    pub member_id: Text,
    pub generation: Generation,
    pub protocol_type: Text,
    pub protocol: Text,
    pub leader: Text,
    pub skip_assignment: bool,
    /// Each member with its metadata. Only the leader gets them.
    pub members: Vec<(Identity, Bytes)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sync {
    pub member: Identity,
    pub generation: Generation,
    pub protocol_type: Option<Text>,
    pub protocol: Option<Text>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(Text, Bytes)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: Text,
    pub protocol: Text,
    pub assignment: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commit {
    pub member: Identity,
    pub generation: Generation,
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommittedOffset {
    /// It is not part of the record's value. `None` if the record has no header for it.
    pub topic_id: Option<TopicId>,
    /// Whatever the client sent, so it may be negative.
    pub offset: i64,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Text,
    pub committed_at: Timestamp,
    /// Set if the commit named its own retention.
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GroupState {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    /// The coordinator is about to compute new targets.
    Assigning,
    /// Members are on their way to their targets.
    Reconciling,
    Stable,
    /// Being deleted, or unknown.
    Dead,
}

impl GroupState {
    pub fn name(self) -> &'static str {
        match self {
            GroupState::Empty => "Empty",
            GroupState::PreparingRebalance => "PreparingRebalance",
            GroupState::CompletingRebalance => "CompletingRebalance",
            GroupState::Assigning => "Assigning",
            GroupState::Reconciling => "Reconciling",
            GroupState::Stable => "Stable",
            GroupState::Dead => "Dead",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub state: GroupState,
    pub protocol_type: Text,
    /// Empty unless the group is stable, like each member's metadata and assignment.
    pub protocol: Text,
    pub members: Vec<DescribedMember>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DescribedMember {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub group: Text,
    pub kind: GroupKind,
    pub state: GroupState,
    pub protocol_type: Text,
}

/// The protocol that a group is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupKind {
    Classic,
    Consumer,
}

impl GroupKind {
    pub fn name(self) -> &'static str {
        match self {
            GroupKind::Classic => "classic",
            GroupKind::Consumer => "consumer",
        }
    }
}
