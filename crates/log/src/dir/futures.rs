//! The `-future` directories that a start finds. What becomes of one depends on whether another
//! log directory holds the replica, so the broker decides, between `open` and `load`.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use zooka_types::TopicPartition;

use super::{LogDir, Replica};
use crate::error::{At, OpenError, Result};

#[derive(Default)]
pub(super) struct Futures {
    undecided: Vec<(TopicPartition, PathBuf)>,
    adopted: Vec<(TopicPartition, PathBuf)>,
    discarded: Vec<PathBuf>,
}

impl Futures {
    pub fn found(undecided: Vec<(TopicPartition, PathBuf)>) -> Futures {
        Futures { undecided, ..Futures::default() }
    }

    pub fn is_adopted(&self, partition: &TopicPartition) -> bool {
        self.adopted.iter().any(|(adopted, _)| adopted == partition)
    }

    pub fn settle(&self, dir: &LogDir) -> Result<()> {
        let disk = &dir.shared.disk;
        for path in &self.discarded {
            disk.remove_tree(path).at(path)?;
        }
        for (partition, path) in &self.adopted {
            disk.rename(path, &dir.place(partition).dir).at(path)?;
        }
        if self.discarded.is_empty() && self.adopted.is_empty() { Ok(()) } else { dir.sync_names() }
    }
}

impl LogDir {
    /// Offers each copy to `decide`, and changes no file until `load`.
    pub fn decide_futures(
        &mut self,
        mut decide: impl FnMut(&TopicPartition) -> Fate,
    ) -> Result<(), OpenError> {
        let Some(survey) = self.survey.get_mut() else { return Ok(()) };
        for (partition, path) in std::mem::take(&mut survey.futures.undecided) {
            match decide(&partition) {
                Fate::Discard => survey.futures.discarded.push(path),
                Fate::Adopt => {
                    let replica = Replica::survey(&*self.shared.disk, &path, partition.clone())?;
                    replica.vet(&*self.shared.disk, &path)?;
                    survey.replicas.push(replica);
                    self.shared.open_logs.fetch_add(1, Ordering::SeqCst);
                    self.replicas.push(partition.clone());
                    survey.futures.adopted.push((partition, path));
                }
                Fate::Leave => {}
            }
        }
        self.replicas.sort_unstable();
        Ok(())
    }
}

/// Of the copy that a move between log directories left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Discard,
    /// It becomes the replica.
    Adopt,
    Leave,
}
