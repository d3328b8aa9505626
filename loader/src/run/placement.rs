//! Gives each temporary an offset in one arena, knowing all their lifetimes.

use super::free_list::FreeList;

/// What kernels may assume of a temporary, on any device.
pub(super) const ALIGNMENT: u64 = 256;

/// Past this many pairs of blocks that are live together, placing by size takes too long.
const MOST_CONFLICTS: usize = 1 << 20;

/// Blocks are numbered in the order in which they are allocated.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Allocate(usize),
    Release(usize),
}

/// Each block's offset, and the arena's length. The sizes are aligned, and their sum fits.
pub(super) fn place(sizes: &[u64], events: &[Event]) -> (Vec<u64>, u64) {
    let length = |offsets: &[u64]| offsets.iter().zip(sizes).map(|(at, size)| at + size).max();
    // Placing in order reuses the memory that was just freed, which is still in the caches.
    let mut offsets = in_order(sizes, events);
    let peak = peak(sizes, events);
    if length(&offsets) > Some(peak + peak / 16)
        && let Some(tighter) = largest_first(sizes, events)
        && length(&tighter) < length(&offsets)
    {
        offsets = tighter;
    }
    let length = length(&offsets).unwrap_or(0);
    (offsets, length)
}

/// The most bytes that are live at once.
fn peak(sizes: &[u64], events: &[Event]) -> u64 {
    let live = events.iter().scan(0, |live, event| {
        match *event {
            Event::Allocate(block) => *live += sizes[block],
            Event::Release(block) => *live -= sizes[block],
        }
        Some(*live)
    });
    live.max().unwrap_or(0)
}

fn in_order(sizes: &[u64], events: &[Event]) -> Vec<u64> {
    let mut free = FreeList::default();
    free.give(0, u64::MAX);
    let mut offsets = vec![0; sizes.len()];
    for event in events {
        match *event {
            Event::Allocate(block) => {
                offsets[block] = free.take(sizes[block]).expect("the last gap holds every block");
            }
            Event::Release(block) => free.give(offsets[block], sizes[block]),
        }
    }
    offsets
}

/// Puts each block, from the largest down, in the lowest gap that its lifetime leaves.
fn largest_first(sizes: &[u64], events: &[Event]) -> Option<Vec<u64>> {
    let rank = |block: usize| (u64::MAX - sizes[block], block);
    // For each block, those that are live with it and are placed before it.
    let mut conflicts = vec![Vec::new(); sizes.len()];
    let mut live = Vec::new();
    let mut count = 0;
    for event in events {
        match *event {
            Event::Allocate(block) => {
                count += live.len();
                if count > MOST_CONFLICTS {
                    return None;
                }
                for &other in &live {
                    let (later, earlier) =
                        if rank(other) < rank(block) { (block, other) } else { (other, block) };
                    conflicts[later].push(earlier);
                }
                live.push(block);
            }
            Event::Release(block) => live.retain(|&other| other != block),
        }
    }
    let mut order: Vec<_> = (0..sizes.len()).map(|block| (rank(block).0, block as u64)).collect();
    order.sort_unstable();
    let mut offsets = vec![0; sizes.len()];
    let mut taken: Vec<(u64, u64)> = Vec::new();
    for (_, block) in order {
        let block = block as usize;
        taken.clear();
        taken.extend(conflicts[block].iter().map(|&other| (offsets[other], sizes[other])));
        taken.sort_unstable();
        for &(start, length) in &taken {
            if start >= offsets[block] + sizes[block] {
                break;
            }
            offsets[block] = offsets[block].max(start + length);
        }
    }
    Some(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Blocks that each live for a few steps, and now and then one that lives long.
    fn random_lifetimes(mut seed: u64) -> (Vec<u64>, Vec<Event>) {
        let mut below = |end: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % end
        };
        let mut sizes = Vec::new();
        let mut events = Vec::new();
        let mut live = Vec::new();
        for block in 0..200 {
            sizes.push(ALIGNMENT << below(8));
            events.push(Event::Allocate(block));
            live.push(block);
            while live.len() as u64 > 2 + below(8) {
                events.push(Event::Release(live.remove(below(live.len() as u64) as usize)));
            }
        }
        (sizes, events)
    }

    #[test]
    fn live_blocks_never_overlap_and_little_is_wasted() {
        for seed in 0..100 {
            let (sizes, events) = random_lifetimes(seed);
            let (best, length) = place(&sizes, &events);
            assert!(length * 10 <= peak(&sizes, &events) * 12, "seed {seed}");
            assert!(best.iter().zip(&sizes).all(|(offset, size)| offset + size <= length));
            for offsets in [in_order(&sizes, &events), largest_first(&sizes, &events).unwrap()] {
                let ends_before = |a: usize, b: usize| offsets[a] + sizes[a] <= offsets[b];
                let mut live = Vec::new();
                for event in &events {
                    match *event {
                        Event::Allocate(new) => {
                            let apart =
                                |&old: &usize| ends_before(old, new) || ends_before(new, old);
                            assert!(live.iter().all(apart), "seed {seed}");
                            live.push(new);
                        }
                        Event::Release(block) => live.retain(|&other| other != block),
                    }
                }
            }
        }
    }

    #[test]
    fn a_crowd_of_live_blocks_is_placed_in_order() {
        let sizes = vec![ALIGNMENT; 5000];
        let events: Vec<_> = (0..sizes.len()).map(Event::Allocate).collect();
        assert!(largest_first(&sizes, &events).is_none());
        assert_eq!(place(&sizes, &events).1, 5000 * ALIGNMENT);
    }
}
