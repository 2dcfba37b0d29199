//! What members say to each other. A reader ignores bytes behind the fields that it knows, so a
//! field can be added at the end of a message; any other change needs a new version.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, TransferLeaderRequest, VoteRequest,
    VoteResponse,
};
use zooka_types::SessionId;

use crate::codec::{Decoded, Malformed, Reader};
use crate::raft::{Entry, LeaderId, RaftId, Types, Vote};
use crate::storage::{Stored, stored_enum, stored_struct};
use crate::{Member, MemberChange, MemberStatus, QuorumError, QuorumStatus, ServerId};

pub const VERSION: u32 = 1;

pub struct Greeting {
    version: u32,
    pub card: Option<Card>,
}

impl From<Option<Card>> for Greeting {
    fn from(card: Option<Card>) -> Greeting {
        Greeting { version: VERSION, card }
    }
}

/// How a keeper introduces itself.
#[derive(Debug, Clone)]
pub struct Card {
    pub server: ServerId,
    pub raft_id: RaftId,
    /// `None` while it holds no data.
    pub cluster: Option<u64>,
    pub is_only_voter: bool,
    /// The members that its settings name.
    pub configured: Vec<Member>,
}

pub enum Request {
    Append {
        request: AppendEntriesRequest<Types>,
    },
    Vote {
        request: VoteRequest<Types>,
    },
    PreVote {
        request: VoteRequest<Types>,
    },
    Transfer {
        request: TransferLeaderRequest<Types>,
    },
    /// The file follows in pieces, and then an empty one.
    Snapshot {
        vote: Vote,
    },
    /// If the answer is true, the connection goes on with `ToLeader` and `ToFollower`.
    Follow {
        leader: LeaderId,
        run: u64,
    },
    Status {},
    Change {
        change: MemberChange,
    },
}

/// The wire format of an `AppendResult`. It omits the log ids that the leader has sent.
pub enum AppendResponse {
    Success,
    Conflict,
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for AppendResponse {
    fn from(result: AppendResult<Types>) -> AppendResponse {
        match result {
            Ok(_) => AppendResponse::Success,
            Err(AppendError::Conflict { .. }) => AppendResponse::Conflict,
            Err(AppendError::HigherVote(vote)) => AppendResponse::HigherVote(vote),
        }
    }
}

pub enum ToLeader {
    Parcel {
        bytes: Bytes,
    },
    /// The sessions that were heard from. `sent` is by the follower's clock.
    Report {
        sent: Duration,
        sessions: Vec<SessionId>,
        has_room: bool,
    },
}

pub enum ToFollower {
    /// For how long the leader has not heard from a majority, or this member has not kept up.
    Heard {
        sent: Duration,
        silence: Option<Duration>,
    },
    NoRoom {
        ticket: u64,
    },
}

/// The members after a change, and the entry that made them so.
pub struct Changed {
    pub members: Vec<Member>,
    pub index: Option<u64>,
}

stored_struct!(Greeting { version, card });
stored_struct!(Card { server, raft_id, cluster, is_only_voter, configured });
stored_struct!(Changed { members, index });
stored_struct!(MemberChange { add, remove, replace, only_if });
stored_struct!(QuorumStatus { cluster, leader, term, committed, members });
stored_struct!(MemberStatus { member, directory, joining, log_end, lag, last_contact });
stored_struct!(Entry { log_id, payload });
stored_struct!(AppendEntriesRequest<Types> { vote, prev_log_id, leader_commit, entries });
stored_struct!(VoteResponse<Types> { vote, vote_granted, last_log_id });
stored_enum!(Request {
    1 => Append { request },
    2 => Vote { request },
    3 => PreVote { request },
    4 => Transfer { request },
    5 => Snapshot { vote },
    6 => Follow { leader, run },
    7 => Status {},
    8 => Change { change },
});
stored_enum!(ToLeader { 1 => Parcel { bytes }, 2 => Report { sent, sessions, has_room }, });
stored_enum!(ToFollower { 1 => Heard { sent, silence }, 2 => NoRoom { ticket }, });
stored_enum!(AppendResponse {
    1 => Success {},
    3 => Conflict {},
    4 => HigherVote { 0: vote },
});
stored_enum!(QuorumError {
    1 => NoLeader {},
    2 => InProgress {},
    3 => NoQuorumAfterChange {},
    4 => Changed {},
    5 => Invalid { 0: reason },
    6 => Unreachable { 0: reason },
});
stored_enum!(Result<Changed, QuorumError> { 1 => Ok { 0: changed }, 2 => Err { 0: error }, });

/// The first release sends only the flag of a transfer, without the leader's vote. Its request is
/// handled as an ordinary one: the `Transfer` request has already ended each voter's lease.
impl Stored for VoteRequest<Types> {
    fn put(&self, out: &mut Vec<u8>) {
        self.vote.put(out);
        self.last_log_id.put(out);
        self.leadership_transfer_from.put(out);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        let mut request = VoteRequest::new(Stored::get(input)?, Stored::get(input)?);
        if input.bool()? && !input.0.is_empty() {
            request.leadership_transfer_from = Some(Stored::get(input)?);
        }
        Ok(request)
    }
}

impl Stored for SessionId {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_i64(self.0);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.i64().map(SessionId)
    }
}

impl Stored for TransferLeaderRequest<Types> {
    fn put(&self, out: &mut Vec<u8>) {
        self.from_leader().put(out);
        self.to_node_id().put(out);
        self.last_log_id().copied().put(out);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        Ok(Self::new(Stored::get(input)?, Stored::get(input)?, Stored::get(input)?))
    }
}

/// Raft takes it for granted that a leader's entries follow each other, and panics if they do not.
pub fn check_append(request: &AppendEntriesRequest<Types>) -> Decoded<()> {
    let mut previous = request.prev_log_id;
    for entry in &request.entries {
        let index = previous.map_or(Some(0), |previous| previous.index.checked_add(1));
        if index != Some(entry.log_id.index) || Some(entry.log_id) <= previous {
            return Err(Malformed);
        }
        previous = Some(entry.log_id);
    }
    let is_leaders = previous.is_none_or(|last| last.leader_id <= request.vote.leader_id);
    if request.vote.committed && is_leaders { Ok(()) } else { Err(Malformed) }
}

/// Reads the bytes as each kind of message, with the checks that come before Raft. Whether any
/// kind fits. For fuzzing.
pub fn check_peer_message(bytes: &[u8]) -> bool {
    fn read<T: Stored>(bytes: &[u8]) -> Decoded<T> {
        T::get(&mut Reader(bytes))
    }
    let request = read(bytes).and_then(|request| match request {
        Request::Append { request } => check_append(&request),
        _ => Ok(()),
    });
    let to_leader = read(bytes).and_then(|message| match message {
        ToLeader::Parcel { bytes } => crate::server::check_parcel(&bytes),
        ToLeader::Report { .. } => Ok(()),
    });
    let others = [
        read::<Greeting>(bytes).is_ok(),
        read::<QuorumStatus>(bytes).is_ok(),
        read::<Result<Changed, QuorumError>>(bytes).is_ok(),
    ];
    request.is_ok() || to_leader.is_ok() || others.contains(&true)
}
