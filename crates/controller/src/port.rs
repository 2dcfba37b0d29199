//! The one place where the controller's work waits. Whatever it waits for, the port goes on
//! serving the brokers' queues, and sets other events aside until the work asks for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::future::poll_fn;
use std::sync::mpsc::{Receiver, Sender};
use std::task::Poll;
use std::time::Duration;

use zooka_types::{ControllerEpoch, ErrorCode, Time, TopicId};
use zooka_znodes::{Change, Outcome, WatchEvent, ZkError};

use crate::queues::{Completed, Queues};
use crate::subject::Subject;
use crate::{Effect, Event, Recall, Request, Response, Settings, Severity};

/// The pause before something that failed is tried again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// How many ZooKeeper requests are under way at most.
const PIPELINE_DEPTH: usize = 1000;

pub(crate) enum Output {
    Effect(Effect),
    Deadline(Option<Time>),
}

/// Why the controller's work cannot go on.
#[derive(Debug)]
pub(crate) enum Halt {
    Deposed,
    SessionExpired,
    /// Something vital cannot be read. Another broker may have better luck.
    Failed(String),
}

pub(crate) type Flow<T = ()> = Result<T, Halt>;

/// ZooKeeper keeps the watches on a znode's data apart from those on its children.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Watch {
    Data(String),
    Children(String),
}

pub(crate) struct Port {
    pub settings: Settings,
    pub now: Time,
    pub queues: Queues,
    /// What has to be read again.
    pub stale: BTreeSet<Subject>,
    /// What becomes stale after the retry pause.
    pub postponed: BTreeSet<Subject>,
    pub requests: VecDeque<(u64, Request)>,
    pub completed: Vec<Completed>,
    pub settings_changed: bool,
    /// The epoch of a controller whose place is to be taken.
    pub to_overthrow: Option<ControllerEpoch>,
    pub recall: Recall,
    /// The last fault reported of each znode, so that it is reported once.
    pub faults: BTreeMap<String, String>,
    /// The znodes that could not be written, likewise.
    pub refused: BTreeSet<String>,
    /// Responses that wait until the queues are empty, each at most until its time.
    held: Vec<(Time, u64, Response)>,
    armed: BTreeSet<Watch>,
    next_tag: u64,
    random: u128,
    events: Receiver<(Event, Time)>,
    outputs: Sender<Output>,
}

impl Port {
    pub fn new(
        settings: Settings,
        events: Receiver<(Event, Time)>,
        outputs: Sender<Output>,
        now: Time,
        random: u128,
        recall: Recall,
    ) -> Port {
        Port {
            settings,
            now,
            queues: Queues::default(),
            stale: BTreeSet::new(),
            postponed: BTreeSet::new(),
            requests: VecDeque::new(),
            completed: Vec::new(),
            settings_changed: false,
            to_overthrow: None,
            recall,
            faults: BTreeMap::new(),
            refused: BTreeSet::new(),
            held: Vec::new(),
            armed: BTreeSet::new(),
            next_tag: 0,
            random,
            events,
            outputs,
        }
    }

    pub fn emit(&self, effect: Effect) {
        self.output(Output::Effect(effect));
    }

    fn output(&self, output: Output) {
        self.outputs.send(output).expect("the controller outlives its work");
    }

    pub fn report(&self, severity: Severity, message: impl Display) {
        self.emit(Effect::Report(severity, message.to_string()));
    }

    /// Reports what is wrong with a znode, unless that is known already.
    pub fn report_fault(&mut self, path: &str, fault: impl Display) {
        let fault = fault.to_string();
        if self.faults.get(path) != Some(&fault) {
            self.report(Severity::Error, &fault);
            self.faults.insert(path.to_owned(), fault);
        }
    }

    pub fn respond(&self, ticket: u64, response: Result<Response, ErrorCode>) {
        self.emit(Effect::Respond { ticket, response });
    }

    /// Responds once every broker has heard all there is to hear, or after `patience`.
    pub fn respond_when_heard(&mut self, ticket: u64, response: Response, patience: Duration) {
        self.held.push((self.now + patience, ticket, response));
    }

    pub fn refuse_requests(&mut self) {
        while let Some((ticket, _)) = self.requests.pop_front() {
            self.respond(ticket, Err(ErrorCode::NotController));
        }
    }

    pub fn end_term(&mut self) {
        self.queues.close();
        self.completed.clear();
        self.postponed.clear();
        self.serve_queues();
        self.emit(Effect::Resigned);
    }

    pub fn new_topic_id(&mut self) -> TopicId {
        // Odd, so the sum passes through every value before it repeats.
        const STRIDE: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        self.random = self.random.wrapping_add(STRIDE);
        TopicId::from_random(self.random.to_be_bytes())
    }

    /// Waits for any event. One comes at `wake_at` at the latest.
    pub async fn pause(&mut self, wake_at: Option<Time>) {
        self.next_event(wake_at).await;
    }

    /// Pipelines the requests, and returns their outcomes in order.
    pub async fn call(&mut self, requests: Vec<zooka_znodes::Request>) -> Flow<Vec<Outcome>> {
        let first_tag = self.next_tag;
        self.next_tag += requests.len() as u64;
        let mut outcomes: Vec<Option<Outcome>> = vec![None; requests.len()];
        let mut unsent = (first_tag..).zip(requests);
        let mut under_way = BTreeMap::new();
        loop {
            for (tag, mut request) in unsent.by_ref().take(PIPELINE_DEPTH - under_way.len()) {
                under_way.insert(tag, self.arm(&mut request));
                self.emit(Effect::ZooKeeper { tag, request });
            }
            if under_way.is_empty() {
                return Ok(outcomes.into_iter().flatten().collect());
            }
            let Some((tag, outcome)) = self.next_event(None).await else { continue };
            let Some(watch) = under_way.remove(&tag) else { continue };
            if let Err(failure) = &outcome {
                if failure.error == ZkError::SessionExpired {
                    return Err(Halt::SessionExpired);
                }
                if let Some(watch) = watch {
                    self.armed.remove(&watch);
                }
            }
            outcomes[(tag - first_tag) as usize] = Some(outcome);
        }
    }

    /// Leaves out a watch that is set already, or the client would keep one for every read.
    fn arm(&mut self, request: &mut zooka_znodes::Request) -> Option<Watch> {
        use zooka_znodes::Request::{Children, Exists, Get};
        let (kind, path, watch): (fn(String) -> Watch, _, _) = match request {
            Get { path, watch } | Exists { path, watch } => (Watch::Data, path, watch),
            Children { path, watch } => (Watch::Children, path, watch),
            _ => return None,
        };
        *watch = *watch && self.armed.insert(kind(path.clone()));
        watch.then(|| kind(path.clone()))
    }

    /// Takes one event, and returns it if it is ZooKeeper's reply.
    async fn next_event(&mut self, wake_at: Option<Time>) -> Option<(u64, Outcome)> {
        self.serve_queues();
        let held = self.held.iter().map(|(until, ..)| *until);
        self.output(Output::Deadline(held.chain(wake_at).chain(self.queues.deadline()).min()));
        let events = &mut self.events;
        let (event, now) = poll_fn(move |_| {
            let events: &mut Receiver<_> = events;
            events.try_recv().map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.now = now;
        match event {
            Event::Tick => {}
            Event::ZooKeeper { tag, outcome } => return Some((tag, outcome)),
            Event::Watch(event) => self.note_watch(event),
            Event::Answered { tag, from, answer } => {
                match self.queues.answered(from, tag, answer, now) {
                    Ok(completed) => self.completed.extend(completed),
                    Err(complaint) => self.report(Severity::Warning, complaint),
                }
            }
            Event::Request { ticket, request } => self.requests.push_back((ticket, request)),
            Event::Settings(settings) => {
                self.settings_changed |= settings != self.settings;
                self.settings = settings;
            }
            Event::Overthrow(epoch) => {
                self.to_overthrow = Some(epoch);
                self.stale.insert(Subject::Controller);
            }
        }
        None
    }

    fn note_watch(&mut self, WatchEvent { path, change }: WatchEvent) {
        self.stale.extend(Subject::of(&path));
        if matches!(change, Change::Children | Change::Deleted) {
            self.armed.remove(&Watch::Children(path.clone()));
        }
        if change != Change::Children {
            self.armed.remove(&Watch::Data(path));
        }
    }

    fn serve_queues(&mut self) {
        for delivery in self.queues.due(self.now) {
            self.emit(Effect::Send(delivery));
        }
        let (now, queues) = (self.now, &self.queues);
        let released = self.held.extract_if(.., |(until, ..)| *until <= now || queues.are_empty());
        for (_, ticket, response) in released.collect::<Vec<_>>() {
            self.respond(ticket, Ok(response));
        }
    }
}
