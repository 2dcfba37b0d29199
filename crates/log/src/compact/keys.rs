//! The newest offset of each key, in a bounded table that holds hashes in place of keys.

use twox_hash::XxHash3_128;
use zooka_types::Offset;

/// A slot is 96 bits of hash above 32 of offset. With a billion look-ups among the seven million
/// keys of a default table, two keys are taken for one in about one pass of 10^13.
const OFFSET_MASK: u128 = u32::MAX as u128;
const EMPTY: u128 = 0;
const FEWEST_SLOTS: usize = 16;
const FIRST_SLOTS: usize = 1024;
/// Each table is four times the last, which lives on while it is copied: a fifth of the memory.
const GROWTH_BITS: u32 = 2;

/// How much memory the keys of one pass may take.
#[derive(Debug, Clone, Copy)]
pub struct KeyBudget {
    pub bytes: usize,
    pub load_factor: f64,
    /// Should differ from pass to pass, so that no keys collide by design.
    pub seed: u64,
}

pub struct Keys {
    slots: Vec<u128>,
    /// How many more keys the present table takes.
    room: usize,
    most_slots: usize,
    growths_left: u32,
    budget: KeyBudget,
    first: Offset,
}

impl Keys {
    /// For offsets from `first` on.
    pub fn new(first: Offset, budget: KeyBudget) -> Keys {
        let most_slots = (budget.bytes / size_of::<u128>() / 5 * 4).max(FEWEST_SLOTS);
        let growths_left = (most_slots / FIRST_SLOTS).max(1).ilog2() / GROWTH_BITS;
        let mut keys = Keys { slots: Vec::new(), room: 0, most_slots, growths_left, budget, first };
        keys.allocate();
        keys
    }

    fn allocate(&mut self) {
        let count = self.most_slots >> (GROWTH_BITS * self.growths_left);
        let old = std::mem::replace(&mut self.slots, vec![EMPTY; count]);
        let load = if self.growths_left > 0 { 0.5 } else { self.budget.load_factor.min(0.95) };
        self.room = ((count as f64 * load) as usize).max(1);
        for entry in old.into_iter().filter(|entry| *entry != EMPTY) {
            let slot = self.slot_of(entry & !OFFSET_MASK);
            self.slots[slot] = entry;
            self.room = self.room.saturating_sub(1);
        }
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(self.budget.seed, key) & !OFFSET_MASK
    }

    /// The slot that holds this hash, or the empty one where it belongs.
    #[inline]
    fn slot_of(&self, hash: u128) -> usize {
        let mut slot = (((hash >> 64) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[slot] != EMPTY && self.slots[slot] & !OFFSET_MASK != hash {
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
        slot
    }

    /// Says whether there was room. Offsets come in order, and none is below the first.
    #[inline]
    pub fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(number) = u32::try_from((offset - self.first).saturating_add(1)) else {
            return false;
        };
        if self.room == 0 && self.growths_left > 0 {
            self.growths_left -= 1;
            self.allocate();
        }
        let hash = self.hash(key);
        let slot = self.slot_of(hash);
        if self.slots[slot] == EMPTY {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[slot] = hash | u128::from(number);
        true
    }

    #[inline]
    pub fn has_newer(&self, key: &[u8], offset: Offset) -> bool {
        let entry = self.slots[self.slot_of(self.hash(key))];
        entry != EMPTY && self.first + ((entry & OFFSET_MASK) as i64 - 1) > offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_grows_to_its_budget_and_forgets_nothing() {
        let budget = KeyBudget { bytes: 1 << 20, load_factor: 0.9, seed: 1 };
        let mut keys = Keys::new(Offset(5), budget);
        assert!(keys.slots.len() < 4 * FIRST_SLOTS);
        let end = (5i64..).find(|n| !keys.put(&n.to_be_bytes(), Offset(*n))).unwrap();
        assert!(end > 45_000 && size_of_val(&keys.slots[..]) <= budget.bytes / 5 * 4);
        for n in 0..end + 100 {
            assert_eq!(keys.has_newer(&n.to_be_bytes(), Offset(n - 1)), (5..end).contains(&n));
            assert!(!keys.has_newer(&n.to_be_bytes(), Offset(n)));
        }
        assert!(keys.put(&5i64.to_be_bytes(), Offset(end)));
        assert!(!keys.put(&5i64.to_be_bytes(), Offset(1 << 40)));
    }
}
