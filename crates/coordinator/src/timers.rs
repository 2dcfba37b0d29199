//! Deadlines in order. A cancelled one is gone at once, so it never wakes the driver.

use std::collections::BTreeMap;

use zooka_types::Time;

/// Its owner's hold on at most one deadline.
#[derive(Debug, Default)]
pub struct Alarm(Option<(Time, u64)>);

pub struct Timers<T> {
    queue: BTreeMap<(Time, u64), T>,
    issued: u64,
}

impl<T> Default for Timers<T> {
    fn default() -> Timers<T> {
        Timers { queue: BTreeMap::new(), issued: 0 }
    }
}

impl<T> Timers<T> {
    /// Replaces the deadline that `alarm` held.
    pub fn set(&mut self, alarm: &mut Alarm, at: Time, timer: T) {
        self.cancel(alarm);
        self.issued += 1;
        self.queue.insert((at, self.issued), timer);
        alarm.0 = Some((at, self.issued));
    }

    pub fn cancel(&mut self, alarm: &mut Alarm) {
        if let Some(key) = alarm.0.take() {
            self.queue.remove(&key);
        }
    }

    pub fn rings_by(&self, alarm: &Alarm, time: Time) -> bool {
        alarm.0.is_some_and(|key| key.0 <= time && self.queue.contains_key(&key))
    }

    pub fn next(&self) -> Option<Time> {
        self.queue.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        self.queue.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}
