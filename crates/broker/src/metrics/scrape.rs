//! The broker's metrics, as Prometheus reads them. `docs/monitoring.md` promises their names.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use zooka_metrics::{Counter, Exposition, Histogram, MAX_NAMED_SERIES, Monitored};
use zooka_types::{Time, TopicName};
use zooka_wire::Request;
use zooka_wire::messages::FetchRequest;

use super::{Counts, Traffic};
use crate::{Broker, Server, handlers};

/// It does not keep a broker that has stopped, nor its directories' locks.
pub struct Monitor(Weak<Broker>);

impl Server {
    pub fn monitor(&self) -> Monitor {
        Monitor(Arc::downgrade(&self.broker))
    }
}

impl Monitored for Monitor {
    fn write_metrics(&self, out: &mut Exposition, with_names: bool) {
        let Some(broker) = self.0.upgrade() else { return };
        let held = Held::by(&broker);
        write_cluster(&broker, out);
        write_replicas(&broker, &held, out);
        write_traffic(&broker, out);
        write_requests(&broker, out);
        write_disks(&broker, out, with_names);
        if with_names {
            write_topics(&held, out);
        }
    }

    fn readiness(&self) -> Result<(), &'static str> {
        let broker = self.0.upgrade().ok_or("the broker has stopped")?;
        // Not the lease: while ZooKeeper is away every broker serves on, and all would be unready.
        match broker.cluster.view().brokers.contains_key(&broker.id) {
            true => Ok(()),
            false => Err("the controller does not list this broker"),
        }
    }
}

/// A count of this broker's replicas. Only a partition's leader judges its ISR.
#[derive(Default)]
struct Held {
    replicas: usize,
    leaders: usize,
    under_replicated: usize,
    under_min_isr: usize,
    at_min_isr: usize,
    uncommitted_records: i64,
    /// With their bytes on disk.
    topics: BTreeMap<TopicName, (Arc<Traffic>, u64)>,
}

impl Held {
    fn by(broker: &Broker) -> Held {
        let mut held = Held::default();
        for partition in broker.replicas.all() {
            let topic = held.topics.entry(partition.id.topic.clone());
            let (_, bytes) = topic.or_insert_with(|| (partition.traffic.clone(), 0));
            // One that has just been stopped is not counted.
            let _ = partition.inspect(|replica| {
                *bytes += replica.log.size_bytes();
                held.replicas += 1;
                if let Some(wanted) = replica.replication_factor() {
                    let in_sync = replica.isr().len();
                    let minimum = replica.policy.min_isr;
                    held.leaders += 1;
                    held.under_replicated += usize::from(in_sync < wanted);
                    held.under_min_isr += usize::from(in_sync < minimum);
                    held.at_min_isr += usize::from(in_sync == minimum);
                    held.uncommitted_records += replica.log.end_offset() - replica.high_watermark();
                }
                Ok(())
            });
        }
        held
    }
}

/// As in Kafka, only the controller reports on the whole cluster, so that a sum counts it once.
fn write_cluster(broker: &Broker, out: &mut Exposition) {
    let id = broker.id.to_string();
    out.gauge("zooka_broker_info", "The broker's identity.")
        .labelled(&[("broker_id", &id), ("cluster_id", &broker.cluster_id)], 1);
    out.gauge("zooka_zookeeper_connected", "1 while ZooKeeper vouches for this broker's session.")
        .value(u8::from(broker.membership.lease_holds(Time::now())));

    let is_active = broker.controller.check_active().is_ok();
    let view = if is_active { broker.cluster.view() } else { Arc::default() };
    let (mut partitions, mut offline, mut displaced) = (0, 0, 0);
    for partition in view.topics.values().flat_map(|topic| topic.partitions.values()) {
        let leader = partition.leader.filter(|leader| view.brokers.contains_key(leader));
        partitions += 1;
        offline += usize::from(leader.is_none());
        displaced += usize::from(leader.as_ref() != partition.replicas.first());
    }
    for (name, help, value) in [
        ("zooka_controller_active", "1 on the controller.", usize::from(is_active)),
        ("zooka_controller_brokers", "Running brokers.", view.brokers.len()),
        ("zooka_controller_topics", "Topics in the cluster.", view.topics.len()),
        ("zooka_controller_partitions", "Partitions in the cluster.", partitions),
        ("zooka_controller_offline_partitions", "Partitions with no leader.", offline),
        (
            "zooka_controller_imbalanced_partitions",
            "Partitions that their first replica does not lead.",
            displaced,
        ),
    ] {
        out.gauge(name, help).value(value);
    }
    out.counter("zooka_controller_unclean_elections_total", "Elections from outside the ISR.")
        .value(broker.metrics.unclean_elections.get());
}

fn write_replicas(broker: &Broker, held: &Held, out: &mut Exposition) {
    for (name, help, value) in [
        ("zooka_replicas", "Replicas on this broker.", held.replicas),
        ("zooka_leader_partitions", "Partitions that this broker leads.", held.leaders),
        (
            "zooka_under_replicated_partitions",
            "Led partitions with a replica outside the ISR.",
            held.under_replicated,
        ),
        (
            "zooka_under_min_isr_partitions",
            "Led partitions whose ISR is below min.insync.replicas.",
            held.under_min_isr,
        ),
        (
            "zooka_at_min_isr_partitions",
            "Led partitions whose ISR is at min.insync.replicas.",
            held.at_min_isr,
        ),
    ] {
        out.gauge(name, help).value(value);
    }
    out.gauge(
        "zooka_uncommitted_records",
        "Records of led partitions that the ISR has yet to copy.",
    )
    .value(held.uncommitted_records);
    out.counter("zooka_isr_shrinks_total", "Times that this leader dropped followers from an ISR.")
        .value(broker.metrics.isr_shrinks.get());
    out.counter("zooka_isr_expands_total", "Times that this leader added followers to an ISR.")
        .value(broker.metrics.isr_expansions.get());
}

fn write_traffic(broker: &Broker, out: &mut Exposition) {
    let metrics = &broker.metrics;
    let mut total = |name, help, counter: fn(&Counts) -> &Counter| {
        let shares = metrics.threads.all().map(|counts| counter(counts).get());
        out.counter(name, help).value(shares.sum::<u64>());
    };
    total("zooka_records_in_total", "Records from producers.", |c| &c.clients.records_in);
    total("zooka_bytes_in_total", "Bytes of batches from producers.", |c| &c.clients.bytes_in);
    total("zooka_bytes_out_total", "Bytes of batches to consumers.", |c| &c.clients.bytes_out);
    total("zooka_replication_bytes_out_total", "Bytes of batches to followers.", |c| {
        &c.replication_bytes_out
    });
    total("zooka_produce_errors_total", "Partitions of Produce requests that failed.", |c| {
        &c.failed_produces
    });
    total("zooka_fetch_errors_total", "Partitions of Fetch requests that failed.", |c| {
        &c.failed_fetches
    });
    let (closed, opened) = (metrics.connections_closed.get(), metrics.connections_opened.get());
    out.counter("zooka_connections_opened_total", "Connections accepted.").value(opened);
    out.gauge("zooka_connections", "Open connections.").value(opened.saturating_sub(closed));
}

fn write_requests(broker: &Broker, out: &mut Exposition) {
    let help = "From reading a request until its answer is ready, with any wait that it asks for.";
    let mut family = out.histogram("zooka_request_duration_seconds", help);
    let mut write = |name, is_always_shown, share: &dyn Fn(&Counts) -> &Histogram| {
        let total = Histogram::default();
        broker.metrics.threads.all().for_each(|counts| total.absorb(share(counts)));
        if is_always_shown || total.count() > 0 {
            family.durations(("request", name), &total);
        }
    };
    write("FetchFollower", true, &|counts| &counts.follower_fetches);
    for key in 0..super::REQUEST_KEYS {
        let Some(route) = handlers::route(key as i16) else { continue };
        let name = if route.api == FetchRequest::API { "FetchConsumer" } else { route.api.name };
        write(name, route.api.key <= FetchRequest::API.key, &|counts| &counts.requests[key]);
    }
}

/// A directory is labelled with its place in `log.dirs`.
fn write_disks(broker: &Broker, out: &mut Exposition, with_names: bool) {
    let config = broker.config();
    let dirs = config.log_dirs().iter().enumerate().map(|(place, path)| {
        let dir = broker.storage.live_dirs().find(|dir| dir.logs.path() == path);
        (place.to_string(), path, dir.map(|dir| dir.logs.space().ok()))
    });
    let dirs: Vec<_> = dirs.collect();
    out.gauge("zooka_offline_log_dirs", "Log directories that have failed.")
        .value(dirs.iter().filter(|(.., space)| space.is_none()).count());
    let spaces =
        || dirs.iter().filter_map(|(dir, _, space)| Some((dir, space.as_ref()?.as_ref()?)));
    let mut family = out.gauge("zooka_log_dir_capacity_bytes", "The size of a directory's volume.");
    spaces().for_each(|(dir, space)| family.labelled(&[("dir", dir)], space.total_bytes));
    let mut family = out.gauge("zooka_log_dir_free_bytes", "What can still be written there.");
    spaces().for_each(|(dir, space)| family.labelled(&[("dir", dir)], space.usable_bytes));
    if with_names {
        let mut family = out.gauge("zooka_log_dir_info", "The path of a log directory.");
        for (dir, path, _) in &dirs {
            family.labelled(&[("dir", dir), ("path", &path.to_string_lossy())], 1);
        }
    }
}

/// The first topics by name, so that the same ones are there at the next scrape.
fn write_topics(held: &Held, out: &mut Exposition) {
    let shown = || held.topics.iter().take(MAX_NAMED_SERIES);
    let mut total = |name, help, counter: fn(&Traffic) -> &Counter| {
        let mut family = out.counter(name, help);
        for (topic, (traffic, _)) in shown() {
            family.labelled(&[("topic", topic)], counter(traffic).get());
        }
    };
    total("zooka_topic_records_in_total", "Records from producers.", |topic| &topic.records_in);
    total("zooka_topic_bytes_in_total", "Bytes from producers.", |topic| &topic.bytes_in);
    total("zooka_topic_bytes_out_total", "Bytes to consumers.", |topic| &topic.bytes_out);
    let mut family = out.gauge("zooka_topic_size_bytes", "A topic's replicas on this broker.");
    shown().for_each(|(topic, (_, bytes))| family.labelled(&[("topic", topic)], bytes));
    out.gauge("zooka_topics_omitted", "Topics that have no series, since there are too many.")
        .value(held.topics.len().saturating_sub(MAX_NAMED_SERIES));
}
