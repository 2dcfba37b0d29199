//! Stands for `controller/`: one `Controller` for each session in which the broker has registered.

use std::collections::BTreeMap;

use zooka_controller::{Answer, Controller, Effect, Event, Settings};
use zooka_membership::Status;
use zooka_types::{BrokerId, ErrorCode, SessionId};
use zooka_znodes::SessionEvent;

use super::membership::listener;
use super::{Process, Purpose};
use crate::env::Env;
use crate::message::{Caller, Order, Request, Response};
use crate::zookeeper::{Notice, Subscriber};

#[derive(Default)]
pub struct Control {
    running: Option<(SessionId, Controller)>,
    /// By ticket.
    callers: BTreeMap<u64, Caller>,
}

impl Process {
    pub(super) fn tell_controller(&mut self, notice: Notice, env: &mut Env) {
        match notice {
            Notice::Reply(tag, outcome) => {
                self.step_controller(Event::ZooKeeper { tag, outcome }, env)
            }
            Notice::Watch(watch) => self.step_controller(Event::Watch(watch), env),
            Notice::Session(SessionEvent::Expired) => {
                self.control.running = None;
                self.drop_deliveries();
                for caller in std::mem::take(&mut self.control.callers).into_values() {
                    env.reply(caller, Response::Failed(ErrorCode::NotController));
                }
            }
            Notice::Session(_) => {}
        }
    }

    /// Returns whether a tick was due.
    pub(super) fn poll_controller(&mut self, env: &mut Env) -> bool {
        if let (None, Status::Registered { session, .. }) =
            (&self.control.running, &self.membership.status)
        {
            let settings = Settings {
                broker: self.id,
                listener: listener(),
                delete_topics: true,
                unclean_election: false,
                min_isr: 1,
                marks_recovery: true,
                balance: env.plan.balance,
                replace_after: env.plan.replace_after,
            };
            let (clock, random) = ((env.now, env.wall()), env.dice.number().into());
            self.control.running =
                Some((*session, Controller::new(settings, *session, clock, random)));
        }
        let deadline = self.control.running.as_ref().and_then(|(_, it)| it.deadline());
        let is_due = deadline.is_some_and(|at| env.is_due(at));
        if is_due {
            self.step_controller(Event::Tick, env);
        }
        is_due
    }

    pub(super) fn ask_controller(
        &mut self,
        caller: Caller,
        request: zooka_controller::Request,
        env: &mut Env,
    ) -> Result<(), ErrorCode> {
        self.control.running.as_ref().ok_or(ErrorCode::NotController)?;
        let ticket = env.id();
        self.control.callers.insert(ticket, caller);
        self.step_controller(Event::Request { ticket, request }, env);
        Ok(())
    }

    pub(super) fn order_answered(
        &mut self,
        tag: u64,
        from: BrokerId,
        response: Response,
        env: &mut Env,
    ) {
        let answer = match response {
            Response::Obeyed(answer) => answer,
            other => Answer::Failed(format!("{other:?}")),
        };
        self.step_controller(Event::Answered { tag, from, answer }, env);
    }

    fn drop_deliveries(&mut self) {
        self.calls.0.retain(|_, (purpose, _)| !matches!(purpose, Purpose::Order { .. }));
    }

    fn step_controller(&mut self, event: Event, env: &mut Env) {
        let Some((session, controller)) = &mut self.control.running else { return };
        let session = *session;
        for effect in controller.step(event, env.now) {
            match effect {
                Effect::ZooKeeper { tag, request } => {
                    self.zk.submit(Subscriber::Controller, session, tag, request, env);
                }
                Effect::Send(delivery) => {
                    let (tag, to) = (delivery.tag, delivery.to);
                    let request = Request::Order(Order(delivery));
                    self.calls.start(to, request, Purpose::Order { tag, to }, env);
                }
                Effect::Respond { ticket, response } => {
                    let caller = self.control.callers.remove(&ticket);
                    let caller = caller.expect("the controller answers each request once");
                    env.reply(caller, response.map_or_else(Response::Failed, Response::Controller));
                }
                Effect::Elected(epoch) => note!(env, "is the controller at epoch {epoch}"),
                Effect::Resigned => {
                    note!(env, "is no longer the controller");
                    self.drop_deliveries();
                }
                Effect::ElectedUnclean => {}
                Effect::Report(_, line) => note!(env, "logs: {line}"),
            }
        }
    }
}
