//! Writes the `.cleaned` files of one segment.

use zooka_records::BatchHeader;
use zooka_types::{Offset, Timestamp};

use crate::disk::Open;
use crate::error::{At, Result, StorageError};
use crate::index::Aborted;
use crate::names::{FileName, Kind, Stage};
use crate::place::Place;
use crate::segment::{MAX_SPAN, Segment};

const WRITE_BYTES: usize = 256 << 10;

pub struct Output {
    place: Place,
    segment: Segment,
    index_interval: u32,
    /// The end of the segment, not yet in its file.
    unwritten: Vec<u8>,
}

impl Output {
    pub fn create(place: &Place, base: Offset, index_interval: u32) -> Result<Output> {
        let place = Place { stage: Stage::Cleaned, ..place.clone() };
        let segment = Segment::create(&place, base)?;
        Ok(Output { place, segment, index_interval, unwritten: Vec::new() })
    }

    pub fn push(&mut self, header: &BatchHeader, bytes: &[u8]) -> Result<()> {
        if self.segment.size as usize + bytes.len() > MAX_SPAN as usize {
            let (path, reason) =
                (self.place.path(self.segment.base, Kind::Log), "it would outgrow 2 GiB");
            return Err(StorageError::new(&path, std::io::ErrorKind::InvalidData, reason));
        }
        self.segment.extend(header, self.index_interval);
        self.unwritten.extend_from_slice(bytes);
        if self.unwritten.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        let position = u64::from(self.segment.size) - self.unwritten.len() as u64;
        self.segment.handle(&self.place)?.write_at(position, &self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }

    /// Syncs the files, and gives the segment that they will be once they are renamed.
    pub fn finish(mut self, aborts: Vec<Aborted>, last_written: Timestamp) -> Result<Segment> {
        self.write()?;
        aborts.into_iter().for_each(|aborted| self.segment.aborts.push(aborted));
        self.segment.index_newest();
        self.segment.flush_indexes(&self.place)?;
        let Segment { base, size, .. } = self.segment;
        let segment = Segment::found(base, size, |kind| self.segment.kinds().contains(&kind));
        for kind in segment.kinds() {
            let path = self.place.path(base, *kind);
            let file = self.place.disk().open(&path, Open::Existing).at(&path)?;
            if *kind == Kind::Log {
                // Retention goes by it where records have no time.
                file.set_modified(last_written).at(&path)?;
            }
            file.sync().at(&path)?;
        }
        Ok(segment)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.segment.close_files(&self.place);
    }
}

/// No swap may begin while one is left: at a start it would have the swap thrown away.
pub fn remove_cleaned_files(place: &Place) -> Result<()> {
    let entries = place.disk().list(&place.dir).if_found(&place.dir)?.unwrap_or_default();
    let names = entries.iter().filter_map(|entry| FileName::parse(&entry.name));
    if names.clone().any(|name| name.stage == Stage::Swap) {
        // They tell the next start what to do about the swap that failed.
        return Ok(());
    }
    let mut cleaned = names.filter(|name| name.stage == Stage::Cleaned);
    cleaned.try_for_each(|name| place.disk().remove_if_found(&place.path_of(name)))
}
