//! Stands for `replicas/fetcher.rs`. Here each partition has a fetch of its own.

use std::time::Duration;

use zooka_log::DeleteJob;
use zooka_replication::{FetchPosition, LeaderReply};
use zooka_types::{BrokerEpoch, ErrorCode, Time};

use super::partition::refusal;
use super::{Calls, Partition, Purpose};
use crate::Count;
use crate::env::Env;
use crate::message::{Call, Request, Response};

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Fetcher {
    /// The latest position that was sent, and the call while it is open.
    asked: Option<FetchPosition>,
    call: Option<Call>,
    backoff: Duration,
    paused_until: Time,
}

impl Partition {
    pub(super) fn fetch(&mut self, epoch: Option<BrokerEpoch>, calls: &mut Calls, env: &mut Env) {
        let (replica, fetcher) = (&self.replica, &mut self.fetcher);
        if fetcher.asked.is_some_and(|asked| Some(asked.leader_epoch) != replica.leader_epoch()) {
            *fetcher = Fetcher::default();
        }
        if fetcher.call.is_some()
            || replica.followed().is_none()
            || !env.is_due(fetcher.paused_until)
        {
            return;
        }
        let position = replica.fetch_position().filter(|at| replica.durable_end() >= at.offset);
        if let Some((at, id)) = position.zip(self.id()) {
            let purpose = Purpose::Fetch(id.partition.clone());
            self.fetcher.call =
                Some(calls.start(at.leader, Request::Fetch(id, at, epoch), purpose, env));
            self.fetcher.asked = Some(at);
        }
    }

    /// Returns the files to delete.
    pub(super) fn fetched(
        &mut self,
        call: Call,
        response: Response,
        calls: &mut Calls,
        env: &mut Env,
    ) -> Option<DeleteJob> {
        self.fetcher.call.take_if(|open| *open == call)?;
        let (asked, id) = self.fetcher.asked.zip(self.id())?;
        let reply = match &response {
            Response::Records { batches, high_watermark, log_start } => LeaderReply::Records {
                bytes: &batches.0,
                high_watermark: *high_watermark,
                log_start: *log_start,
            },
            Response::Diverging(epoch, end) => LeaderReply::Diverging(*epoch, *end),
            Response::Range { start, end } => LeaderReply::Range { start: *start, end: *end },
            Response::Failed(ErrorCode::OffsetOutOfRange) => {
                let purpose = Purpose::Fetch(id.partition.clone());
                let request = Request::Range(id, Some(asked.leader_epoch));
                self.fetcher.call = Some(calls.start(asked.leader, request, purpose, env));
                return None;
            }
            _ => return self.back_off(env),
        };
        let (is_empty, before) = (
            matches!(reply, LeaderReply::Records { bytes: [], .. }),
            self.replica.log.end_offset(),
        );
        let cut = match self.replica.follow(&asked, reply, env.clocks()) {
            Ok(cut) => cut,
            Err(failure) => {
                note!(env, "cannot follow {id:?}: {failure:?}");
                refusal(failure);
                return self.back_off(env);
            }
        };
        let (start, end) = (self.replica.log.start_offset(), self.replica.log.end_offset());
        if cut.is_some() {
            note!(env, "cuts {id:?} from {before} to {start}..{end}");
            env.count(if start > before { Count::LogRestart } else { Count::Truncation });
        } else if end == before && !is_empty {
            // An answer that changes nothing would otherwise be asked for at once, for ever.
            return self.back_off(env);
        }
        self.fetcher.backoff = Duration::ZERO;
        cut
    }

    fn back_off(&mut self, env: &mut Env) -> Option<DeleteJob> {
        let fetcher = &mut self.fetcher;
        fetcher.backoff = (fetcher.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        fetcher.paused_until = env.after(fetcher.backoff);
        None
    }
}
