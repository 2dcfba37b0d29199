//! The metadata quorum of a cluster that has no ZooKeeper.

use zooka_types::ErrorCode;
use zooka_wire::ClientError;
use zooka_wire::messages::DescribeClusterRequest;
use zooka_wire::quorum::{self, Quorum};

use crate::error::check;
use crate::{Client, Error, Result, Target};

impl Client {
    pub async fn cluster_id(&mut self) -> Result<String> {
        self.retrying(async |client| {
            let response = client.call(Target::Any, &DescribeClusterRequest::default(), 0).await?;
            check(response.error_code, response.error_message.as_ref(), "the cluster")?;
            Ok(response.cluster_id.to_string())
        })
        .await
    }

    /// `None` if the cluster runs on ZooKeeper, or on a lone keeper.
    pub async fn quorum(&mut self) -> Result<Option<Quorum>> {
        self.retrying(async |client| {
            let response = match client.call(Target::Any, &quorum::request(), 2).await {
                Err(Error::Connection { cause: ClientError::Unsupported(_), .. }) => {
                    return Ok(None);
                }
                response => response?,
            };
            check(response.error_code, response.error_message.as_ref(), "the quorum")?;
            let partition = response.topics.first().and_then(|topic| topic.partitions.first());
            let Some(partition) = partition else {
                let reason = "the answer about the quorum is empty";
                return Err(ErrorCode::UnknownServerError.because(reason).into());
            };
            check(partition.error_code, partition.error_message.as_ref(), "the quorum")?;
            Ok(Some(Quorum::from_response(partition, &response.nodes)))
        })
        .await
    }
}
