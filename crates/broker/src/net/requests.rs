//! Taking one whole request to its handler, under its sender's quotas.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;
use zooka_access::budget::Work;
use zooka_access::quota::{Meter, Quota};
use zooka_wire::messages::FetchRequest;
use zooka_wire::{Message, RequestHeader, ResponseFrame};

use super::Hangup;
use super::connection::{Connection, LENGTH_BYTES};
use super::pipe::holding;
use crate::handlers::fetch::Fetch;
use crate::handlers::{self, Context, Handler, Route};
use crate::quotas::charge;

/// A request that takes no more once it is decoded never waits for memory.
const LIGHT_BYTES: usize = 64 << 10;

/// A handler that has waited this long, as some do for as long as their client asks, holds up no
/// other.
const WORK_LAPSES: Duration = Duration::from_secs(5);

/// Clients give up after this long.
const MEMORY_WAIT: Duration = Duration::from_secs(30);

impl Connection {
    pub(super) async fn handle(
        &mut self,
        header: RequestHeader,
        route: &'static Route,
        frame_bytes: usize,
    ) -> Result<(), Hangup> {
        if !matches!(route.handler, Handler::Produce) {
            self.answer_waiting().await;
        }
        let weight = frame_bytes * route.swell;
        let is_heavy = weight > LIGHT_BYTES && !route.is_a_brokers(&self.broker, &self.peer);
        let work = if is_heavy { Some(Box::pin(self.start_work(weight)).await?) } else { None };

        let held_bytes = self.pipe.held_bytes();
        let frame = &mut self.pipe.inbox.take(frame_bytes)[LENGTH_BYTES..];
        if !route.api.has_version(header.version) {
            return Ok(handlers::api_versions::refuse_version(header, self.pipe.outbox.bytes())?);
        }
        let (client_id, body) = header.split(&route.api, frame)?;
        let (broker, peer) = (&self.broker, &self.peer);
        let quota = |meter| broker.quotas.of(meter, peer.principal.name(), client_id);
        self.time_quota = quota(Meter::RequestTime).filter(|_| !route.is_a_brokers(broker, peer));
        // What earlier requests have left owing: this one's time is known only after its answer.
        self.throttle_ms = charge(&broker.quotas, self.time_quota, || 0.0);
        match &route.handler {
            Handler::Produce => {
                let for_bytes =
                    charge(&broker.quotas, quota(Meter::Produce), || frame_bytes as f64);
                let is_transactional = self.producer.decode(body, header.version)?;
                // Nothing would tell the client why it waits.
                let for_time = if self.producer.is_answered() { self.throttle_ms } else { 0 };
                self.throttle_ms = for_time.max(for_bytes);
                self.producer.throttle_ms = self.throttle_ms;
                let held_bytes = held_bytes + self.producer.held_bytes();
                let (producer, share) = (&mut self.producer, &mut self.pipe.share);
                if is_transactional {
                    // The next request waits too, or its batches could overtake these.
                    let examine = producer.examine(broker, peer, body, header.version);
                    holding(share, held_bytes, Box::pin(examine).as_mut()).await;
                }
                let ready = self.waiting.is_empty().then(|| self.pipe.outbox.bytes());
                let append = pin!(producer.handle(broker, peer, header, body, ready));
                if let Some(produce) = holding(share, held_bytes, append).await? {
                    self.pipe.waiting_bytes += produce.held_bytes();
                    self.waiting.push_back(produce);
                }
            }
            Handler::Fetch => {
                let request = FetchRequest::decode(Bytes::copy_from_slice(body), header.version)?;
                let quota = quota(Meter::Fetch);
                self.fetch(header, request, quota).await?;
            }
            Handler::Plain(handle) => {
                let context = Context {
                    broker: broker.clone(),
                    peer: peer.clone(),
                    version: header.version,
                    client_id: String::from_utf8_lossy(client_id).into_owned(),
                    throttle_ms: self.throttle_ms,
                };
                // A copy, since a handler may keep part of it for long.
                let answer = self.answer.insert(handle(context, Bytes::copy_from_slice(body))?);
                let mut early = None;
                if let Some(_work) = work {
                    let answered = self.pipe.flush_beside(Pin::new(&mut *answer));
                    early = Box::pin(timeout(WORK_LAPSES, answered)).await.ok();
                }
                let answered = match early {
                    Some(answered) => answered,
                    None => self.pipe.flush_beside(Pin::new(answer)).await,
                };
                self.answer = None;
                let (body, throttle_ms) = answered?;
                self.throttle_ms = throttle_ms;
                let out = self.pipe.outbox.bytes();
                let frame = ResponseFrame::begin(out, &route.api, &header);
                out.extend_from_slice(&body);
                frame.end(out, 0);
            }
        }
        Ok(())
    }

    async fn start_work(&mut self, bytes: usize) -> Result<Work, Hangup> {
        let budget = self.pipe.share.budget().clone();
        let start = pin!(timeout(MEMORY_WAIT, budget.start_work(bytes)));
        self.pipe.flush_beside(start).await.map_err(|_| Hangup::Busy)
    }

    async fn fetch(
        &mut self,
        header: RequestHeader,
        mut request: FetchRequest,
        mut quota: Option<Quota>,
    ) -> Result<(), Hangup> {
        let Connection { broker, peer, pipe, sessions, .. } = self;
        if (quota.is_some() || self.time_quota.is_some())
            && Fetch::is_a_followers(broker, peer, header.version, &request)
        {
            (quota, self.time_quota, self.throttle_ms) = (None, None, 0);
        }
        // Or a client could shed its debt by connecting again.
        let owed = charge(&broker.quotas, quota, || 0.0);
        if owed > 0 {
            let mut fetched = sessions.withhold(broker, request, header.version);
            self.throttle_ms = self.throttle_ms.max(owed);
            fetched.throttle_ms = self.throttle_ms;
            return Ok(pipe.outbox.push_fetched(&header, &fetched)?);
        }
        if let Some(quota) = quota {
            request.max_bytes = request.max_bytes.min(quota.capacity() as i32);
        }
        let mut fetch = Fetch::begin(broker, peer, sessions, header.version, request);
        if !fetch.is_ready() {
            // No Produce waits beside a Fetch.
            pipe.waiting_bytes = fetch.held_bytes();
            pipe.flush().await?;
            // A follower sends a second request to say that it has more partitions to ask for.
            let has_lost_records = fetch.is_from_follower();
            let interruption = async {
                if pipe.inbox.unread().is_empty() {
                    poll_fn(|cx| pipe.poll_read(cx, 0)).await?;
                }
                if !has_lost_records {
                    pipe.park();
                    pending::<()>().await;
                }
                Ok::<_, Hangup>(())
            };
            tokio::select! {
                biased;
                () = fetch.park() => {}
                interrupted = interruption => interrupted?,
            }
            pipe.waiting_bytes = 0;
        }
        let mut fetched = fetch.finish();
        let bytes = || {
            let slices = fetched.partitions.iter().flat_map(|each| &each.records);
            slices.map(|slice| slice.len()).sum::<usize>() as f64
        };
        self.throttle_ms = self.throttle_ms.max(charge(&broker.quotas, quota, bytes));
        fetched.throttle_ms = self.throttle_ms;
        Ok(pipe.outbox.push_fetched(&header, &fetched)?)
    }
}
