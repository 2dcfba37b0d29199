//! The memory that all connections together hold for requests and responses.
//!
//! A connection pays for the bytes that it holds when it starts to wait, never for those that a
//! frame claims. Above half of the budget large requests wait for their turn, and above all of it
//! every request does, while those that have held memory for long are evicted. Only above twice the
//! budget does a holder go before its time, so a client that sends and reads promptly stays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use zooka_types::Time;

/// A connection that holds no more is not counted, and never evicted.
pub const FREE_BYTES: usize = 16 << 10;

/// How long a holder keeps others waiting.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub struct Budget {
    limit: usize,
    holders: Mutex<Holders>,
    /// The sum over `holders`. It changes under their lock.
    held: AtomicUsize,
    /// The holders other than the oldest have more than the limit.
    is_over: AtomicBool,
    /// Large requests pass it one at a time, in the order in which they came.
    turnstile: tokio::sync::Mutex<()>,
    /// What evicted connections have not freed yet.
    leaving: AtomicUsize,
    /// What running handlers hold, which cannot be taken from them.
    at_work: AtomicUsize,
    freed: Notify,
}

#[derive(Default)]
struct Holders {
    /// Oldest first.
    by_number: BTreeMap<u64, Holder>,
    last_number: u64,
}

struct Holder {
    bytes: usize,
    since: Time,
    eviction: Arc<Eviction>,
}

#[derive(Default)]
struct Eviction {
    /// It falls if the connection frees its memory when it next runs: it only lacked a thread.
    stands: AtomicBool,
    notice: Notify,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Budget> {
        Arc::new(Budget {
            limit,
            holders: Mutex::default(),
            held: AtomicUsize::new(0),
            is_over: AtomicBool::new(false),
            turnstile: Default::default(),
            leaving: AtomicUsize::new(0),
            at_work: AtomicUsize::new(0),
            freed: Notify::new(),
        })
    }

    #[inline]
    pub fn is_tight(&self) -> bool {
        self.held.load(Relaxed) > self.limit / 2
    }

    /// Whether new work must wait. Evicted connections free their memory only when they next run.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.is_over.load(Relaxed) || self.leaving.load(Relaxed) > self.limit / 4
    }

    pub async fn catch_up(&self) {
        let _ = timeout(LONGEST_WAIT, self.make_room_while(Budget::is_behind)).await;
    }

    /// Waits before the rest of a large request is read.
    pub async fn take_turn(&self) {
        let turn = async {
            let _first = self.turnstile.lock().await;
            self.make_room_while(Budget::is_tight).await;
        };
        let _ = timeout(LONGEST_WAIT, turn).await;
    }

    async fn make_room_while(&self, is_short: fn(&Budget) -> bool) {
        while is_short(self) {
            self.make_room(Time::now());
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Waits until handlers hold less than half of the budget, whatever this one needs.
    pub async fn start_work(self: &Arc<Self>, bytes: usize) -> Work {
        let add = |held: usize| (held <= self.limit / 2).then_some(held + bytes);
        self.until(|| self.at_work.try_update(Relaxed, Relaxed, add).ok()).await;
        Work { budget: self.clone(), bytes }
    }

    async fn until<T>(&self, mut find: impl FnMut() -> Option<T>) {
        loop {
            let freed = self.freed.notified();
            if find().is_some() {
                return;
            }
            freed.await;
        }
    }

    /// Evicts those that have had their time.
    fn make_room(&self, now: Time) {
        let holders = &mut self.holders.lock();
        self.evict_while(holders, |oldest| self.is_tight() && now >= oldest.since + PATIENCE);
    }

    /// The oldest is on top of the budget, so that a request larger than that can pass.
    fn excess(&self, oldest: &Holder) -> usize {
        (self.held.load(Relaxed) - oldest.bytes).saturating_sub(self.limit)
    }

    fn evict_while(&self, holders: &mut Holders, must_go: impl Fn(&Holder) -> bool) {
        while let Some(oldest) = holders.by_number.first_entry().filter(|each| must_go(each.get()))
        {
            let Holder { bytes, eviction, .. } = oldest.remove();
            self.held.fetch_sub(bytes, Relaxed);
            self.leaving.fetch_add(bytes, Relaxed);
            eviction.stands.store(true, Relaxed);
            eviction.notice.notify_one();
        }
        let oldest = holders.by_number.values().next();
        self.is_over.store(oldest.is_some_and(|oldest| self.excess(oldest) > 0), Relaxed);
    }
}

/// A running handler's memory.
pub struct Work {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Work {
    fn drop(&mut self) {
        self.budget.at_work.fetch_sub(self.bytes, Relaxed);
        self.budget.freed.notify_waiters();
    }
}

/// One connection's part of the budget.
pub struct Share {
    budget: Arc<Budget>,
    eviction: Arc<Eviction>,
    /// Its number among the holders, and its bytes.
    entry: Option<(u64, usize)>,
}

impl Share {
    pub fn new(budget: Arc<Budget>) -> Share {
        Share { budget, eviction: Arc::default(), entry: None }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn is_holding(&self) -> bool {
        self.entry.is_some()
    }

    /// Ends when the connection must close.
    pub fn eviction(&self) -> impl Future<Output = ()> + use<> {
        let eviction = self.eviction.clone();
        async move {
            while !eviction.stands.load(Relaxed) {
                eviction.notice.notified().await;
            }
        }
    }

    /// Says what the connection holds now. It ages from the first call until one with few bytes.
    #[inline]
    pub fn hold(&mut self, bytes: usize) {
        let bytes = if bytes > FREE_BYTES { bytes } else { 0 };
        if bytes != self.entry.map_or(0, |(_, held)| held) {
            self.change(bytes, Time::now());
        }
    }

    fn change(&mut self, bytes: usize, now: Time) {
        let budget = &*self.budget;
        let holders = &mut *budget.holders.lock();
        let (mut number, mut since) = (holders.last_number + 1, now);
        if let Some((own, held)) = self.entry.take() {
            match holders.by_number.remove(&own) {
                Some(holder) => {
                    budget.held.fetch_sub(held, Relaxed);
                    (number, since) = (own, holder.since);
                }
                None => {
                    budget.leaving.fetch_sub(held, Relaxed);
                    self.eviction.stands.store(bytes > 0, Relaxed);
                }
            }
        }
        if bytes > 0 {
            holders.last_number = holders.last_number.max(number);
            holders
                .by_number
                .insert(number, Holder { bytes, since, eviction: self.eviction.clone() });
            self.entry = Some((number, bytes));
            budget.held.fetch_add(bytes, Relaxed);
        }
        budget.evict_while(holders, |oldest| budget.excess(oldest) > budget.limit);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    const MIB: usize = 1 << 20;

    fn is_ready(future: impl Future) -> bool {
        std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn holding(budget: &Arc<Budget>, bytes: usize, at_millis: u64) -> Share {
        let mut share = Share::new(budget.clone());
        share.change(bytes, Time(at_millis));
        share
    }

    #[test]
    fn the_oldest_goes_first_however_it_trickles() {
        let budget = Budget::new(2 * MIB);
        let mut shares = [0; 3].map(|_| holding(&budget, 2 * MIB, 0));
        shares[0].hold(2 * MIB + 1);
        assert!(!shares.iter().any(|share| is_ready(share.eviction())));
        let prompt = holding(&budget, MIB, 0);
        assert_eq!(shares.each_ref().map(|share| is_ready(share.eviction())), [true, false, false]);
        assert!(budget.is_behind());
        shares[0].hold(0);
        assert!(!is_ready(shares[0].eviction()), "it has finished after all");
        drop((shares, prompt));
        assert_eq!([&budget.held, &budget.leaving].map(|sum| sum.load(Relaxed)), [0, 0]);
    }

    #[test]
    fn a_request_larger_than_the_budget_passes_beside_small_ones() {
        let budget = Budget::new(4 * MIB);
        let shares = [100 * MIB, MIB, MIB].map(|bytes| holding(&budget, bytes, 0));
        assert!(!shares.iter().any(|share| is_ready(share.eviction())));
    }

    #[test]
    fn only_those_that_have_had_their_time_make_room() {
        let budget = Budget::new(4 * MIB);
        let shares = [0, 1, 2, 1500].map(|at| holding(&budget, MIB, at));
        budget.make_room(Time(999));
        assert!(budget.is_tight());
        budget.make_room(Time(2000));
        assert_eq!(shares.map(|share| is_ready(share.eviction())), [true, true, false, false]);
    }

    #[tokio::test]
    async fn a_large_handler_holds_up_the_next() {
        let budget = Budget::new(4 * MIB);
        let first = budget.start_work(100 * MIB).await;
        assert!(!is_ready(budget.start_work(1)));
        drop(first);
        assert!(is_ready(budget.start_work(100 * MIB)));
    }
}
