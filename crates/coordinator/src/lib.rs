//! What the group and transaction coordinators have in common: their contract with a driver,
//! their deadlines, and the fields of their records.
//!
//! Internal to zooka: nothing here is promised to stay.

pub mod fields;
pub mod machine;
pub mod timers;
