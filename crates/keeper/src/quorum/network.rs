//! Raft's messages on their way out. Each of its tasks has a connection of its own, so that a
//! heartbeat never waits behind entries or a snapshot.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::connection::{Connection, decode, malformed};
use super::identity::Identity;
use super::messages::{AppendResponse, Request};
use crate::Member;
use crate::raft::{LogId, RaftId, Seat, Types, Vote};
use crate::storage::Stored;

/// One entry, and the news that the one before is committed. With more, a slow follower would
/// sync each entry by itself where it could take several at once.
const MAX_APPENDS_IN_FLIGHT: usize = 2;
/// A connection that owes this many answers to callers who gave up is taken for dead.
const MAX_ABANDONED: usize = 8;
pub const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
const INSTALL_PATIENCE: Duration = Duration::from_secs(600);
const SNAPSHOT_PIECE_BYTES: u64 = 512 << 10;

pub struct Network(pub Arc<Identity>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: RaftId, seat: &Seat) -> Peer {
        let (identity, member) = (self.0.clone(), seat.member.clone());
        Peer { identity, id, member, dialling: None, connection: None, abandoned: 0 }
    }
}

pub struct Peer {
    identity: Arc<Identity>,
    id: RaftId,
    member: Option<Member>,
    /// A task, since connecting may take longer than Raft waits for one heartbeat.
    dialling: Option<JoinHandle<io::Result<Connection>>>,
    connection: Option<Connection>,
    /// The answers to come that nobody waits for, should the present call end now.
    abandoned: usize,
}

/// The log ids before and at the end of an append that awaits its answer.
type Span = (Option<LogId>, Option<LogId>);

fn get_span(request: &AppendEntriesRequest<Types>) -> Span {
    let last = request.entries.last().map(|entry| entry.log_id);
    (request.prev_log_id, last.or(request.prev_log_id))
}

fn to_append_result(
    response: AppendResponse,
    (previous, last): Span,
) -> io::Result<AppendResult<Types>> {
    Ok(match response {
        AppendResponse::Success => Ok(last),
        AppendResponse::Conflict => {
            Err(AppendError::Conflict { log_id: previous.ok_or_else(malformed)?, hint: None })
        }
        AppendResponse::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
    })
}

impl Peer {
    async fn queue(&mut self, request: &Request) -> io::Result<()> {
        if self.connection.is_none() || self.abandoned > MAX_ABANDONED {
            self.connection = None;
            let dialling = self.dialling.get_or_insert_with(|| {
                let (identity, id, member) = (self.identity.clone(), self.id, self.member.clone());
                tokio::spawn(async move { identity.dial(id, member).await })
            });
            let dialled = dialling.await;
            (self.dialling, self.abandoned) = (None, 0);
            self.connection = Some(dialled??);
        }
        self.connection()?.queue(request);
        self.abandoned += 1;
        Ok(())
    }

    fn connection(&mut self) -> io::Result<&mut Connection> {
        self.connection.as_mut().ok_or(io::ErrorKind::NotConnected.into())
    }

    /// The first answer of the last `awaited`.
    async fn answer<T: Stored>(&mut self, awaited: usize, patience: Duration) -> io::Result<T> {
        loop {
            let frame = timeout(patience, self.connection()?.frame()).await??;
            self.abandoned -= 1;
            if self.abandoned < awaited {
                return decode(&frame);
            }
        }
    }

    async fn call<T: Stored>(&mut self, request: Request) -> Result<T, RPCError<Types>> {
        let call = async {
            self.queue(&request).await?;
            self.answer(1, ANSWER_PATIENCE).await
        };
        let answer = call.await;
        answer.map_err(|error| self.fail(&error).into())
    }

    fn check_candidacy(&self, request: &VoteRequest<Types>) -> Result<(), Unreachable<Types>> {
        if self.identity.election_guard.allows(request) {
            return Ok(());
        }
        Err(Unreachable::new(&io::Error::other("this server's log may lack committed entries")))
    }

    fn fail(&mut self, error: &io::Error) -> Unreachable<Types> {
        self.connection = None;
        if let (Some(member), io::ErrorKind::InvalidData) = (&self.member, error.kind()) {
            self.identity
                .warn_once(member.id, format!("Server {} is of no use: {error}", member.id));
        }
        Unreachable::new(error)
    }

    /// Sends appends as they come, until one is answered. `None` when all are.
    async fn next_appended(
        &mut self,
        requests: &mut Option<impl Stream<Item = AppendEntriesRequest<Types>> + Unpin>,
        in_flight: &mut VecDeque<Span>,
    ) -> io::Result<Option<AppendResult<Types>>> {
        loop {
            let awaited = in_flight.len();
            let may_send = requests.is_some() && awaited < MAX_APPENDS_IN_FLIGHT;
            let request = tokio::select! {
                biased;
                answer = self.answer(awaited, ANSWER_PATIENCE), if awaited > 0 => {
                    let span = in_flight.pop_front().unwrap_or_default();
                    return to_append_result(answer?, span).map(Some);
                }
                request = async { requests.as_mut()?.next().await }, if may_send => request,
                else => return Ok(None),
            };
            let Some(request) = request else {
                *requests = None;
                continue;
            };
            in_flight.push_back(get_span(&request));
            if awaited == 0 {
                self.queue(&Request::Append { request }).await?;
            } else {
                // A new connection would not answer the one before.
                self.connection()?.queue(&Request::Append { request });
                self.abandoned += 1;
            }
        }
    }

    async fn send_snapshot(&mut self, vote: Vote, path: PathBuf) -> io::Result<Vote> {
        // An earlier call may have ended in the middle of the file.
        self.connection = None;
        self.queue(&Request::Snapshot { vote }).await?;
        // Should a later snapshot have replaced the one that Raft means, it does as well.
        let file = Arc::new(tokio::task::spawn_blocking(|| File::open(path)).await??);
        loop {
            let file = file.clone();
            let piece = tokio::task::spawn_blocking(move || {
                let mut piece = Vec::with_capacity(SNAPSHOT_PIECE_BYTES as usize);
                file.as_ref().take(SNAPSHOT_PIECE_BYTES).read_to_end(&mut piece).map(|_| piece)
            });
            let piece = Bytes::from(piece.await??);
            timeout(ANSWER_PATIENCE, self.connection()?.send(&piece)).await??;
            if piece.is_empty() {
                return self.answer(1, INSTALL_PATIENCE).await;
            }
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = PathBuf;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let span = get_span(&request);
        let response = self.call(Request::Append { request }).await?;
        to_append_result(response, span).map_err(|error| self.fail(&error).into())
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let start = Some((self, Some(requests), VecDeque::new()));
        let answers = futures_util::stream::unfold(start, |state| async move {
            let (peer, mut requests, mut in_flight) = state?;
            match peer.next_appended(&mut requests, &mut in_flight).await {
                Ok(None) => None,
                Ok(Some(Ok(last))) => Some((Ok(Ok(last)), Some((peer, requests, in_flight)))),
                Ok(Some(refused)) => Some((Ok(refused), None)),
                Err(error) => Some((Err(peer.fail(&error).into()), None)),
            }
        });
        Box::pin(std::future::ready(Ok(answers.boxed())))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_candidacy(&request)?;
        self.call(Request::Vote { request }).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_candidacy(&request)?;
        self.call(Request::PreVote { request }).await
    }

    /// A member that does not take over is no harm: an ordinary election follows.
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call::<bool>(Request::Transfer { request }).await.map(|_| Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, PathBuf>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => sent,
            closed = cancel => return Err(closed.into()),
        };
        sent.map(SnapshotResponse::new).map_err(|error| self.fail(&error).into())
    }
}
