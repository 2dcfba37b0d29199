//! The outside of the controller: events in, effects out.

use std::pin::Pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Waker};

use zooka_types::{SessionId, Time, Timestamp, TopicId, TopicName};

use crate::candidacy::Candidate;
use crate::port::{Output, Port};
use crate::{Effect, Event, Settings};

/// The id by which this broker knows a topic, if it does.
pub type Recall = Box<dyn Fn(&TopicName) -> Option<TopicId> + Send + Sync>;

/// One broker's part in the control of the cluster, for one ZooKeeper session: it stands for
/// election, rules when it wins, and stands again when it is deposed.
pub struct Controller {
    /// `None` once the session has expired.
    work: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    events: Sender<(Event, Time)>,
    outputs: Receiver<Output>,
    deadline: Option<Time>,
}

impl Controller {
    /// `clock` is one moment on both clocks. Topic ids are made from `random`.
    pub fn new(
        settings: Settings,
        session: SessionId,
        clock: (Time, Timestamp),
        random: u128,
    ) -> Controller {
        Controller::recalling(settings, session, clock, random, Box::new(|_| None))
    }

    /// As `new`, for a broker that can give a topic back the id that its znode has lost.
    pub fn recalling(
        settings: Settings,
        session: SessionId,
        clock: (Time, Timestamp),
        random: u128,
        recall: Recall,
    ) -> Controller {
        let (events, events_in) = channel();
        let (outputs_out, outputs) = channel();
        let port = Port::new(settings, events_in, outputs_out, clock.0, random, recall);
        let work = Box::pin(Candidate::new(port, session, clock).run());
        Controller { work: Some(work), events, outputs, deadline: Some(clock.0) }
    }

    pub fn step(&mut self, event: Event, now: Time) -> Vec<Effect> {
        let Some(work) = &mut self.work else {
            let Event::Request { ticket, .. } = event else { return Vec::new() };
            let response = Err(zooka_types::ErrorCode::NotController);
            return vec![Effect::Respond { ticket, response }];
        };
        self.events.send((event, now)).expect("the port lives as long as the work");
        let is_over = work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        let mut effects = Vec::new();
        for output in self.outputs.try_iter() {
            match output {
                Output::Effect(effect) => effects.push(effect),
                Output::Deadline(deadline) => self.deadline = deadline,
            }
        }
        if is_over {
            (self.work, self.deadline) = (None, None);
        }
        effects
    }

    /// When the next `Event::Tick` is due.
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }
}
