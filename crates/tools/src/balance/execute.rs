//! Carrying a plan out: throttle, move, wait, elect, and remove the throttle.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use zooka_admin::{Client, Election, Resource};
use zooka_types::ErrorCode;

use super::{largest, size, sizes};
use crate::connect::Access;
use crate::output::{self, line};
use crate::reassign::plan::Replicas;
use crate::reassign::{Moving, throttle};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How often progress is reported where standard error is no terminal.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// `moving` has the moves to `targets`, and those already under way.
pub async fn run(client: Client, targets: &Replicas, moving: &Moving, rate: i64) -> Result<()> {
    let mut access = Access::Brokers(Box::new(client));
    let work = async {
        if !moving.is_empty() {
            throttle::set(&mut access, moving, rate).await?;
            access.start_moves(targets).await?;
        }
        let Access::Brokers(client) = &mut access else { return Ok(()) };
        wait(client, moving).await?;
        elect(client).await?;
        let (mut brokers, mut topics) = (Vec::new(), Vec::new());
        for resource in throttled(client).await? {
            match resource {
                Resource::Broker(id) => brokers.push(id),
                Resource::Topic(name) => topics.push(name),
                _ => {}
            }
        }
        throttle::clear(&mut access, &brokers, &topics).await
    };
    work.await.context("the run stopped, and the same command resumes it")?;
    Ok(line("Done.")?)
}

async fn wait(client: &mut Client, all: &Moving) -> Result<()> {
    let (on_terminal, mut logged) = (std::io::stderr().is_terminal(), None::<Instant>);
    let mut pause = FIRST_PAUSE;
    loop {
        let left = client.reassignments().await?;
        let running = client.brokers().await?;
        for (partition, moves) in &left {
            if let Some(id) = moves.adding.iter().find(|id| !running.contains(id)) {
                bail!(
                    "{partition} is moving to broker {id}, which is not running; start it, or drain it too"
                );
            }
        }
        let sizes = sizes(client).await?;
        let (mut copied, mut total) = (0, 0);
        for (partition, moves) in all {
            let whole = largest(&sizes, partition);
            let held = |id| sizes.get(partition).and_then(|each| each.get(id));
            copied += moves.adding.iter().filter_map(held).sum::<u64>();
            total += whole * moves.adding.len() as u64;
        }
        let done = all.len().saturating_sub(left.len());
        let status =
            format!("{done} of {} partitions, {} of {}", all.len(), size(copied), size(total));
        if on_terminal && !all.is_empty() {
            let bar =
                "#".repeat(((copied + done as u64) * 30 / (total + all.len() as u64)) as usize);
            let end = if left.is_empty() { "\n" } else { "" };
            let _ = write!(std::io::stderr(), "\r[{bar:30}] {status}\x1b[K{end}");
        } else if !left.is_empty() && logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            output::note(format_args!("Moved {status}"));
            logged = Some(Instant::now());
        }
        if left.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A preferred leader that is down or out of sync is left for the controller's next rebalance.
async fn elect(client: &mut Client) -> Result<()> {
    use ErrorCode::{ElectionNotNeeded, PreferredLeaderNotAvailable};
    for (partition, outcome) in client.elect_leaders(Election::Preferred, None).await? {
        match outcome {
            Err(error) if error.code == PreferredLeaderNotAvailable => {
                output::note(format_args!(
                    "warning: the preferred leader of {partition} cannot lead yet"
                ));
            }
            Err(error) if error.code != ElectionNotNeeded => bail!("{partition}: {error}"),
            _ => {}
        }
    }
    Ok(())
}

/// Also what an earlier run left behind.
async fn throttled(client: &mut Client) -> Result<Vec<Resource>> {
    let cluster = client.cluster().await?;
    let brokers = cluster.brokers.into_keys().map(Resource::Broker);
    let all: Vec<_> = brokers.chain(cluster.topics.into_keys().map(Resource::Topic)).collect();
    let (configs, keys) =
        (client.describe_configs(&all).await?, [throttle::LISTS, throttle::RATES].concat());
    let found = all.into_iter().zip(configs).filter(|(_, entries)| {
        entries.iter().any(|entry| entry.is_own && keys.contains(&entry.name.as_str()))
    });
    Ok(found.map(|(resource, _)| resource).collect())
}
