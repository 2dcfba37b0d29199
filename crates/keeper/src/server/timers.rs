//! Time changes the tree only through commands in the log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, sleep_until};
use zooka_types::{SessionId, Time, Timestamp};

use super::{Part, Shared};
use crate::command::Command;

/// Each search walks all sessions.
const MIN_SEARCH_INTERVAL: Duration = Duration::from_millis(50);

pub async fn expire_sessions(shared: Arc<Shared>) -> Infallible {
    loop {
        let now = Time::now();
        let next_deadline = close_overdue(&shared, now);
        let next_tick = now + shared.config.tick;
        let wake_at = next_deadline.map_or(next_tick, |deadline| deadline.min(next_tick));
        sleep_until(wake_at.max(now + MIN_SEARCH_INTERVAL).instant().into()).await;
    }
}

/// Returns when to look again.
fn close_overdue(shared: &Shared, now: Time) -> Option<Time> {
    let mut hub = shared.hub.lock();
    if !hub.leads(now) {
        return None;
    }
    for session in hub.machine.overdue_sessions(now) {
        tracing::info!("Session {session} has expired");
        hub.propose(session, &Command::CloseSession, Part::Expires, true);
        // If a full disk refuses the command, it is tried again one timeout later.
        hub.machine.touch(session, now);
    }
    hub.machine.next_deadline()
}

pub async fn sweep(shared: Arc<Shared>) -> Infallible {
    loop {
        sleep(shared.config.sweep_interval).await;
        let mut hub = shared.hub.lock();
        if hub.leads(Time::now()) && hub.machine.needs_sweep(Timestamp::now()) {
            hub.propose(SessionId(0), &Command::Sweep, Part::Unrelated, true);
        }
    }
}
