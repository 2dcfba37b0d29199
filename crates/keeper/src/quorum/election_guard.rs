//! Keeps a copied or restored data directory from electing a leader that lacks committed entries.
//!
//! Such a voter may have lost entries that it acknowledged, so its own log proves nothing. Until it
//! has caught up, it supports only a candidate whose log is as recent as those of the other voters.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::raft::{AppendEntriesRequest, VoteRequest, VoteResponse};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::Quorum;
use super::messages::Request;
use crate::KeeperError;
use crate::raft::{LogId, RaftId, Types, Vote, on_disk};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

enum Requirement {
    /// Too few voters have responded, so no candidate is supported.
    Unknown,
    MinimumLastLogId(Option<LogId>),
}

pub struct ElectionGuard(Mutex<Requirement>);

impl ElectionGuard {
    pub fn new(is_copy: bool) -> ElectionGuard {
        ElectionGuard(Mutex::new(if is_copy {
            Requirement::Unknown
        } else {
            Requirement::MinimumLastLogId(None)
        }))
    }

    /// Applies to this server's own candidacy too.
    pub fn allows(&self, request: &VoteRequest<Types>) -> bool {
        matches!(*self.0.lock(), Requirement::MinimumLastLogId(minimum) if request.last_log_id >= minimum)
    }
}

/// Whether a follower that accepts `request` holds every committed entry.
pub fn covers_committed_entries(request: &AppendEntriesRequest<Types>) -> bool {
    let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
    let is_of_this_term = |committed: LogId| committed.leader_id == request.vote.leader_id;
    request.leader_commit.is_some_and(is_of_this_term) && last >= request.leader_commit
}

impl Quorum {
    /// Polls the other voters while the directory is an unverified copy.
    pub(super) async fn guard_elections(&self) -> Result<Infallible, KeeperError> {
        let warning_time = Instant::now() + 4 * self.timeout();
        // The only voter has no peer to lose entries to; `close_copied_sessions` accepts its copy.
        while self.storage.log.is_copy() && !self.identity.card().is_only_voter {
            match self.poll_last_log_ids().await {
                Some(latest) if self.storage.log.state().last_log_id >= latest => {
                    self.accept_copy().await?
                }
                Some(latest) => {
                    *self.identity.election_guard.0.lock() = Requirement::MinimumLastLogId(latest)
                }
                None if Instant::now() > warning_time => {
                    let warning = format!(
                        "The keeper's files were copied or restored and may lack acknowledged \
                         writes, so it does not vote until it reaches a leader or the other voters. \
                         Start them; or, if these files are the latest, remove {:?} and restart",
                        self.storage.log.manifest_path()
                    );
                    self.identity.warn_once(-2, warning);
                }
                None => {}
            }
            sleep(POLL_INTERVAL).await;
        }
        *self.identity.election_guard.0.lock() = Requirement::MinimumLastLogId(None);
        std::future::pending().await
    }

    pub(super) async fn accept_copy(&self) -> Result<(), KeeperError> {
        on_disk(&self.storage, |storage| {
            storage.log.accept_copy();
            Ok(())
        })
        .await
    }

    /// The greatest last log id of the other voters, if every majority that includes this server
    /// has another member that responded.
    async fn poll_last_log_ids(&self) -> Option<Option<LogId>> {
        let membership = self.identity.membership.lock().clone();
        let mut latest = None;
        for voters in membership.get_joint_config() {
            let peers = voters.iter().filter(|id| **id != self.id());
            let responses = join_all(peers.map(|id| self.request_last_log_id(*id))).await;
            let failure_count = responses.iter().filter(|response| response.is_err()).count();
            if failure_count > 0 && failure_count >= voters.len() / 2 {
                return None;
            }
            latest = responses.into_iter().flatten().fold(latest, Option::max);
        }
        Some(latest)
    }

    /// A pre-vote changes nothing on the voter, and its response holds the voter's last log id.
    async fn request_last_log_id(&self, voter: RaftId) -> io::Result<Option<LogId>> {
        let request = Request::PreVote { request: VoteRequest::new(Vote::new(0, self.id()), None) };
        let call = async { self.identity.dial(voter, None).await?.call(&request).await };
        let response: VoteResponse<Types> = timeout(self.timeout(), call).await??;
        Ok(response.last_log_id)
    }

    /// The response to a request that `ElectionGuard` does not allow.
    pub(super) fn reject_vote(&self) -> VoteResponse<Types> {
        VoteResponse::new(self.metrics().vote, self.storage.log.state().last_log_id, false)
    }
}
