//! What can go wrong, and what is worth another try.

use zooka_types::{ApiError, ErrorCode, HostPort};
use zooka_wire::{ClientError, StrBytes};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot reach a broker at {address}: {cause}; start one, or name one with --bootstrap-server"
    )]
    Bootstrap { address: HostPort, cause: ClientError },
    #[error(
        "cannot reach the broker at {address}: {cause}; check that it runs, and that its \
         advertised.listeners can be reached from here"
    )]
    Unreachable { address: HostPort, cause: ClientError },
    #[error("the request to the broker at {address} failed: {cause}")]
    Connection { address: HostPort, cause: ClientError },
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error("cannot read {0}")]
    Unreadable(String),
}

impl Error {
    pub fn code(&self) -> Option<ErrorCode> {
        if let Error::Refused(error) = self { Some(error.code) } else { None }
    }

    /// The broker is too old for the request, or keeps it from this user.
    pub fn is_withheld(&self) -> bool {
        matches!(self, Error::Connection { cause: ClientError::Unsupported(_), .. })
            || self.code() == Some(ErrorCode::ClusterAuthorizationFailed)
    }

    pub fn may_pass(&self) -> bool {
        use ErrorCode::*;
        match self {
            Error::Bootstrap { cause, .. }
            | Error::Unreachable { cause, .. }
            | Error::Connection { cause, .. } => {
                matches!(cause, ClientError::Io(_) | ClientError::Closed | ClientError::TimedOut(_))
                    && !cause.is_about_security()
            }
            Error::Refused(error) => matches!(
                error.code,
                LeaderNotAvailable
                    | NotLeaderOrFollower
                    | RequestTimedOut
                    | BrokerNotAvailable
                    | ReplicaNotAvailable
                    | NetworkException
                    | CoordinatorLoadInProgress
                    | CoordinatorNotAvailable
                    | NotCoordinator
                    | NotEnoughReplicas
                    | NotEnoughReplicasAfterAppend
                    | NotController
                    | KafkaStorageError
                    | FencedLeaderEpoch
                    | UnknownLeaderEpoch
                    | OffsetNotAvailable
                    | UnstableOffsetCommit
            ),
            Error::Unreadable(_) => false,
        }
    }
}

/// Reads a code with the broker's words for it, or else with `subject`.
pub fn check(code: i16, message: Option<&StrBytes>, subject: impl std::fmt::Display) -> Result<()> {
    ErrorCode::check(code).map_err(|code| match message.filter(|text| !text.is_empty()) {
        Some(text) => code.because(text.as_str()).into(),
        None if code == ErrorCode::MessageTooLarge => {
            let remedy = "raise the topic's max.message.bytes, or send smaller records";
            code.because(format_args!("a batch is too large for {subject}; {remedy}")).into()
        }
        None => code.because(format_args!("the broker refused the request for {subject}")).into(),
    })
}

/// For a request sent to a partition's leader, which may not yet have heard of the partition.
pub fn check_at_leader(
    code: i16,
    message: Option<&StrBytes>,
    subject: impl std::fmt::Display,
) -> Result<()> {
    let is_unknown = code == ErrorCode::UnknownTopicOrPartition.code();
    check(if is_unknown { ErrorCode::NotLeaderOrFollower.code() } else { code }, message, subject)
}

/// What became of one of the many things that a request names.
pub fn outcome(code: i16, message: Option<&StrBytes>) -> std::result::Result<(), ApiError> {
    let message = message.filter(|text| !text.is_empty()).map(ToString::to_string);
    ErrorCode::check(code).map_err(|code| ApiError { code, message })
}
