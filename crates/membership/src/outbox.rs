//! Collects effects, and matches replies to the reads that asked for them.

use std::collections::BTreeMap;
use std::time::Duration;

use zooka_types::{HostPort, SessionId};
use zooka_znodes::{Failure, Node, Reply, Request, ZkError};

use crate::{Effect, Event};

#[derive(Default)]
pub struct Outbox {
    pub effects: Vec<Effect>,
    /// `None` before the first session, and between an expiry and the next.
    pub session: Option<SessionId>,
    last_tag: u64,
}

impl Outbox {
    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    pub fn request(&mut self, session: SessionId, request: Request) -> u64 {
        let tag = self.tag();
        self.push(Effect::Zk { session, tag, request });
        tag
    }

    pub fn probe(&mut self, address: HostPort) -> u64 {
        let tag = self.tag();
        self.push(Effect::Probe { tag, address });
        tag
    }

    pub fn survey(&mut self, session: SessionId, reads: Vec<Request>) -> Survey {
        let mut survey = Survey::default();
        for read in reads {
            let path = match &read {
                Request::Get { path, .. } | Request::Exists { path, .. } => path.clone(),
                _ => String::new(),
            };
            survey.pending.insert(self.request(session, read), path);
        }
        survey
    }
}

pub fn get(path: impl Into<String>) -> Request {
    Request::Get { path: path.into(), watch: false }
}

/// `first`, doubled `times` times, but at most `longest`.
pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(longest)
}

/// The znodes that exist, by path.
pub type Found = BTreeMap<String, Node>;

/// Reads that are sent together and judged together.
#[derive(Default)]
pub struct Survey {
    pending: BTreeMap<u64, String>,
    found: Found,
    names: Vec<String>,
}

impl Survey {
    /// Gives the result at the last reply, or at the first failure.
    pub fn take(&mut self, event: &Event) -> Option<Result<Found, ZkError>> {
        let Event::Reply(tag, outcome) = event else { return None };
        let path = self.pending.remove(tag)?;
        match outcome {
            Ok(Reply::Data(node)) => drop(self.found.insert(path, node.clone())),
            Ok(Reply::Exists(Some(stat))) => {
                self.found.insert(path, Node { data: Vec::new(), stat: *stat });
            }
            Ok(Reply::Children(names)) => self.names.clone_from(names),
            Ok(_) | Err(Failure { error: ZkError::NoNode, .. }) => {}
            Err(failure) => return Some(Err(failure.error)),
        }
        self.pending.is_empty().then(|| Ok(std::mem::take(&mut self.found)))
    }

    /// What its read of children found.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}
