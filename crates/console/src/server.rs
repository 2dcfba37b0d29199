//! The console's thread, and its connections.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use crate::http::{MAX_HEAD_BYTES, Request, Response, Result};
use crate::site::{Site, State};
use crate::{Rules, Subject};

/// A further one takes the place of the one that has been idle longest.
const MAX_CONNECTIONS: usize = 256;

/// Requests longer than a head that are read at once. They are read before anyone has logged in.
const MAX_LARGE_REQUESTS: usize = 4;

/// Of answers that their clients have not taken. Past it, the oldest are given up.
const MAX_UNSENT_BYTES: usize = 64 << 20;

/// For the next request to arrive whole, or for an answer to be taken.
const PATIENCE: Duration = Duration::from_secs(30);

/// Out of descriptors, `accept` fails at once until a connection closes.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Dropping it closes its ports.
pub struct Console {
    state: Arc<State>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Console {
    /// Until `show` is called it is healthy, and not ready. The sockets must not block.
    pub fn start(sockets: Vec<std::net::TcpListener>, rules: Rules) -> io::Result<Console> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listeners = {
            let _inside = runtime.enter();
            sockets.into_iter().map(TcpListener::from_std).collect::<io::Result<Vec<_>>>()
        };
        let (state, (stop, stopped)) = (Arc::new(State::default()), oneshot::channel());
        let shared = state.clone();
        let listeners = match listeners {
            Ok(listeners) => listeners,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let thread = std::thread::Builder::new().name("zooka-console".into()).spawn(move || {
            LocalSet::new().block_on(&runtime, async {
                let site = Rc::new(Site::new(rules, shared));
                let room = Rc::new(Room::new());
                for listener in listeners {
                    spawn_local(accept(listener, site.clone(), room.clone()));
                }
                tokio::select! {
                    _ = stopped => {}
                    () = site.rest_when_idle() => {}
                }
            });
            // A scrape that waits for a disk must not hold up the exit.
            runtime.shutdown_background();
        })?;
        Ok(Console { state, running: Some((stop, thread)) })
    }

    /// Only the first call counts.
    pub fn show(&self, subject: Subject) {
        let _ = self.state.subject.set(subject);
    }

    /// From now on it is not ready.
    pub fn note_stopping(&self) {
        let _ = self.state.stopping.set(());
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// What all connections share, so that none can keep a probe out or fill the broker's memory.
struct Room {
    places: Arc<Semaphore>,
    large_requests: Semaphore,
    /// Those that wait for their client, the longest first, each with the size of its answer.
    /// To drop a sender closes one.
    idle: RefCell<BTreeMap<u64, (oneshot::Sender<()>, usize)>>,
    last_ticket: Cell<u64>,
}

impl Room {
    fn new() -> Room {
        Room {
            places: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            large_requests: Semaphore::new(MAX_LARGE_REQUESTS),
            idle: RefCell::default(),
            last_ticket: Cell::new(0),
        }
    }

    /// Fails if the client is too slow, or if a newer connection needs the place or the memory.
    async fn await_client<T>(
        &self,
        unsent_bytes: usize,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let (ticket, (sender, evicted)) = (self.last_ticket.get() + 1, oneshot::channel());
        self.last_ticket.set(ticket);
        if unsent_bytes > 0 {
            self.make_room_for(unsent_bytes);
        }
        self.idle.borrow_mut().insert(ticket, (sender, unsent_bytes));
        let outcome = tokio::select! {
            outcome = timeout(PATIENCE, work) => outcome.ok(),
            _ = evicted => None,
        };
        self.idle.borrow_mut().remove(&ticket);
        outcome.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
    }

    fn make_room_for(&self, bytes: usize) {
        let mut idle = self.idle.borrow_mut();
        let mut total = bytes + idle.values().map(|(_, unsent)| unsent).sum::<usize>();
        idle.retain(|_, (_, unsent)| {
            let stays = total <= MAX_UNSENT_BYTES || *unsent == 0;
            total -= if stays { 0 } else { *unsent };
            stays
        });
    }
}

async fn accept(listener: TcpListener, site: Rc<Site>, room: Rc<Room>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                if room.places.available_permits() == 0 {
                    room.idle.borrow_mut().pop_first();
                }
                let place = room.places.clone().acquire_owned().await;
                let (site, room) = (site.clone(), room.clone());
                spawn_local(async move {
                    let _ = converse(stream, &site, &room).await;
                    drop(place);
                });
                // It must be among the idle before the next one needs a place.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("the console cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn converse(mut stream: TcpStream, site: &Site, room: &Room) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut input = Vec::new();
    loop {
        let (request, large) = room.await_client(0, read(&mut stream, &mut input, room)).await?;
        let (response, with_body, is_last) = match request {
            Ok(request) => (site.answer(&request).await, request.method != "HEAD", request.is_last),
            Err(failure) => (Response::from(failure), true, true),
        };
        drop(large);
        let output = response.encode(with_body, is_last);
        drop(response);
        room.await_client(output.len(), stream.write_all(output.as_bytes())).await?;
        if is_last {
            // To close with bytes unread would reset the connection, and lose the answer.
            stream.shutdown().await?;
            room.await_client(0, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?;
            return Ok(());
        }
    }
}

async fn read<'a>(
    stream: &mut TcpStream,
    input: &mut Vec<u8>,
    room: &'a Room,
) -> io::Result<(Result<Request>, Option<SemaphorePermit<'a>>)> {
    let mut large = None;
    loop {
        if let Some(outcome) = Request::take(input).transpose() {
            input.shrink_to_fit();
            return Ok((outcome, large));
        }
        if input.len() >= MAX_HEAD_BYTES && large.is_none() {
            large = room.large_requests.acquire().await.ok();
        }
        input.reserve(4 << 10);
        if stream.read_buf(input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
