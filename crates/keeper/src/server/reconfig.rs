//! ZooKeeper's `reconfig`. The request takes its turn among its connection's, which then waits
//! for the quorum to change.

use zooka_config::properties::items;

use super::Shared;
use crate::codec::Reader;
use crate::machine::{Caller, ZkError};
use crate::{Member, MemberChange, QuorumError, server_lines};

pub async fn carry_out(shared: &Shared, caller: &Caller, body: &[u8]) -> Result<(), ZkError> {
    let input = &mut Reader(body);
    let mut list = || {
        let text = input.nullable()?.map(str::from_utf8).transpose();
        text.map_err(|_| ZkError::Marshalling)
    };
    let (joining, leaving, members) = (list()?, list()?, list()?);
    let version = Some(input.i64()?).filter(|version| *version != -1);
    let only_if = {
        let hub = shared.hub.lock();
        hub.machine.check_reconfig(caller, version)?;
        version.map(|_| hub.members.clone())
    };
    let ids = |list| items(list).map(|id| id.parse().map_err(|_| ZkError::BadArguments)).collect();
    let change = MemberChange {
        add: servers(members.or(joining).unwrap_or_default())?,
        remove: leaving.filter(|_| members.is_none()).map_or(Ok(Vec::new()), ids)?,
        replace: members.is_some(),
        only_if,
    };
    let changed = async { shared.quorum()?.change(change).await }.await;
    changed.map(drop).map_err(|error| {
        tracing::warn!("Session {} cannot change the ensemble: {error}", caller.session);
        match error {
            QuorumError::Changed => ZkError::BadVersion,
            QuorumError::InProgress => ZkError::ReconfigInProgress,
            QuorumError::NoQuorumAfterChange => ZkError::NewConfigNoQuorum,
            QuorumError::Invalid(_) => ZkError::BadArguments,
            // The change may yet be made.
            QuorumError::NoLeader | QuorumError::Unreachable(_) => ZkError::ConnectionLoss,
        }
    })
}

/// ZooKeeper's shell sends a file as it is shown: in lines, and with a version.
fn servers(list: &str) -> Result<Vec<Member>, ZkError> {
    let lines = list.lines().flat_map(items).filter(|line| !line.starts_with("version="));
    let server = |line: &str| {
        line.split_once('=').and_then(|(key, value)| server_lines::parse(key, value).ok())
    };
    lines.map(server).collect::<Option<_>>().ok_or(ZkError::BadArguments)
}
