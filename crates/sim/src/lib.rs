//! A whole cluster in one thread: the real state machines, logs and keeper tree, on a network,
//! disks and a clock that all follow from one seed. See `docs/simulation.md`.
//!
//! Internal to zooka: nothing here is promised to stay.

#[macro_use]
mod env;

mod broker;
mod clients;
mod counters;
mod dice;
mod faults;
mod ledger;
mod message;
mod network;
mod plan;
mod progress;
#[cfg(test)]
mod tests;
mod world;
mod zookeeper;

pub use counters::{Count, Counters};
pub use env::Trace;

pub struct Report {
    /// The first promise that was broken. The run ends there.
    pub violation: Option<String>,
    pub counters: Counters,
}

/// Runs one cluster from its start, through its faults, until it is whole again.
pub fn run(seed: u64, trace: Option<Trace<'_>>) -> Report {
    world::World::new(seed, trace).run()
}
