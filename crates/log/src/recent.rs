//! Where the last batches of the active segment lie, so that readers who keep up need no index.

use std::collections::VecDeque;
use std::ops::Range;

const CAPACITY: usize = 256;

/// The place between two batches.
#[derive(Clone, Copy)]
pub struct Boundary {
    /// The offset after the earlier batch, from the segment's base.
    pub offset: u32,
    pub position: u32,
}

#[derive(Default)]
pub struct Recent(VecDeque<Boundary>);

impl Recent {
    #[inline]
    pub fn push(&mut self, before: Boundary, after: Boundary) {
        match self.0.len() {
            0 => self.0.push_back(before),
            CAPACITY => drop(self.0.pop_front()),
            _ => {}
        }
        self.0.push_back(after);
    }

    /// The bytes of the first batch that ends at or after this offset, if it is a recent one.
    #[inline]
    pub fn locate(&self, offset: i64) -> Option<Range<u32>> {
        let after = self.0.partition_point(|boundary| i64::from(boundary.offset) <= offset);
        Some(self.0.get(after.checked_sub(1)?)?.position..self.0.get(after)?.position)
    }

    pub fn boundary_up_to(&self, position: u32) -> Option<u32> {
        let after = self.0.partition_point(|boundary| boundary.position <= position);
        Some(self.0[after.checked_sub(1)?].position)
    }
}
