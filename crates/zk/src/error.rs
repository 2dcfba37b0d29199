use std::time::Duration;

use zooka_types::{ApiError, ErrorCode, TopicName};
use zooka_znodes::{ParseError, ZkError};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "ZooKeeper at {hosts} did not answer within {waited:?} ({cause}); \
         start it, or correct zookeeper.connect (without it, a broker runs its own)"
    )]
    Unreachable { hosts: String, waited: Duration, cause: String },
    #[error("the login to ZooKeeper failed: {0}")]
    Login(String),
    #[error("the request to ZooKeeper for {path:?} failed: {error}")]
    Failed { path: String, error: ZkError },
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error("Topic '{0}' already exists.")]
    TopicExists(TopicName),
    #[error("Topic '{0}' does not exist.")]
    UnknownTopic(TopicName),
    #[error("the partitions of topic '{0}' have changed meanwhile; describe it and ask again")]
    PartitionsChanged(TopicName),
}

impl Error {
    pub fn zk(&self) -> Option<ZkError> {
        match self {
            Error::Failed { error, .. } => Some(*error),
            _ => None,
        }
    }

    /// Someone else wrote between our read and our write, which is then to be worked out again.
    pub fn is_conflict(&self) -> bool {
        use ZkError::{BadVersion, NoNode, NodeExists, NotEmpty};
        matches!(self.zk(), Some(BadVersion | NoNode | NodeExists | NotEmpty))
    }

    /// The znode's ACL does not allow the request.
    pub fn is_permission_denied(&self) -> bool {
        self.zk() == Some(ZkError::NoAuth)
    }

    /// A write that failed so may or may not have been applied.
    pub(crate) fn is_interruption(&self) -> bool {
        matches!(self.zk(), Some(ZkError::ConnectionLoss | ZkError::SessionExpired))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> ApiError {
        let code = match &error {
            Error::TopicExists(_) => ErrorCode::TopicAlreadyExists,
            Error::UnknownTopic(_) => ErrorCode::UnknownTopicOrPartition,
            Error::PartitionsChanged(_) => ErrorCode::InvalidPartitions,
            Error::Parse(error) if error.path.starts_with("/config/") => ErrorCode::InvalidConfig,
            Error::Failed { error: ZkError::TooLarge, .. } => ErrorCode::InvalidRequest,
            _ if error.is_interruption() => ErrorCode::RequestTimedOut,
            _ => ErrorCode::UnknownServerError,
        };
        code.because(error)
    }
}
