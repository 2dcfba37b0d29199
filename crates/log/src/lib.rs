//! Kafka's log directory: segments, indexes, leader epochs, producer state, recovery, retention
//! and compaction.
//!
//! Everything here is synchronous and is told the time. Work that can wait long for a disk is
//! handed out as a job, to be run without the log's lock.
//!
//! Internal to zooka: nothing here is promised to stay.

mod checkpoint;
mod compact;
mod config;
mod dir;
mod disk;
mod epochs;
mod error;
mod index;
mod log;
mod names;
mod open_files;
mod page_cache;
mod place;
mod producers;
mod recent;
mod scan;
mod segment;
mod slice;
mod snapshot;
mod walk;

pub use compact::{Cleaned, Compacted, Compaction, CompactionHost, KeyBudget};
pub use config::LogConfig;
pub use dir::{Contents, Fate, Loaded, LogDir, Meta, close_all};
pub use disk::{DirEntry, Disk, File, FileInfo, MemoryDisk, Open, RealDisk, Space};
pub use error::{AppendError, OpenError, ReadError, StorageError};
pub use index::Aborted;
pub use log::{Appended, DeleteJob, Found, Log, Move, Piece, SyncDone, SyncJob};
pub use open_files::OpenFiles;
pub use page_cache::{Miss, from_page_cache};
pub use producers::ProducerInfo;
pub use slice::FileSlice;
