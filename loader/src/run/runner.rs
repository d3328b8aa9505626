//! What a context keeps, and the order of things in a run.

use super::fixed_buffers::FixedBuffers;
use super::heap::Heap;
use super::kept_memory::{KeptMemory, is_wasteful};
use super::plan::RunPlan;
use super::ports::{Ports, check_buffers};
use super::stepper::Stepper;
use super::walk::{Outcome, Start, Stop, walk};
use super::{Destination, Request, check_status};
use crate::backend::Queue;
use crate::binding::{Binding, check_requirements};
use crate::engine::Engine;
use crate::finishing::Finishing;
use crate::{Device, Error, ErrorKind, Result, State, Stream, Tensor, lock};
use migx_format::Sizes;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Runner {
    /// The most recently used last. Their graphs must be dropped before the queue.
    shapes: Vec<KnownShape>,
    binding: Binding,
    /// For the program's expressions, when a plan is resized.
    sizes: Sizes,
    memory: Workspace,
    pub stream: Option<Stream>,
    /// Whether a run may still be in progress on the device.
    pending: bool,
    queue: Box<dyn Queue>,
    engine: Arc<Engine>,
}

struct Workspace {
    fixed: FixedBuffers,
    counters_are_clear: bool,
    ports: Ports,
    arena: KeptMemory,
    heap: Heap,
}

/// What a context remembers about one set of input sizes, whatever the lengths of a state.
struct KnownShape {
    /// Those of its last run.
    symbols: Vec<i64>,
    /// Those that its next run will have, if each changes as much as it last did.
    next_symbols: Vec<i64>,
    /// `None` if it runs step by step.
    plan: Option<RunPlan>,
    finishing: Finishing,
    /// How many finished kernels the plan was made with.
    planned_with: usize,
    /// What its runs have needed, which decides how much memory the context keeps.
    port_bytes: Vec<usize>,
    heap_bytes: usize,
}

impl Runner {
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        let queue = engine.backend.queue()?;
        let fixed = FixedBuffers::new(&engine, &*queue)?;
        let memory = Workspace {
            ports: Ports::new(&engine, fixed.nothing()),
            fixed,
            counters_are_clear: false,
            arena: KeptMemory::default(),
            heap: Heap::default(),
        };
        Ok(Self {
            shapes: Vec::new(),
            binding: Binding::default(),
            sizes: Sizes::default(),
            memory,
            stream: None,
            pending: false,
            queue,
            engine,
        })
    }

    pub fn device(&self) -> Device {
        self.engine.device
    }

    pub fn output_shape(&self, output: usize) -> Option<&[usize]> {
        let ports = &self.memory.ports;
        let is_known = ports.knows_shapes && output < self.engine.bundle.outputs().len();
        ports.output_shapes.get(output).filter(|_| is_known).map(Vec::as_slice)
    }

    pub fn run(&mut self, request: Request, mut state: Option<&mut State>) -> Result<Vec<Tensor>> {
        self.memory.ports.knows_shapes = false;
        State::check_for(state.as_deref(), &self.engine)?;
        self.binding.bind(&self.engine.bundle, request.inputs, state.as_deref_mut())?;
        if let Some(state) = &state {
            self.memory.ports.open_state(&self.engine, state);
        }
        if let Destination::Buffers(buffers) = request.destination {
            check_buffers(&self.engine, request.inputs, buffers)?;
        }
        self.queue.begin(self.stream)?;
        let mut tensors = Vec::new();
        let Request { wait, destination, .. } = request;
        let mut result = self.submit(request, &mut tensors);
        self.pending = !wait;
        // After a failure too, nothing may still be using the caller's memory.
        if wait || result.is_err() {
            result = match self.wait() {
                // It may be an earlier run's, and no later call could report it.
                Err(fault) if fault.kind() == ErrorKind::Fault => Err(fault),
                waited => result.and(waited),
            };
        }
        if result.is_err() {
            // A kernel that stopped at a fault may have left them counting.
            self.memory.counters_are_clear = false;
        } else if let Some(state) = state {
            self.memory.ports.close_state(&self.engine, state);
        }
        self.memory.ports.abandon_outputs();
        self.queue.end();
        self.memory.ports.mend_bools(destination);
        result.map(|()| tensors)
    }

    pub fn synchronize(&mut self) -> Result<()> {
        // Not the caller's stream, which may be gone by the time that a context is dropped.
        self.queue.begin(None)?;
        let result = self.wait();
        self.queue.end();
        self.memory.counters_are_clear &= result.is_ok();
        result
    }

    fn wait(&mut self) -> Result<()> {
        self.pending = false;
        self.queue.synchronize()?;
        check_status(&self.engine, &*self.queue)
    }

    fn submit(&mut self, mut request: Request, tensors: &mut Vec<Tensor>) -> Result<()> {
        for (bytes, &position) in self.memory.ports.bytes.iter_mut().zip(&self.binding.order) {
            *bytes = request.inputs[position].region.bytes;
        }
        self.recall_shape()?;
        let Self { engine, memory, binding, sizes, .. } = self;
        let engine = &**engine;
        let queue = &mut *self.queue;
        let shape = self.shapes.last_mut().expect("the shape was just recalled");

        if !memory.counters_are_clear {
            memory.fixed.clear_counters(queue)?;
            memory.counters_are_clear = true;
        }
        for (input, &position) in binding.order.iter().enumerate() {
            memory.ports.open_input(engine, queue, input, &request.inputs[position])?;
        }
        memory.fixed.advance_seed(engine, queue)?;
        if shape.plan.is_some() {
            memory.run_planned(engine, queue, shape, &mut request)?;
        } else {
            memory.run_stepped(engine, queue, shape, &mut request)?;
        }
        shape.port_bytes.clone_from(&memory.ports.bytes);
        if let Some(log) = &engine.shape_log {
            lock(log).record(&shape.symbols);
        }
        if engine.bundle.has_state() && queue.updates_running_graphs() {
            shape.anticipate(engine, queue, sizes);
        }
        memory.ports.close_outputs(engine, queue, &request, tensors)
    }

    /// Makes the bound shape the last of `shapes`, with the best kernels that are ready for it.
    fn recall_shape(&mut self) -> Result<()> {
        let Self { engine, memory, sizes, binding: Binding { symbols, .. }, .. } = self;
        let position = if engine.bundle.has_state() {
            sizes.restart(symbols);
            self.shapes.iter().rposition(|shape| shape.serves(engine, symbols, sizes))
        } else {
            self.shapes.iter().rposition(|shape| shape.symbols == *symbols)
        };
        let Some(position) = position else { return self.add_shape() };
        self.shapes[position..].rotate_left(1);
        let shape = self.shapes.last_mut().expect("a shape was found");
        if engine.bundle.has_state() {
            shape.take_lengths(engine, symbols, sizes)?;
        }
        engine.finisher.advance(&engine.kernels, &mut shape.finishing);
        // A graph is costly to record again, so it waits until all its kernels have come.
        if shape.planned_with != shape.finishing.ready_count()
            && let Some(plan) = &shape.plan
            && (shape.finishing.is_settled() || !plan.has_graph())
        {
            self.queue.synchronize()?;
            memory.plan(engine, shape)?;
        }
        Ok(())
    }

    fn add_shape(&mut self) -> Result<()> {
        let Self { engine, memory, binding: Binding { symbols, .. }, .. } = self;
        check_requirements(engine.signature(), symbols)?;
        let mut shape = KnownShape {
            symbols: symbols.clone(),
            next_symbols: symbols.clone(),
            plan: None,
            finishing: engine.finisher.start(&engine.kernels, symbols)?,
            planned_with: 0,
            port_bytes: memory.ports.bytes.clone(),
            heap_bytes: 0,
        };
        engine.finisher.advance(&engine.kernels, &mut shape.finishing);
        memory.plan(engine, &mut shape)?;
        self.shapes.push(shape);
        if self.shapes.len() > engine.most_shapes {
            self.queue.synchronize()?;
            self.shapes.remove(0);
            memory.trim(&self.shapes);
        }
        Ok(())
    }
}

impl KnownShape {
    /// Whether the symbols differ from its own only in lengths that its plan can take.
    fn serves(&self, engine: &Engine, symbols: &[i64], sizes: &mut Sizes) -> bool {
        let lengths = &engine.bundle.state().lengths;
        let mut pairs = self.symbols.iter().zip(symbols).zip(0..);
        pairs.all(|((own, other), symbol)| own == other || lengths.contains(&symbol))
            && self
                .plan
                .as_ref()
                .is_none_or(|plan| plan.outcome.resizing.allows(engine, symbols, sizes))
    }

    fn take_lengths(&mut self, engine: &Engine, symbols: &[i64], sizes: &mut Sizes) -> Result<()> {
        for ((own, next), &new) in self.symbols.iter_mut().zip(&mut self.next_symbols).zip(symbols)
        {
            *next = new.saturating_add(new - *own);
            *own = new;
        }
        if let Some(capacity) = engine.bundle.state().capacity {
            self.next_symbols[capacity as usize] = symbols[capacity as usize];
        }
        self.plan.as_mut().map_or(Ok(()), |plan| plan.resize(engine, symbols, sizes))
    }

    /// Prepares the graph for the next token, while the GPU works on this one.
    fn anticipate(&mut self, engine: &Engine, queue: &mut dyn Queue, sizes: &mut Sizes) {
        let Some(plan) = self.plan.as_mut().filter(|plan| plan.has_graph()) else { return };
        sizes.restart(&self.next_symbols);
        let is_growing = self.next_symbols.iter().zip(&self.symbols).all(|(next, own)| next >= own);
        if is_growing && plan.outcome.resizing.allows(engine, &self.next_symbols, sizes) {
            // A guess may have sizes that no run would. The next run mends what a failure leaves.
            let resized = plan.resize(engine, &self.next_symbols, sizes);
            let _ = resized.and_then(|()| plan.update_graph(queue));
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if self.pending {
            // No one is left to hear of a fault.
            let _ = self.synchronize();
        }
    }
}

impl Workspace {
    fn start<'run>(&self, engine: &Engine, shape: &'run KnownShape) -> Start<'run> {
        Start {
            symbols: &shape.symbols,
            finishing: &shape.finishing,
            live: self.fixed.live(engine, &self.ports.bytes),
            nothing: self.fixed.nothing(),
        }
    }

    fn plan(&self, engine: &Engine, shape: &mut KnownShape) -> Result<()> {
        shape.plan = RunPlan::new(engine, self.start(engine, shape))?.map(|(plan, _)| plan);
        shape.planned_with = shape.finishing.ready_count();
        Ok(())
    }

    fn run_planned(
        &mut self,
        engine: &Engine,
        queue: &mut dyn Queue,
        shape: &mut KnownShape,
        request: &mut Request,
    ) -> Result<()> {
        // Only a profile needs each command's name, so it plans again to get them.
        let profiled = match request.timings {
            Some(_) => RunPlan::new(engine, self.start(engine, shape))?,
            None => None,
        };
        let plan = shape.plan.as_mut().expect("the shape is planned");
        self.ports.set_shapes(engine, request.destination, &plan.outcome)?;
        for (output, &bytes) in plan.output_bytes.iter().enumerate() {
            self.ports.open_output(engine, queue, request.destination, output, bytes)?;
        }
        let arena = self.ports.bytes.len();
        self.ports.addresses[arena] = match plan.arena_bytes {
            0 => self.fixed.nothing(),
            bytes => self.arena.at_least(bytes, &*engine.backend, queue)?,
        };
        count(engine, &plan.outcome);
        match profiled.zip(request.timings.as_deref_mut()) {
            Some(((plan, names), timings)) => {
                plan.profile(&names, queue, &self.ports.addresses, timings)
            }
            None => plan.run(queue, &self.ports.addresses),
        }
    }

    fn run_stepped(
        &mut self,
        engine: &Engine,
        queue: &mut dyn Queue,
        shape: &mut KnownShape,
        request: &mut Request,
    ) -> Result<()> {
        let start = self.start(engine, shape);
        self.heap.reset();
        let mut stepper = Stepper {
            engine,
            queue,
            ports: &mut self.ports,
            heap: &mut self.heap,
            destination: request.destination,
            timings: request.timings.as_deref_mut(),
        };
        let outcome = walk(engine, start, &mut stepper).map_err(|stop| match stop {
            Stop::Failed(error) => error,
            Stop::Unplannable => Error::malformed("its steps cannot be followed"),
        })?;
        shape.heap_bytes = shape.heap_bytes.max(self.heap.peak_bytes);
        count(engine, &outcome);
        self.ports.set_shapes(engine, request.destination, &outcome)
    }

    /// Frees memory that only forgotten shapes needed. The queue must be idle.
    fn trim(&mut self, shapes: &[KnownShape]) {
        let most = |need: &dyn Fn(&KnownShape) -> usize| shapes.iter().map(need).max().unwrap_or(0);
        self.arena.trim(most(&|shape| shape.plan.as_ref().map_or(0, |plan| plan.arena_bytes)));
        self.ports.trim(|port| most(&|shape| shape.port_bytes[port]));
        if is_wasteful(self.heap.capacity() / 2, most(&|shape| shape.heap_bytes)) {
            self.heap = Heap::default();
        }
    }
}

fn count(engine: &Engine, outcome: &Outcome) {
    engine.runs.fetch_add(1, Relaxed);
    engine.launches.fetch_add(outcome.launches, Relaxed);
    engine.generic_launches.fetch_add(outcome.generic_launches, Relaxed);
}
