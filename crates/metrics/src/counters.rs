//! What the hot path touches.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// The buckets' upper bounds. The last bucket has none.
pub(crate) const BOUNDS_MICROS: [u64; 11] =
    [100, 250, 1000, 2500, 10_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000];

/// More threads than this share.
const SHARES: usize = 32;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Of durations.
#[derive(Default)]
pub struct Histogram {
    pub(crate) buckets: [Counter; BOUNDS_MICROS.len() + 1],
    pub(crate) total_micros: Counter,
}

impl Histogram {
    #[inline]
    pub fn observe(&self, span: Duration) {
        let micros = span.as_micros() as u64;
        self.buckets[BOUNDS_MICROS.iter().take_while(|bound| **bound < micros).count()].add(1);
        self.total_micros.add(micros);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(Counter::get).sum()
    }

    pub fn absorb(&self, other: &Histogram) {
        self.buckets.iter().zip(&other.buckets).for_each(|(ours, theirs)| ours.add(theirs.get()));
        self.total_micros.add(other.total_micros.get());
    }
}

/// One `T` for each thread that counts, so that threads do not pass a cache line around.
#[derive(Default)]
pub struct PerThread<T>([OnceLock<Box<T>>; SHARES]);

impl<T: Default> PerThread<T> {
    #[inline]
    pub fn local(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARE: usize = THREADS.fetch_add(1, Relaxed) % SHARES);
        self.0[SHARE.with(|share| *share)].get_or_init(Box::default)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|share| share.get().map(Box::as_ref))
    }
}

#[test]
fn no_thread_s_counts_are_lost() {
    let counts = PerThread::<Counter>::default();
    std::thread::scope(|scope| {
        for _ in 0..SHARES + 3 {
            scope.spawn(|| (0..100).for_each(|_| counts.local().add(2)));
        }
    });
    assert_eq!(counts.all().map(Counter::get).sum::<u64>(), (SHARES as u64 + 3) * 200);
}
