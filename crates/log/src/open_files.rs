//! A bounded set of open files. It owns them, and their users hold weak references, so that using
//! a file that is open takes no lock.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::disk::{Disk, File, Open};
use crate::error::{At, Result};

pub struct OpenFiles {
    limit: usize,
    ring: Mutex<Ring>,
}

#[derive(Default)]
struct Ring {
    slots: Vec<Option<Arc<Handle>>>,
    free: Vec<usize>,
    hand: usize,
}

pub(crate) struct Handle {
    pub file: Box<dyn File>,
    pub path: PathBuf,
    slot: usize,
    /// Since the ring's hand, or the search for idle files, last passed.
    used: AtomicBool,
    /// How often bytes that a reader may have been promised were cut off.
    pub cuts: AtomicU64,
}

impl OpenFiles {
    /// A file that a fetch or a sync still uses stays open beyond the limit until that ends.
    pub fn new(max_descriptors: usize) -> Arc<OpenFiles> {
        Arc::new(OpenFiles { limit: max_descriptors.max(1), ring: Mutex::default() })
    }

    pub fn count(&self) -> usize {
        let ring = self.ring.lock();
        ring.slots.len() - ring.free.len()
    }

    /// Closes the files that have not been used since the last call.
    pub fn close_idle(&self) {
        let mut ring = self.ring.lock();
        let slots = 0..ring.slots.len();
        let idle: Vec<_> = slots.filter_map(|slot| ring.take_if(slot, Handle::was_idle)).collect();
        // Closing can be slow, so it happens without the lock.
        drop(ring);
        drop(idle);
    }

    fn insert(&self, file: Box<dyn File>, path: PathBuf) -> Arc<Handle> {
        let mut ring = self.ring.lock();
        let (mut evicted, mut passed) = (None, 0);
        let slot = loop {
            if let Some(slot) = ring.free.pop() {
                break slot;
            }
            if ring.slots.len() < self.limit {
                ring.slots.push(None);
                break ring.slots.len() - 1;
            }
            ring.hand = (ring.hand + 1) % self.limit;
            let hand = ring.hand;
            evicted = ring.take_if(hand, |handle| handle.was_idle() || passed > self.limit);
            passed += 1;
        };
        let handle = Arc::new(Handle { file, path, slot, used: true.into(), cuts: 0.into() });
        ring.slots[slot] = Some(handle.clone());
        drop(ring);
        drop(evicted);
        handle
    }
}

impl Ring {
    fn take_if(&mut self, slot: usize, test: impl FnOnce(&Handle) -> bool) -> Option<Arc<Handle>> {
        let handle = self.slots[slot].take_if(|handle| test(handle))?;
        self.free.push(slot);
        Some(handle)
    }
}

impl Handle {
    fn was_idle(&self) -> bool {
        !self.used.swap(false, Ordering::Relaxed)
    }

    pub fn read_at(self: &Arc<Self>, position: u64, buffer: &mut [u8]) -> Result<()> {
        crate::page_cache::read_at(self, position, buffer)
    }

    pub fn write_at(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(position, bytes).at(&self.path)
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        self.file.truncate(size).at(&self.path)
    }
}

/// A file that is opened again whenever it is needed.
#[derive(Default)]
pub(crate) struct LazyFile(Weak<Handle>);

impl LazyFile {
    #[inline]
    pub fn if_open(&self) -> Option<Arc<Handle>> {
        let handle = self.0.upgrade()?;
        handle.used.store(true, Ordering::Relaxed);
        Some(handle)
    }

    pub fn open(
        &mut self,
        disk: &dyn Disk,
        files: &OpenFiles,
        path: PathBuf,
        how: Open,
    ) -> Result<Arc<Handle>> {
        let file = disk.open(&path, how).or_else(|error| {
            if !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                return Err(error);
            }
            // The first call marks the files that the second closes.
            files.close_idle();
            files.close_idle();
            disk.open(&path, how)
        });
        let handle = files.insert(file.at(&path)?, path);
        self.0 = Arc::downgrade(&handle);
        Ok(handle)
    }

    /// A reader may still hold the file open; then it is found again, so that it hears of cuts.
    pub fn close(&self, files: &OpenFiles) {
        if let Some(handle) = self.0.upgrade() {
            files.ring.lock().take_if(handle.slot, |held| std::ptr::eq(held, &*handle));
        }
    }
}
