//! Batches that inflate far take turns, off the threads that serve sockets.

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use zooka_records::{MAX_INFLATED_BYTES, inflating_at_most};
use zooka_types::{ApiError, ErrorCode};

/// A batch that inflates to no more is checked on the spot.
pub(crate) const INLINE_BYTES: usize = 8 << 20;
const LARGE_BYTES: usize = 32 << 20;

/// Each lane's ceiling, and how many batches it takes at once.
pub(crate) struct Lanes([(usize, Semaphore); 2]);

impl Lanes {
    /// `memory` is all that the process may use.
    pub fn new(memory: usize) -> Lanes {
        let largest = (memory / 4).clamp(LARGE_BYTES, MAX_INFLATED_BYTES);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Lanes([(LARGE_BYTES, Semaphore::new(cores)), (largest, Semaphore::new(1))])
    }

    /// `work` is done again in the last lane if the first is too narrow for it.
    pub async fn run<T>(
        &self,
        mut work: impl FnMut() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let [(narrow, first), (wide, last)] = &self.0;
        let turn = first.acquire().await;
        match block_in_place(|| inflating_at_most(*narrow, &mut work)) {
            (Err(_), inflation) if inflation.overflowed => drop(turn),
            (outcome, _) => return outcome,
        }
        let _turn = last.acquire().await;
        match block_in_place(|| inflating_at_most(*wide, work)) {
            (Err(_), inflation) if inflation.overflowed => {
                Err(ErrorCode::InvalidRecord.because(format_args!(
                    "a batch inflates to more than {} MiB; send smaller batches",
                    wide >> 20
                )))
            }
            (outcome, _) => outcome,
        }
    }

    /// The same for a thread that may block, and for stored batches, which are never refused.
    pub fn run_here<T>(&self, mut work: impl FnMut() -> T) -> T {
        let [(narrow, first), (_, last)] = &self.0;
        let turn = Handle::current().block_on(first.acquire());
        match inflating_at_most(*narrow, &mut work) {
            (_, inflation) if inflation.overflowed => drop(turn),
            (outcome, _) => return outcome,
        }
        let _turn = Handle::current().block_on(last.acquire());
        work()
    }
}
