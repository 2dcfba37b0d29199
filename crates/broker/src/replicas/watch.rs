//! How a fetch learns which of its partitions have changed, so that it never reads the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// One fetch session's news. Its partitions are known by their slots.
#[derive(Default)]
pub(crate) struct Interest {
    changed: Mutex<BTreeSet<u32>>,
    wake: Notify,
}

impl Interest {
    pub fn take_changed(&self) -> BTreeSet<u32> {
        std::mem::take(&mut self.changed.lock())
    }

    /// Returns once a partition may have something to read.
    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

#[derive(Clone)]
pub(crate) struct Watcher {
    pub interest: Arc<Interest>,
    pub slot: u32,
    /// A follower reads up to the log end, and a consumer up to the high watermark.
    pub is_follower: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Change {
    pub role: bool,
    pub log_end: bool,
    pub committed: bool,
    pub log_start: bool,
}

impl Watcher {
    pub(super) fn is(&self, other: &Watcher) -> bool {
        Arc::ptr_eq(&self.interest, &other.interest) && self.slot == other.slot
    }

    pub(super) fn tell(&self, change: Change) {
        let wakes = change.role || if self.is_follower { change.log_end } else { change.committed };
        // The other offsets go with the next answer, and are not worth one of their own.
        if wakes || change.committed || change.log_start {
            self.interest.changed.lock().insert(self.slot);
        }
        if wakes {
            self.interest.wake.notify_one();
        }
    }
}
