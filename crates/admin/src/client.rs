//! Connections, the choice of broker, and retries.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use zooka_security::ClientSecurity;
use zooka_types::{BrokerId, ErrorCode, HostPort};
use zooka_wire::convert::text;
use zooka_wire::messages::{FindCoordinatorRequest, SaslHandshakeRequest};
use zooka_wire::{ClientError, Connection, Request};

use crate::error::check;
use crate::metadata::{Cluster, address};
use crate::{Error, Result};

/// An address that has never answered is more likely wrong than briefly away.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

/// Brokers and firewalls close idle connections, and a write with `acks=0` would not notice.
const MAX_IDLE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct ClientSettings {
    pub bootstrap: Vec<HostPort>,
    pub security: ClientSecurity,
    pub client_id: String,
    pub request_timeout: Duration,
    /// How long a failure that may pass is retried.
    pub retry_for: Duration,
    pub retry_pause: Duration,
}

#[derive(Debug, Clone, Copy)]
pub enum Target<'a> {
    Any,
    Controller,
    Broker(BrokerId),
    Coordinator { group: &'a str },
}

/// Every call may be cancelled.
pub struct Client {
    pub(crate) settings: ClientSettings,
    pub(crate) cluster: Cluster,
    /// Set by a failure, after which leaders are looked up again.
    pub(crate) stale: bool,
    idle: HashMap<HostPort, (Connection, Instant)>,
    reached: HashSet<HostPort>,
    coordinators: HashMap<String, HostPort>,
    pub(crate) shortcut: Option<Shortcut>,
}

/// Another way to one broker.
pub(crate) struct Shortcut {
    pub advertised: HostPort,
    address: HostPort,
    security: ClientSecurity,
}

/// A request that was sent. It holds the connection, so dropping it closes that.
pub(crate) struct Pending {
    address: HostPort,
    connection: Connection,
    version: i16,
}

impl Client {
    pub fn new(settings: ClientSettings) -> Client {
        Client {
            settings,
            cluster: Cluster::default(),
            stale: true,
            idle: HashMap::new(),
            reached: HashSet::new(),
            coordinators: HashMap::new(),
            shortcut: None,
        }
    }

    pub fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    pub fn add_bootstrap(&mut self, addresses: &[HostPort]) {
        self.settings.bootstrap.extend_from_slice(addresses);
    }

    /// For a broker of this process. What it advertises need not lead back here, as when a
    /// container's port is mapped.
    pub fn reach_directly(
        &mut self,
        advertised: HostPort,
        address: HostPort,
        security: ClientSecurity,
    ) {
        self.shortcut = Some(Shortcut { advertised, address, security });
    }

    /// The next call that needs a leader or the controller looks it up.
    pub fn forget_leaders(&mut self) {
        self.stale = true;
    }

    /// Repeats `attempt` while it fails in a way that may pass, up to the deadline.
    pub async fn retrying<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Client) -> Result<T>,
    ) -> Result<T> {
        let mut failing_since = None;
        loop {
            match attempt(self).await {
                Ok(value) => return Ok(value),
                Err(error) => self.back_off(error, &mut failing_since).await?,
            }
        }
    }

    /// Pauses before another try, or gives the error back.
    pub(crate) async fn back_off(
        &mut self,
        error: Error,
        since: &mut Option<Instant>,
    ) -> Result<()> {
        let limit = match &error {
            Error::Bootstrap { address, .. } | Error::Unreachable { address, .. }
                if !self.reached.contains(address) =>
            {
                FIRST_CONTACT
            }
            _ => self.settings.retry_for,
        };
        if !error.may_pass() || since.get_or_insert_with(Instant::now).elapsed() >= limit {
            return Err(error);
        }
        self.stale = true;
        self.coordinators.clear();
        tokio::time::sleep(self.settings.retry_pause).await;
        Ok(())
    }

    /// One try, at the highest version that both sides speak up to `max_version`.
    pub async fn call<R: Request>(
        &mut self,
        target: Target<'_>,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response> {
        let address = self.locate(target).await?;
        self.call_at(&address, request, max_version).await
    }

    pub(crate) async fn call_at<R: Request>(
        &mut self,
        address: &HostPort,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response> {
        let pending = self.send(address, request, max_version).await?;
        self.receive::<R>(pending, Duration::ZERO).await
    }

    pub(crate) async fn send<R: Request>(
        &mut self,
        address: &HostPort,
        request: &R,
        max_version: i16,
    ) -> Result<Pending> {
        let address = address.clone();
        let mut connection = match self.connect(&address).await {
            Ok(connection) => connection,
            Err(cause) if cause.is_about_security() => {
                return Err(Error::Connection { address, cause });
            }
            Err(cause) => return Err(Error::Unreachable { address, cause }),
        };
        connection.timeout = self.settings.request_timeout;
        let sent = async {
            let version = connection.version::<R>()?.min(max_version);
            connection.send(request, version).await.map(|()| version)
        };
        match sent.await {
            Ok(version) => Ok(Pending { address, connection, version }),
            Err(cause) => Err(Error::Connection { address, cause }),
        }
    }

    /// `held` is how long the request itself allows the broker to wait.
    pub(crate) async fn receive<R: Request>(
        &mut self,
        pending: Pending,
        held: Duration,
    ) -> Result<R::Response> {
        let Pending { address, mut connection, version } = pending;
        connection.timeout += held;
        match connection.receive::<R>(version).await {
            Ok(response) => {
                self.idle.insert(address, (connection, Instant::now()));
                Ok(response)
            }
            Err(ClientError::Closed) if self.lacks_login(&address).await => {
                let cause = "the listener needs one; give --command-config a file with \
                             security.protocol, sasl.mechanism and sasl.jaas.config";
                Err(Error::Connection { address, cause: ClientError::Login(cause.to_owned()) })
            }
            Err(cause) => Err(Error::Connection { address, cause }),
        }
    }

    /// A listener with SASL just closes on a request that comes without a login, so we ask it.
    async fn lacks_login(&self, address: &HostPort) -> bool {
        let ClientSettings { security, client_id, .. } = &self.settings;
        let ask = async {
            let mut connection =
                Connection::open(address, security, client_id, FIRST_CONTACT).await?;
            connection.call(&SaslHandshakeRequest::default(), 1).await
        };
        security.credentials.is_none()
            && ask.await.is_ok_and(|answer| !answer.mechanisms.is_empty())
    }

    pub(crate) fn expect_no_response(&mut self, mut pending: Pending) {
        pending.connection.skip_response();
        self.idle.insert(pending.address, (pending.connection, Instant::now()));
    }

    /// The time that a request tells the broker it may take: less than we wait for it.
    pub(crate) fn timeout_ms(&self) -> i32 {
        millis(self.settings.request_timeout * 9 / 10)
    }

    async fn connect(
        &mut self,
        address: &HostPort,
    ) -> std::result::Result<Connection, ClientError> {
        if let Some((connection, since)) = self.idle.remove(address)
            && since.elapsed() < MAX_IDLE
        {
            return Ok(connection);
        }
        let shortcut = self.shortcut.as_ref().filter(|shortcut| shortcut.advertised == *address);
        let mut connection = Connection::open(
            shortcut.map_or(address, |shortcut| &shortcut.address),
            shortcut.map_or(&self.settings.security, |shortcut| &shortcut.security),
            &self.settings.client_id,
            FIRST_CONTACT + Duration::from_secs(1),
        )
        .await?;
        connection.negotiate().await?;
        self.reached.insert(address.clone());
        Ok(connection)
    }

    pub(crate) async fn any_broker(&mut self) -> Result<HostPort> {
        if let Some(address) = self.idle.keys().next() {
            return Ok(address.clone());
        }
        let mut failure = None;
        let known = self.settings.bootstrap.iter().chain(self.cluster.brokers.values());
        for address in known.cloned().collect::<Vec<_>>() {
            match self.connect(&address).await {
                Ok(connection) => {
                    self.idle.insert(address.clone(), (connection, Instant::now()));
                    return Ok(address);
                }
                Err(cause) if cause.is_about_security() => {
                    failure = Some(Error::Connection { address, cause });
                }
                Err(cause) if failure.is_none() || self.reached.contains(&address) => {
                    failure = Some(Error::Bootstrap { address, cause });
                }
                Err(_) => {}
            }
        }
        Err(failure.unwrap_or_else(|| {
            ErrorCode::InvalidConfig.because("no bootstrap server is named").into()
        }))
    }

    pub(crate) async fn locate(&mut self, target: Target<'_>) -> Result<HostPort> {
        let id = match target {
            Target::Any => return self.any_broker().await,
            Target::Coordinator { group } => return self.coordinator(group).await,
            Target::Broker(id) => Some(id),
            Target::Controller => None,
        };
        if self.stale {
            self.fetch_metadata(Some(&[]), false).await?;
        }
        let Some(id) = id.or(self.cluster.controller) else {
            return Err(ErrorCode::NotController.because("the cluster has no controller").into());
        };
        self.cluster.address(id).cloned()
    }

    async fn coordinator(&mut self, group: &str) -> Result<HostPort> {
        if let Some(address) = self.coordinators.get(group) {
            return Ok(address.clone());
        }
        let any = self.any_broker().await?;
        let found =
            self.call_at(&any, &FindCoordinatorRequest::default().with_key(text(group)), 3).await?;
        if found.error_code == ErrorCode::CoordinatorNotAvailable.code() {
            let remedy = "the group has no coordinator; check that as many brokers run as \
                          offsets.topic.replication.factor asks for";
            return Err(ErrorCode::CoordinatorNotAvailable.because(remedy).into());
        }
        check(found.error_code, found.error_message.as_ref(), format_args!("group {group:?}"))?;
        let address = address(&found.host, found.port)?;
        self.coordinators.insert(group.to_owned(), address.clone());
        Ok(address)
    }
}

pub fn millis(span: Duration) -> i32 {
    i32::try_from(span.as_millis()).unwrap_or(i32::MAX)
}
