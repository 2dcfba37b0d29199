//! What goes wrong, to whom, and for how long. Every fault ends by the time the plan heals.

use std::time::Duration;

use zooka_replication::FlushBeforeAck;
use zooka_types::{BrokerId, Time};
use zooka_znodes::paths;

use crate::Count;
use crate::broker::Stop;
use crate::message::{LogId, Node, Response};
use crate::network::Cut;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    PowerLoss,
    /// A volume loses its unsynced writes, and its machine keeps its boot id.
    Remount,
    /// Every machine loses power at once.
    Blackout,
    Wipe,
    Pause,
    Shutdown,
    /// One link between brokers, in one direction or both.
    CutLink,
    /// All links of one broker with the others, and sometimes with ZooKeeper.
    Isolate,
    /// A firewall makes a live broker look dead to the others.
    Reject,
    CutZooKeeper,
    ResetZooKeeper,
    Outage,
    Expiry,
}

impl Fault {
    pub const ALL: &[Fault] = &[
        Fault::Kill,
        Fault::PowerLoss,
        Fault::Remount,
        Fault::Blackout,
        Fault::Wipe,
        Fault::Pause,
        Fault::Shutdown,
        Fault::CutLink,
        Fault::Isolate,
        Fault::Reject,
        Fault::CutZooKeeper,
        Fault::ResetZooKeeper,
        Fault::Outage,
        Fault::Expiry,
    ];
}

impl World<'_> {
    pub fn poll_faults(&mut self) {
        if self.env.is_healed() || !self.env.is_due(self.next_fault) {
            return;
        }
        let (env, plan) = (&mut self.env, self.plan.clone());
        // A fault in the midst of the recovery from another is the likeliest to find a bug.
        let gap = if env.dice.percent(35) { Duration::from_millis(100) } else { plan.fault_gap };
        self.next_fault = env.within(gap);
        let longest = env.dice.pick(&[
            Duration::from_millis(100),
            plan.session_timeout / 2,
            plan.session_timeout * 2,
        ]);
        let until = (env.now + env.dice.up_to(longest)).min(plan.heals_at);
        let (fault, victim) = (env.dice.pick(&plan.faults), self.choose_victim());
        self.strike(fault, victim, until);
    }

    fn choose_victim(&mut self) -> BrokerId {
        let (dice, logs) = (&mut self.env.dice, &self.operator.logs);
        let chosen = match dice.within(0..=3) {
            0 => self.zookeeper.controller(),
            1 if !logs.is_empty() => {
                self.zookeeper.state(&dice.pick(logs).partition).and_then(|it| it.leader)
            }
            _ => None,
        };
        chosen.unwrap_or_else(|| dice.pick(&self.plan.brokers))
    }

    fn strike(&mut self, fault: Fault, victim: BrokerId, until: Time) {
        let (plan, node) = (self.plan.clone(), Node::Broker(victim));
        let is_covered = match fault {
            Fault::PowerLoss | Fault::Remount => self.damage(&[victim], Stop::PowerLoss),
            Fault::Blackout => self.damage(&plan.brokers, Stop::PowerLoss),
            Fault::Wipe => self.damage(&[victim], Stop::Wipe),
            _ => true,
        };
        let fault = if is_covered { fault } else { Fault::Kill };
        note!(self.env, "{fault:?} of {node} until {} ms", until.0);
        let others = plan.brokers.iter().filter(|id| **id != victim).map(|id| Node::Broker(*id));
        let mut others: Vec<_> = others.collect();
        match fault {
            Fault::Kill => self.stop(victim, Stop::Kill, until),
            Fault::PowerLoss => self.stop(victim, Stop::PowerLoss, until),
            Fault::Remount => self.stop(victim, Stop::Remount, until),
            Fault::Wipe => self.stop(victim, Stop::Wipe, until),
            Fault::Blackout => {
                for id in &plan.brokers {
                    let back = self.env.now + self.env.dice.up_to(until - self.env.now);
                    self.stop(*id, Stop::PowerLoss, back);
                }
            }
            Fault::Pause => {
                self.env.count(Count::Pause);
                self.on_host(victim, |host, _| host.pause(until));
            }
            Fault::Shutdown => self.on_host(victim, |host, env| host.retire(until - env.now, env)),
            Fault::CutLink => {
                let other = self.env.dice.pick(&others);
                self.cut(node, &[other], until);
            }
            Fault::Isolate => {
                others.extend(self.env.dice.percent(50).then_some(Node::ZooKeeper));
                self.cut(node, &others, until);
            }
            Fault::CutZooKeeper => self.cut(node, &[Node::ZooKeeper], until),
            Fault::Reject => {
                self.env.count(Count::Cut);
                let cut = Cut { until, rejects: true };
                self.env.network.cuts.extend(others.into_iter().map(|other| ((other, node), cut)));
                self.on_host(victim, |host, env| {
                    let watchers =
                        host.process.iter_mut().flat_map(|it| it.membership.watchers.drain(..));
                    watchers.for_each(|watcher| env.reply(watcher, Response::Closed));
                });
            }
            Fault::ResetZooKeeper => self.on_zookeeper(|server, env| server.disconnect(node, env)),
            Fault::Expiry => self.on_zookeeper(|server, env| server.expire(node, env)),
            Fault::Outage => {
                self.env.count(Count::Outage);
                self.on_zookeeper(|server, env| server.go_down(until, env));
            }
        }
    }

    fn stop(&mut self, victim: BrokerId, how: Stop, until: Time) {
        self.env.count(match how {
            Stop::Kill => Count::Kill,
            Stop::PowerLoss | Stop::Remount => Count::PowerLoss,
            Stop::Wipe => Count::Wipe,
        });
        self.on_host(victim, |host, env| host.stop(how, until, env));
    }

    fn cut(&mut self, node: Node, others: &[Node], until: Time) {
        let (outward, inward) =
            self.env.dice.pick(&[(true, true), (true, true), (true, false), (false, true)]);
        note!(self.env, "cuts {others:?}: outward {outward}, inward {inward}");
        self.env.count(Count::Cut);
        for other in others {
            let links = [outward.then_some((node, *other)), inward.then_some((*other, node))];
            let cuts =
                links.into_iter().flatten().map(|link| (link, Cut { until, rejects: false }));
            self.env.network.cuts.extend(cuts);
        }
    }

    /// Enters in the ledger what `victims` are about to lose. If the promise would not cover that,
    /// it enters nothing and returns false, unless the plan is reckless.
    fn damage(&mut self, victims: &[BrokerId], how: Stop) -> bool {
        let (plan, mut entries) = (self.plan.clone(), Vec::new());
        for log in self.operator.logs.clone() {
            let topic = plan.topic(&log.partition.topic);
            let flush_before_ack = Some(topic.policy.flush_before_ack)
                .filter(|_| !self.env.ledger.account(&log).has_acks_one_writes);
            let syncs = topic.syncs() || flush_before_ack == Some(FlushBeforeAck::Always);
            if syncs && how == Stop::PowerLoss {
                continue;
            }
            let replicas = self.env.ledger.account(&log).replicas.clone();
            let mut damaged = self.env.ledger.account(&log).damaged.clone();
            damaged.retain(|broker| !self.has_recovered(*broker, &log));
            damaged.extend(victims);
            damaged.retain(|id| replicas.contains(id));
            // With `flush.before.ack=auto` a record is on two replicas or synced on one.
            let is_single_power_loss = how == Stop::PowerLoss
                && damaged.len() == 1
                && flush_before_ack == Some(FlushBeforeAck::Auto);
            let is_covered =
                damaged.len() < topic.policy.min_isr.min(topic.replicas) || is_single_power_loss;
            if !is_covered && !plan.is_reckless {
                return false;
            }
            entries.push((log, damaged, is_covered));
        }
        for (log, damaged, is_covered) in entries {
            let account = self.env.ledger.account(&log);
            account.damaged = damaged;
            account.is_forfeit |= !is_covered;
            if !is_covered {
                note!(self.env, "goes beyond the promise for {log:?}");
            }
        }
        true
    }

    /// Copies each partition's current replica list into the ledger.
    pub fn update_assignments(&mut self) {
        for log in &self.operator.logs {
            let znode = self.zookeeper.topic(&log.partition.topic);
            if let Some(current) =
                znode.and_then(|mut it| it.partitions.remove(&log.partition.index))
            {
                self.env.ledger.account(log).replicas = current.replicas;
            }
        }
    }

    /// Whether the broker has owned up to its loss, and holds every committed record again.
    fn has_recovered(&mut self, broker: BrokerId, log: &LogId) -> bool {
        let end = self.env.ledger.account(log).end();
        let process = self.host(broker).process.as_ref().filter(|it| it.membership.epoch.is_some());
        let partition = process.and_then(|process| process.partitions.get(&log.partition));
        partition.is_some_and(|it| it.replica.high_watermark() >= end)
            && self.zookeeper.get(paths::doubt(broker)).is_none()
            && self.zookeeper.state(&log.partition).is_some_and(|state| state.isr.contains(&broker))
    }
}
