//! Runs each command as the walk reaches it, for programs whose sizes depend on data.

use super::heap::Heap;
use super::ports::Ports;
use super::walk::{Executor, Place, Reference, StepName, Walked, set_address};
use super::{Destination, check_status};
use crate::Timing;
use crate::backend::{Address, Command, Queue};
use crate::engine::Engine;

pub(super) struct Stepper<'run> {
    pub engine: &'run Engine,
    pub queue: &'run mut dyn Queue,
    pub ports: &'run mut Ports,
    pub heap: &'run mut Heap,
    pub destination: Destination<'run>,
    pub timings: Option<&'run mut Vec<Timing>>,
}

impl Stepper<'_> {
    fn address(&self, place: Place) -> Address {
        match place {
            Place::Fixed(address) => address,
            Place::Port(port) => self.ports.addresses[port],
            Place::Temporary(block) => self.heap.address(block),
        }
    }
}

impl<'program> Executor<'program> for Stepper<'_> {
    fn allocate(&mut self, bytes: usize) -> Walked<u64> {
        Ok(self.heap.allocate(bytes, &*self.engine.backend, self.queue)?)
    }

    fn release(&mut self, block: u64, bytes: usize) {
        self.heap.release(block, bytes);
    }

    fn open_output(&mut self, output: usize, bytes: usize) -> Walked {
        Ok(self.ports.open_output(self.engine, self.queue, self.destination, output, bytes)?)
    }

    fn emit(&mut self, mut command: Command, references: &[Reference], name: StepName) -> Walked {
        for &Reference { slot, place, offset } in references {
            set_address(&mut command, slot, self.address(place) + offset);
        }
        let commands = std::slice::from_ref(&command);
        let Some(timings) = &mut self.timings else { return Ok(self.queue.submit(commands)?) };
        let mut durations = Vec::new();
        self.queue.time(commands, &mut durations)?;
        name.record(&command, durations.into_iter().sum(), timings);
        Ok(())
    }

    fn read(&mut self, from: Place, to: &mut [u8]) -> Walked {
        if to.is_empty() {
            self.queue.synchronize()?;
        } else {
            self.queue.download(self.address(from), to)?;
        }
        // After a fault the sizes mean nothing.
        Ok(check_status(self.engine, self.queue)?)
    }

    fn repeat(&mut self) -> Walked {
        Ok(())
    }
}
