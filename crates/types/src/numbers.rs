//! Each of Kafka's numbers has its own type, so that swapped arguments do not compile.

use std::fmt;
use std::ops::{Add, Sub};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl $name {
            /// On the wire and on disk a negative number means "none".
            pub const fn from_wire(value: $inner) -> Option<Self> {
                if value < 0 { None } else { Some(Self(value)) }
            }

            pub fn to_wire(value: Option<Self>) -> $inner {
                value.map_or(-1, |number| number.0)
            }

            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    BrokerId(i32);
    /// The `czxid` of a broker's registration. It rises each time the broker registers.
    BrokerEpoch(i64);
    /// Rises each time a controller is elected.
    ControllerEpoch(i32);
    /// Rises with each change to a partition that the controller decides.
    LeaderEpoch(i32);
    /// The data version of a partition's state znode. It rises with changes of the ISR too.
    PartitionEpoch(i32);
    /// A position in a partition's log. Never negative.
    Offset(i64);
    ProducerId(i64);
    ProducerEpoch(i16);
}

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

/// A ZooKeeper session. Any bit pattern but 0 is valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub i64);

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
