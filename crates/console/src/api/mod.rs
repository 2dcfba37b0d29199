//! The JSON API under `/api/v1`. `docs/console.md` promises its routes and fields.

mod cluster;
mod doctor;
mod events;
pub mod groups;
mod payload;
mod quorum;
mod records;
mod secrets;
mod topics;
mod tree;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use zooka_admin::Error;
use zooka_types::{BrokerId, ErrorCode, TopicName};
use zooka_wire::ClientError;

use crate::http::{Failure, Request, Result, Status};
use crate::visitors::{Visitor, Visitors};
use crate::{Cluster, Entry, Rules};

/// Requests that are worked on at once. Each may hold a whole cluster's metadata.
const MAX_AT_WORK: usize = 16;

/// With those that wait for news or for their turn: half of the connections, so that a probe
/// always finds an idle one to replace.
const MAX_UNDER_WAY: usize = 128;

/// How long a figure that a page can do without may take.
const OPTIONAL_WITHIN: Duration = Duration::from_secs(2);

pub struct Api {
    pub rules: Rules,
    pub visitors: Visitors,
    tree: tree::Tree,
    timeline: events::Timeline,
    under_way: Semaphore,
    room: Semaphore,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    user: String,
    password: String,
}

impl Api {
    pub fn new(rules: Rules) -> Api {
        Api {
            rules,
            visitors: Visitors::default(),
            tree: tree::Tree::default(),
            timeline: events::Timeline::default(),
            under_way: Semaphore::new(MAX_UNDER_WAY),
            room: Semaphore::new(MAX_AT_WORK),
        }
    }

    pub async fn rest(&self) {
        self.visitors.rest();
        self.tree.rest().await;
    }

    pub async fn answer(
        &self,
        cluster: &Cluster,
        method: &str,
        path: &[&str],
        request: &Request,
    ) -> Result<Value> {
        let _seat = self.under_way.try_acquire().map_err(|_| {
            Status::Unavailable.because(format_args!(
                "{MAX_UNDER_WAY} requests are under way; close some pages, and try again"
            ))
        })?;
        match (method, path) {
            ("POST", ["session"]) => {
                let Credentials { user, password } = request.json()?;
                let token = self.visitors.log_in(&cluster.entry, &user, &password).await?;
                return Ok(json!({ "token": token }));
            }
            ("DELETE", ["session"]) => {
                self.visitors.log_out(request);
                return Ok(json!({}));
            }
            _ => {}
        }
        let visitor = &*self.visitors.identify(&cluster.entry, request).await?;
        if method != "GET" {
            self.rules.check_writable()?;
        }
        let outcome = match (method, path) {
            // It waits for news, and so takes no room.
            ("GET", ["events"]) => {
                self.timeline.read(zookeeper(cluster, visitor).await?, request).await
            }
            _ => self.work(cluster, visitor, (method, path), request).await,
        };
        match outcome {
            Err(refusal) if refusal.status == Status::Unauthorized => {
                if visitor.user.is_none() {
                    // It is the console's own login that fails, and no visitor can mend that.
                    return Err(Status::Forbidden.because(refusal.message));
                }
                self.visitors.log_out(request);
                Err(refusal)
            }
            outcome => outcome,
        }
    }

    async fn work(
        &self,
        cluster: &Cluster,
        visitor: &Visitor,
        route: (&str, &[&str]),
        request: &Request,
    ) -> Result<Value> {
        let _place = self.room.acquire().await;
        match route {
            ("GET", ["session"]) => Ok(json!({
                "version": env!("CARGO_PKG_VERSION"),
                "user": visitor.user,
                "logins": matches!(cluster.entry, Entry::Login(_)),
                "read_only": self.rules.read_only,
            })),
            ("GET", ["cluster"]) => cluster::describe(visitor).await,
            ("GET", ["quorum"]) => match quorum::of_brokers(visitor).await {
                Some(quorum) => Ok(quorum),
                None => Ok(quorum::of_zookeeper(zookeeper(cluster, visitor).await?).await),
            },
            ("GET", ["doctor"]) => {
                check_operator(cluster, visitor).await?;
                doctor::examine(visitor, cluster.zookeeper.as_ref(), request).await
            }
            ("POST", ["topics"]) => topics::create(visitor, request).await,
            ("GET", ["topics", name]) => topics::describe(visitor, &topic(name)?).await,
            ("DELETE", ["topics", name]) => topics::delete(visitor, topic(name)?).await,
            ("GET", ["topics", name, "settings"]) => topics::settings(visitor, topic(name)?).await,
            ("POST", ["topics", name, "partitions"]) => {
                topics::grow(visitor, &topic(name)?, request).await
            }
            ("GET", ["topics", name, "records"]) => {
                records::read(visitor, &topic(name)?, request).await
            }
            ("POST", ["topics", name, "records"]) => {
                records::send(visitor, topic(name)?, request).await
            }
            ("GET", ["groups"]) => groups::list(visitor, request).await,
            ("GET", ["group"]) => groups::describe(visitor, request).await,
            ("GET", ["znode"]) => self.tree.read(zookeeper(cluster, visitor).await?, request).await,
            _ => Err(Status::NotFound.because("the API has no such route, or not for this method")),
        }
    }
}

/// What is read from ZooKeeper passes no broker's ACLs, so it is for those who write the ACLs.
async fn check_operator(cluster: &Cluster, visitor: &Visitor) -> Result<()> {
    if !cluster.may_restrict || visitor.rights().await?.alter {
        return Ok(());
    }
    Err(Status::Forbidden.because("this is for users who have the right ALTER on the cluster"))
}

/// The only way to ZooKeeper's address for a route that reads nothing else.
async fn zookeeper<'a>(cluster: &'a Cluster, visitor: &Visitor) -> Result<&'a zooka_zk::Options> {
    let remedy = "the console knows of no ZooKeeper; start zooka console with --zookeeper";
    let options = cluster.zookeeper.as_ref().ok_or_else(|| Status::NotFound.because(remedy))?;
    check_operator(cluster, visitor).await.map(|()| options)
}

fn topic(name: &str) -> Result<TopicName> {
    TopicName::new(name).map_err(|error| Status::BadRequest.because(error))
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// `None` if the brokers refuse it, or one of them is dying.
async fn optional<T>(work: impl Future<Output = zooka_admin::Result<T>>) -> Option<T> {
    timeout(OPTIONAL_WITHIN, work).await.ok()?.ok()
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        use ErrorCode::*;
        let status = match error.code() {
            _ if matches!(error, Error::Connection { cause: ClientError::Login(_), .. }) => {
                Status::Unauthorized
            }
            Some(
                TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed,
            ) => Status::Forbidden,
            Some(UnknownTopicOrPartition | GroupIdNotFound) => Status::NotFound,
            Some(TopicAlreadyExists) => Status::Conflict,
            Some(_) if !error.may_pass() => Status::BadRequest,
            _ => Status::Unavailable,
        };
        status.because(error)
    }
}

impl From<zooka_zk::Error> for Failure {
    fn from(error: zooka_zk::Error) -> Failure {
        match error {
            // Its own remedy is for a broker.
            zooka_zk::Error::Unreachable { hosts, cause, .. } => Status::Unavailable
                .because(format_args!("ZooKeeper at {hosts} does not answer: {cause}")),
            other => Status::Unavailable.because(other),
        }
    }
}
