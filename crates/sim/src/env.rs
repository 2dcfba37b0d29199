//! What every actor has around it: the clock, chance, the network, the trace and the ledger.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use zooka_replication::Now;
use zooka_types::{Time, Timestamp};

use crate::dice::Dice;
use crate::ledger::Ledger;
use crate::message::{Call, Caller, LogId, Message, Node, Request, Response};
use crate::network::Network;
use crate::plan::Plan;
use crate::{Count, Counters};

/// The wall clock when a run begins.
pub const ORIGIN: Timestamp = Timestamp(1_700_000_000_000);

/// Is given each line of a run's story.
pub type Trace<'a> = &'a mut dyn FnMut(fmt::Arguments<'_>);

/// Adds a line to the trace. Without a trace its arguments are not evaluated.
macro_rules! note {
    ($env:expr, $($line:tt)*) => {
        if let Some(trace) = &mut $env.trace {
            let (now, line) = ($env.now.0, format_args!($($line)*));
            trace(format_args!("{:3}.{:03} {:9} {line}", now / 1000, now % 1000, $env.here));
        }
    };
}

pub struct Env<'a> {
    pub plan: Rc<Plan>,
    pub now: Time,
    /// The actor that is running.
    pub here: Node,
    /// When that actor must next be polled. Each poll names all its deadlines anew.
    pub alarm: Option<Time>,
    pub dice: Dice,
    pub network: Network,
    pub ledger: Ledger,
    /// The logs whose ledger has grown in this event.
    pub grown: Vec<LogId>,
    /// Whether a topic's znode has been rewritten in this event.
    pub is_reassigned: bool,
    pub counters: Counters,
    pub trace: Option<Trace<'a>>,
    pub violation: Option<String>,
    last_id: u64,
}

impl<'a> Env<'a> {
    pub fn new(seed: u64, trace: Option<Trace<'a>>) -> Env<'a> {
        let mut dice = Dice::new(seed);
        Env {
            plan: Rc::new(Plan::draw(&mut dice)),
            now: Time(0),
            here: Node::Nature,
            alarm: None,
            dice,
            network: Network::default(),
            ledger: Ledger::default(),
            grown: Vec::new(),
            is_reassigned: false,
            counters: Counters::default(),
            trace,
            violation: None,
            last_id: 0,
        }
    }

    pub fn wall(&self) -> Timestamp {
        ORIGIN + (self.now - Time(0))
    }

    pub fn clocks(&self) -> Now {
        Now { time: self.now, wall: self.wall() }
    }

    pub fn is_healed(&self) -> bool {
        self.now >= self.plan.heals_at
    }

    /// Never the same twice, so that nothing meant for a dead process fits its successor.
    pub fn id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn count(&mut self, count: Count) {
        self.counters[count] += 1;
    }

    pub fn wake_at(&mut self, time: Time) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// A new deadline, at which the actor is polled.
    pub fn after(&mut self, span: Duration) -> Time {
        self.wake_at(self.now + span);
        self.now + span
    }

    /// As `after`, for a span of random length.
    pub fn within(&mut self, longest: Duration) -> Time {
        let span = self.dice.up_to(longest);
        self.after(span)
    }

    /// If `time` has not come, the actor is polled when it does.
    pub fn is_due(&mut self, time: Time) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    pub fn require(&mut self, kept: Result<(), String>) {
        if let Err(violation) = kept {
            note!(self, "VIOLATION: {violation}");
            self.violation.get_or_insert(violation);
        }
    }

    pub fn call(&mut self, to: Node, request: Request) -> Call {
        let call = Call(self.id());
        note!(self, "asks {to} {call} {request:?}");
        self.send(to, Message::Request(call, request));
        call
    }

    pub fn reply(&mut self, caller: Caller, response: Response) {
        note!(self, "answers {} {} {response:?}", caller.node, caller.call);
        self.send(caller.node, Message::Response(caller.call, response));
    }
}
