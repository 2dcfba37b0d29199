//! A member without a quorum can serve what it has to clients that accept stale reads.

use std::time::Duration;

use zooka_types::SessionId;

use super::Hub;
use crate::wire::Hello;

/// The top byte of a session that no other server knows.
const LOCAL: i64 = 0x7f;

impl Hub {
    pub(super) fn is_read_only(&self) -> bool {
        !self.serving && self.config.read_only_mode && !self.members.is_empty()
    }

    /// A session that ends with its connection, and the handshake's answer. An error holds the
    /// last bytes to send.
    pub(super) fn local_session(
        &self,
        hello: &Hello,
        timeout: Duration,
    ) -> Result<(SessionId, Vec<u8>), Vec<u8>> {
        let mut answer = Vec::new();
        match hello.session {
            None => {
                let session = SessionId(LOCAL << 56 | (rand::random::<u64>() >> 8) as i64);
                hello.put_answer_in_mode(&mut answer, Some((session, timeout)), true);
                return Ok((session, answer));
            }
            Some(session) if session.0 >> 56 == LOCAL => hello.put_answer(&mut answer, None),
            // Only the quorum can say whether one of its sessions lives.
            Some(_) => {}
        }
        Err(answer)
    }
}
