//! Carries out the effects of the state machine, and feeds it what comes of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep_until;
use tracing::{info, warn};
use zooka_membership::{Effect, Event, Member, Status};
use zooka_types::{BrokerId, Time};
use zooka_zk::{Events, Zk};

use super::memories::Memories;
use super::{Membership, Shared, probe};

struct Driver {
    id: BrokerId,
    zk: Zk,
    memories: Memories,
    shared: Arc<Shared>,
    /// Holds at most two events for each effect under way.
    outcomes: mpsc::UnboundedSender<Event>,
    tasks: JoinSet<()>,
    probes: HashMap<u64, AbortHandle>,
}

pub fn spawn(membership: &Membership, member: Member) {
    let (zk, from_zk) = membership.zk.subscribe();
    let (outcomes, from_effects) = mpsc::unbounded_channel();
    let driver = Driver {
        id: membership.broker_id,
        zk,
        memories: membership.memories.clone(),
        shared: membership.shared.clone(),
        outcomes,
        tasks: JoinSet::new(),
        probes: HashMap::new(),
    };
    let mut alive = membership.alive.subscribe();
    tokio::spawn(async move {
        tokio::select! {
            () = driver.run(member, from_zk, from_effects) => {}
            _ = alive.changed() => {}
        }
    });
}

impl Driver {
    async fn run(
        mut self,
        mut member: Member,
        mut from_zk: Events,
        mut from_effects: mpsc::UnboundedReceiver<Event>,
    ) {
        loop {
            let deadline = member.deadline().unwrap_or(Time(u64::MAX));
            let event = tokio::select! {
                biased;
                () = self.shared.leave.notified() => Event::Leave,
                Some(event) = from_zk.recv() => match event {
                    zooka_zk::Event::Reply(tag, outcome) => Event::Reply(tag, outcome),
                    zooka_zk::Event::Watch(watch) => Event::Watch(watch),
                    zooka_zk::Event::Session(session) => Event::Session(session),
                },
                Some(event) = from_effects.recv() => event,
                Some(_) = self.tasks.join_next() => continue,
                () = sleep_until(deadline.instant().into()) => Event::Tick,
            };
            for effect in member.step(event, Time::now()) {
                self.carry_out(effect).await;
            }
        }
    }

    async fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Zk { session, tag, request } => self.zk.submit(session, tag, request),
            Effect::Remember { tag, sessions } => {
                self.memories.claim(sessions).await;
                let _ = self.outcomes.send(Event::Remembered(tag));
            }
            Effect::ForgetDoubt => self.memories.set_doubt(false, false).await,
            Effect::Probe { tag, address } => {
                let security = self.shared.security.lock().clone();
                let task =
                    self.tasks.spawn(probe::run(tag, address, security, self.outcomes.clone()));
                self.probes.insert(tag, task);
            }
            Effect::HangUp(tag) => self.probes.remove(&tag).iter().for_each(AbortHandle::abort),
            Effect::Lease(until) => self.shared.lease.store(until.0, Ordering::Release),
            Effect::Status(status) => {
                if let Status::Registered { epoch, session } = status {
                    self.shared.epoch.store(epoch.0, Ordering::Release);
                    info!(
                        "broker {} is registered at epoch {epoch}, in session {session}",
                        self.id
                    );
                }
                self.shared.status.send_replace(status);
            }
            Effect::Report(line) => warn!("{line}"),
        }
    }
}
