//! The field by which a response tells its client to wait.

use zooka_wire::consumer_group::{ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatResponse};
use zooka_wire::messages::*;

#[diagnostic::on_unimplemented(message = "add `{Self}` to a list in handlers/throttle.rs")]
pub(crate) trait Throttled {
    /// Raises the time in the response to `millis`, and returns that time.
    fn throttle(&mut self, millis: i32) -> i32 {
        millis
    }
}

macro_rules! with_a_field {
    ($($response:ident,)*) => {$(
        impl Throttled for $response {
            fn throttle(&mut self, millis: i32) -> i32 {
                self.throttle_time_ms = self.throttle_time_ms.max(millis);
                self.throttle_time_ms
            }
        }
    )*};
}

macro_rules! without {
    ($($response:ident,)*) => {$(impl Throttled for $response {})*};
}

with_a_field! {
    AddOffsetsToTxnResponse, AddPartitionsToTxnResponse, AllocateProducerIdsResponse,
    AlterClientQuotasResponse, AlterConfigsResponse, AlterPartitionReassignmentsResponse,
    AlterPartitionResponse, AlterReplicaLogDirsResponse, AlterUserScramCredentialsResponse,
    ApiVersionsResponse, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatResponse,
    CreateAclsResponse, CreateDelegationTokenResponse, CreatePartitionsResponse,
    CreateTopicsResponse, DeleteAclsResponse, DeleteGroupsResponse, DeleteRecordsResponse,
    DeleteTopicsResponse, DescribeAclsResponse, DescribeClientQuotasResponse,
    DescribeClusterResponse, DescribeConfigsResponse, DescribeDelegationTokenResponse,
    DescribeGroupsResponse, DescribeLogDirsResponse, DescribeProducersResponse,
    DescribeTransactionsResponse, DescribeUserScramCredentialsResponse, ElectLeadersResponse,
    EndTxnResponse, ExpireDelegationTokenResponse, FindCoordinatorResponse, HeartbeatResponse,
    IncrementalAlterConfigsResponse, InitProducerIdResponse, JoinGroupResponse,
    LeaveGroupResponse, ListGroupsResponse, ListOffsetsResponse,
    ListPartitionReassignmentsResponse, ListTransactionsResponse, MetadataResponse,
    OffsetCommitResponse, OffsetDeleteResponse, OffsetFetchResponse,
    OffsetForLeaderEpochResponse, RenewDelegationTokenResponse, SyncGroupResponse,
    TxnOffsetCommitResponse, UpdateFeaturesResponse,
}

without! {
    DescribeQuorumResponse,
    ControlledShutdownResponse, LeaderAndIsrResponse, SaslAuthenticateResponse,
    SaslHandshakeResponse, StopReplicaResponse, UpdateMetadataResponse, WriteTxnMarkersResponse,
}
