//! The event loop: it runs whichever actor has the earliest message or deadline.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use zooka_types::{BrokerId, Time};

use crate::broker::Host;
use crate::clients::Operator;
use crate::env::{Env, Trace};
use crate::message::{LogId, Message, Node};
use crate::network::Envelope;
use crate::plan::Plan;
use crate::zookeeper::Server;
use crate::{Count, Report};

/// How long a healed cluster may take to be whole.
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);
const PROGRESS_PAUSE: Duration = Duration::from_millis(500);
/// Far above what any run needs, so it is reached only by a loop that lets no time pass.
const EVENT_LIMIT: u64 = 1_000_000;

pub struct World<'a> {
    pub plan: Rc<Plan>,
    pub env: Env<'a>,
    pub zookeeper: Server,
    pub hosts: Vec<Host>,
    pub operator: Operator,
    pub next_fault: Time,
    /// An actor that is not here has no deadline.
    alarms: BTreeMap<Node, Time>,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, trace: Option<Trace<'a>>) -> World<'a> {
        let mut env = Env::new(seed, trace);
        let plan = env.plan.clone();
        note!(env, "seed {seed}: {plan:?}");
        let brokers = plan.brokers.iter().map(|id| Node::Broker(*id));
        World {
            alarms: brokers
                .chain([Node::Nature, Node::Operator])
                .map(|node| (node, Time(0)))
                .collect(),
            zookeeper: Server::new(&mut env),
            hosts: plan.brokers.iter().map(|id| Host::new(*id)).collect(),
            operator: Operator::new(&env),
            next_fault: Time(env.dice.within(0..=1500)),
            plan,
            env,
        }
    }

    pub fn run(mut self) -> Report {
        let mut check_at = self.plan.heals_at;
        while self.run_until(check_at) {
            match self.check_progress() {
                Ok(()) => {
                    self.audit_everything();
                    break;
                }
                Err(lack) if check_at - self.plan.heals_at >= RECOVERY_LIMIT => {
                    self.env
                        .require(Err(format!("{RECOVERY_LIMIT:?} after the last fault, {lack}")));
                }
                Err(_) => check_at = check_at + PROGRESS_PAUSE,
            }
        }
        Report { violation: self.env.violation, counters: self.env.counters }
    }

    /// Returns whether no promise has been broken.
    fn run_until(&mut self, end: Time) -> bool {
        while self.env.violation.is_none() {
            let alarm = self.alarms.iter().map(|(node, at)| (*at, *node)).min();
            let arrival = self.env.network.next_arrival();
            let Some(next) =
                alarm.map(|(at, _)| at).into_iter().chain(arrival).min().filter(|at| *at <= end)
            else {
                return true;
            };
            self.env.now = self.env.now.max(next);
            match alarm {
                Some((at, node)) if at == next => self.step(node, None),
                _ => {
                    let Envelope { from, to, message } =
                        *self.env.network.take_next().expect("one is due");
                    self.step(to, Some((from, message)));
                }
            }
            if self.env.counters[Count::Event] > EVENT_LIMIT {
                self.env
                    .require(Err(format!("the cluster is still busy after {EVENT_LIMIT} events")));
            }
        }
        false
    }

    fn step(&mut self, node: Node, received: Option<(Node, Message)>) {
        let env = &mut self.env;
        env.count(Count::Event);
        (env.here, env.alarm) = (node, None);
        match node {
            Node::Nature => self.poll_faults(),
            Node::ZooKeeper => {
                if let Some((from, Message::ToZooKeeper(connection, message))) = received {
                    self.zookeeper.receive(from, connection, message, env);
                }
                self.zookeeper.poll(env);
            }
            Node::Operator => {
                let known = self.operator.clients.len();
                self.operator.poll(&mut self.zookeeper, env);
                let new = known..self.operator.clients.len();
                self.alarms.extend(new.map(|index| (Node::Client(index), env.now)));
            }
            Node::Broker(id) => {
                let host = &mut self.hosts[id.0 as usize - 1];
                received.into_iter().for_each(|(from, message)| host.receive(from, message, env));
                host.poll(env);
            }
            Node::Client(index) => {
                if let Some(client) = &mut self.operator.clients[index] {
                    if let Some((_, Message::Response(call, response))) = received {
                        client.answered(call, response, env);
                    }
                    client.poll(&self.hosts, env);
                }
            }
        }
        if std::mem::take(&mut self.env.is_reassigned) {
            self.update_assignments();
        }
        while let Some(log) = self.env.grown.pop() {
            self.check_isr(&log);
        }
        match self.env.alarm {
            Some(at) => self.alarms.insert(node, at),
            None => self.alarms.remove(&node),
        };
    }

    /// Any ISR member may be elected, so each must hold what has just been committed.
    fn check_isr(&mut self, log: &LogId) {
        for id in self.zookeeper.state(&log.partition).unwrap_or_default().isr {
            let process = self.host(id).process.as_ref();
            let partition = process.and_then(|it| it.partitions.get(&log.partition));
            let partition = partition.filter(|it| it.id().as_ref() == Some(log));
            let Some(end) = partition.map(|it| it.replica.log.end_offset()) else { continue };
            let account = self.env.ledger.account(log);
            let committed = account.end();
            if end < committed && !account.damaged.contains(&id) {
                self.env.require(Err(format!(
                    "{log:?} is committed up to {committed}, but ISR member {id} ends at {end}"
                )));
            }
        }
    }

    pub fn host(&mut self, id: BrokerId) -> &mut Host {
        &mut self.hosts[id.0 as usize - 1]
    }

    /// Does something to a machine, which is polled next.
    pub fn on_host(&mut self, id: BrokerId, act: impl FnOnce(&mut Host, &mut Env)) {
        self.visit(Node::Broker(id), |world| {
            act(&mut world.hosts[id.0 as usize - 1], &mut world.env)
        });
    }

    pub fn on_zookeeper(&mut self, act: impl FnOnce(&mut Server, &mut Env)) {
        self.visit(Node::ZooKeeper, |world| act(&mut world.zookeeper, &mut world.env));
    }

    fn visit(&mut self, node: Node, act: impl FnOnce(&mut World)) {
        let visitor = std::mem::replace(&mut self.env.here, node);
        act(self);
        self.alarms.insert(node, self.env.now);
        self.env.here = visitor;
    }
}
