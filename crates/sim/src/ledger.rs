//! The safety checks. The ledger sees every replica at once, and nothing in it is ever lost.
//!
//! The first replica whose high watermark passes a batch enters it here. From then on every
//! replica must hold that batch at that offset, and every later leader must start with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use zooka_log::Log;
use zooka_records::{Batch, Producer, batches};
use zooka_replication::Replica;
use zooka_types::{BrokerId, LeaderEpoch, Offset, ProducerId, Writer};

use crate::message::LogId;
use crate::plan::TopicPlan;

/// What tells one batch from every other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    base: Offset,
    next: Offset,
    epoch: Option<LeaderEpoch>,
    pub producer: Option<Producer>,
    /// It holds records of a transaction.
    is_in_transaction: bool,
    /// Whether it commits, if it is a marker.
    marker: Option<bool>,
    checksum: u32,
}

/// What a `read_committed` consumer makes of a transaction's part in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Unwritten,
    Open,
    Committed,
    Aborted,
}

impl Stamp {
    pub fn of(batch: &Batch<'_>) -> Stamp {
        const CHECKSUM_AT: usize = 17;
        let checksum = batch.bytes()[CHECKSUM_AT..].first_chunk().expect("it is a whole batch");
        Stamp {
            base: batch.header.base_offset,
            next: batch.header.next_offset(),
            epoch: batch.header.leader_epoch,
            producer: batch.header.producer,
            is_in_transaction: batch.header.is_transactional() && !batch.header.is_control(),
            marker: batch.marker().ok().flatten().map(|marker| marker.commit),
            checksum: u32::from_be_bytes(*checksum),
        }
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{} at epoch {}", self.base, self.next, LeaderEpoch::to_wire(self.epoch))?;
        match self.producer {
            Some(it) => write!(f, " by {}.{} seq {}", it.id, it.epoch, it.base_sequence),
            None => write!(f, " sum {:08x}", self.checksum),
        }
    }
}

#[derive(Default)]
pub struct Ledger(pub BTreeMap<LogId, Account>);

impl Ledger {
    pub fn account(&mut self, id: &LogId) -> &mut Account {
        self.0.get_mut(id).expect("the operator opens an account for each partition")
    }
}

pub struct Account {
    id: LogId,
    leaders: BTreeMap<LeaderEpoch, BrokerId>,
    /// Each with the epoch of the leader that committed it.
    committed: Vec<(Stamp, Option<LeaderEpoch>)>,
    /// The latest committed batch of each producer. `None` where retention may make a replica
    /// forget a producer, which may then start anywhere.
    latest: Option<BTreeMap<ProducerId, Producer>>,
    /// What consumers could read of transactions whose markers have yet to be committed. After a
    /// restart a replica goes by a marker that is not replicated, as in Kafka. That is sound, since
    /// the coordinator had decided already.
    shown: Vec<(Writer, Fate)>,
    /// As last assigned.
    pub replicas: Vec<BrokerId>,
    /// The replicas that have lost data and not yet copied it back.
    pub damaged: BTreeSet<BrokerId>,
    /// The high watermark passes such writes unsynced, whatever `flush.before.ack` says.
    pub has_acks_one_writes: bool,
    /// Nothing is promised of its records any more.
    pub is_forfeit: bool,
}

impl Account {
    pub fn new(id: LogId, replicas: Vec<BrokerId>, topic: &TopicPlan) -> Account {
        Account {
            id,
            replicas,
            leaders: BTreeMap::new(),
            committed: Vec::new(),
            shown: Vec::new(),
            latest: topic.log.retention_bytes.is_none().then(BTreeMap::new),
            damaged: BTreeSet::new(),
            has_acks_one_writes: false,
            is_forfeit: topic.policy.unclean_election,
        }
    }

    pub fn end(&self) -> Offset {
        self.committed.last().map_or(Offset(0), |(stamp, _)| stamp.next)
    }

    /// Whether a producer can count on the leader to know its sequence.
    pub fn keeps_sequences(&self) -> bool {
        !self.is_forfeit && self.latest.is_some()
    }

    pub fn changes_leader(&self, broker: BrokerId, epoch: LeaderEpoch) -> bool {
        self.leaders.range(..epoch).next_back().is_some_and(|(_, last)| *last != broker)
    }

    /// `broker` has begun to lead at `epoch`, with `log`.
    pub fn leads(&mut self, broker: BrokerId, epoch: LeaderEpoch, log: &Log) -> Result<(), String> {
        let (id, first) = (&self.id, *self.leaders.entry(epoch).or_insert(broker));
        if first != broker {
            return Err(format!("{id:?} has two leaders at epoch {epoch}: {first} and {broker}"));
        }
        // An order that comes late makes a leader that lacks what its successors have committed.
        let due = self.committed.iter().rfind(|(_, by)| *by <= Some(epoch));
        let Some((last, _)) = due.filter(|_| !self.is_forfeit) else { return Ok(()) };
        let is_deleted = last.next <= log.start_offset();
        if is_deleted || (last.next <= log.end_offset() && log.epoch_at(last.base) == last.epoch) {
            return Ok(());
        }
        Err(format!(
            "broker {broker} leads {id:?} at epoch {epoch} without the committed batch {last:?}; \
             its log ends at {}",
            log.end_offset()
        ))
    }

    /// Compares what `replica` holds between `from` and its high watermark.
    pub fn audit(&mut self, replica: &mut Replica, from: Offset) -> Result<(), String> {
        let (mut offset, below) = (from.max(replica.log.start_offset()), replica.high_watermark());
        while offset < below && !self.is_forfeit {
            let (bytes, before) = (read(&mut replica.log, offset, below)?, offset);
            for batch in batches(&bytes) {
                let batch = batch.and_then(|batch| batch.verify().map(|()| batch));
                let stamp = Stamp::of(&batch.map_err(|error| format!("{:?}: {error}", self.id))?);
                if stamp.base != offset {
                    return Err(format!("{:?} has {stamp:?} where {offset} belongs", self.id));
                }
                self.enter(stamp, replica)?;
                offset = stamp.next;
            }
            if offset == before {
                return Err(format!("{:?} has nothing at {offset}, below {below}", self.id));
            }
        }
        Ok(())
    }

    fn at(&self, offset: Offset) -> Option<Stamp> {
        let place = self.committed.partition_point(|(stamp, _)| stamp.next <= offset);
        self.committed.get(place).map(|(stamp, _)| *stamp)
    }

    fn enter(&mut self, stamp: Stamp, replica: &Replica) -> Result<(), String> {
        let id = &self.id;
        match self.at(stamp.base) {
            Some(known) if known == stamp => return Ok(()),
            Some(known) => {
                return Err(format!(
                    "replicas of {id:?} differ below the high watermark: {stamp:?} and {known:?}"
                ));
            }
            None if !replica.is_leader() || stamp.base != self.end() => {
                return Err(format!("{id:?} shows {stamp:?}, which no leader has committed"));
            }
            None => {}
        }
        if let Some((latest, new)) =
            self.latest.as_mut().zip(stamp.producer.filter(|_| stamp.marker.is_none()))
            && let Some(old) = latest.insert(new.id, new)
            && (new.epoch, new.base_sequence) <= (old.epoch, old.base_sequence)
        {
            return Err(format!("{id:?} has {stamp:?} twice or out of order, after {old:?}"));
        }
        self.committed.push((stamp, replica.leader_epoch()));
        Ok(())
    }

    /// Compares what a `read_committed` consumer gets of `replica`, from `from` on, with the
    /// markers. Returns how far it can read.
    pub fn audit_transactions(
        &mut self,
        replica: &mut Replica,
        from: Offset,
    ) -> Result<Offset, String> {
        let (id, below) = (&self.id, replica.last_stable());
        if self.is_forfeit {
            return Ok(below);
        }
        let aborted = if from < below { replica.log.aborted(from, below) } else { Ok(Vec::new()) };
        let aborted = aborted.map_err(|error| format!("{id:?}: {error}"))?;
        let first = self.committed.partition_point(|(stamp, _)| stamp.base < from);
        for (stamp, _) in self.committed[first..].iter().take_while(|(it, _)| it.base < below) {
            let Some(sent) = stamp.producer.filter(|_| stamp.is_in_transaction) else { continue };
            let is_hidden = aborted.iter().any(|it| {
                it.producer_id == sent.id
                    && (it.first_offset..it.marker_offset).contains(&stamp.base)
            });
            let read = if is_hidden { Fate::Aborted } else { Fate::Committed };
            self.shown.push((Writer { id: sent.id, epoch: sent.epoch }, read));
        }
        for (writer, read) in std::mem::take(&mut self.shown) {
            match self.fate(writer) {
                Fate::Open => self.shown.push((writer, read)),
                fate if fate == read => {}
                fate => {
                    return Err(format!(
                        "{id:?} showed {writer:?} as {read:?}, but it is {fate:?}"
                    ));
                }
            }
        }
        Ok(below)
    }

    /// For a writer that has one transaction, with one batch here.
    pub fn fate(&self, writer: Writer) -> Fate {
        let mut own = self.committed.iter().filter_map(|(stamp, _)| {
            stamp.producer.filter(|it| it.id == writer.id).map(|it| (it.epoch, stamp.marker))
        });
        if !own.any(|batch| batch == (writer.epoch, None)) {
            return Fate::Unwritten;
        }
        match own.find_map(|(_, marker)| marker) {
            None => Fate::Open,
            Some(true) => Fate::Committed,
            Some(false) => Fate::Aborted,
        }
    }

    /// A producer was told that its batch, sent with `acks=all`, lies at `offset`.
    pub fn acknowledged(&self, producer: Producer, offset: Offset) -> Result<(), String> {
        match self.at(offset) {
            Some(stamp) if (stamp.base, stamp.producer) == (offset, Some(producer)) => Ok(()),
            _ if self.is_forfeit => Ok(()),
            found => Err(format!(
                "{:?} acknowledged {producer:?} at {offset}, where {found:?} is committed",
                self.id
            )),
        }
    }
}

/// Some of the batches from `offset` on.
pub fn read(log: &mut Log, offset: Offset, below: Offset) -> Result<Vec<u8>, String> {
    let name = log.partition().clone();
    let failed = |error: &dyn fmt::Debug| format!("cannot read {name} at {offset}: {error:?}");
    let slice = log.read(offset, 1 << 20, below, true).map_err(|error| failed(&error))?;
    slice.map_or(Ok(Vec::new()), |slice| slice.read().map_err(|error| failed(&error)))
}
