//! The table of requests, with the versions that Kafka 3.9 has of each.

use bytes::Bytes;
use kafka_protocol::messages;
use kafka_protocol::protocol::Encodable;

use crate::bounded::{self, Bounds};
use crate::{DecodeError, EncodeError};

/// One kind of request. Its versions run from 0 to `max_version`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Api {
    pub key: i16,
    pub name: &'static str,
    pub max_version: i16,
    first_flexible: i16,
}

impl Api {
    /// For a request that has been flexible from its first version.
    pub(crate) const fn flexible(key: i16, name: &'static str, max_version: i16) -> Api {
        Api { key, name, max_version, first_flexible: 0 }
    }

    pub fn has_version(&self, version: i16) -> bool {
        (0..=self.max_version).contains(&version)
    }

    /// Flexible versions have compact lengths and tagged fields.
    pub fn is_flexible(&self, version: i16) -> bool {
        version >= self.first_flexible
    }

    /// A client reads the ApiVersions response before it knows what the broker speaks.
    pub(crate) fn has_tags_in_response_header(&self, version: i16) -> bool {
        self.is_flexible(version) && self.key != messages::ApiVersionsRequest::API.key
    }
}

/// The body of a request or a response.
pub trait Message: Sized + Send + Sync + 'static {
    /// Reserves no memory for lengths that the body merely claims.
    fn decode(body: Bytes, version: i16) -> Result<Self, DecodeError>;

    fn encode(&self, out: &mut Vec<u8>, version: i16) -> Result<(), EncodeError>;
}

pub trait Request: Message {
    const API: Api;
    type Response: Message;
}

const NEVER: i16 = i16::MAX;

macro_rules! message {
    ($message:ident) => {
        message!($message, Bounds::WIDE);
    };
    ($message:ident, $bounds:expr) => {
        // Inlined so that only the messages in use are compiled.
        impl Message for messages::$message {
            #[inline]
            fn decode(body: Bytes, version: i16) -> Result<Self, DecodeError> {
                bounded::decode(body, version, $bounds)
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>, version: i16) -> Result<(), EncodeError> {
                Encodable::encode(self, out, version).map_err(|error| {
                    EncodeError(format!("{} v{version}: {error}", stringify!($message)))
                })
            }
        }
    };
}

// What a classic consumer group carries inside JoinGroup and SyncGroup, after a version number.
message!(ConsumerProtocolSubscription);
message!(ConsumerProtocolAssignment);

macro_rules! apis {
    ($($key:literal $name:ident: $request:ident => $response:ident,
       up to $max:literal, flexible from $flexible:expr;)*) => {
        $(
            message!($request, Bounds::of_request($key));
            message!($response);

            impl Request for messages::$request {
                const API: Api = Api {
                    key: $key,
                    name: stringify!($name),
                    max_version: $max,
                    first_flexible: $flexible,
                };
                type Response = messages::$response;
            }
        )*

        #[cfg(test)]
        pub(crate) const ALL: &[Api] = &[$(messages::$request::API),*];
    };
}

apis! {
    0 Produce: ProduceRequest => ProduceResponse, up to 11, flexible from 9;
    1 Fetch: FetchRequest => FetchResponse, up to 17, flexible from 12;
    2 ListOffsets: ListOffsetsRequest => ListOffsetsResponse, up to 9, flexible from 6;
    3 Metadata: MetadataRequest => MetadataResponse, up to 12, flexible from 9;
    4 LeaderAndIsr: LeaderAndIsrRequest => LeaderAndIsrResponse, up to 7, flexible from 4;
    5 StopReplica: StopReplicaRequest => StopReplicaResponse, up to 4, flexible from 2;
    6 UpdateMetadata: UpdateMetadataRequest => UpdateMetadataResponse, up to 8, flexible from 6;
    7 ControlledShutdown: ControlledShutdownRequest => ControlledShutdownResponse, up to 3, flexible from 3;
    8 OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, up to 9, flexible from 8;
    9 OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, up to 9, flexible from 6;
    10 FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, up to 6, flexible from 3;
    11 JoinGroup: JoinGroupRequest => JoinGroupResponse, up to 9, flexible from 6;
    12 Heartbeat: HeartbeatRequest => HeartbeatResponse, up to 4, flexible from 4;
    13 LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, up to 5, flexible from 4;
    14 SyncGroup: SyncGroupRequest => SyncGroupResponse, up to 5, flexible from 4;
    15 DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, up to 5, flexible from 5;
    16 ListGroups: ListGroupsRequest => ListGroupsResponse, up to 5, flexible from 3;
    17 SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, up to 1, flexible from NEVER;
    18 ApiVersions: ApiVersionsRequest => ApiVersionsResponse, up to 4, flexible from 3;
    19 CreateTopics: CreateTopicsRequest => CreateTopicsResponse, up to 7, flexible from 5;
    20 DeleteTopics: DeleteTopicsRequest => DeleteTopicsResponse, up to 6, flexible from 4;
    21 DeleteRecords: DeleteRecordsRequest => DeleteRecordsResponse, up to 2, flexible from 2;
    22 InitProducerId: InitProducerIdRequest => InitProducerIdResponse, up to 5, flexible from 2;
    23 OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, up to 4, flexible from 4;
    24 AddPartitionsToTxn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse, up to 5, flexible from 3;
    25 AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse, up to 4, flexible from 3;
    26 EndTxn: EndTxnRequest => EndTxnResponse, up to 4, flexible from 3;
    27 WriteTxnMarkers: WriteTxnMarkersRequest => WriteTxnMarkersResponse, up to 1, flexible from 1;
    28 TxnOffsetCommit: TxnOffsetCommitRequest => TxnOffsetCommitResponse, up to 4, flexible from 3;
    29 DescribeAcls: DescribeAclsRequest => DescribeAclsResponse, up to 3, flexible from 2;
    30 CreateAcls: CreateAclsRequest => CreateAclsResponse, up to 3, flexible from 2;
    31 DeleteAcls: DeleteAclsRequest => DeleteAclsResponse, up to 3, flexible from 2;
    32 DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse, up to 4, flexible from 4;
    33 AlterConfigs: AlterConfigsRequest => AlterConfigsResponse, up to 2, flexible from 2;
    34 AlterReplicaLogDirs: AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse, up to 2, flexible from 2;
    35 DescribeLogDirs: DescribeLogDirsRequest => DescribeLogDirsResponse, up to 4, flexible from 2;
    36 SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, up to 2, flexible from 2;
    37 CreatePartitions: CreatePartitionsRequest => CreatePartitionsResponse, up to 3, flexible from 2;
    38 CreateDelegationToken: CreateDelegationTokenRequest => CreateDelegationTokenResponse, up to 3, flexible from 2;
    39 RenewDelegationToken: RenewDelegationTokenRequest => RenewDelegationTokenResponse, up to 2, flexible from 2;
    40 ExpireDelegationToken: ExpireDelegationTokenRequest => ExpireDelegationTokenResponse, up to 2, flexible from 2;
    41 DescribeDelegationToken: DescribeDelegationTokenRequest => DescribeDelegationTokenResponse, up to 3, flexible from 2;
    42 DeleteGroups: DeleteGroupsRequest => DeleteGroupsResponse, up to 2, flexible from 2;
    43 ElectLeaders: ElectLeadersRequest => ElectLeadersResponse, up to 2, flexible from 2;
    44 IncrementalAlterConfigs: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, up to 1, flexible from 1;
    45 AlterPartitionReassignments: AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse, up to 0, flexible from 0;
    46 ListPartitionReassignments: ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, up to 0, flexible from 0;
    47 OffsetDelete: OffsetDeleteRequest => OffsetDeleteResponse, up to 0, flexible from NEVER;
    48 DescribeClientQuotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse, up to 1, flexible from 1;
    49 AlterClientQuotas: AlterClientQuotasRequest => AlterClientQuotasResponse, up to 1, flexible from 1;
    50 DescribeUserScramCredentials: DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse, up to 0, flexible from 0;
    51 AlterUserScramCredentials: AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse, up to 0, flexible from 0;
    55 DescribeQuorum: DescribeQuorumRequest => DescribeQuorumResponse, up to 2, flexible from 0;
    56 AlterPartition: AlterPartitionRequest => AlterPartitionResponse, up to 3, flexible from 0;
    57 UpdateFeatures: UpdateFeaturesRequest => UpdateFeaturesResponse, up to 1, flexible from 0;
    60 DescribeCluster: DescribeClusterRequest => DescribeClusterResponse, up to 1, flexible from 0;
    61 DescribeProducers: DescribeProducersRequest => DescribeProducersResponse, up to 0, flexible from 0;
    65 DescribeTransactions: DescribeTransactionsRequest => DescribeTransactionsResponse, up to 0, flexible from 0;
    66 ListTransactions: ListTransactionsRequest => ListTransactionsResponse, up to 1, flexible from 0;
    67 AllocateProducerIds: AllocateProducerIdsRequest => AllocateProducerIdsResponse, up to 0, flexible from 0;
}
