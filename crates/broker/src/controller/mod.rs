//! Runs the controller's state machine against ZooKeeper and the other brokers.

mod commands;
mod courier;
mod topics;

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::sleep_until;
use zooka_config::{BrokerConfig, ProtocolVersion, keys};
use zooka_controller::{Balance, Controller, Effect, Event, Request, Response, Settings, Severity};
use zooka_types::{ControllerEpoch, ErrorCode, ListenerName, SessionId, Time, Timestamp};
use zooka_types::{TopicId, TopicName};
use zooka_znodes::SessionEvent;

use crate::Broker;
use crate::membership::Status;
use courier::Courier;
pub(crate) use topics::{NewTopic, auto_create};

type Responder = oneshot::Sender<Result<Response, ErrorCode>>;

/// How the rest of the broker reaches its controller.
#[derive(Default)]
pub(crate) struct ControllerHandle {
    /// Set while this broker is the controller. Each connection has few requests under way, and
    /// that bounds the channel.
    requests: Mutex<Option<mpsc::UnboundedSender<(Request, Responder)>>>,
    reconfigured: Notify,
    /// The epoch of a controller whose place this broker is to take.
    to_overthrow: watch::Sender<Option<ControllerEpoch>>,
    /// It has been logged that an internal topic cannot be created.
    has_complained: AtomicBool,
}

impl ControllerHandle {
    pub fn check_active(&self) -> Result<(), ErrorCode> {
        self.requests.lock().as_ref().map(drop).ok_or(ErrorCode::NotController)
    }

    pub async fn ask(&self, request: Request) -> Result<Response, ErrorCode> {
        let (responder, response) = oneshot::channel();
        let sent = self.requests.lock().as_ref().map(|queue| queue.send((request, responder)));
        sent.and_then(Result::ok).ok_or(ErrorCode::NotController)?;
        response.await.unwrap_or(Err(ErrorCode::NotController))
    }

    /// The broker's dynamic settings have changed.
    pub fn reconfigure(&self) {
        self.reconfigured.notify_one();
    }

    pub fn overthrow(&self, epoch: ControllerEpoch) {
        self.to_overthrow.send_replace(Some(epoch));
    }
}

/// Stands for election in every session in which the broker registers.
pub(crate) async fn run(broker: Arc<Broker>) {
    let session_timeout = broker.config().session_timeout();
    broker.membership.wait_for_copied_registrations(session_timeout).await;
    let mut status = broker.membership.status();
    loop {
        let registered = match *status.borrow_and_update() {
            Status::Registered { session, .. } => Some(session),
            _ => None,
        };
        let is_superseded = match registered {
            Some(session) => serve_session(&broker, session).await,
            None => false,
        };
        *broker.controller.requests.lock() = None;
        if !is_superseded && status.changed().await.is_err() {
            return pending().await;
        }
    }
}

/// Returns whether it ended for a change of the membership's status, and not for an expiry.
async fn serve_session(broker: &Arc<Broker>, session: SessionId) -> bool {
    let clock = (Time::now(), Timestamp::now());
    let host = broker.clone();
    let recall = Box::new(move |topic: &TopicName| known_id(&host, topic));
    let mut controller =
        Controller::recalling(settings(broker), session, clock, rand::random(), recall);
    let mut to_overthrow = broker.controller.to_overthrow.subscribe();
    to_overthrow.mark_changed();
    let (zk, mut zk_events) = broker.zk.subscribe();
    let (queue, mut requests) = mpsc::unbounded_channel();
    let mut status = broker.membership.status();
    status.mark_changed();
    let mut courier = Courier::default();
    let mut responders: HashMap<u64, Responder> = HashMap::new();
    let mut ticket = 0;
    loop {
        let deadline = controller.deadline();
        let event = tokio::select! {
            event = zk_events.recv() => match event {
                Some(zooka_zk::Event::Reply(tag, outcome)) => Event::ZooKeeper { tag, outcome },
                Some(zooka_zk::Event::Watch(event)) => Event::Watch(event),
                Some(zooka_zk::Event::Session(SessionEvent::Expired)) | None => return false,
                Some(zooka_zk::Event::Session(_)) => continue,
            },
            Some(answered) = courier.next_answer() => answered,
            Some((request, responder)) = requests.recv() => {
                ticket += 1;
                responders.insert(ticket, responder);
                Event::Request { ticket, request }
            }
            () = broker.controller.reconfigured.notified() => Event::Settings(settings(broker)),
            Ok(()) = to_overthrow.changed() => match *to_overthrow.borrow_and_update() {
                Some(epoch) => Event::Overthrow(epoch),
                None => continue,
            },
            () = sleep_until(deadline.unwrap_or_default().instant().into()), if deadline.is_some() => {
                Event::Tick
            }
            Ok(()) = status.changed() => {
                // A controller whose lease has lapsed may carry on: its writes are fenced.
                let may_go_on = match *status.borrow_and_update() {
                    Status::Registered { session: current, .. } => current == session,
                    Status::Lapsed => true,
                    _ => broker.controller.check_active().is_ok(),
                };
                if may_go_on { continue } else { return true }
            }
        };
        for effect in controller.step(event, Time::now()) {
            match effect {
                Effect::ZooKeeper { tag, request } => zk.submit(session, tag, request),
                Effect::Send(delivery) => courier.send(broker, delivery),
                Effect::Respond { ticket, response } => {
                    if let Some(responder) = responders.remove(&ticket) {
                        // Whoever asked may have stopped waiting.
                        let _ = responder.send(response);
                    }
                }
                Effect::Elected(epoch) => {
                    tracing::info!("broker {} is the controller, at epoch {epoch}", broker.id);
                    *broker.controller.requests.lock() = Some(queue.clone());
                }
                Effect::Resigned => {
                    tracing::info!("broker {} is no longer the controller", broker.id);
                    *broker.controller.requests.lock() = None;
                    courier = Courier::default();
                    status.mark_changed();
                }
                Effect::ElectedUnclean => broker.metrics.unclean_elections.add(1),
                Effect::Report(Severity::Info, message) => tracing::info!("{message}"),
                Effect::Report(Severity::Warning, message) => tracing::warn!("{message}"),
                Effect::Report(Severity::Error, message) => tracing::error!("{message}"),
            }
        }
    }
}

/// As the last controller told it, or else as a replica here has it.
fn known_id(broker: &Broker, topic: &TopicName) -> Option<TopicId> {
    let told = broker.cluster.view().topics.get(topic).and_then(|topic| topic.id);
    let mut replicas = broker.replicas.of_topic(topic);
    told.or_else(|| replicas.find_map(|held| held.inspect(|it| Ok(it.log.topic_id())).ok()?))
}

fn listener(config: &BrokerConfig) -> &ListenerName {
    config.control_plane_listener().unwrap_or(config.inter_broker_listener())
}

/// Whether `inter.broker.protocol.version` has reached this one.
fn speaks(config: &BrokerConfig, major: u8, minor: u8, step: u8) -> bool {
    config.protocol_version().is_none_or(|set| set >= ProtocolVersion::new(major, minor, step))
}

fn settings(broker: &Broker) -> Settings {
    let config = broker.config();
    let percent = config.get(keys::LEADER_IMBALANCE_PER_BROKER_PERCENTAGE);
    Settings {
        broker: broker.id,
        listener: listener(&config).clone(),
        delete_topics: config.get(keys::DELETE_TOPIC_ENABLE),
        unclean_election: config.get(keys::UNCLEAN_LEADER_ELECTION_ENABLE),
        min_isr: config.get(keys::MIN_INSYNC_REPLICAS).unsigned_abs() as usize,
        marks_recovery: speaks(&config, 3, 2, 0),
        balance: config.get(keys::AUTO_LEADER_REBALANCE_ENABLE).then(|| Balance {
            interval: config.get(keys::LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS),
            tolerated_percent: percent.clamp(0, 100) as usize,
        }),
        replace_after: config.get(keys::BROKER_REPLACE_AFTER_MS),
    }
}
