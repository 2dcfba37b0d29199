//! Producer ids, handed out from blocks that the controller grants or, before Kafka 3.0, ZooKeeper.

use std::ops::Range;
use std::time::Duration;

use tokio::sync::Mutex;
use zooka_config::ProtocolVersion;
use zooka_types::{BrokerEpoch, ErrorCode, ProducerId};
use zooka_wire::messages::AllocateProducerIdsRequest;
use zooka_znodes::{Op, Payload, ProducerIdBlock, paths};

use crate::Broker;
use crate::controller_link::ControllerLink;

/// After this long the client is told to ask again.
const BLOCK_WAIT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(20);
const FIRST_WITH_REQUEST: ProtocolVersion = ProtocolVersion::new(3, 0, 0);

#[derive(Default)]
pub(crate) struct ProducerIds {
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub async fn next(&self, broker: &Broker) -> Result<ProducerId, ErrorCode> {
        let take = async {
            let mut block = self.block.lock().await;
            loop {
                if let Some(id) = block.next() {
                    return ProducerId(id);
                }
                match allocate(broker).await {
                    Ok(granted) => *block = granted,
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            }
        };
        tokio::time::timeout(BLOCK_WAIT, take).await.or(Err(ErrorCode::CoordinatorLoadInProgress))
    }
}

async fn allocate(broker: &Broker) -> Result<Range<i64>, ErrorCode> {
    if broker.config().protocol_version().is_none_or(|set| set >= FIRST_WITH_REQUEST) {
        match ask_controller(broker).await {
            Err(ErrorCode::UnsupportedVersion) => {}
            outcome => return outcome,
        }
    }
    take_from_tree(broker).await.ok_or(ErrorCode::CoordinatorLoadInProgress)
}

/// A write whose answer is lost may have been applied. Its block is then never used.
async fn take_from_tree(broker: &Broker) -> Option<Range<i64>> {
    let path = paths::PRODUCER_ID_BLOCK;
    let node = broker.zk.get(path).await.ok()??;
    let latest = (!node.data.is_empty()).then(|| ProducerIdBlock::decode(path, &node.data));
    let block = ProducerIdBlock::after(latest.transpose().ok()?, broker.id)?;
    let write = Op::set(path, block.encode(), Some(node.stat.version));
    broker.zk.multi(vec![write]).await.ok()?;
    Some(block.first.0..block.last.0.saturating_add(1))
}

async fn ask_controller(broker: &Broker) -> Result<Range<i64>, ErrorCode> {
    let request = AllocateProducerIdsRequest::default()
        .with_broker_id(broker.id.0.into())
        .with_broker_epoch(BrokerEpoch::to_wire(broker.membership.broker_epoch()));
    let response = ControllerLink::default().call(broker, 0, |_| request).await?;
    ErrorCode::check(response.error_code)?;
    let start = response.producer_id_start.0;
    Ok(start..start.saturating_add(response.producer_id_len.into()))
}
