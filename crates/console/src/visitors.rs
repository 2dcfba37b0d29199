//! Who is asking, and their own connections to the brokers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use zooka_admin::{Client, Target};
use zooka_types::{ErrorCode, HostPort};
use zooka_wire::messages::DescribeClusterRequest;

use crate::http::{Request, Result, Status};
use crate::{Dial, Entry};

/// Beyond this, the login that has been idle longest ends.
const MAX_LOGINS: usize = 256;
const LOGIN_IDLE: Duration = Duration::from_secs(3600);

/// A connection outlives a change of its user's password, so it is not used for longer than this.
const CLIENT_AGE: Duration = Duration::from_secs(60);
const SPARE_CLIENTS: usize = 3;

/// What a visitor may do with the cluster as a whole.
#[derive(Debug, Clone, Copy)]
pub struct Rights {
    /// Kafka tells such a user the names and sizes of all topics, and the names of all groups.
    pub describe: bool,
    /// Such a user can write any ACL, so nothing in ZooKeeper is beyond their reach.
    pub alter: bool,
}

pub struct Visitor {
    pub user: Option<String>,
    dial: Dial,
    /// They stand in for the bootstrap servers, should those die.
    brokers: RefCell<Vec<HostPort>>,
    spare: RefCell<Vec<(Client, Instant)>>,
    last_rights: Cell<Option<Rights>>,
    last_seen: Cell<Instant>,
}

/// A client that goes back to its visitor when it is dropped.
pub struct Borrowed<'a> {
    visitor: &'a Visitor,
    client: Client,
    opened: Instant,
}

impl Visitor {
    fn new(user: Option<&str>, dial: Dial) -> Rc<Visitor> {
        Rc::new(Visitor {
            user: user.map(str::to_owned),
            dial,
            brokers: RefCell::default(),
            spare: RefCell::default(),
            last_rights: Cell::new(None),
            last_seen: Cell::new(Instant::now()),
        })
    }

    pub fn new_client(&self) -> Client {
        let mut client = (self.dial)();
        client.add_bootstrap(&self.brokers.borrow());
        client
    }

    pub fn client(&self) -> Borrowed<'_> {
        let mut spare = self.spare.borrow_mut();
        spare.retain(|(_, opened)| opened.elapsed() < CLIENT_AGE);
        let (mut client, opened) =
            spare.pop().unwrap_or_else(|| (self.new_client(), Instant::now()));
        client.forget_leaders();
        Borrowed { visitor: self, client, opened }
    }

    pub fn note_brokers(&self, cluster: &zooka_admin::Cluster) {
        self.brokers.replace(cluster.brokers.values().cloned().collect());
    }

    /// While no broker answers, the last answer stands: that is when the tree is most needed.
    pub async fn rights(&self) -> Result<Rights> {
        const ALTER: i32 = 1 << 7;
        const DESCRIBE: i32 = 1 << 8;
        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let mut client = self.client();
        let asked = client.retrying(async |client| client.call(Target::Any, &request, 0).await);
        match asked.await {
            Ok(answer) => {
                let is_granted = ErrorCode::check(answer.error_code).is_ok();
                let may = |bit| is_granted && answer.cluster_authorized_operations & bit != 0;
                let rights = Rights { describe: may(DESCRIBE), alter: may(ALTER) };
                self.last_rights.set(Some(rights));
                Ok(rights)
            }
            Err(error) => {
                let failure = crate::http::Failure::from(error);
                let is_outage = failure.status == Status::Unavailable;
                self.last_rights.get().filter(|_| is_outage).ok_or(failure)
            }
        }
    }
}

impl Deref for Borrowed<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Borrowed<'_> {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let mut spare = self.visitor.spare.borrow_mut();
        if spare.len() < SPARE_CLIENTS {
            let unused = (self.visitor.dial)();
            spare.push((std::mem::replace(&mut self.client, unused), self.opened));
        }
    }
}

/// By their Authorization header. Where there are no logins, everyone is the one with none.
#[derive(Default)]
pub struct Visitors(RefCell<HashMap<String, Rc<Visitor>>>);

impl Visitors {
    pub async fn identify(&self, entry: &Entry, request: &Request) -> Result<Rc<Visitor>> {
        let header = match entry {
            Entry::Closed(reason) => return Err(Status::Forbidden.because(reason)),
            Entry::Open(dial) => {
                let mut known = self.0.borrow_mut();
                let anyone = || Visitor::new(None, dial.clone());
                return Ok(known.entry(String::new()).or_insert_with(anyone).clone());
            }
            Entry::Login(_) => request.header("authorization").unwrap_or_default(),
        };
        let known = self.0.borrow().get(header).cloned();
        if let Some(visitor) = known.filter(|known| known.last_seen.get().elapsed() < LOGIN_IDLE) {
            visitor.last_seen.set(Instant::now());
            return Ok(visitor);
        }
        let (user, password) = basic_credentials(header)
            .ok_or_else(|| Status::Unauthorized.because("log in as one of the cluster's users"))?;
        let visitor = try_logins(entry, &user, &password).await?;
        self.remember(header.to_owned(), visitor.clone());
        Ok(visitor)
    }

    /// Gives a bearer token. A cookie would go to every other port of this host too.
    pub async fn log_in(&self, entry: &Entry, user: &str, password: &str) -> Result<String> {
        let visitor = try_logins(entry, user, password).await?;
        let token = URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        self.remember(format!("Bearer {token}"), visitor);
        Ok(token)
    }

    pub fn log_out(&self, request: &Request) {
        if let Some(header) = request.header("authorization") {
            self.0.borrow_mut().remove(header);
        }
    }

    /// Closes the connections that nobody uses.
    pub fn rest(&self) {
        self.0.borrow().values().for_each(|visitor| visitor.spare.borrow_mut().clear());
    }

    fn remember(&self, header: String, visitor: Rc<Visitor>) {
        let mut known = self.0.borrow_mut();
        known.retain(|_, visitor| visitor.last_seen.get().elapsed() < LOGIN_IDLE);
        let idlest = known.iter().min_by_key(|(_, visitor)| visitor.last_seen.get());
        if let Some(idlest) =
            idlest.filter(|_| known.len() >= MAX_LOGINS).map(|(key, _)| key.clone())
        {
            known.remove(&idlest);
        }
        known.insert(header, visitor);
    }
}

fn basic_credentials(header: &str) -> Option<(String, String)> {
    let (_, encoded) =
        header.split_once(' ').filter(|(way, _)| way.eq_ignore_ascii_case("basic"))?;
    let text = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// The brokers judge the password.
async fn try_logins(entry: &Entry, user: &str, password: &str) -> Result<Rc<Visitor>> {
    let Entry::Login(logins) = entry else {
        return Err(Status::BadRequest.because("this console has no logins"));
    };
    for dial in logins(user, password) {
        let visitor = Visitor::new(Some(user), dial);
        let outcome = visitor.client().brokers().await;
        match outcome.map_err(crate::http::Failure::from) {
            Ok(_) => return Ok(visitor),
            Err(failure) if failure.status == Status::Unauthorized => {}
            Err(failure) => return Err(failure),
        }
    }
    Err(Status::Unauthorized.because("the brokers refuse that user name or password"))
}
