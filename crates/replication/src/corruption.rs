//! Keeps one replica's missing or corrupt records from removing another replica's valid ones.

use zooka_types::{LeaderEpoch, Offset, Timestamp};

use crate::{Failure, Replica};

impl Replica {
    /// The log end offset and last leader epoch by which the controller ranks this replica when no
    /// ISR member is known to be complete.
    ///
    /// A log with lost records ranks just below its high watermark: behind an intact log that holds
    /// every committed record, and ahead of one that had fallen behind.
    pub fn get_election_log_end(&self) -> (Offset, Option<LeaderEpoch>) {
        let end = match self.refetch_from {
            Some(lost) => lost.max(self.high_watermark + -1),
            None => self.log.end_offset(),
        };
        (end, (end > self.log.start_offset()).then(|| self.log.epoch_at(end + -1)).flatten())
    }

    /// Gives up fetching the lost records: the controller elects such a replica only when no
    /// intact one can lead.
    pub(crate) fn lead_without_lost_records(&mut self) -> Result<(), Failure> {
        let Some(lost) = self.refetch_from else { return Ok(()) };
        tracing::error!(
            "{} leads without the records that it lost at offset {lost}, since no intact replica \
             can lead; the records around them are served",
            self.log.partition()
        );
        // A coordinator must not load its state from a log with lost records.
        if !self.log.partition().topic.is_internal() {
            self.log.accept_loss()?;
        }
        self.refetch_from = None;
        Ok(())
    }

    /// Preserves the records from `offset` on before a truncation, if any may be committed.
    pub(crate) fn quarantine_committed_records(
        &mut self,
        offset: Offset,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let may_be_committed = offset < self.high_watermark.max(self.recovered_end);
        // An unfinished copy holds only what a leader has just sent.
        if !may_be_committed || self.full_copy.is_some() {
            return Ok(());
        }
        let paths = self.log.quarantine_from(offset, now)?;
        if let Some(first_path) = paths.first() {
            tracing::warn!(
                "{} truncates records that may be committed, from offset {offset} to {}; they are \
                 kept in {} quarantine file(s), starting with {}",
                self.log.partition(),
                self.log.end_offset(),
                paths.len(),
                first_path.display()
            );
        }
        Ok(())
    }
}
