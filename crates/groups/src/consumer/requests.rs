//! What members on the consumer protocol send, and what they and tools are told.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use zooka_types::{ApiError, ErrorCode, TopicName};

use super::subscription::compile;
use crate::format::MAX_TEXT_BYTES;
use crate::{ConsumerConfig, Generation, GroupState, Identity, Partitions, Share, Text};

/// Epochs that mean something of their own.
impl Generation {
    pub const JOIN: Generation = Generation(0);
    pub const LEAVE: Generation = Generation(-1);
    /// A static member leaves, and its partitions wait for it.
    pub const AWAY: Generation = Generation(-2);
}

/// A member's heartbeat. `None` means that the field has not changed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Beat {
    pub member: Identity,
    pub epoch: Generation,
    pub client_id: Text,
    pub client_host: Text,
    pub rack: Option<Text>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<TopicName>>,
    /// Empty for none.
    pub pattern: Option<Text>,
    pub assignor: Option<Text>,
    pub owned: Option<Partitions>,
    pub sight: Sight,
}

type TopicFilter = dyn Fn(&str) -> bool + Send + Sync;

/// The topics that the sender may know of, and so that its pattern may match.
#[derive(Clone, Default)]
pub struct Sight {
    /// Of the ACLs. It rises when they change, and is 0 for a sender whom none binds.
    pub edition: u64,
    /// `None` if no ACL applies to the sender.
    pub principal_and_host: Option<(Text, IpAddr)>,
    /// `None` allows all.
    pub allows: Option<Arc<TopicFilter>>,
}

impl PartialEq for Sight {
    fn eq(&self, other: &Sight) -> bool {
        self.edition == other.edition && self.principal_and_host == other.principal_and_host
    }
}

impl Eq for Sight {}

impl fmt::Debug for Sight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sight({})", self.edition)
    }
}

impl Beat {
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some() && self.has_subscription() && self.owned.is_some()
    }

    fn has_subscription(&self) -> bool {
        self.topics.is_some() || self.pattern.is_some()
    }

    pub(crate) fn check(&self, config: &ConsumerConfig) -> Result<(), ApiError> {
        let invalid = |cause| Err(ErrorCode::InvalidRequest.because(cause));
        let names = [&self.member.instance_id, &self.rack];
        let mut texts = (names.into_iter().chain([&self.pattern]).flatten())
            .chain([&self.member.member_id, &self.client_id]);
        if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
            return invalid("an id or a pattern has at most 32,767 bytes");
        }
        if names.into_iter().flatten().any(|name| name.is_empty()) {
            return invalid("an instance id or a rack cannot be empty; leave it out");
        }
        if self.epoch == Generation::JOIN {
            if !self.is_full() || self.owned.as_ref().is_some_and(|owned| !owned.is_empty()) {
                return invalid(
                    "a joining member sends its rebalance timeout, its topics or its pattern, \
                     and an empty list of partitions",
                );
            }
        } else if self.member.member_id.is_empty() {
            return invalid("the member id is empty");
        } else if self.epoch < Generation::AWAY {
            return invalid("a member epoch is -2 or more");
        }
        if let Some(name) = &self.assignor
            && !config.assignors.iter().any(|assignor| assignor.name() == &**name)
        {
            let offered = Vec::from_iter(config.assignors.iter().map(|it| it.name())).join(", ");
            return Err(ErrorCode::UnsupportedAssignor
                .because(format_args!("the assignor {name:.80?} is not one of: {offered}")));
        }
        self.pattern.as_deref().map(compile).transpose().map(|_| ())
    }
}

/// The answer to a heartbeat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Standing {
    pub member_id: Text,
    pub epoch: Generation,
    /// Until the next heartbeat.
    pub interval: Duration,
    /// `None` if the member knows it already.
    pub assignment: Option<Partitions>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subscription {
    pub topics: BTreeSet<TopicName>,
    pub pattern: Option<Text>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerDescription {
    pub state: GroupState,
    pub epoch: Generation,
    pub assignor: &'static str,
    pub members: Vec<DescribedConsumer>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DescribedConsumer {
    pub identity: Identity,
    pub rack: Option<Text>,
    pub epoch: Generation,
    pub client_id: Text,
    pub client_host: Text,
    pub subscription: Arc<Subscription>,
    pub assignment: Vec<Share>,
    pub target: Vec<Share>,
    pub is_classic: bool,
}
