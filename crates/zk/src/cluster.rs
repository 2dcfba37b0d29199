//! The tree's skeleton, and the brokers in it.

use tokio::time::Instant;
use zooka_types::{BrokerId, BrokerInfo, Uuid};
use zooka_znodes::{ClusterId, LogDirEvent, Op, OpResult, Payload, Registration, paths};

use crate::{Error, Zk};

impl Zk {
    /// Creates whatever is missing of the chroot, the base paths and the cluster id, in one write.
    pub async fn ensure_base_paths(&self) -> Result<(), Error> {
        self.found_cluster(None).await
    }

    /// The same, with the id that the cluster is to get if it has none.
    pub async fn found_cluster(&self, id: Option<&str>) -> Result<(), Error> {
        let chroot = self.options.chroot.as_deref().unwrap_or_default();
        let ends = chroot.match_indices('/').map(|(at, _)| at).chain([chroot.len()]);
        let above = ends.filter(|end| *end > 0).map(|end| chroot[..end].to_owned());
        let base = paths::BASE.iter().map(|path| format!("{chroot}{path}"));
        let mut wanted: Vec<Op> = above.chain(base).map(Op::create_empty).collect();
        let random = || Uuid::from_random(rand::random()).to_string();
        let id = ClusterId(id.map_or_else(random, str::to_owned));
        wanted.push(Op::create(format!("{chroot}{}", paths::CLUSTER_ID), id.encode()));

        self.at_root().create_missing(wanted).await
    }

    /// Creates those that are missing, with no data. Parents must come first.
    pub async fn ensure_paths(&self, paths: impl Iterator<Item = String>) -> Result<(), Error> {
        self.create_missing(paths.map(Op::create_empty).collect()).await
    }

    async fn create_missing(&self, wanted: Vec<Op>) -> Result<(), Error> {
        let since = Instant::now();
        loop {
            let paths: Vec<String> = wanted.iter().map(|op| op.path().to_owned()).collect();
            let found = wanted.iter().zip(self.exists_all(paths).await?);
            let missing: Vec<Op> =
                found.filter(|(_, stat)| stat.is_none()).map(|(op, _)| op.clone()).collect();
            if missing.is_empty() {
                return Ok(());
            }
            match self.multi(missing).await {
                Err(error)
                    if (error.is_conflict() || error.is_interruption())
                        && self.has_patience(since) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    pub async fn cluster_id(&self) -> Result<String, Error> {
        let data = self.get(paths::CLUSTER_ID).await?.unwrap_or_default().data;
        Ok(ClusterId::decode(paths::CLUSTER_ID, &data)?.0)
    }

    /// An id above `reserved` that no other broker is given.
    pub async fn generate_broker_id(&self, reserved: i32) -> Result<BrokerId, Error> {
        match self.multi(vec![Op::set(paths::BROKER_SEQUENCE, Vec::new(), None)]).await?[..] {
            [OpResult::Set(stat)] => Ok(BrokerId(reserved.saturating_add(stat.version))),
            _ => Err(Error::Failed {
                path: paths::BROKER_SEQUENCE.to_owned(),
                error: zooka_znodes::ZkError::ConnectionLoss,
            }),
        }
    }

    /// The registered brokers by rising id, but for any whose registration cannot be read.
    pub async fn brokers(&self) -> Result<Vec<BrokerInfo>, Error> {
        let names = self.children(paths::BROKER_IDS).await?;
        let mut ids: Vec<_> = names.iter().filter_map(|name| paths::broker_id(name)).collect();
        ids.sort_unstable();
        let nodes = self.get_all(ids.iter().copied().map(paths::broker)).await?;
        let brokers = ids.into_iter().zip(nodes).filter_map(|(id, node)| {
            let registration = Registration::decode(&paths::broker(id), &node?.data);
            Some(registration.inspect_err(|error| tracing::warn!("{error}")).ok()?.info(id))
        });
        Ok(brokers.collect())
    }

    /// Tells the controller to find out which of this broker's replicas are offline.
    pub async fn report_failed_log_dir(&self, broker: BrokerId) -> Result<(), Error> {
        let notice = Op::sequential(paths::LOG_DIR_EVENT_PREFIX, LogDirEvent(broker).encode());
        loop {
            match self.multi(vec![notice.clone()]).await {
                // A second notice does no harm, and a lost one leaves partitions without a leader.
                Err(error) if error.is_interruption() && self.has_patience(Instant::now()) => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}
