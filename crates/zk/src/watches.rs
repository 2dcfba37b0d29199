//! The watches that the server holds for us: whom each is for, and how to set them again.

use std::collections::HashMap;

use zooka_znodes::{Change, Outcome, Reply, Request, WatchEvent};

use crate::codec;
use crate::handle::{Event, Subscriber};

/// Keeps each request that sets watches again well below the server's limit.
const BATCH_BYTES: usize = 128 << 10;

const DATA: usize = 0;
const MISSING: usize = 1;
const CHILDREN: usize = 2;

#[derive(Default)]
pub struct Watches([HashMap<String, Vec<Subscriber>>; 3]);

fn add_once(subscribers: &mut Vec<Subscriber>, new: &Subscriber) {
    subscribers.retain(|old| !old.is_closed() && !old.same_channel(new));
    subscribers.push(new.clone());
}

impl Watches {
    /// Notes the watch, if any, that an answered request has left.
    pub fn note(&mut self, request: &Request, outcome: &Outcome, subscriber: &Subscriber) {
        let (kind, path) = match (request, outcome) {
            (Request::Exists { path, watch: true }, Ok(Reply::Exists(None))) => (MISSING, path),
            (Request::Exists { path, watch: true }, Ok(_)) => (DATA, path),
            (Request::Get { path, watch: true }, Ok(_)) => (DATA, path),
            (Request::Children { path, watch: true }, Ok(_)) => (CHILDREN, path),
            _ => return,
        };
        add_once(self.0[kind].entry(path.clone()).or_default(), subscriber);
    }

    pub fn fire(&mut self, event: &WatchEvent) {
        let kinds: &[usize] = match event.change {
            Change::Created | Change::Data => &[DATA, MISSING],
            Change::Children => &[CHILDREN],
            Change::Deleted => &[DATA, MISSING, CHILDREN],
        };
        let mut subscribers = Vec::new();
        for watcher in kinds.iter().filter_map(|kind| self.0[*kind].remove(&event.path)).flatten() {
            add_once(&mut subscribers, &watcher);
        }
        for subscriber in subscribers {
            let _ = subscriber.send(Event::Watch(event.clone()));
        }
    }

    /// For a new connection. The server fires those whose znode has changed since `last_zxid`.
    pub fn put_all(&self, out: &mut Vec<u8>, chroot: &str, last_zxid: i64) {
        let (mut lists, mut bytes) = (<[Vec<&str>; 3]>::default(), 0);
        for (kind, watches) in self.0.iter().enumerate() {
            for path in watches.keys() {
                lists[kind].push(path);
                bytes += 4 + chroot.len() + path.len();
                if bytes >= BATCH_BYTES {
                    codec::put_watches(out, chroot, last_zxid, &std::mem::take(&mut lists));
                    bytes = 0;
                }
            }
        }
        if bytes > 0 {
            codec::put_watches(out, chroot, last_zxid, &lists);
        }
    }
}
