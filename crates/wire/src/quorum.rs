//! A metadata quorum as DescribeQuorum tells of it.

use zooka_types::{BrokerId, HostPort, ListenerName, Timestamp, Uuid};

use crate::convert::{text, topic_id_from_wire, topic_id_to_wire, topic_name};
use crate::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use crate::messages::{DescribeQuorumRequest, DescribeQuorumResponse, describe_quorum_request};

/// KRaft keeps its log in the one partition of this topic, and requests name it.
const TOPIC: &str = "__cluster_metadata";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quorum {
    pub leader: BrokerId,
    pub epoch: i32,
    pub high_watermark: i64,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: BrokerId,
    pub votes: bool,
    pub directory: Option<Uuid>,
    pub endpoint: Option<(ListenerName, HostPort)>,
    pub log_end: Option<i64>,
    pub last_fetch: Option<Timestamp>,
    pub last_caught_up: Option<Timestamp>,
}

pub fn request() -> DescribeQuorumRequest {
    let topic = describe_quorum_request::TopicData::default().with_topic_name(topic_name(TOPIC));
    DescribeQuorumRequest::default()
        .with_topics(vec![topic.with_partitions(vec![Default::default()])])
}

pub fn names_the_metadata_log(request: &DescribeQuorumRequest) -> bool {
    let [topic] = &request.topics[..] else { return false };
    topic.topic_name.as_str() == TOPIC
        && matches!(&topic.partitions[..], [only] if only.partition_index == 0)
}

impl Quorum {
    /// How many entries the member is behind the leader.
    pub fn lag(&self, member: &Member) -> Option<i64> {
        let leader = self.members.iter().find(|member| member.id == self.leader)?;
        Some(leader.log_end?.saturating_sub(member.log_end?).max(0))
    }

    pub fn to_response(&self, version: i16) -> DescribeQuorumResponse {
        let states = |votes| {
            let members = self.members.iter().filter(|member| member.votes == votes);
            members.map(|member| member.to_state(version)).collect()
        };
        let partition = PartitionData::default()
            .with_leader_id(self.leader.0.into())
            .with_leader_epoch(self.epoch)
            .with_high_watermark(self.high_watermark)
            .with_current_voters(states(true))
            .with_observers(states(false));
        let topic = TopicData::default().with_topic_name(topic_name(TOPIC));
        let nodes = self.members.iter().filter(|_| version >= 2).filter_map(Member::to_node);
        DescribeQuorumResponse::default()
            .with_topics(vec![topic.with_partitions(vec![partition])])
            .with_nodes(nodes.collect())
    }

    pub fn from_response(partition: &PartitionData, nodes: &[Node]) -> Quorum {
        let voters = partition.current_voters.iter().map(|state| (state, true));
        let members = voters.chain(partition.observers.iter().map(|state| (state, false)));
        Quorum {
            leader: BrokerId(partition.leader_id.0),
            epoch: partition.leader_epoch,
            high_watermark: partition.high_watermark,
            members: members
                .map(|(state, votes)| Member::from_state(state, votes, nodes))
                .collect(),
        }
    }
}

impl Member {
    fn to_state(&self, version: i16) -> ReplicaState {
        let millis = |time: Option<Timestamp>| time.filter(|_| version >= 1).map_or(-1, |at| at.0);
        ReplicaState::default()
            .with_replica_id(self.id.0.into())
            .with_replica_directory_id(topic_id_to_wire(self.directory.filter(|_| version >= 2)))
            .with_log_end_offset(self.log_end.unwrap_or(-1))
            .with_last_fetch_timestamp(millis(self.last_fetch))
            .with_last_caught_up_timestamp(millis(self.last_caught_up))
    }

    fn to_node(&self) -> Option<Node> {
        let (name, address) = self.endpoint.as_ref()?;
        let listener = Listener::default().with_name(text(name.as_str()));
        let listener = listener.with_host(text(&address.host)).with_port(address.port);
        Some(Node::default().with_node_id(self.id.0.into()).with_listeners(vec![listener]))
    }

    fn from_state(state: &ReplicaState, votes: bool, nodes: &[Node]) -> Member {
        let known = |number: i64| (number >= 0).then_some(number);
        let node = nodes.iter().find(|node| node.node_id == state.replica_id);
        let endpoint = node.and_then(|node| node.listeners.first()).map(|at| {
            (ListenerName::new(&at.name), HostPort { host: at.host.to_string(), port: at.port })
        });
        Member {
            id: BrokerId(state.replica_id.0),
            votes,
            directory: topic_id_from_wire(state.replica_directory_id),
            endpoint,
            log_end: known(state.log_end_offset),
            last_fetch: known(state.last_fetch_timestamp).map(Timestamp),
            last_caught_up: known(state.last_caught_up_timestamp).map(Timestamp),
        }
    }
}
