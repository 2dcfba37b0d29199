//! Keeps the copy of a cluster from sending controller requests to the original's brokers.
//!
//! A copy of ZooKeeper's data holds the original's registrations until their sessions expire.

use std::time::Duration;

use zooka_types::BrokerEpoch;
use zooka_znodes::paths;

use super::{Membership, Status};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Membership {
    /// On copied log directories, waits until every registration older than this broker's is gone
    /// or has outlived a session timeout, which shows that it belongs to this ZooKeeper.
    pub async fn wait_for_copied_registrations(&self, session_timeout: Duration) {
        if !self.heritage.is_copy {
            return;
        }
        let _ = self.status().wait_for(|status| *status != Status::Joining).await;
        let Some(own_epoch) = self.broker_epoch() else { return };
        let all_gone = async {
            while !matches!(self.has_registration_before(own_epoch).await, Ok(false)) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        // ZooKeeper expires sessions on a tick, which lasts at most half of the session timeout.
        let _ = tokio::time::timeout(session_timeout * 3 / 2, all_gone).await;
    }

    async fn has_registration_before(&self, epoch: BrokerEpoch) -> Result<bool, zooka_zk::Error> {
        let names = self.zk.children(paths::BROKER_IDS).await?;
        let znodes = names.iter().map(|name| paths::child(paths::BROKER_IDS, name));
        let stats = self.zk.exists_all(znodes).await?;
        Ok(stats.into_iter().flatten().any(|stat| stat.czxid < epoch.0))
    }
}
