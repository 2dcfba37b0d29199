//! A broker process: the real state machines, and in place of `zooka-broker`'s drivers the same
//! steps without threads or sockets. Each file names the driver that it stands for.

mod control;
mod coordinator;
mod following;
mod host;
mod membership;
mod orders;
mod partition;
mod petitions;
mod transactions;

pub use host::{Host, Stop};
pub use orders::View;
pub use partition::Partition;
pub use transactions::Write;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::time::Duration;

use zooka_groups::Shard;
use zooka_log::{DeleteJob, LogDir};
use zooka_membership::Fence;
use zooka_types::{BrokerId, Clearance, ErrorCode, Offset, Time, TopicName, TopicPartition};

use self::control::Control;
use self::coordinator::Coordinator;
use self::membership::Membership;
use self::petitions::Petitions;
use self::transactions::Delivery;
use crate::env::Env;
use crate::message::{Call, Caller, Message, Node, Order, Request, Response};
use crate::zookeeper::{self, Subscriber};

const CALL_TIMEOUT: Duration = Duration::from_millis(1000);
const UPKEEP_PAUSE: Duration = Duration::from_millis(3000);

/// Who waits for the answer to a call.
enum Purpose {
    Probe { tag: u64, is_open: bool },
    Order { tag: u64, to: BrokerId },
    Petition,
    Fetch(TopicPartition),
    Marker(TopicPartition),
    Verify(Caller, Write, Clearance),
}

#[derive(Default)]
struct Calls(BTreeMap<Call, (Purpose, Time)>);

impl Calls {
    fn start(&mut self, to: BrokerId, request: Request, purpose: Purpose, env: &mut Env) -> Call {
        let call = env.call(Node::Broker(to), request);
        self.0.insert(call, (purpose, env.after(CALL_TIMEOUT)));
        call
    }
}

pub struct Process {
    id: BrokerId,
    dir: LogDir,
    pub partitions: BTreeMap<TopicPartition, Partition>,
    pub view: View,
    fence: Fence,
    /// Those that came before the first registration.
    early_orders: VecDeque<(Caller, Order)>,
    zk: zookeeper::Client,
    pub membership: Membership,
    control: Control,
    petitions: Petitions,
    groups: Coordinator<Shard>,
    transactions: Coordinator<zooka_transactions::Shard>,
    deliveries: Vec<Delivery>,
    calls: Calls,
    /// Files to delete in the background.
    deletions: VecDeque<(Time, DeleteJob)>,
    next_upkeep: Time,
    next_lag_check: Time,
}

/// The simulated disk has no faults while it has power.
fn stored<T, E: Debug>(outcome: Result<T, E>) -> T {
    outcome.unwrap_or_else(|error| panic!("a sound disk gave {error:?}"))
}

impl Process {
    fn receive(&mut self, from: Node, message: Message, env: &mut Env) {
        match message {
            Message::Request(call, request) => {
                let caller = Caller { node: from, call };
                if let Err(error) = self.serve(caller, request, env) {
                    env.reply(caller, Response::Failed(error));
                }
            }
            Message::Response(call, response) => self.answered(call, response, env),
            Message::FromZooKeeper(connection, down) => self.zk.receive(connection, down, env),
            Message::ToZooKeeper(..) => unreachable!("it is sent only to ZooKeeper"),
        }
    }

    fn serve(&mut self, caller: Caller, request: Request, env: &mut Env) -> Result<(), ErrorCode> {
        let lease_holds = self.membership.lease_holds(env.now);
        match request {
            Request::Probe => self.membership.sign(caller, env),
            Request::Produce(id, acks, batches) => {
                self.partition(&id)?.produce(caller, batches, acks, lease_holds, env)?;
            }
            Request::Fetch(id, position, epoch) => {
                self.partition(&id)?.serve_fetch(caller, &position, epoch, env);
            }
            Request::Range(id, epoch) => {
                let replica = &self.partition(&id)?.replica;
                replica.check_leader(epoch)?;
                let (start, end) = (replica.log.start_offset(), replica.log.end_offset());
                env.reply(caller, Response::Range { start, end });
            }
            Request::Group(request) => self.groups.ask(caller, request)?,
            Request::Transaction(request) => self.transactions.ask(caller, request)?,
            Request::ProduceInTransaction(write) => self.verify(caller, write, env)?,
            Request::Marker(name, writer, marker) => {
                self.write_marker(caller, &name, writer, marker, env)?
            }
            Request::Order(order) if self.membership.epoch.is_none() => {
                self.early_orders.push_back((caller, order))
            }
            Request::Order(order) => {
                let answer = self.obey(caller, &order.0, env)?;
                env.reply(caller, Response::Obeyed(answer));
            }
            Request::Controller(request) => self.ask_controller(caller, request, env)?,
        }
        Ok(())
    }

    fn answered(&mut self, call: Call, response: Response, env: &mut Env) {
        let Some((purpose, _)) = self.calls.0.remove(&call) else { return };
        match purpose {
            Purpose::Probe { tag, is_open } => self.probed(call, tag, is_open, &response, env),
            Purpose::Order { tag, to } => self.order_answered(tag, to, response, env),
            Purpose::Petition => self.petition_answered(response, env),
            Purpose::Marker(name) => self.marker_answered(call, &name, &response, env),
            Purpose::Verify(caller, write, clearance) => {
                self.verified(caller, write, clearance, response, env)
            }
            Purpose::Fetch(name) => {
                let partition = self.partitions.get_mut(&name);
                let cut = partition.and_then(|it| it.fetched(call, response, &mut self.calls, env));
                cut.into_iter().for_each(|job| self.delete_later(job, env));
            }
        }
    }

    /// Does all that is due, and names every deadline.
    fn poll(&mut self, env: &mut Env) {
        while let Some((&call, _)) = self.calls.0.iter().find(|(_, (_, limit))| env.is_due(*limit))
        {
            note!(env, "gives up on {call}");
            self.answered(call, Response::Closed, env);
        }
        self.zk.poll(env);
        loop {
            match self.zk.notices.pop_front() {
                Some((Subscriber::Membership, notice)) => self.tell_member(notice, env),
                Some((Subscriber::Controller, notice)) => self.tell_controller(notice, env),
                None if self.poll_member(env) || self.poll_controller(env) => {}
                None => break,
            }
        }
        while let Some((caller, order)) =
            self.early_orders.pop_front_if(|_| self.membership.epoch.is_some())
        {
            self.receive(caller.node, Message::Request(caller.call, Request::Order(order)), env);
        }
        self.keep_up(env);
        self.partitions.values_mut().for_each(|partition| partition.advance(env));
        self.poll_petitions(env);
        let offsets = self
            .partitions
            .iter_mut()
            .find(|(name, _)| *name.topic == *TopicName::CONSUMER_OFFSETS);
        let lease_holds = self.membership.lease_holds(env.now);
        self.groups.poll(offsets.map(|(_, partition)| partition), lease_holds, env);
        self.poll_transactions(env);
        for partition in self.partitions.values_mut() {
            partition.settle(env);
            partition.fetch(self.membership.epoch, &mut self.calls, env);
        }
    }

    /// `storage/upkeep.rs`, and the search for laggards.
    fn keep_up(&mut self, env: &mut Env) {
        while let Some((_, job)) = self.deletions.pop_front_if(|(at, _)| env.is_due(*at)) {
            stored(job.run());
        }
        if env.is_due(self.next_lag_check) {
            self.next_lag_check = env.after(env.plan.lag_max / 2);
            for partition in self.partitions.values_mut() {
                partition.replica.drop_laggards(env.plan.lag_max, env.now);
            }
        }
        if !env.is_due(self.next_upkeep) {
            return;
        }
        self.next_upkeep = env.within(UPKEEP_PAUSE);
        if env.dice.percent(50) {
            note!(env, "writes its checkpoints");
            return stored(self.dir.checkpoint(self.high_watermarks()));
        }
        for partition in self.partitions.values_mut() {
            partition.audit(env);
            let replica = &mut partition.replica;
            stored(stored(replica.log.maintain(replica.high_watermark(), env.wall())).run());
        }
    }

    fn high_watermarks(&self) -> Vec<(TopicPartition, Offset)> {
        self.partitions
            .iter()
            .map(|(name, it)| (name.clone(), it.replica.high_watermark()))
            .collect()
    }

    fn delete_later(&mut self, job: DeleteJob, env: &mut Env) {
        self.deletions.push_back((env.within(env.plan.sync_time), job));
    }
}
