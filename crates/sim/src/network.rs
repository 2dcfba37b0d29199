//! Messages under way. Requests and responses are lost, delayed, reordered and duplicated one by
//! one, as if each had a connection of its own. A link with ZooKeeper keeps its order.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_types::Time;

use crate::Count;
use crate::env::Env;
use crate::message::{Message, Node, Response};

/// The most that a message is late by, cuts aside.
pub const LONGEST_DELAY: Duration = Duration::from_millis(2500);

pub struct Envelope {
    pub from: Node,
    pub to: Node,
    pub message: Message,
}

/// One direction of a link is down.
#[derive(Clone, Copy)]
pub struct Cut {
    pub until: Time,
    /// A firewall that refuses new requests, and lets all else pass.
    pub rejects: bool,
}

#[derive(Default)]
pub struct Network {
    under_way: BTreeMap<(Time, u64), Box<Envelope>>,
    pub cuts: BTreeMap<(Node, Node), Cut>,
    /// When the latest message arrives on each link that keeps order.
    last_arrivals: BTreeMap<(Node, Node), Time>,
}

impl Network {
    pub fn next_arrival(&self) -> Option<Time> {
        self.under_way.first_key_value().map(|((time, _), _)| *time)
    }

    pub fn take_next(&mut self) -> Option<Box<Envelope>> {
        self.under_way.pop_first().map(|(_, envelope)| envelope)
    }
}

impl Env<'_> {
    pub fn send(&mut self, to: Node, message: Message) {
        let from = self.here;
        let cut = self.network.cuts.get(&(from, to)).copied().filter(|cut| cut.until > self.now);
        let mut leaves = self.now;
        if from == Node::ZooKeeper || to == Node::ZooKeeper {
            let arrival = cut.map_or(leaves, |cut| cut.until) + self.delay(1);
            let last = self.network.last_arrivals.entry((from, to)).or_default();
            *last = arrival.max(*last);
            let arrival = *last;
            return self.post(arrival, from, to, message);
        }
        match (cut, &message) {
            (Some(Cut { rejects: true, .. }), Message::Request(call, _)) => {
                let arrival = leaves + self.delay(0);
                return self.post(arrival, to, from, Message::Response(*call, Response::Refused));
            }
            (None | Some(Cut { rejects: true, .. }), _) => {}
            // TCP keeps trying, and may deliver it once the link is back.
            (Some(cut), _) if self.dice.percent(50) => leaves = cut.until,
            (Some(_), _) => return self.lose(),
        }
        if self.misbehaves(self.plan.loss_percent) {
            return self.lose();
        }
        if let Message::Request(call, request) = &message
            && self.misbehaves(self.plan.duplicate_percent)
        {
            self.count(Count::Duplicated);
            let arrival = leaves + self.delay(50);
            self.post(arrival, from, to, Message::Request(*call, request.clone()));
        }
        let arrival = leaves + self.delay(self.plan.delay_percent);
        self.post(arrival, from, to, message);
    }

    fn misbehaves(&mut self, percent: u32) -> bool {
        percent > 0 && !self.is_healed() && self.dice.percent(percent)
    }

    fn lose(&mut self) {
        note!(self, "... which is lost");
        self.count(Count::Lost);
    }

    fn delay(&mut self, late_percent: u32) -> Duration {
        let longest = match self.misbehaves(late_percent) {
            true => self.dice.pick(&[LONGEST_DELAY / 50, LONGEST_DELAY / 8, LONGEST_DELAY]),
            false => self.plan.latency,
        };
        self.dice.millis(1..=longest.as_millis() as u64)
    }

    pub fn post(&mut self, arrival: Time, from: Node, to: Node, message: Message) {
        let key = (arrival, self.id());
        self.network.under_way.insert(key, Box::new(Envelope { from, to, message }));
    }
}
