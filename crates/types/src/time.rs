//! State machines are told the time; only their drivers call `now`.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A reading of the monotonic clock, in milliseconds. For deadlines; never stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Time {
        Time::default() + ORIGIN.elapsed()
    }

    /// The first multiple of `interval` that is later than now, and at least `delay` from now.
    #[must_use]
    pub fn next_check(self, delay: Duration, interval: Duration) -> Time {
        let interval = (Time(0) + interval).0.max(1);
        let earliest = (self + delay.max(Duration::from_millis(1))).0;
        Time(earliest.div_ceil(interval).saturating_mul(interval))
    }

    /// The instant at which `now` first returns this time.
    pub fn instant(self) -> Instant {
        // Keeps "never" from overflowing the platform's clock.
        const A_CENTURY_MS: u64 = 100 * 365 * 24 * 3_600_000;
        *ORIGIN + Duration::from_millis(self.0.min(A_CENTURY_MS))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(u64::try_from(span.as_millis()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is not earlier.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// Wall-clock milliseconds since 1970, as records and znodes store them. It can jump.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// What a record without a timestamp carries.
    pub const NONE: Timestamp = Timestamp(-1);

    pub fn now() -> Timestamp {
        SystemTime::now().into()
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Timestamp {
        Timestamp(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Timestamp {
    type Output = Timestamp;

    fn add(self, span: Duration) -> Timestamp {
        Timestamp(self.0.saturating_add(i64::try_from(span.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;

    /// Zero if `earlier` is not earlier.
    fn sub(self, earlier: Timestamp) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}
