//! `/metrics`: this process, its servers, and the lag of groups.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use zooka_admin::Client;
use zooka_metrics::{Exposition, MAX_NAMED_SERIES};
use zooka_types::BrokerId;

use crate::api::groups;
use crate::http::{Request, Response, Result, Status};
use crate::visitors::Visitors;
use crate::{Entry, Subject};

/// Rights and lag are asked of brokers, whose trouble must not make the scrape time out.
const ASK_WITHIN: Duration = Duration::from_secs(3);

/// Linux's `USER_HZ`, the same on every machine.
const TICKS_PER_SECOND: f64 = 100.0;

/// Anyone gets the totals. Names are for a visitor whom the brokers would tell them.
pub async fn scrape(subject: &Subject, visitors: &Visitors, request: &Request) -> Result<Response> {
    let mut trusted = None;
    if let Some(cluster) = &subject.cluster
        && match cluster.entry {
            Entry::Open(_) => true,
            Entry::Login(_) => request.header("authorization").is_some(),
            Entry::Closed(_) => false,
        }
    {
        let vet = async {
            let visitor = visitors.identify(&cluster.entry, request).await?;
            let may_see = !cluster.may_restrict || visitor.rights().await?.describe;
            Result::Ok(may_see.then_some((visitor, cluster.own_broker)))
        };
        trusted = match timeout(ASK_WITHIN, vet).await {
            Ok(Err(failure))
                if failure.status == Status::Unauthorized
                    && matches!(cluster.entry, Entry::Login(_)) =>
            {
                return Err(failure);
            }
            Ok(Ok(trusted)) => trusted,
            Ok(Err(_)) | Err(_) => None,
        };
    }
    let (servers, with_names) = (subject.servers.clone(), trusted.is_some());
    let local = spawn_blocking(move || {
        let mut out = Exposition::default();
        write_process(&mut out);
        servers.iter().for_each(|server| server.write_metrics(&mut out, with_names));
        out
    });
    let mut out = local.await.map_err(|error| Status::Unavailable.because(error))?;
    if let Some((visitor, coordinator)) = trusted {
        let mut client = visitor.client();
        let outcome = timeout(ASK_WITHIN, write_lag(&mut client, coordinator, &mut out)).await;
        out.gauge("zooka_group_lag_known", "0 if the brokers did not tell the lag in time.")
            .value(u8::from(matches!(outcome, Ok(Ok(())))));
    }
    let content_type = "text/plain; version=0.0.4";
    Ok(Response { status: Status::Ok, content_type, body: out.into_text().into() })
}

async fn write_lag(
    client: &mut Client,
    coordinator: Option<BrokerId>,
    out: &mut Exposition,
) -> zooka_admin::Result<()> {
    let listed = match coordinator {
        Some(broker) => client.groups_of(broker).await?,
        None => client.groups().await?,
    };
    let mut ids: Vec<_> = listed.iter().map(|group| group.id.as_str()).collect();
    ids.sort_unstable();
    ids.truncate(MAX_NAMED_SERIES);
    let mut omitted = listed.len() - ids.len();
    let mut series = BTreeMap::new();
    for (group, topics) in ids.iter().zip(groups::lags(client, &ids).await?) {
        if series.len() + topics.len() > MAX_NAMED_SERIES {
            omitted += 1;
        } else {
            series.extend(topics.into_iter().map(|(topic, lag)| ((*group, topic), lag)));
        }
    }
    let mut family = out.gauge("zooka_group_lag_records", "Records after a group's commits.");
    for ((group, topic), lag) in series {
        family.labelled(&[("group", group), ("topic", &topic)], lag);
    }
    out.gauge("zooka_groups_omitted", "Groups that have no series, since there are too many.")
        .value(omitted);
    Ok(())
}

/// With the names that every Prometheus client gives them. Those from `/proc` are Linux's alone.
fn write_process(out: &mut Exposition) {
    out.gauge("zooka_build_info", "The release of zooka.")
        .labelled(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (stat, status, machine) =
        (read("/proc/self/stat"), read("/proc/self/status"), read("/proc/stat"));
    let number = |text: &str, place| text.split_whitespace().nth(place)?.parse::<f64>().ok();
    let after = |text: &str, label| number(text.rsplit_once(label)?.1, 0);
    // Counted as in proc(5), where the name in brackets is the second.
    let ticks = |field: usize| number(stat.rsplit_once(')')?.1, field - 3);
    if let Some((user, system)) = ticks(14).zip(ticks(15)) {
        out.counter("process_cpu_seconds_total", "CPU time, the kernel's included.")
            .value((user + system) / TICKS_PER_SECOND);
    }
    let started = after(&machine, "btime ").zip(ticks(22));
    let started = started.map(|(boot, since)| boot + since / TICKS_PER_SECOND);
    let resident = after(&status, "VmRSS:").map(|kib| kib * 1024.0);
    let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64);
    let limit = getrlimit(Resource::Nofile).current.map(|limit| limit as f64);
    for (name, help, value) in [
        ("process_start_time_seconds", "When the process began, since 1970.", started),
        ("process_resident_memory_bytes", "Resident memory.", resident),
        ("process_open_fds", "Open file descriptors.", open),
        ("process_max_fds", "The limit on open file descriptors.", limit),
    ] {
        value.into_iter().for_each(|value| out.gauge(name, help).value(value));
    }
}
