//! The parts of the tree that the controller reads again when they change.

use zooka_types::{TopicName, TopicPartition};
use zooka_znodes::paths;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Controller,
    /// The registrations and the doubts.
    Brokers,
    TopicList,
    Topic(TopicName),
    TopicConfig(TopicName),
    State(TopicPartition),
    Deletions,
    Reassignments,
    PreferredElection,
    IsrChanges,
    LogDirEvents,
    Features,
}

impl Subject {
    /// What a new controller starts from.
    pub const ROOTS: [Subject; 9] = [
        Subject::Controller,
        Subject::Brokers,
        Subject::TopicList,
        Subject::Deletions,
        Subject::Reassignments,
        Subject::PreferredElection,
        Subject::IsrChanges,
        Subject::LogDirEvents,
        Subject::Features,
    ];

    pub fn of(path: &str) -> Option<Subject> {
        // The rest of the path, if it is `root` or lies below it.
        let within = |root: &str| match path.strip_prefix(root)? {
            "" => Some(""),
            rest => rest.strip_prefix('/'),
        };
        if let Some(rest) = within(paths::TOPICS) {
            return Some(match rest.split('/').collect::<Vec<_>>()[..] {
                [""] => Subject::TopicList,
                [topic, "partitions", index, "state"] => {
                    Subject::State(TopicName::new(topic).ok()?.partition(index.parse().ok()?))
                }
                [topic, ..] => Subject::Topic(topic.parse().ok()?),
                [] => return None,
            });
        }
        if let Some(topic) = within(paths::TOPIC_CONFIGS) {
            return topic.parse().ok().map(Subject::TopicConfig);
        }
        let roots = [
            (paths::CONTROLLER, Subject::Controller),
            (paths::CONTROLLER_EPOCH, Subject::Controller),
            (paths::BROKER_IDS, Subject::Brokers),
            (paths::DOUBTS, Subject::Brokers),
            (paths::DELETE_TOPICS, Subject::Deletions),
            (paths::REASSIGN_PARTITIONS, Subject::Reassignments),
            (paths::PREFERRED_ELECTION, Subject::PreferredElection),
            (paths::ISR_CHANGES, Subject::IsrChanges),
            (paths::LOG_DIR_EVENTS, Subject::LogDirEvents),
            (paths::FEATURE, Subject::Features),
        ];
        roots.into_iter().find_map(|(root, subject)| within(root).map(|_| subject))
    }
}
