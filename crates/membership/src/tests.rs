//! When a peer is evicted, and when it is not. The broker's tests cover a broker's own registration.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use zooka_types::{
    BrokerId, Endpoint, HostPort, ListenerName, SecurityProtocol, SessionId, Time, Timestamp, Uuid,
};
use zooka_znodes::{Marker, Node, Payload, Registration, Reply, Request, Stat, ZkError, paths};

use crate::outbox::Outbox;
use crate::sentry::Sentry;
use crate::{Answer, Effect, Event};

const PEER: Answer = Answer::Process(Uuid([2; 16]));
const SUCCESSOR: Answer = Answer::Process(Uuid([9; 16]));

/// Broker 1's sentry among brokers whose session, port and process all follow from their id.
struct Watch {
    sentry: Sentry,
    out: Outbox,
    now: Time,
    tree: BTreeMap<String, Node>,
    /// The open probes, by broker.
    probes: BTreeMap<u16, u64>,
    writes: Vec<Vec<String>>,
}

impl Watch {
    fn new(brokers: u8, controller: u8, evictions: u32) -> Watch {
        let listener = ListenerName::new("PLAINTEXT");
        let node = |owner: u8, data| Node {
            data,
            stat: Stat { owner: Some(SessionId(owner.into())), ..Stat::default() },
        };
        let mut tree = BTreeMap::from([
            (paths::CONTROLLER.to_owned(), node(controller, Vec::new())),
            (paths::CONTROLLER_EPOCH.to_owned(), Node::default()),
        ]);
        for n in 0..brokers {
            let endpoints = vec![Endpoint {
                listener: listener.clone(),
                protocol: SecurityProtocol::Plaintext,
                address: HostPort { host: "h".into(), port: n.into() },
            }];
            let registration = Registration { endpoints, rack: None, timestamp: Timestamp(0) };
            let (id, marker) = (BrokerId(n.into()), Marker { process: Uuid([n; 16]), evictions });
            tree.insert(paths::broker(id), node(n, registration.encode()));
            tree.insert(paths::marker(id, SessionId(n.into())), node(n, marker.encode()));
        }
        let (sentry, mut out) = (Sentry::new(BrokerId(1), listener), Outbox::default());
        out.session = Some(SessionId(1));
        let probes = BTreeMap::new();
        let mut watch = Watch { sentry, out, now: Time(0), tree, probes, writes: Vec::new() };
        watch.step(Event::Tick);
        watch
    }

    fn step(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            self.sentry.step(&event, self.now, &mut self.out);
            for effect in std::mem::take(&mut self.out.effects) {
                match effect {
                    Effect::Zk { tag, request, .. } => {
                        let outcome = self.serve(request).ok_or(ZkError::NoNode.into());
                        events.push_back(Event::Reply(tag, outcome));
                    }
                    Effect::Probe { tag, address } => drop(self.probes.insert(address.port, tag)),
                    Effect::HangUp(tag) => self.probes.retain(|_, open| *open != tag),
                    _ => {}
                }
            }
        }
    }

    fn serve(&mut self, request: Request) -> Option<Reply> {
        Some(match request {
            Request::Get { path, .. } => Reply::Data(self.tree.get(&path)?.clone()),
            Request::Exists { path, .. } => Reply::Exists(self.tree.get(&path).map(|it| it.stat)),
            Request::Children { path, .. } => {
                let names =
                    self.tree.keys().filter_map(|key| key.strip_prefix(&format!("{path}/")));
                Reply::Children(names.map(str::to_owned).collect())
            }
            Request::Multi(ops) => {
                self.writes.push(ops.iter().map(|op| op.path().to_owned()).collect());
                Reply::Multi(Vec::new())
            }
            Request::Sync => Reply::Synced,
        })
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.step(Event::Tick);
    }

    /// Broker 2 gives these answers, a second apart, and closes each connection that it accepts.
    fn hear(&mut self, answers: &[Answer]) {
        for answer in answers {
            while !self.probes.contains_key(&2) {
                self.wait(1);
            }
            let tag = self.probes[&2];
            self.step(Event::Probed(tag, *answer));
            self.wait(1);
            self.step(Event::Closed(tag));
        }
    }
}

#[test]
fn only_a_closed_connection_and_then_another_answer_are_evidence() {
    use Answer::{Refused, Silent, Stranger};
    let cases: [(&[Answer], usize); 7] = [
        (&[PEER, Refused], 1),
        (&[PEER, SUCCESSOR], 1),
        (&[PEER, Stranger], 1),
        (&[PEER, Silent, Refused], 1),
        (&[PEER, PEER, PEER], 0),
        (&[Refused, Refused, Stranger, SUCCESSOR, Refused], 0),
        (&[PEER, Silent, Silent, Silent], 0),
    ];
    for (answers, evictions) in cases {
        let mut watch = Watch::new(3, 0, 0);
        watch.hear(answers);
        assert_eq!(watch.writes.len(), evictions, "{answers:?}");
    }
}

#[test]
fn an_eviction_takes_the_controller_znode_only_from_its_victim() {
    let victim = ["/controller_epoch", "/cluster/zooka/2-0x2", "/brokers/ids/2", "/controller"];
    for (controller, touched) in [(2, &victim[..]), (0, &victim[..3])] {
        let mut watch = Watch::new(3, controller, 0);
        watch.hear(&[PEER, Answer::Refused]);
        assert_eq!(watch.writes, [touched]);
    }
}

#[test]
fn a_refusal_long_after_the_close_is_no_evidence() {
    let mut watch = Watch::new(3, 0, 0);
    watch.hear(&[PEER, Answer::Silent]);
    watch.wait(10);
    watch.hear(&[Answer::Refused]);
    assert!(watch.writes.is_empty());
}

#[test]
fn evidence_does_not_touch_a_successor() {
    let mut watch = Watch::new(3, 0, 0);
    watch.hear(&[PEER]);
    watch.tree.get_mut("/brokers/ids/2").unwrap().stat.owner = Some(SessionId(9));
    watch.hear(&[Answer::Refused]);
    assert!(watch.writes.is_empty());
}

#[test]
fn a_broker_watches_two_neighbours_and_the_controller_all() {
    let watched =
        |brokers, controller| Vec::from_iter(Watch::new(brokers, controller, 0).probes.into_keys());
    assert_eq!(watched(6, 0), [2, 3]);
    assert_eq!(watched(3, 0), [0, 2]);
    assert_eq!(watched(6, 1), [0, 2, 3, 4, 5]);
}

#[test]
fn a_broker_that_came_back_alive_is_left_alone_for_ever_longer() {
    for (evictions, truce_seconds) in [(1, 60), (3, 240), (u32::MAX, 3600)] {
        let mut watch = Watch::new(3, 0, evictions);
        watch.wait(truce_seconds - 1);
        assert!(watch.probes.is_empty());
        watch.wait(1);
        assert_eq!(watch.probes.len(), 2);
    }
}
