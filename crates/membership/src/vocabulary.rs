//! What goes into the state machine, and what comes out.

use zooka_types::{
    BrokerEpoch, BrokerId, BrokerInfo, HostPort, ListenerName, SessionId, Time, Timestamp, Uuid,
};
use zooka_znodes::{DoubtReason, Outcome, Request, SessionEvent, WatchEvent, ZkError};

use crate::Heritage;

#[derive(Debug, Clone)]
pub struct Settings {
    pub broker: BrokerInfo,
    /// Where brokers reach each other.
    pub listener: ListenerName,
    /// Random for each start.
    pub process: Uuid,
    pub heritage: Heritage,
    pub doubt: Option<DoubtReason>,
    /// The wall clock at `Time(0)`, for the timestamp in a registration.
    pub origin: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Session(SessionEvent),
    Reply(u64, Outcome),
    Watch(WatchEvent),
    /// The `Effect::Remember` with this tag is done.
    Remembered(u64),
    Probed(u64, Answer),
    /// The other side closed or reset the connection that this probe had left open.
    Closed(u64),
    Tick,
    /// The broker is stopping. It keeps its lease, but will not register again or evict.
    Leave,
}

/// Who listens at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Process(Uuid),
    /// A server that is no zooka broker.
    Stranger,
    Refused,
    /// A timeout, or any other failure that proves nothing.
    Silent,
}

impl Answer {
    pub(crate) fn rules_out(self, process: Uuid) -> bool {
        self != Answer::Silent && self != Answer::Process(process)
    }
}

/// To be carried out in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Within `session` only.
    Zk {
        session: SessionId,
        tag: u64,
        request: Request,
    },
    /// Sync these sessions to the log directories with `Memory::claim`.
    Remember {
        tag: u64,
        sessions: Vec<SessionId>,
    },
    /// ZooKeeper holds the doubt now, so the log directories need not.
    ForgetDoubt,
    /// Connect and ask who listens. If a process answers, keep the connection until `HangUp`.
    Probe {
        tag: u64,
        address: HostPort,
    },
    HangUp(u64),
    /// The lease holds before this time.
    Lease(Time),
    Status(Status),
    /// A line for the operator.
    Report(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Joining,
    Registered {
        epoch: BrokerEpoch,
        session: SessionId,
    },
    /// The registration is gone or may be. `Registered` follows, at the same epoch or a later one.
    Lapsed,
    /// The broker must stop.
    Fatal(Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "broker id {id} belongs to another broker ({holder}), which has kept it for a whole \
         session timeout; stop that broker, or give this one its own broker.id and log.dirs"
    )]
    DuplicateId { id: BrokerId, holder: String },
    #[error(
        "the log directory is a copy of that of broker {id}, which is running at {address}; \
         stop that broker, or give this one its own broker.id and empty log.dirs"
    )]
    CopiedDirectory { id: BrokerId, address: HostPort },
    #[error("ZooKeeper does not let broker {id} register: {error}")]
    Forbidden { id: BrokerId, error: ZkError },
}
