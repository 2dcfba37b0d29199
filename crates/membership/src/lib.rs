//! How a broker lives in ZooKeeper, as a state machine: it registers, keeps its lease, returns
//! after losing its place, and evicts peers whose process is plainly gone.
//!
//! Internal to zooka: nothing here is promised to stay.

mod eviction;
mod fence;
mod joiner;
mod memory;
mod outbox;
mod sentry;
#[cfg(test)]
mod tests;
mod vocabulary;

use zooka_types::Time;
use zooka_znodes::SessionEvent;

pub use fence::{Fence, Origin};
use joiner::Joiner;
pub use memory::{Heritage, LogsFound, Memory, NewerMemory, Place};
use outbox::Outbox;
use sentry::Sentry;
pub use vocabulary::{Answer, Effect, Event, Refusal, Settings, Status};

pub struct Member {
    out: Outbox,
    joiner: Joiner,
    sentry: Sentry,
}

impl Member {
    /// It begins at the first `SessionEvent::Connected`.
    pub fn new(settings: Settings) -> Member {
        let sentry = Sentry::new(settings.broker.id, settings.listener.clone());
        Member { out: Outbox::default(), joiner: Joiner::new(settings), sentry }
    }

    pub fn step(&mut self, event: Event, now: Time) -> Vec<Effect> {
        match event {
            Event::Session(SessionEvent::Connected { session, .. }) => {
                self.out.session = Some(session);
            }
            Event::Session(SessionEvent::Expired) => self.out.session = None,
            _ => {}
        }
        self.joiner.step(&event, now, &mut self.out);
        if self.joiner.is_member() {
            self.sentry.step(&event, now, &mut self.out);
        } else {
            self.sentry.stand_down(&mut self.out);
        }
        std::mem::take(&mut self.out.effects)
    }

    /// When the next `Event::Tick` is due.
    pub fn deadline(&self) -> Option<Time> {
        self.joiner.deadline().into_iter().chain(self.sentry.deadline()).min()
    }
}
