//! How often the things happened that a run is meant to provoke.

use std::fmt;
use std::ops::{AddAssign, Index, IndexMut};

macro_rules! counts {
    ($($name:ident: $label:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Count {
            $(#[doc = $label] $name,)*
        }

        impl Count {
            pub const ALL: &[Count] = &[$(Count::$name,)*];

            fn label(self) -> &'static str {
                match self {
                    $(Count::$name => $label,)*
                }
            }
        }
    };
}

counts! {
    Event: "events",
    Kill: "processes killed",
    PowerLoss: "power losses",
    Wipe: "disks wiped",
    Pause: "processes paused",
    CleanStop: "clean stops",
    Cut: "links cut",
    Outage: "ZooKeeper outages",
    Lost: "messages lost",
    Duplicated: "requests duplicated",
    Expiry: "sessions expired",
    Eviction: "evictions",
    Lapse: "leases lapsed",
    Doubt: "starts in doubt",
    ControllerElection: "controllers elected",
    LeaderElection: "changes of leader",
    IsrShrink: "ISRs shrunk by their leader",
    IsrGrowth: "ISRs grown",
    Truncation: "logs truncated",
    LogRestart: "logs restarted at the leader's start",
    Reassignment: "reassignments asked for",
    Deletion: "topics deleted",
    AckedAll: "writes acknowledged with acks=all",
    AckedOne: "writes acknowledged with acks=1",
    TakenLapsed: "writes taken on a lapsed lease",
    Deduplicated: "retries recognised",
    CoordinatorLoad: "coordinators loaded",
    OffsetCommit: "offsets committed",
    OffsetCheck: "checks of committed offsets",
    TransactionCommit: "transactions committed",
    TransactionAbort: "transactions aborted by their producer",
    LateWrite: "writes refused for coming after their transaction",
    Covered: "partitions within the promise",
    Forfeited: "partitions beyond the promise",
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Counters([u64; Count::ALL.len()]);

impl Default for Counters {
    fn default() -> Counters {
        Counters([0; Count::ALL.len()])
    }
}

impl Index<Count> for Counters {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl IndexMut<Count> for Counters {
    fn index_mut(&mut self, count: Count) -> &mut u64 {
        &mut self.0[count as usize]
    }
}

impl AddAssign<&Counters> for Counters {
    fn add_assign(&mut self, other: &Counters) {
        Count::ALL.iter().for_each(|count| self[*count] += other[*count]);
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Count::ALL.iter().try_for_each(|it| writeln!(f, "{:>12}  {}", self[*it], it.label()))
    }
}
