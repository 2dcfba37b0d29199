//! Groups and transactional ids stay in memory, and each has limits of its own. This bounds their
//! sum: they stop growing before the process runs out.

use std::time::Duration;

use parking_lot::Mutex;
use zooka_types::Time;

/// How long one reading of the process's size serves.
const FRESH_FOR: Duration = Duration::from_millis(10);

/// What a request may add. The discriminant is the eighths of usable memory at which it is refused.
#[derive(Clone, Copy)]
pub(crate) enum Growth {
    Newcomer = 6,
    /// Those who are there already go on for longer.
    Progress = 7,
}

pub(crate) struct Gauge {
    usable: usize,
    last: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    bytes: usize,
    good_until: Time,
    quiet_until: Time,
}

impl Gauge {
    pub fn new(usable: usize) -> Gauge {
        Gauge { usable, last: Mutex::default() }
    }

    pub fn allows(&self, growth: Growth) -> bool {
        let (now, mut last) = (Time::now(), self.last.lock());
        if now >= last.good_until {
            (last.bytes, last.good_until) = (held_bytes().unwrap_or(0), now + FRESH_FOR);
        }
        let is_allowed = last.bytes < self.usable / 8 * growth as usize;
        if !is_allowed && now >= last.quiet_until {
            last.quiet_until = now + Duration::from_mins(1);
            tracing::warn!(
                "the broker holds {} of the {} MiB that it may use, so groups and transactions are \
                 told to try again; give it more memory, or delete groups",
                last.bytes >> 20,
                self.usable >> 20
            );
        }
        is_allowed
    }
}

/// Without the pages of files, which the kernel can take back.
fn held_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}
