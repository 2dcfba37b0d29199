use std::collections::BTreeSet;
use std::time::Duration;

use zooka_types::{SessionId, Time};

use super::Machine;

pub type Password = [u8; 16];

#[derive(Clone)]
pub struct Session {
    pub timeout: Duration,
    pub password: Password,
    pub ephemerals: BTreeSet<String>,
    /// Not durable. `None` until the session is first touched.
    pub deadline: Option<Time>,
}

impl Session {
    pub fn new(timeout: Duration, password: Password) -> Session {
        Session { timeout, password, ephemerals: BTreeSet::new(), deadline: None }
    }
}

impl Machine {
    /// An id that is in use keeps its session and password.
    pub fn open_session(&mut self, id: SessionId, timeout: Duration, password: Password) {
        self.zxid.0 += 1;
        self.sessions.entry(id).or_insert(Session::new(timeout, password));
    }

    /// A client that reconnects may ask for another timeout.
    pub fn set_session_timeout(&mut self, id: SessionId, timeout: Duration) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.timeout = timeout;
        }
    }

    /// Ends a session that was closed or has expired, and deletes its ephemeral nodes.
    pub fn close_session(&mut self, id: SessionId) {
        let Some(session) = self.sessions.remove(&id) else { return };
        self.zxid.0 += 1;
        // Its own watches still fire, as in ZooKeeper.
        for path in &session.ephemerals {
            self.delete_unchecked(path);
        }
        self.watches.forget(id);
    }

    /// `None` if the session is not open, or has another password.
    pub fn session_timeout(&self, id: SessionId, password: &[u8]) -> Option<Duration> {
        let session = self.sessions.get(&id)?;
        let given = u128::from_ne_bytes(password.try_into().ok()?);
        // One comparison of numbers takes the same time wherever they differ.
        (given == u128::from_ne_bytes(session.password)).then_some(session.timeout)
    }

    pub fn has_session(&self, id: SessionId) -> bool {
        self.sessions.contains_key(&id)
    }

    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }

    pub fn ephemeral_count(&self) -> usize {
        self.sessions.values().map(|session| session.ephemerals.len()).sum()
    }

    /// Notes a sign of life.
    pub fn touch(&mut self, id: SessionId, now: Time) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.deadline = Some(now + session.timeout);
        }
    }

    /// Gives every session its whole timeout, as a new leader must.
    pub fn touch_all(&mut self, now: Time) {
        for session in self.sessions.values_mut() {
            session.deadline = Some(now + session.timeout);
        }
    }

    /// The sessions to close. One that was never touched, as after a restart, gets its whole
    /// timeout from now.
    pub fn overdue_sessions(&mut self, now: Time) -> Vec<SessionId> {
        let overdue = |(id, session): (&SessionId, &mut Session)| {
            (*session.deadline.get_or_insert(now + session.timeout) <= now).then_some(*id)
        };
        self.sessions.iter_mut().filter_map(overdue).collect()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.sessions.values().filter_map(|session| session.deadline).min()
    }
}
