//! Produce (key 0). Each batch is checked, stamped and written where the socket left it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;
use zooka_records::{check_produced, inflating_at_most};
use zooka_replication::{Acks, Now};
use zooka_types::{ApiError, ErrorCode, Time, TopicName};
use zooka_wire::messages::ProduceRequest;
use zooka_wire::produce::{Outcome, Produce};
use zooka_wire::{Request, RequestHeader, ResponseFrame};

use super::rejected_batches::{RejectedBatches, defer_first_batch};
use super::transactions::Admission;
use super::{Operation, Resource, Rights};
use crate::Broker;
use crate::broker::now;
use crate::limits::INLINE_BYTES;
use crate::net::{Hangup, Peer};
use crate::replicas::{Commit, Stored};

/// Of all the batches of a request. Each of them can have as many.
const MAX_RECORD_ERRORS: usize = 10_000;

/// What a connection keeps from one request for the next.
const KEPT_BYTES: usize = 8 << 10;

/// One connection's Produce requests. They reuse its memory unless they have to wait.
#[derive(Default)]
pub(crate) struct Producer {
    request: Produce,
    outcomes: Vec<Outcome>,
    began: Option<Instant>,
    /// What the answer to the next request tells the client to wait.
    pub throttle_ms: i32,
    /// Since other connections last had their turn.
    inflated_bytes: usize,
    /// `None` until the connection brings a transactional id.
    admission: Option<Box<Admission>>,
    /// `None` until a batch is rejected.
    rejected_batches: Option<Box<RejectedBatches>>,
}

/// A request that is in the logs, and whose answer is still owed.
pub(crate) struct WaitingProduce {
    header: RequestHeader,
    producer: Producer,
    /// Each with its partition's place in the request.
    commits: Vec<(usize, Commit)>,
    deadline: Time,
}

impl Producer {
    /// Takes in a request, and says whether `examine` must come before `handle`.
    pub fn decode(&mut self, body: &[u8], version: i16) -> Result<bool, Hangup> {
        self.began = Some(Instant::now());
        self.request.decode(body, version)?;
        Ok(self.request.transactional_id.is_some())
    }

    pub fn is_answered(&self) -> bool {
        self.request.acks != 0
    }

    pub fn held_bytes(&self) -> usize {
        self.request.held_bytes()
    }

    /// Finds out which partitions the request's transaction includes.
    pub async fn examine(&mut self, broker: &Arc<Broker>, peer: &Peer, body: &[u8], version: i16) {
        let rights = Rights::of(broker, peer, ProduceRequest::API);
        let admission = self.admission.get_or_insert_default();
        admission.examine(broker, &rights, &self.request, version, body).await;
    }

    /// Appends, with a pause only for batches that inflate far. The answer goes to `out` if that
    /// is given and nothing is left to wait for.
    pub async fn handle(
        &mut self,
        broker: &Broker,
        peer: &Peer,
        header: RequestHeader,
        body: &mut [u8],
        out: Option<&mut Vec<u8>>,
    ) -> Result<Option<WaitingProduce>, Hangup> {
        let request = &self.request;
        let mut moment = now();
        let (mut commits, mut errors_left) = (Vec::new(), MAX_RECORD_ERRORS);
        let rights = Rights::of(broker, peer, ProduceRequest::API);
        let admission = self.admission.as_ref().filter(|_| request.transactional_id.is_some());
        let refusal = admission.and_then(|admission| admission.refusal);
        self.outcomes.clear();
        for (place, partition) in request.partitions.iter().enumerate() {
            let records = &mut body[partition.records.clone().unwrap_or_default()];

            let mut outcome = Outcome::default();
            let right = match refusal {
                Some(refusal) => Err(refusal),
                None => rights.require(Operation::Write, Resource::Topic(request.topic(partition))),
            };
            let mut append = |now| {
                right?;
                self.append(broker, header.version, place, records, now, &mut outcome)
            };
            let (mut stored, inflation) = inflating_at_most(INLINE_BYTES, || append(moment));
            if inflation.overflowed && stored.is_err() {
                stored = Box::pin(broker.limits.inflation.run(|| append(now()))).await;
            }
            self.inflated_bytes += inflation.bytes;
            if inflation.overflowed || self.inflated_bytes > INLINE_BYTES {
                self.inflated_bytes = 0;
                tokio::task::yield_now().await;
                moment = now();
            }
            if !outcome.record_errors.is_empty() {
                outcome.record_errors.truncate(errors_left);
                outcome.record_errors.shrink_to_fit();
                errors_left -= outcome.record_errors.len();
            }
            match stored {
                Ok(Stored { appended, log_start, commit }) => {
                    outcome.base_offset = Some(appended.base_offset);
                    outcome.log_append_time = appended.log_append_time;
                    outcome.log_start = Some(log_start);
                    match commit {
                        Commit::Settled(settled) => outcome.error = settled.err().map(Into::into),
                        waiting => commits.push((place, waiting)),
                    }
                }
                Err(error) => {
                    let (topic, rejected) =
                        (request.topic(partition), self.rejected_batches.get_or_insert_default());
                    outcome.error =
                        Some(rejected.resolve_error(topic, partition.index, records, error));
                }
            }
            self.outcomes.push(outcome);
        }
        if request.acks == 0 {
            self.count(broker);
            let failure = self.outcomes.iter_mut().find_map(|outcome| outcome.error.take());
            self.shed();
            return failure.map_or(Ok(None), |error| Err(Hangup::UnacknowledgedFailure(error)));
        }
        if let Some(out) = out.filter(|_| commits.is_empty()) {
            self.answer(broker, peer, &header, out);
            self.shed();
            return Ok(None);
        }
        let deadline = moment.time + Duration::from_millis(request.timeout_ms.max(0) as u64);
        let mut producer = std::mem::take(self);
        (self.admission, self.inflated_bytes) =
            (producer.admission.take(), producer.inflated_bytes);
        self.rejected_batches = producer.rejected_batches.take();
        Ok(Some(WaitingProduce { header, producer, commits, deadline }))
    }

    fn count(&self, broker: &Broker) {
        broker
            .metrics
            .served(ProduceRequest::API.key, self.began.map(|at| at.elapsed()).unwrap_or_default());
        for _ in self.outcomes.iter().filter(|outcome| outcome.error.is_some()) {
            broker.metrics.local().failed_produces.add(1);
        }
    }

    fn shed(&mut self) {
        self.outcomes.clear();
        if self.held_bytes() > KEPT_BYTES {
            (self.request, self.outcomes) = Default::default();
        }
    }

    fn answer(&mut self, broker: &Broker, peer: &Peer, header: &RequestHeader, out: &mut Vec<u8>) {
        self.count(broker);
        for (outcome, partition) in self.outcomes.iter_mut().zip(&self.request.partitions) {
            let Some(error) = &mut outcome.error else { continue };
            // Clients this old would take the newer code for a fatal one.
            if error.code == ErrorCode::KafkaStorageError && header.version < 4 {
                error.code = ErrorCode::NotLeaderOrFollower;
            }
            if error.code == ErrorCode::NotLeaderOrFollower {
                let topic = self.request.topic(partition);
                outcome.redirect = broker.redirect(topic, partition.index, &peer.listener);
            }
        }
        let frame = ResponseFrame::begin(out, &ProduceRequest::API, header);
        self.request.encode_response(&self.outcomes, self.throttle_ms, header.version, out);
        frame.end(out, 0);
    }

    fn append(
        &self,
        broker: &Broker,
        version: i16,
        place: usize,
        records: &mut [u8],
        now: Now,
        outcome: &mut Outcome,
    ) -> Result<Stored, ApiError> {
        let (request, sent) = (&self.request, &self.request.partitions[place]);
        let topic = request.topic(sent);
        let partition = broker.partition(topic, sent.index)?;
        let acks = match request.acks {
            -1 => Acks::All,
            0 | 1 => Acks::Leader,
            _ => return Err(ErrorCode::InvalidRequiredAcks.into()),
        };
        if TopicName::is_internal(&partition.id.topic) {
            return Err(
                ErrorCode::InvalidTopicException.because(format!("only brokers write {topic}"))
            );
        }
        let bytes = records.len();
        let batch = check_produced(records, version, &partition.settings().produce, now.wall);
        let batch = batch.map_err(|refusal| {
            outcome.record_errors = refusal.record_errors;
            refusal.code.because(refusal.message)
        })?;
        let clearance = match self.admission.as_ref().filter(|_| request.transactional_id.is_some())
        {
            _ if !batch.header().is_transactional() => None,
            Some(admission) => admission.verdict(place)?,
            None => {
                let reason = "a transactional batch needs a transactional id in its request";
                return Err(ErrorCode::TransactionalIdAuthorizationFailed.because(reason));
            }
        };
        let sender = batch.header().producer;
        if let Some((rejected, sender)) = self.rejected_batches.as_ref().zip(sender) {
            rejected.check_order(&partition, sender)?;
        }
        let lease_holds = broker.membership.lease_holds(now.time);
        let stored = partition.append_cleared(batch, clearance, acks, None, lease_holds, now);
        let stored = stored.map_err(|error| defer_first_batch(&partition, sender, error));
        // By this a producer tells a lost record from one that retention has taken.
        if stored.as_ref().is_err_and(|error| error.code != ErrorCode::NotLeaderOrFollower) {
            outcome.log_start = partition.inspect(|replica| Ok(replica.log.start_offset())).ok();
        }
        if let Ok(Stored { appended, .. }) = &stored
            && !appended.duplicate
        {
            let records = (appended.next_offset - appended.base_offset).unsigned_abs();
            broker.metrics.produced(&partition.traffic, records, bytes);
        }
        stored
    }
}

impl WaitingProduce {
    /// It may be cancelled and called again.
    pub async fn settled(&mut self) {
        while let Some((place, commit)) = self.commits.last_mut() {
            let outcome = timeout_at(self.deadline.instant().into(), commit).await;
            let error = outcome.unwrap_or(Err(ErrorCode::RequestTimedOut)).err();
            self.producer.outcomes[*place].error = error.map(Into::into);
            self.commits.pop();
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.producer.held_bytes()
    }

    pub fn is_settled(&mut self) -> bool {
        futures_util::FutureExt::now_or_never(self.settled()).is_some()
    }

    pub fn answer(mut self, broker: &Broker, peer: &Peer, out: &mut Vec<u8>) {
        self.producer.answer(broker, peer, &self.header, out);
    }
}
