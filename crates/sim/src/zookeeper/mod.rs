//! ZooKeeper: the keeper's real tree behind a simulated connection, and a broker's client of it.

mod client;
mod server;
mod translate;

pub use client::{Client, Notice, Subscriber};
pub use server::Server;

use zooka_keeper::machine::Zxid;
use zooka_types::SessionId;
use zooka_znodes::{Outcome, Request, WatchEvent};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watched {
    Data,
    Missing,
    Children,
}

pub enum Up {
    Connect { session: Option<SessionId>, watches: Vec<(String, Watched)>, seen: Zxid },
    Request(Request),
    Ping,
    Close,
}

pub enum Down {
    Connected(SessionId),
    Expired,
    /// To the oldest request that has none.
    Reply(Outcome, Zxid),
    Watch(WatchEvent),
    Pong,
    Closed,
}
