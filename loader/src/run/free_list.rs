//! The unused ranges of an address space.

/// Gaps as (start, length), in order, with none touching another.
#[derive(Default)]
pub(super) struct FreeList(Vec<(u64, u64)>);

impl FreeList {
    /// Takes the start of the smallest gap that is long enough.
    pub fn take(&mut self, length: u64) -> Option<u64> {
        let fitting = self.0.iter().enumerate().filter(|(_, gap)| gap.1 >= length);
        let (index, &(start, gap_length)) = fitting.min_by_key(|(_, gap)| gap.1)?;
        if gap_length == length {
            self.0.remove(index);
        } else {
            self.0[index] = (start + length, gap_length - length);
        }
        Some(start)
    }

    /// Removes exactly this gap, if it is one.
    pub fn take_whole(&mut self, start: u64, length: u64) -> bool {
        self.0.binary_search(&(start, length)).map(|index| self.0.remove(index)).is_ok()
    }

    pub fn give(&mut self, start: u64, mut length: u64) {
        let index = self.0.partition_point(|gap| gap.0 < start);
        if self.0.get(index).is_some_and(|next| next.0 == start + length) {
            length += self.0.remove(index).1;
        }
        match self.0[..index].last_mut() {
            Some(previous) if previous.0 + previous.1 == start => previous.1 += length,
            _ => self.0.insert(index, (start, length)),
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
