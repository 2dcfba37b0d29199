//! The control batch that ends a transaction.

use zooka_types::{ProducerEpoch, ProducerId, Timestamp};

use crate::{Batch, BatchBuilder, BatchError, Compression, Producer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker {
    /// Otherwise an abort.
    pub commit: bool,
    pub coordinator_epoch: i32,
}

pub fn marker_batch(
    id: ProducerId,
    epoch: ProducerEpoch,
    marker: Marker,
    at: Timestamp,
) -> Vec<u8> {
    let producer = Producer { id, epoch, base_sequence: -1 };
    let mut builder =
        BatchBuilder::new(Compression::None).producer(producer).transactional().control();
    // Key and value each begin with their version, 0.
    let key = [0, 0, 0, u8::from(marker.commit)];
    let value = [&[0, 0][..], &marker.coordinator_epoch.to_be_bytes()].concat();
    builder.push(at, Some(&key), Some(&value));
    builder.finish()
}

impl Batch<'_> {
    /// `None` for data, for other kinds of control record, and for a marker that compaction emptied.
    pub fn marker(&self) -> Result<Option<Marker>, BatchError> {
        if !self.header.is_control() {
            return Ok(None);
        }
        let mut scratch = Vec::new();
        let Some(record) = self.records(&mut scratch)?.next().transpose()? else { return Ok(None) };
        let commit = match record.key {
            Some([_, _, 0, kind @ (0 | 1), ..]) => *kind == 1,
            Some([_, _, _, _, ..]) => return Ok(None),
            _ => return Err(BatchError::Marker),
        };
        let epoch = record.value.and_then(|value| value.get(2..)?.first_chunk());
        let coordinator_epoch = i32::from_be_bytes(*epoch.ok_or(BatchError::Marker)?);
        Ok(Some(Marker { commit, coordinator_epoch }))
    }
}
