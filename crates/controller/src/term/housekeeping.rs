//! The controller's lesser duties: both notification queues, `/feature` and producer ids.

use zooka_types::{BrokerId, ErrorCode};
use zooka_znodes::{Features, LogDirEvent, Op, Partitions, Payload, ProducerIdBlock, paths};

use super::Term;
use crate::port::Flow;
use crate::subject::Subject;
use crate::tree::{IfLost, Read, Unwritten, Watching};

/// `/latest_producer_id_block`, which is empty until the first block is taken.
struct LatestBlock(Option<ProducerIdBlock>);

impl Payload for LatestBlock {
    const EXAMPLE: &str = ProducerIdBlock::EXAMPLE;

    fn encode(&self) -> Vec<u8> {
        self.0.map(|block| block.encode()).unwrap_or_default()
    }

    fn parse(data: &[u8]) -> Result<LatestBlock, String> {
        (!data.is_empty()).then(|| ProducerIdBlock::parse(data)).transpose().map(LatestBlock)
    }
}

impl Term<'_> {
    /// Someone other than the controller has written these partitions' states.
    pub(super) async fn take_isr_changes(&mut self) -> Flow {
        let notices = self.take_notices::<Partitions>(paths::ISR_CHANGES, Subject::IsrChanges);
        let keys = notices.await?.into_iter().flat_map(|Partitions(keys)| keys).collect();
        self.read_states(keys).await
    }

    /// The broker's answers to its roles will show which replicas were on the failed disk.
    pub(super) async fn take_log_dir_events(&mut self) -> Flow {
        let notices = self.take_notices(paths::LOG_DIR_EVENTS, Subject::LogDirEvents).await?;
        self.outbox.rechecked.extend(notices.into_iter().map(|LogDirEvent(broker)| broker));
        Ok(())
    }

    /// They may go before they are acted on, as a new controller reads and sends everything anyway.
    /// One that cannot be read stays, and is watched.
    async fn take_notices<P: Payload>(&mut self, parent: &str, subject: Subject) -> Flow<Vec<P>> {
        let names = self.port.list(parent).await?;
        let znodes: Vec<_> = names.iter().map(|name| paths::child(parent, name)).collect();
        let reads = self.port.read_all(znodes.clone(), Watching::IfPresent).await?;
        let (mut notices, mut deletes) = (Vec::new(), Vec::new());
        for (path, read) in znodes.into_iter().zip(reads) {
            if let Read::Found(notice, stat) = read {
                notices.push(notice);
                deletes.push(Op::delete(path, Some(stat.version)));
            }
        }
        self.port.write_for(self.mandate.fence, subject, deletes).await?;
        Ok(notices)
    }

    pub(super) async fn enable_features(&mut self) -> Flow {
        let enabled = Features { enabled: true, ..Features::default() }.encode();
        let op = match self.port.read::<Features>(paths::FEATURE, Watching::No).await? {
            Read::Missing => Op::create(paths::FEATURE, enabled),
            Read::Found(features, stat) if !features.enabled => {
                Op::set(paths::FEATURE, enabled, Some(stat.version))
            }
            _ => return Ok(()),
        };
        self.port.write_for(self.mandate.fence, Subject::Features, vec![op]).await.map(drop)
    }

    /// Brokers of Kafka 2.8 take blocks by themselves, so the znode is read each time.
    pub(super) async fn allocate_producer_ids(
        &mut self,
        broker: BrokerId,
    ) -> Flow<Result<ProducerIdBlock, ErrorCode>> {
        let path = paths::PRODUCER_ID_BLOCK;
        let failure = Err(ErrorCode::UnknownServerError);
        loop {
            let (latest, version) = match self.port.read(path, Watching::No).await? {
                Read::Found(LatestBlock(latest), stat) => (latest, Some(stat.version)),
                Read::Missing => (None, None),
                Read::Unreadable(_) => return Ok(failure),
            };
            let Some(block) = ProducerIdBlock::after(latest, broker) else { return Ok(failure) };
            let data = LatestBlock(Some(block)).encode();
            let op = match version {
                Some(_) => Op::set(path, data, version),
                None => Op::create(path, data),
            };
            let write = self.port.write_all(self.mandate.fence, vec![vec![op]], IfLost::GiveUp);
            match write.await?.remove(0) {
                Ok(()) => return Ok(Ok(block)),
                Err(Unwritten::Refused(_)) => return Ok(failure),
                // If the write was applied after all, its block is never used.
                Err(_) => {}
            }
        }
    }
}
