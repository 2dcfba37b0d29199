//! What the broker counts as it works. Everything else is worked out at a scrape.

mod scrape;

use std::time::Duration;

pub use scrape::Monitor;
use zooka_metrics::{Counter, Histogram, PerThread};

/// Above the highest key that Kafka has given a request.
const REQUEST_KEYS: usize = 96;

#[derive(Default)]
pub(crate) struct Metrics {
    threads: PerThread<Counts>,
    pub connections_opened: Counter,
    pub connections_closed: Counter,
    pub isr_shrinks: Counter,
    pub isr_expansions: Counter,
    pub unclean_elections: Counter,
}

/// One thread's share.
pub(crate) struct Counts {
    /// By key. Fetch is that of consumers.
    requests: [Histogram; REQUEST_KEYS],
    pub follower_fetches: Histogram,
    pub clients: Traffic,
    pub replication_bytes_out: Counter,
    pub failed_produces: Counter,
    pub failed_fetches: Counter,
}

/// Between the broker and its clients. A topic's replicas share one.
#[derive(Default)]
pub(crate) struct Traffic {
    pub records_in: Counter,
    pub bytes_in: Counter,
    pub bytes_out: Counter,
}

impl Default for Counts {
    fn default() -> Counts {
        Counts {
            requests: std::array::from_fn(|_| Histogram::default()),
            follower_fetches: Histogram::default(),
            clients: Traffic::default(),
            replication_bytes_out: Counter::default(),
            failed_produces: Counter::default(),
            failed_fetches: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn local(&self) -> &Counts {
        self.threads.local()
    }

    pub fn served(&self, key: i16, took: Duration) {
        if let Some(histogram) = self.local().requests.get(key as usize) {
            histogram.observe(took);
        }
    }

    pub fn produced(&self, topic: &Traffic, records: u64, bytes: usize) {
        for traffic in [topic, &self.local().clients] {
            traffic.records_in.add(records);
            traffic.bytes_in.add(bytes as u64);
        }
    }

    pub fn fetched(&self, topic: &Traffic, bytes: usize, by_follower: bool) {
        if by_follower {
            return self.local().replication_bytes_out.add(bytes as u64);
        }
        topic.bytes_out.add(bytes as u64);
        self.local().clients.bytes_out.add(bytes as u64);
    }
}
