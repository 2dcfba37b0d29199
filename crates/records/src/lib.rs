//! Kafka's record batches: view them in place, check what producers send, build and compress them.
//!
//! Internal to zooka: nothing here is promised to stay.

mod batch;
mod builder;
mod check;
mod compression;
mod corruption;
mod header;
mod legacy;
mod marker;
mod record;
mod sieve;
mod varint;

pub use batch::{Batch, BatchError, batches};
pub use builder::{BatchBuilder, build_empty_batch};
pub use check::{Checked, ProduceRules, Refusal, check_internal, check_produced};
pub use compression::{Compression, Inflation, MAX_INFLATED_BYTES, inflating_at_most};
pub use corruption::{find_flipped_bit, parse_checksummed_header, write_unchecksummed_fields};
pub use header::{BatchHeader, HEADER_BYTES, Producer, claimed_size};
pub use legacy::{MessageSet, OldFormat, is_old_message};
pub use marker::{Marker, marker_batch};
pub use record::{Record, Records};
pub use sieve::{Sieve, Sifted};
