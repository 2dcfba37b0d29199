use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use zooka_types::HostPort;

use super::connection::{Connection, connect};
use super::messages::{Changed, Request};
use crate::{Member, MemberChange, PeerCredentials, QuorumError, QuorumStatus};

const STATUS_PATIENCE: Duration = Duration::from_secs(10);

/// A quorum, for a program that is none of its members.
#[derive(Debug, Clone)]
pub struct RemoteQuorum {
    addresses: Vec<HostPort>,
    credentials: PeerCredentials,
}

impl RemoteQuorum {
    /// The addresses are those that members have for each other. One that answers is enough.
    pub fn new(addresses: Vec<HostPort>, credentials: PeerCredentials) -> RemoteQuorum {
        RemoteQuorum { addresses, credentials }
    }

    pub async fn status(&self) -> Result<QuorumStatus, QuorumError> {
        Ok(self.find().await?.1)
    }

    /// Returns the new members. It lasts as long as they take to copy the data.
    pub async fn change_members(&self, change: MemberChange) -> Result<Vec<Member>, QuorumError> {
        let (mut connection, _) = self.find().await?;
        let answer = connection.call(&Request::Change { change }).await;
        let changed: Result<Changed, QuorumError> =
            answer.map_err(|error| QuorumError::Unreachable(error.to_string()))?;
        Ok(changed?.members)
    }

    /// The first member that knows a leader, or else any.
    async fn find(&self) -> Result<(Connection, QuorumStatus), QuorumError> {
        let mut answers = FuturesUnordered::new();
        for address in &self.addresses {
            answers.push(ask(address.clone(), self.credentials.clone()));
        }
        let (mut leaderless, mut failures) = (None, Vec::new());
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(found) if found.1.leader.is_some() => return Ok(found),
                Ok(found) => leaderless = Some(found),
                Err(failure) => failures.push(failure),
            }
        }
        leaderless.ok_or_else(|| QuorumError::Unreachable(failures.join("; ")))
    }
}

async fn ask(
    address: HostPort,
    credentials: PeerCredentials,
) -> Result<(Connection, QuorumStatus), String> {
    let ask = async {
        let (mut connection, _) = connect(&address, &credentials, None).await?;
        let status = timeout(STATUS_PATIENCE, connection.call(&Request::Status {})).await??;
        Ok((connection, status))
    };
    ask.await.map_err(|error: std::io::Error| format!("{address}: {error}"))
}
