//! The handle through which the client is used.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use zooka_types::{HostPort, SessionId};
use zooka_znodes::{
    Node, Op, OpResult, Outcome, Payload, Reply, Request, SessionEvent, Stat, WatchEvent, ZkError,
};

use crate::session::{Call, Caller, Client, Command};
use crate::{Error, Security};

#[derive(Debug, Clone)]
pub struct Options {
    pub hosts: Vec<HostPort>,
    /// Such as `/kafka`, with no slash at the end.
    pub chroot: Option<String>,
    /// What we ask for; the server has the last word.
    pub session_timeout: Duration,
    /// How long the first connection, and later each request, waits for a server.
    pub connect_timeout: Duration,
    pub security: Security,
}

/// Subscribers get these in the order in which ZooKeeper sent them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Reply(u64, Outcome),
    Watch(WatchEvent),
    Session(SessionEvent),
}

/// The channel needs no bound of its own: each reply or watch in it answers one request.
pub type Events = mpsc::UnboundedReceiver<Event>;
pub(crate) type Subscriber = mpsc::UnboundedSender<Event>;

/// Clones share one session, which is closed when the last is dropped.
#[derive(Clone)]
pub struct Zk {
    commands: mpsc::UnboundedSender<Command>,
    subscriber: Option<Subscriber>,
    pub(crate) options: Arc<Options>,
    absolute: bool,
}

impl Zk {
    pub async fn connect(options: Options) -> Result<Zk, Error> {
        let commands = Client::start(options.clone()).await?;
        Ok(Zk { commands, subscriber: None, options: Arc::new(options), absolute: false })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Ends the session for every clone. Subscribers get a last `Expired`.
    pub async fn close(&self) {
        let (closer, closed) = oneshot::channel();
        let _ = self.commands.send(Command::Close(closer));
        let _ = closed.await;
    }

    /// A handle for `submit`, and its events. The first tells the present state of the session.
    pub fn subscribe(&self) -> (Zk, Events) {
        let (subscriber, events) = mpsc::unbounded_channel();
        let _ = self.commands.send(Command::Subscribe(subscriber.clone()));
        (Zk { subscriber: Some(subscriber), ..self.clone() }, events)
    }

    /// The outcome comes as `Event::Reply(tag, _)`. The request is carried out only within
    /// `session`, so nothing decided under an expired one can take effect under the next.
    pub fn submit(&self, session: SessionId, tag: u64, request: Request) {
        let subscriber = self.subscriber.clone().expect("submit is for a handle from subscribe");
        self.enqueue(request, Caller::Subscribed { subscriber, session, tag });
    }

    /// A handle that ignores the chroot.
    pub(crate) fn at_root(&self) -> Zk {
        Zk { absolute: true, ..self.clone() }
    }

    fn enqueue(&self, request: Request, caller: Caller) {
        let call = Call { request, absolute: self.absolute, caller, since: Instant::now() };
        if let Err(mpsc::error::SendError(Command::Call(call))) =
            self.commands.send(Command::Call(call))
        {
            call.fail(ZkError::SessionExpired);
        }
    }

    /// The request leaves at once, whether or not the future is awaited.
    pub(crate) fn send(&self, request: Request) -> impl Future<Output = Outcome> + use<> {
        let (reply, outcome) = oneshot::channel();
        self.enqueue(request, Caller::Awaiting(reply));
        async { outcome.await.unwrap_or(Err(ZkError::SessionExpired.into())) }
    }

    /// Whether work that began at `since` should be tried once more.
    pub fn has_patience(&self, since: Instant) -> bool {
        since.elapsed() < self.options.connect_timeout && !self.commands.is_closed()
    }

    /// Like `try_read_all`, but a znode that we may not read fails the whole call.
    pub(crate) async fn read_all(
        &self,
        paths: impl IntoIterator<Item = String>,
        read: fn(String) -> Request,
    ) -> Result<Vec<Option<Reply>>, Error> {
        self.try_read_all(&Vec::from_iter(paths), read).await?.into_iter().collect()
    }

    /// Sends every read before it awaits any, and repeats those that a reconnect interrupts.
    /// A missing znode gives `None`, and one that we may not read an error of its own.
    async fn try_read_all(
        &self,
        paths: &[String],
        read: fn(String) -> Request,
    ) -> Result<Vec<Result<Option<Reply>, Error>>, Error> {
        let mut replies = Vec::with_capacity(paths.len());
        let mut progressed = Instant::now();
        'again: while replies.len() < paths.len() {
            let rest = &paths[replies.len()..];
            let sent: Vec<_> = rest.iter().map(|path| self.send(read(path.clone()))).collect();
            for (path, outcome) in rest.iter().zip(sent) {
                match outcome.await.map_err(|failure| failure.error) {
                    Ok(reply) => replies.push(Ok(Some(reply))),
                    Err(ZkError::NoNode) => replies.push(Ok(None)),
                    Err(error) => match (Error::Failed { path: path.clone(), error }) {
                        error if error.is_permission_denied() => replies.push(Err(error)),
                        error if error.is_interruption() && self.has_patience(progressed) => {
                            continue 'again;
                        }
                        error => return Err(error),
                    },
                }
                progressed = Instant::now();
            }
        }
        Ok(replies)
    }

    /// Pipelined. A znode that does not parse, or that we may not read, fails only its own result.
    pub async fn read_each<P: Payload>(
        &self,
        paths: &[String],
    ) -> Result<Vec<Result<Option<P>, Error>>, Error> {
        let replies = self.try_read_all(paths, |path| Request::Get { path, watch: false }).await?;
        let results = paths.iter().zip(replies).map(|(path, reply)| match reply? {
            Some(Reply::Data(node)) => Ok(Some(P::decode(path, &node.data)?)),
            _ => Ok(None),
        });
        Ok(results.collect())
    }

    /// Pipelined, so many cost about one round trip.
    pub async fn get_all(
        &self,
        paths: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Option<Node>>, Error> {
        let replies = self.read_all(paths, |path| Request::Get { path, watch: false }).await?;
        let node = |reply| if let Some(Reply::Data(node)) = reply { Some(node) } else { None };
        Ok(replies.into_iter().map(node).collect())
    }

    pub async fn exists_all(
        &self,
        paths: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Option<Stat>>, Error> {
        let replies = self.read_all(paths, |path| Request::Exists { path, watch: false }).await?;
        let stat = |reply| if let Some(Reply::Exists(stat)) = reply { stat } else { None };
        Ok(replies.into_iter().map(stat).collect())
    }

    pub async fn get(&self, path: &str) -> Result<Option<Node>, Error> {
        Ok(self.get_all([path.to_owned()]).await?.pop().flatten())
    }

    pub async fn exists(&self, path: &str) -> Result<Option<Stat>, Error> {
        Ok(self.exists_all([path.to_owned()]).await?.pop().flatten())
    }

    /// Sorted. A missing znode has none.
    pub async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        let list = |path| Request::Children { path, watch: false };
        let mut names = match self.read_all([path.to_owned()], list).await?.pop().flatten() {
            Some(Reply::Children(names)) => names,
            _ => Vec::new(),
        };
        names.sort_unstable();
        Ok(names)
    }

    pub async fn read<P: Payload>(&self, path: &str) -> Result<Option<(P, Stat)>, Error> {
        let Some(node) = self.get(path).await? else { return Ok(None) };
        Ok(Some((P::decode(path, &node.data)?, node.stat)))
    }

    /// Like `read`, but reflects every write that any server had committed before the call.
    pub async fn read_latest<P: Payload>(&self, path: &str) -> Result<Option<(P, Stat)>, Error> {
        let sync_result = self.send(Request::Sync).await;
        sync_result.map_err(|failure| Error::Failed { path: path.into(), error: failure.error })?;
        self.read(path).await
    }

    /// Never repeated: after `ConnectionLoss` it may or may not have been applied.
    pub async fn multi(&self, ops: Vec<Op>) -> Result<Vec<OpResult>, Error> {
        let paths: Vec<String> = ops.iter().map(|op| op.path().to_owned()).collect();
        match self.send(Request::Multi(ops)).await {
            Ok(Reply::Multi(results)) => Ok(results),
            Ok(other) => unreachable!("a multi is decoded as one, not as {other:?}"),
            Err(failure) => {
                let path = paths.into_iter().nth(failure.op).unwrap_or_default();
                Err(Error::Failed { path, error: failure.error })
            }
        }
    }
}
