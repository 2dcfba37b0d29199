//! Taking the place of an Apache Kafka broker, and living beside others.

mod check;
mod doubt;
mod status;
mod tree;

use zooka_config::{BrokerConfig, Review};
use zooka_membership::Memory;
use zooka_zk::Zk;

pub use check::check;
pub(crate) use doubt::DoubtGuard;
pub use status::{BrokerStatus, Status, status};
pub use tree::Program;

use crate::StartError;
use crate::membership::StoredIds;
use tree::{Tree, census};

/// Reads, before the start writes anything. A first start on Kafka's data demands that the whole
/// tree be understood. Later ones do not: a stray znode must not keep a broker from coming back.
pub(crate) async fn admit(
    config: &BrokerConfig,
    zk: &Zk,
    stored: &[StoredIds],
) -> Result<(), StartError> {
    let is_new_to_us = |ids: &StoredIds| {
        (ids.broker_id.is_some() || (ids.cluster_id.is_some() && config.quorum().is_none()))
            && !ids.dir.join(Memory::FILE_NAME).exists()
    };
    let is_takeover = stored.iter().any(is_new_to_us);
    let is_mixed =
        config.zookeeper().is_some() && census(zk).await?.values().any(|it| *it == Program::Kafka);
    if !is_takeover && !is_mixed {
        return Ok(());
    }
    let (tree, mut review) = (Tree::read(zk).await?, Review::default());
    check::protocol(&tree, &mut review);
    if is_takeover {
        check::takeover(config, &tree, stored, &mut review);
    }
    review.obstacles.into_iter().next().map_or(Ok(()), |first| Err(StartError::Obstacle(first)))
}

/// The first few, and how many more there are.
fn listed<T: ToString>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let first = Vec::from_iter(items.iter().take(SHOWN).map(T::to_string)).join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
