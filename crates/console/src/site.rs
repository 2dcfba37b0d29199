//! Which request gets which answer, and what must be true of it first.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use crate::api::Api;
use crate::http::{Request, Response, Result, Status};
use crate::{Rules, Subject, guard, metrics, pages};

/// After this long with no request the console lets go of its connections. It is less than a
/// ZooKeeper session's timeout.
const IDLE: Duration = Duration::from_secs(25);

/// What the console's owner tells its thread.
#[derive(Default)]
pub struct State {
    pub subject: OnceLock<Subject>,
    pub stopping: OnceLock<()>,
}

pub struct Site {
    state: Arc<State>,
    api: Api,
    used: Notify,
}

impl Site {
    pub fn new(rules: Rules, state: Arc<State>) -> Site {
        Site { state, api: Api::new(rules), used: Notify::new() }
    }

    pub async fn answer(&self, request: &Request) -> Response {
        self.route(request).await.unwrap_or_else(Response::from)
    }

    pub async fn rest_when_idle(&self) {
        loop {
            self.used.notified().await;
            while timeout(IDLE, self.used.notified()).await.is_ok() {}
            self.api.rest().await;
        }
    }

    async fn route(&self, request: &Request) -> Result<Response> {
        let path: Vec<_> = request.segments.iter().map(String::as_str).collect();
        let method = if request.method == "HEAD" { "GET" } else { request.method.as_str() };
        let subject = self.state.subject.get();
        // Probes call a machine by any name, and learn nothing of the cluster.
        match (method, &path[..]) {
            ("GET", ["healthz"]) => return Ok(Response::text(Status::Ok, "ok")),
            ("GET", ["readyz"]) => return Ok(self.readiness()),
            _ => self.api.rules.check_host(request)?,
        }
        let has_pages = subject.is_none_or(|subject| subject.cluster.is_some());
        if let Some(page) = pages::find(&path).filter(|_| has_pages && method == "GET") {
            return Ok(page);
        }
        guard::check_origin(request)?;
        let subject = subject.ok_or_else(|| Status::Unavailable.because("zooka is starting"))?;
        let outcome = match (method, &path[..], &subject.cluster) {
            ("GET", ["metrics"], _) => metrics::scrape(subject, &self.api.visitors, request).await,
            (_, ["api", "v1", path @ ..], Some(cluster)) => {
                let answer = self.api.answer(cluster, method, path, request).await;
                answer.map(|value| Response::json(Status::Ok, &value))
            }
            _ => Err(Status::NotFound.because("there is no such page")),
        };
        self.used.notify_one();
        outcome
    }

    fn readiness(&self) -> Response {
        let outcome = match (self.state.subject.get(), self.state.stopping.get()) {
            (_, Some(())) => Err("stopping"),
            (None, _) => Err("starting"),
            (Some(subject), _) => subject.servers.first().map_or(Ok(()), |main| main.readiness()),
        };
        match outcome {
            Ok(()) => Response::text(Status::Ok, "ready"),
            Err(reason) => Response::text(Status::Unavailable, reason),
        }
    }
}
