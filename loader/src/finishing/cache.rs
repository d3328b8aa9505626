//! The session's finished kernels, and the keys that may yet recur.

use crate::backend::Function;
use crate::lock;
use migx_format::KernelKey;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// How many keys without code are remembered, to see whether they recur.
const MOST_UNFINISHED: usize = 4096;

pub(super) struct Slot {
    pub key: KernelKey,
    pub stage: Mutex<Stage>,
}

pub(super) enum Stage {
    New,
    RanOnce,
    Queued,
    Compiled(Vec<u8>),
    Loaded(Arc<Function>),
    Failed,
}

impl Slot {
    pub fn is_finished(&self) -> bool {
        lock(&self.stage).is_finished()
    }

    /// Takes a compilation's outcome, unless another one was quicker.
    pub fn deliver(&self, code: Option<Vec<u8>>) {
        let mut stage = lock(&self.stage);
        if !stage.is_finished() {
            *stage = code.map_or(Stage::Failed, Stage::Compiled);
        }
    }
}

impl Stage {
    fn is_finished(&self) -> bool {
        matches!(self, Self::Compiled(_) | Self::Loaded(_))
    }
}

pub(super) struct SlotCache {
    /// Each slot, and when a new shape last asked for it.
    slots: HashMap<KernelKey, (Arc<Slot>, u64)>,
    clock: u64,
    most_finished: usize,
    /// Slots added since the last eviction of unfinished ones.
    added: usize,
}

impl SlotCache {
    pub fn new(most_finished: usize) -> Self {
        Self { slots: HashMap::new(), clock: 0, most_finished, added: 0 }
    }

    pub fn slots(&mut self, keys: Vec<KernelKey>) -> Vec<Arc<Slot>> {
        let mut slots = Vec::with_capacity(keys.len());
        for key in keys {
            let (slot, used) = self.slots.entry(key).or_insert_with_key(|key| {
                self.added += 1;
                (Arc::new(Slot { key: key.clone(), stage: Mutex::new(Stage::New) }), 0)
            });
            self.clock += 1;
            *used = self.clock;
            slots.push(slot.clone());
        }
        // Evicting scans every slot, so it is done in batches.
        if self.added >= MOST_UNFINISHED / 4 {
            self.added = 0;
            self.evict(false, MOST_UNFINISHED * 3 / 4);
            self.evict_finished();
        }
        slots
    }

    pub fn finished(&self) -> usize {
        self.slots.values().filter(|(slot, _)| slot.is_finished()).count()
    }

    pub fn evict_finished(&mut self) {
        if self.slots.len() > self.most_finished {
            self.evict(true, self.most_finished);
        }
    }

    /// Drops the least recently used slots of one sort, but none that a remembered shape holds.
    fn evict(&mut self, finished: bool, most: usize) {
        let of_sort = |slot: &Slot| slot.is_finished() == finished;
        let unheld = |slot: &Arc<Slot>| Arc::strong_count(slot) == 1;
        let mut count = 0_usize;
        let mut times = Vec::new();
        for (slot, used) in self.slots.values().filter(|(slot, _)| of_sort(slot)) {
            count += 1;
            times.extend(unheld(slot).then_some(*used));
        }
        times.sort_unstable();
        times.truncate(count.saturating_sub(most));
        if let Some(&latest) = times.last() {
            self.slots
                .retain(|_, (slot, used)| !(*used <= latest && unheld(slot) && of_sort(slot)));
        }
    }
}
