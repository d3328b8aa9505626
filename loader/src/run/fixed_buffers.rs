//! The buffers whose addresses stay the same for the life of a context.

use super::placement::ALIGNMENT;
use super::walk::{Extent, Place};
use crate::backend::{Address, Memory, Queue};
use crate::engine::Engine;
use crate::{Error, Result};
use migx_format::Buffer;

const MOST_COUNTER_BYTES: u64 = 1 << 30;

pub(super) struct FixedBuffers {
    /// The seed, at which empty buffers point too, and then the counters.
    memory: Memory,
    status: Address,
}

impl FixedBuffers {
    /// The counters still have to be cleared.
    pub fn new(engine: &Engine, queue: &dyn Queue) -> Result<Self> {
        let mut bytes = ALIGNMENT;
        for buffer in &engine.program().buffers {
            if let Buffer::Counters(length) = *buffer {
                bytes += length.min(MOST_COUNTER_BYTES).next_multiple_of(ALIGNMENT);
            }
        }
        if bytes > MOST_COUNTER_BYTES {
            return Err(Error::malformed("its counters are too large"));
        }
        Ok(Self {
            memory: engine.backend.allocate(crate::saturate(bytes))?,
            status: queue.status().0,
        })
    }

    pub fn clear_counters(&self, queue: &mut dyn Queue) -> Result<()> {
        if self.memory.bytes as u64 > ALIGNMENT {
            queue.upload(&vec![0; self.memory.bytes], self.memory.address)?;
        }
        Ok(())
    }

    /// Gives the run that is about to be queued its own random numbers.
    pub fn advance_seed(&self, engine: &Engine, queue: &mut dyn Queue) -> Result<()> {
        let Some(series) = &engine.series else { return Ok(()) };
        queue.upload(series.next_run().as_flattened(), self.memory.address)
    }

    /// A valid address for buffers of no bytes.
    pub fn nothing(&self) -> Address {
        self.memory.address
    }

    /// Each buffer that is live before the first step.
    pub fn live(&self, engine: &Engine, input_bytes: &[usize]) -> Vec<Option<Extent>> {
        let mut next_counters = self.memory.address + ALIGNMENT;
        let extent = |buffer: &Buffer| {
            let (address, bytes) = match *buffer {
                Buffer::Output(_) | Buffer::Temporary => return None,
                Buffer::Input(input) => {
                    let input = input as usize;
                    return Some(Extent { place: Place::Port(input), bytes: input_bytes[input] });
                }
                Buffer::Weight(span) if span.length == 0 => (self.nothing(), 0),
                Buffer::Weight(span) => (engine.weights.address(span), span.length),
                Buffer::Status => (self.status, size_of::<u32>() as u64),
                Buffer::Seed => (self.memory.address, size_of::<[u64; 3]>() as u64),
                Buffer::Counters(bytes) => {
                    let address = next_counters;
                    next_counters += bytes.next_multiple_of(ALIGNMENT);
                    (address, bytes)
                }
            };
            Some(Extent { place: Place::Fixed(address), bytes: bytes as usize })
        };
        engine.program().buffers.iter().map(extent).collect()
    }
}
