//! The `zooka-txnindex-checksums` file. A `.txnindex` has no checksum of its own, and a wrong or
//! missing entry would show aborted records to `read_committed` consumers.
//!
//! The file is a checkpoint with a line `SEGMENT ENTRY_COUNT CHECKSUM` for each `.txnindex`. It is
//! not synced: a stale line only causes a rebuild from the records.

use zooka_types::Offset;

use super::{Log, holding};
use crate::error::Result;
use crate::index::PrefixChecksum;
use crate::{checkpoint, names};

impl Log {
    pub(super) fn save_txn_index_checksums(&mut self) -> Result<()> {
        let mut checksums = Vec::new();
        for segment in self.segments.iter_mut().filter(|segment| segment.aborts.has_contents()) {
            let prefix = segment.aborts.compute_checksum(&self.place, segment.base, usize::MAX)?;
            checksums.push((segment.base, prefix));
        }
        if checksums != self.txn_index_checksums {
            let lines = checksums
                .iter()
                .map(|(base, it)| format!("{base} {} {}", it.entry_count, it.checksum));
            let path = self.place.dir.join(names::TXN_INDEX_CHECKSUMS);
            self.place.disk().replace(&path, &checkpoint::render(lines))?;
            self.txn_index_checksums = checksums;
        }
        Ok(())
    }

    /// Call it before another writer replaces `.txnindex` files, or when one has.
    pub(super) fn remove_txn_index_checksums(&mut self) -> Result<()> {
        self.txn_index_checksums.clear();
        self.place.disk().remove_if_found(&self.place.dir.join(names::TXN_INDEX_CHECKSUMS))
    }

    /// Returns the base offset of the first segment whose `.txnindex` has changed or is missing.
    pub(super) fn find_corrupt_txn_index(&mut self) -> Result<Option<Offset>> {
        let bytes = self.place.disk().read(&self.place.dir.join(names::TXN_INDEX_CHECKSUMS))?;
        let lines = checkpoint::parse(&bytes.unwrap_or_default(), |fields| {
            let [base, entry_count, checksum] = fields else { return None };
            let prefix = PrefixChecksum {
                entry_count: entry_count.parse().ok()?,
                checksum: checksum.parse().ok()?,
            };
            Some((Offset(base.parse().ok()?), prefix))
        });
        self.txn_index_checksums = lines.unwrap_or_default();
        for &(base, expected) in &self.txn_index_checksums {
            let index = holding(&self.segments, base);
            let segment = &mut self.segments[index];
            if segment.base == base {
                let actual =
                    segment.aborts.compute_checksum(&self.place, base, expected.entry_count)?;
                segment.close_files(&self.place);
                if actual != expected {
                    return Ok(Some(base));
                }
            }
        }
        Ok(None)
    }
}
