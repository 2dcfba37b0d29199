//! The offset at which each leader epoch begins.

use zooka_types::{LeaderEpoch, Offset};

use crate::error::{At, Result};
use crate::place::Place;
use crate::{checkpoint, names};

#[derive(Default)]
pub struct Epochs {
    /// Both parts rise strictly.
    starts: Vec<(LeaderEpoch, Offset)>,
    /// The file can wait, since recovery reads the epochs of unsaved batches from the batches.
    unsaved: bool,
}

impl Epochs {
    /// A file that is missing or damaged gives no epochs.
    pub fn load(place: &Place) -> Result<Epochs> {
        let bytes = place.disk().read(&place.dir.join(names::EPOCHS))?.unwrap_or_default();
        let entries = checkpoint::parse(&bytes, |fields| {
            let [epoch, offset] = fields else { return None };
            Some((LeaderEpoch(epoch.parse().ok()?), Offset(offset.parse().ok()?)))
        });
        let mut epochs = Epochs::default();
        // A file that was torn inside its last number would still parse.
        let whole = entries.ok().filter(|_| bytes.ends_with(b"\n"));
        let is_ascending = |entries: &Vec<(LeaderEpoch, Offset)>| {
            entries.is_sorted_by(|earlier, later| earlier.0 < later.0 && earlier.1 <= later.1)
        };
        let whole = whole.filter(is_ascending);
        whole.iter().flatten().for_each(|&(epoch, start)| epochs.begin(epoch, start));
        epochs.unsaved = whole.is_none() && !bytes.is_empty();
        Ok(epochs)
    }

    pub fn save(&mut self, place: &Place) -> Result<()> {
        if self.unsaved {
            place.shared.replace_small_file(&place.dir.join(names::EPOCHS), &self.text())?;
            self.unsaved = false;
        }
        Ok(())
    }

    pub fn write_copy(&self, into: &Place) -> Result<()> {
        let path = into.dir.join(names::EPOCHS);
        into.disk().write(&path, &self.text())?.sync().at(&path)
    }

    fn text(&self) -> Vec<u8> {
        checkpoint::render(self.starts.iter().map(|(epoch, start)| format!("{epoch} {start}")))
    }

    #[inline]
    pub fn begin(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.starts.last().is_some_and(|last| last.0 == epoch && last.1 <= start) {
            return;
        }
        while self.starts.pop_if(|last| last.0 > epoch || last.1 >= start).is_some() {}
        // A leader that wrote nothing in its own epoch can then fetch more of the previous one.
        if self.latest() != Some(epoch) {
            self.starts.push((epoch, start));
        }
        self.unsaved = true;
    }

    pub fn prepend(&mut self, earlier: Epochs) {
        if !earlier.starts.is_empty() {
            let later = std::mem::replace(self, earlier).starts;
            later.into_iter().for_each(|(epoch, start)| self.begin(epoch, start));
        }
    }

    pub fn first_offset(&self) -> Option<Offset> {
        self.starts.first().map(|first| first.1)
    }

    pub fn get_last_entry(&self) -> Option<(LeaderEpoch, Offset)> {
        self.starts.last().copied()
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|last| last.0)
    }

    /// Kafka's answer to OffsetForLeaderEpoch: the last epoch no later than this one, and its end.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if self.latest() == Some(epoch) {
            return Some((epoch, log_end));
        }
        let (earlier, later) =
            self.starts.split_at(self.starts.partition_point(|start| start.0 <= epoch));
        Some((earlier.last().map_or(epoch, |start| start.0), later.first()?.1))
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.starts.partition_point(|start| start.1 <= offset);
        self.starts[..begun].last().map(|start| start.0)
    }

    pub fn forget_from(&mut self, end: Offset) {
        while self.starts.pop_if(|last| last.1 >= end).is_some() {
            self.unsaved = true;
        }
    }

    pub fn forget_below(&mut self, log_start: Offset) {
        if self.starts.first().is_some_and(|first| first.1 < log_start) {
            let begun = self.starts.partition_point(|start| start.1 <= log_start);
            self.starts.drain(..begun - 1);
            self.starts[0].1 = log_start;
            self.unsaved = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_that_resumes_after_an_empty_one_keeps_its_start_offset() {
        let mut epochs = Epochs::default();
        for (epoch, start) in [(0, 0), (1, 5), (2, 7), (1, 7)] {
            epochs.begin(LeaderEpoch(epoch), Offset(start));
        }
        assert_eq!(epochs.starts, [(LeaderEpoch(0), Offset(0)), (LeaderEpoch(1), Offset(5))]);
    }
}
