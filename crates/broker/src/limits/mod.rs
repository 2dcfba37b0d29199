//! What keeps clients from using up the broker's memory, threads and descriptors.

mod connections;
mod growth;
mod inflation;

pub(crate) use connections::Seat;
pub(crate) use growth::Growth;
pub(crate) use inflation::INLINE_BYTES;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use rustix::process::{Resource, getrlimit};
use zooka_access::budget::Budget;
use zooka_config::{BrokerConfig, keys};
use zooka_types::ListenerName;

pub(crate) struct Limits {
    pub connections: Arc<connections::Connections>,
    pub growth: growth::Gauge,
    pub inflation: inflation::Lanes,
    /// The size of each budget, which also bounds what fetch sessions hold.
    pub memory: usize,
    /// What consumers' fetch sessions hold.
    pub session_bytes: Arc<AtomicUsize>,
    for_clients: Arc<Budget>,
    for_brokers: Arc<Budget>,
    /// The listeners that are kept for brokers.
    protected: Vec<ListenerName>,
}

impl Limits {
    pub fn new(config: &BrokerConfig) -> Limits {
        let usable = usable_memory();
        let asked = usize::try_from(config.get(keys::QUEUED_MAX_REQUEST_BYTES)).ok();
        let memory = asked.filter(|bytes| *bytes > 0).unwrap_or(usable / 16);
        let control = config.control_plane_listener();
        let others = config.listeners().iter().filter(|at| Some(&at.listener) != control);
        // A listener that brokers share with all clients cannot be kept for them.
        let between = Some(config.inter_broker_listener()).filter(|_| others.count() > 1);
        Limits {
            connections: Arc::default(),
            growth: growth::Gauge::new(usable),
            inflation: inflation::Lanes::new(usable),
            memory,
            session_bytes: Arc::default(),
            for_clients: Budget::new(memory),
            for_brokers: Budget::new(memory),
            protected: between.into_iter().chain(control).cloned().collect(),
        }
    }

    pub fn budget(&self, listener: &ListenerName) -> Arc<Budget> {
        let is_protected = self.protected.contains(listener);
        Arc::clone(if is_protected { &self.for_brokers } else { &self.for_clients })
    }
}

/// The least of the machine's memory, the container's, and what `ulimit -d` allows.
fn usable_memory() -> usize {
    const IF_UNKNOWN: u64 = 8 << 30;
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let machine = read("/proc/meminfo").and_then(|text| number(text.split_whitespace().nth(1)?));
    let groups = read("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let files = [&format!("{own}/memory.max"), "/memory.max", "/memory/memory.limit_in_bytes"];
    let capped =
        files.into_iter().filter_map(|file| number(&read(&format!("/sys/fs/cgroup{file}"))?));
    let least = capped
        .chain(getrlimit(Resource::Data).current)
        .fold(machine.map_or(IF_UNKNOWN, |kib| kib << 10), u64::min);
    least.try_into().unwrap_or(usize::MAX)
}
