//! Which replicas to move. It decides in four steps, each of which keeps what the earlier ones
//! reached: empty the brokers that leave and put racks apart, even out the numbers of replicas,
//! even out bytes, and even out preferred leaders, which moves no data.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use zooka_types::BrokerId;

/// Brokers whose bytes differ by less than a tenth of the mean, or than this, count as even.
const SMALL_GAP: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    /// The preferred leader first.
    pub replicas: Vec<BrokerId>,
    pub bytes: u64,
}

/// The brokers that may be given replicas, with their racks.
pub type Brokers = BTreeMap<BrokerId, Option<String>>;

/// Partitions by their size and their place in the list.
type BySize = BTreeSet<(u64, usize)>;

#[derive(Default)]
struct Load {
    held: BySize,
    bytes: u64,
}

struct Planner<'a> {
    brokers: &'a Brokers,
    partitions: &'a mut [Partition],
    loads: BTreeMap<BrokerId, Load>,
    /// For two brokers, what the first may yet give the second. Each is ruled out only once.
    offers: HashMap<(BrokerId, BrokerId), BySize>,
    changes: usize,
}

/// Evens out `brokers`. A second run changes nothing.
pub fn balance(brokers: &Brokers, partitions: &mut [Partition]) {
    let mut planner = Planner::new(brokers, partitions);
    planner.separate_racks();
    loop {
        let before = planner.changes;
        planner.even_replicas();
        planner.even_bytes();
        if planner.changes == before {
            break;
        }
    }
    even_leaders(brokers, partitions, |_| true);
}

/// Moves the replicas on `leaving` and no others. The error is the place of a partition that has
/// nowhere to go.
pub fn drain(
    brokers: &Brokers,
    partitions: &mut [Partition],
    leaving: &[BrokerId],
) -> Result<(), usize> {
    let is_leaving = |id: &BrokerId| leaving.contains(id);
    let loses_leader: Vec<_> =
        partitions.iter().map(|each| each.replicas.first().is_some_and(is_leaving)).collect();
    let mut planner = Planner::new(brokers, partitions);
    for place in planner.largest_first() {
        while let Some(&from) = planner.partitions[place].replicas.iter().find(|id| is_leaving(id))
        {
            let to = planner.best_home(place, from).ok_or(place)?;
            planner.shift(place, from, to);
        }
    }
    even_leaders(brokers, partitions, |place| loses_leader[place]);
    Ok(())
}

impl<'a> Planner<'a> {
    fn new(brokers: &'a Brokers, partitions: &'a mut [Partition]) -> Planner<'a> {
        let mut loads: BTreeMap<_, _> = brokers.keys().map(|id| (*id, Load::default())).collect();
        for (place, partition) in partitions.iter().enumerate() {
            for id in &partition.replicas {
                loads.entry(*id).and_modify(|load| {
                    load.held.insert((partition.bytes, place));
                    load.bytes += partition.bytes;
                });
            }
        }
        Planner { brokers, partitions, loads, offers: HashMap::new(), changes: 0 }
    }

    fn largest_first(&self) -> Vec<usize> {
        let mut places: Vec<_> = (0..self.partitions.len()).collect();
        places.sort_by_key(|place| Reverse(self.partitions[*place].bytes));
        places
    }

    /// How many replicas, but for the one on `except`, are in the rack of `id`.
    fn crowding(&self, place: usize, id: BrokerId, except: BrokerId) -> usize {
        let rack = |id| self.brokers.get(id).and_then(Option::as_ref);
        let others = self.partitions[place].replicas.iter().filter(|other| **other != except);
        others.filter(|other| rack(other).is_some() && rack(other) == rack(&id)).count()
    }

    fn best_home(&self, place: usize, from: BrokerId) -> Option<BrokerId> {
        let free =
            self.loads.iter().filter(|(id, _)| !self.partitions[place].replicas.contains(id));
        let best = free.min_by_key(|(id, load)| {
            (self.crowding(place, **id, from), load.held.len(), load.bytes)
        });
        best.map(|(id, _)| *id)
    }

    fn shift(&mut self, place: usize, from: BrokerId, to: BrokerId) {
        let Partition { replicas, bytes } = &mut self.partitions[place];
        replicas.iter_mut().filter(|id| **id == from).for_each(|id| *id = to);
        self.loads.entry(from).and_modify(|load| {
            load.held.remove(&(*bytes, place));
            load.bytes -= *bytes;
        });
        self.loads.entry(to).and_modify(|load| {
            load.held.insert((*bytes, place));
            load.bytes += *bytes;
        });
        self.changes += 1;
    }

    fn separate_racks(&mut self) {
        for place in self.largest_first() {
            loop {
                let crowding = |id| self.crowding(place, id, id);
                let held = |id| self.loads.get(&id).map(|load| load.held.len());
                let replicas = self.partitions[place].replicas.iter().copied();
                let worst = replicas
                    .filter(|id| crowding(*id) > 0)
                    .max_by_key(|id| (crowding(*id), held(*id)));
                let Some((from, to)) = worst.and_then(|id| Some((id, self.best_home(place, id)?)))
                else {
                    break;
                };
                if self.crowding(place, to, from) >= crowding(from) {
                    break;
                }
                self.shift(place, from, to);
            }
        }
    }

    /// What `from` may give `to`, as near as can be to `size`.
    fn offer(&mut self, from: BrokerId, to: BrokerId, size: u64) -> Option<(u64, usize)> {
        let known = self.offers.remove(&(from, to));
        let mut offers = known.unwrap_or_else(|| self.loads[&from].held.clone());
        let found = loop {
            let sides = [offers.range(..(size, 0)).next_back(), offers.range((size, 0)..).next()];
            let nearest = sides.into_iter().flatten().min_by_key(|(bytes, _)| bytes.abs_diff(size));
            let Some(&(bytes, place)) = nearest else { break None };
            let replicas = &self.partitions[place].replicas;
            if replicas.contains(&from)
                && !replicas.contains(&to)
                && self.crowding(place, to, from) <= self.crowding(place, from, from)
            {
                break Some((bytes, place));
            }
            offers.remove(&(bytes, place));
        };
        self.offers.insert((from, to), offers);
        found
    }

    /// Repeats `step`, always between the fullest and the emptiest brokers that it works for.
    fn level(
        &mut self,
        measure: fn(&Load) -> u64,
        gap: u64,
        step: fn(&mut Self, BrokerId, BrokerId) -> bool,
    ) {
        self.offers.clear();
        let mut stuck = HashSet::new();
        loop {
            let mut order: Vec<_> =
                self.loads.iter().map(|(id, load)| (measure(load), *id)).collect();
            order.sort_unstable();
            let mut pairs = order.iter().rev().flat_map(|&(high, from)| {
                let lower = order.iter().take_while(move |(low, _)| low + gap < high);
                lower.map(move |&(_, to)| (from, to))
            });
            let Some((from, to)) = pairs.find(|pair| !stuck.contains(pair)) else { return };
            if !step(self, from, to) {
                stuck.insert((from, to));
            }
        }
    }

    /// Of the replicas that would do, it takes those whose size also evens out the bytes.
    fn even_replicas(&mut self) {
        self.level(
            |load| load.held.len() as u64,
            1,
            |planner, from, to| {
                let (full, empty) = (&planner.loads[&from], &planner.loads[&to]);
                let size = full.bytes.saturating_sub(empty.bytes)
                    / (full.held.len() - empty.held.len()) as u64;
                planner
                    .offer(from, to, size)
                    .map(|(_, place)| planner.shift(place, from, to))
                    .is_some()
            },
        );
    }

    /// Swaps a large replica for a small one, unless the numbers allow a plain move.
    fn even_bytes(&mut self) {
        let total: u64 = self.loads.values().map(|load| load.bytes).sum();
        let tolerance = SMALL_GAP.max(total / self.loads.len().max(1) as u64 / 10);
        self.level(
            |load| load.bytes,
            tolerance,
            |planner, from, to| {
                let (full, empty) = (&planner.loads[&from], &planner.loads[&to]);
                let (gap, has_spare) =
                    (full.bytes - empty.bytes, full.held.len() > empty.held.len());
                let small = if has_spare { None } else { planner.offer(to, from, 0) };
                let back = small.map_or(0, |(bytes, _)| bytes);
                let large = planner
                    .offer(from, to, gap / 2 + back)
                    .filter(|_| has_spare || small.is_some());
                // The gap must shrink by more than a trifle, and by enough to be worth what is copied.
                let is_worth = |(bytes, _): &(u64, usize)| {
                    let left = gap.abs_diff(2 * bytes.saturating_sub(back));
                    gap.saturating_sub(left) > (SMALL_GAP / 16).max((bytes + back) / 4)
                };
                let Some((_, place)) = large.filter(is_worth) else { return false };
                planner.shift(place, from, to);
                small.into_iter().for_each(|(_, place)| planner.shift(place, to, from));
                true
            },
        );
    }
}

/// Hands leadership on, through other brokers if need be, from those with the most to any with
/// two fewer. Only the partitions that `may_change` allows are reordered.
fn even_leaders(
    brokers: &Brokers,
    partitions: &mut [Partition],
    may_change: impl Fn(usize) -> bool,
) {
    let mut counts: BTreeMap<_, _> = brokers.keys().map(|id| (*id, 0usize)).collect();
    // Each partition under its leader and each of its followers.
    let mut links = BTreeSet::new();
    let links_of = |place: usize, replicas: &[BrokerId]| {
        let followers = replicas.iter().skip(1).filter(|id| brokers.contains_key(id));
        Vec::from_iter(followers.map(|id| (replicas[0], *id, place)))
    };
    for (place, Partition { replicas, .. }) in partitions.iter().enumerate() {
        replicas
            .first()
            .and_then(|id| counts.get_mut(id))
            .into_iter()
            .for_each(|count| *count += 1);
        links.extend(links_of(place, replicas).into_iter().filter(|_| may_change(place)));
    }
    let mut open: BTreeSet<_> = brokers.keys().copied().collect();
    while let Some(&busiest) = open.iter().max_by_key(|id| counts[id]) {
        let Some(chain) = chain(&links, &counts, busiest) else {
            open.remove(&busiest);
            continue;
        };
        for (from, to, place) in chain {
            let replicas = &mut partitions[place].replicas;
            links_of(place, replicas).iter().for_each(|link| _ = links.remove(link));
            replicas.sort_by_key(|id| *id != to);
            links.extend(links_of(place, replicas));
            counts.entry(from).and_modify(|count| *count -= 1);
            counts.entry(to).and_modify(|count| *count += 1);
        }
    }
}

type Link = (BrokerId, BrokerId, usize);

/// The shortest chain of hand-overs from `start` to a broker with at least two leaders fewer.
fn chain(
    links: &BTreeSet<Link>,
    counts: &BTreeMap<BrokerId, usize>,
    start: BrokerId,
) -> Option<Vec<Link>> {
    let mut others: Vec<_> = counts.keys().copied().filter(|id| *id != start).collect();
    others.sort_by_key(|id| counts[id]);
    others.first().filter(|least| counts[least] + 1 < counts[&start])?;
    let mut reached = vec![(start, Vec::new())];
    let mut next = 0;
    while let Some((from, chain)) = reached.get(next).cloned() {
        let link = |to| links.range((from, to, 0)..=(from, to, usize::MAX)).next().copied();
        for link @ (_, to, _) in others.iter().filter_map(|to| link(*to)) {
            let longer = [&chain[..], &[link]].concat();
            if counts[&to] + 1 < counts[&start] {
                return Some(longer);
            }
            reached.push((to, longer));
        }
        others.retain(|to| link(*to).is_none());
        next += 1;
    }
    None
}
