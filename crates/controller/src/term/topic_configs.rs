//! The topic configs that the controller's decisions depend on.

use std::collections::{BTreeMap, BTreeSet};

use zooka_types::TopicName;
use zooka_znodes::{Config, paths};

use super::Term;
use crate::port::Flow;
use crate::tree::{Read, Watching};

/// A value that cannot be read is replaced by the one that protects data most.
#[derive(Clone, Copy)]
pub(super) struct TopicConfig {
    pub unclean_election: bool,
    pub min_isr: usize,
}

pub(super) type TopicConfigs = BTreeMap<TopicName, TopicConfig>;

impl Term<'_> {
    /// Returns an entry for each of `topics`, and watches their config znodes from then on.
    pub(super) async fn read_topic_configs(
        &mut self,
        topics: BTreeSet<TopicName>,
    ) -> Flow<TopicConfigs> {
        let znodes = topics.iter().map(paths::topic_config).collect();
        let reads = self.port.read_all::<Config>(znodes, Watching::EvenIfMissing).await?;
        let settings = &self.port.settings;
        let default =
            TopicConfig { unclean_election: settings.unclean_election, min_isr: settings.min_isr };
        let parse = |read| match read {
            Read::Found(Config(values), _) => {
                let get_value = |name: &str| values.get(name).map(|value| value.trim());
                TopicConfig {
                    unclean_election: get_value("unclean.leader.election.enable")
                        .map_or(default.unclean_election, |it| it.eq_ignore_ascii_case("true")),
                    min_isr: get_value("min.insync.replicas")
                        .map_or(default.min_isr, |it| it.parse().unwrap_or(usize::MAX)),
                }
            }
            Read::Missing => default,
            Read::Unreadable(_) => TopicConfig { unclean_election: false, min_isr: usize::MAX },
        };
        Ok(topics.into_iter().zip(reads.into_iter().map(parse)).collect())
    }
}
