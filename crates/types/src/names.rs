//! Topic names, checked once and cheap to clone.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

/// A name that Kafka accepts, and so one that is safe in a file path, a znode path and a log line.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName(Arc<str>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTopicName {
    #[error("a topic name cannot be empty")]
    Empty,
    #[error("a topic name cannot be '.' or '..'")]
    Dots,
    #[error("a topic name has at most 249 characters, and this one has {0}")]
    TooLong(usize),
    #[error("the topic name {0:?} may hold only ASCII letters, digits, '.', '_' and '-'")]
    IllegalCharacter(String),
}

impl TopicName {
    pub const MAX_LENGTH: usize = 249;
    pub const CONSUMER_OFFSETS: &str = "__consumer_offsets";
    pub const TRANSACTION_STATE: &str = "__transaction_state";

    pub fn new(name: &str) -> Result<TopicName, InvalidTopicName> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        match name {
            "" => Err(InvalidTopicName::Empty),
            "." | ".." => Err(InvalidTopicName::Dots),
            _ if name.len() > Self::MAX_LENGTH => Err(InvalidTopicName::TooLong(name.len())),
            _ if !name.bytes().all(is_legal) => {
                Err(InvalidTopicName::IllegalCharacter(name.to_owned()))
            }
            _ => Ok(TopicName(name.into())),
        }
    }

    pub fn consumer_offsets() -> TopicName {
        TopicName(Self::CONSUMER_OFFSETS.into())
    }

    pub fn transaction_state() -> TopicName {
        TopicName(Self::TRANSACTION_STATE.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_internal(&self) -> bool {
        matches!(self.as_str(), Self::CONSUMER_OFFSETS | Self::TRANSACTION_STATE)
    }

    pub fn partition(&self, index: i32) -> TopicPartition {
        TopicPartition { topic: self.clone(), index }
    }
}

impl FromStr for TopicName {
    type Err = InvalidTopicName;

    fn from_str(name: &str) -> Result<TopicName, InvalidTopicName> {
        TopicName::new(name)
    }
}

impl Deref for TopicName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Written `topic-index`, which is also the name of its directory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: TopicName,
    pub index: i32,
}

impl TopicPartition {
    /// The limit of common file systems on the name of a directory.
    pub const MAX_DIRECTORY_NAME_BYTES: usize = 255;

    /// Fails if no log directory can hold this partition.
    pub fn check_directory_name(&self) -> Result<(), String> {
        let (length, limit) = (self.to_string().len(), Self::MAX_DIRECTORY_NAME_BYTES);
        if self.index < 0 || length > limit {
            return Err(format!(
                "partition {} needs a directory name of {length} bytes, with an index from 0 and \
                 at most {limit} bytes; use a lower index or a shorter topic name",
                self.index
            ));
        }
        Ok(())
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Gathers each run of one topic's partitions, as requests and records list them.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<(&'a TopicName, Vec<i32>)> {
    let mut topics: Vec<(_, Vec<_>)> = Vec::new();
    for partition in partitions {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == &partition.topic => indexes.push(partition.index),
            _ => topics.push((&partition.topic, vec![partition.index])),
        }
    }
    topics
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kafkas_rules() {
        assert!(TopicName::new("a.B_9-").is_ok());
        assert!(TopicName::new(&"x".repeat(249)).is_ok());
        assert_eq!(TopicName::new(&"x".repeat(250)), Err(InvalidTopicName::TooLong(250)));
        for illegal in ["", ".", "..", "a/b", "a b", "é", "a\n"] {
            assert!(TopicName::new(illegal).is_err(), "{illegal:?}");
        }
    }
}
