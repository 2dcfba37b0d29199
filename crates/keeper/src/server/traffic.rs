//! What the four-letter commands count, for the server and for each connection.

use std::time::Duration;

use zooka_types::Time;

use crate::machine::Zxid;

#[derive(Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
    pub failed_logins: u64,
    /// Its opcode, and the last xid that the client chose.
    pub last_request: (Option<i32>, Option<i32>),
    /// Its zxid, when it was made, and how long that took.
    pub last_reply: Option<(Zxid, Time, Duration)>,
    replies: u64,
    total_latency: Duration,
    min_latency: Option<Duration>,
    max_latency: Duration,
}

impl Traffic {
    pub fn note_request(&mut self, opcode: i32, xid: i32) {
        self.received += 1;
        self.last_request = (Some(opcode), if xid >= 0 { Some(xid) } else { self.last_request.1 });
    }

    pub fn note_reply(&mut self, zxid: Zxid, arrived: Time, now: Time) {
        let latency = now - arrived;
        self.sent += 1;
        self.replies += 1;
        self.total_latency += latency;
        self.min_latency = Some(self.min_latency.map_or(latency, |least| least.min(latency)));
        self.max_latency = self.max_latency.max(latency);
        self.last_reply = Some((zxid, now, latency));
    }

    /// How many there were, and how long they took in all.
    pub fn replies(&self) -> (u64, Duration) {
        (self.replies, self.total_latency)
    }

    /// The least, mean and greatest, in milliseconds.
    pub fn latencies(&self) -> (u128, f64, u128) {
        let mean = self.total_latency.as_secs_f64() * 1e3 / self.replies.max(1) as f64;
        let least = self.min_latency.unwrap_or_default();
        (least.as_millis(), (mean * 1e4).round() / 1e4, self.max_latency.as_millis())
    }
}
