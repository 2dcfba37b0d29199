//! Counters that cost one relaxed addition, and Prometheus's text format.
//!
//! Internal to zooka: nothing here is promised to stay.

mod counters;
mod exposition;

pub use counters::{Counter, Histogram, PerThread};
pub use exposition::{Exposition, Family};

/// The most label sets that one metric has for topics or groups. Those beyond are left out.
pub const MAX_NAMED_SERIES: usize = 1000;

/// A server of this process, as its monitoring sees it.
pub trait Monitored: Send + Sync {
    /// It may wait for a disk. Without `with_names` it names no topic, group or path.
    fn write_metrics(&self, out: &mut Exposition, with_names: bool);

    /// The error says why clients should not be sent here now.
    fn readiness(&self) -> Result<(), &'static str>;
}
