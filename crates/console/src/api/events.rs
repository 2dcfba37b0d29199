//! The timeline of `zooka events`. ZooKeeper is watched only while somebody reads it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use zooka_types::Timestamp;
use zooka_zk::{Storyteller, Zk};
use zooka_znodes::Happening;

use crate::http::{Request, Result};

const MAX_KEPT: usize = 2000;

/// How long a request waits for news.
const POLL: Duration = Duration::from_secs(20);

/// An election is many events, which then go in one answer.
const GATHER: Duration = Duration::from_millis(50);

/// How long the watch outlives the last request's arrival.
const LINGER: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct Timeline {
    watch: Mutex<Option<JoinHandle<()>>>,
    journal: Rc<Journal>,
}

#[derive(Default)]
struct Journal {
    entries: RefCell<VecDeque<Entry>>,
    last_id: Cell<i64>,
    last_read: Cell<Option<Instant>>,
    grown: Notify,
}

struct Entry {
    id: i64,
    time: Timestamp,
    happening: Happening,
}

impl Timeline {
    pub async fn read(&self, options: &zooka_zk::Options, request: &Request) -> Result<Value> {
        let after = request.parameter("after")?.unwrap_or(0);
        let journal = &self.journal;
        journal.last_read.set(Some(Instant::now()));
        let mut watch = self.watch.lock().await;
        if watch.as_ref().is_none_or(JoinHandle::is_finished) {
            let zk = Zk::connect(options.clone()).await?;
            let teller = Storyteller::start(&zk).await?;
            *watch = Some(spawn_local(journal.clone().follow(teller)));
        }
        drop(watch);
        if journal.last_id.get() <= after && timeout(POLL, journal.grown.notified()).await.is_ok() {
            sleep(GATHER).await;
        }
        let entries = journal.entries.borrow();
        let news = entries.iter().filter(|entry| entry.id > after).map(|entry| {
            let Entry { id, time, happening } = entry;
            json!({
                "id": id,
                "time": time.0,
                "kind": happening.kind(),
                "text": happening.to_string(),
                "topic": happening.topic().map(|name| name.as_str()),
                "partition": happening.partition().map(|partition| partition.index),
                "broker": happening.broker().map(|id| id.0),
            })
        });
        Ok(json!({ "events": news.collect::<Value>() }))
    }
}

impl Journal {
    async fn follow(self: Rc<Journal>, mut teller: Storyteller) {
        while let Some(end) = self.last_read.get().map(|read| read + LINGER)
            && end > Instant::now()
        {
            tokio::select! {
                () = sleep_until(end) => {}
                next = teller.next() => match next {
                    Ok(happening) => self.note(happening),
                    // The next request starts again, and is told the cause.
                    Err(_) => break,
                },
            }
        }
        self.entries.take();
    }

    fn note(&self, mut happening: Happening) {
        if let Happening::Unreadable(error) = &mut happening {
            super::secrets::hide_in_error(error);
        }
        let (time, mut entries) = (Timestamp::now(), self.entries.borrow_mut());
        // From the clock, so that a page which outlives the console goes on with its successor.
        let id = (self.last_id.get() + 1).max(time.0.saturating_mul(1000));
        self.last_id.set(id);
        if entries.len() >= MAX_KEPT {
            // The flood that follows a broker's death must not wash away the death itself.
            let minor = entries.iter().position(|entry| entry.happening.partition().is_some());
            entries.remove(minor.filter(|place| *place < MAX_KEPT / 2).unwrap_or(0));
        }
        entries.push_back(Entry { id, time, happening });
        self.grown.notify_waiters();
    }
}
