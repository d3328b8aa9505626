//! The commands of one shape, resolved once and replayed with any input and output addresses,
//! and with other lengths of a state.

use super::evaluate_size;
use super::placement::{self, ALIGNMENT, Event};
use super::resizing::set_sizes;
use super::walk::{Executor, Outcome, Place, Reference, Start, StepName, Stop, Walked};
use super::walk::{set_address, walk};
use crate::backend::{Address, Command, Graph, Queue};
use crate::engine::Engine;
use crate::{Error, Result, Timing};
use migx_format::Sizes;

/// Loops with known trip counts are unrolled, until they have made this many passes or commands.
const MOST_UNROLLED: usize = 8192;

pub(super) struct RunPlan {
    graph: Replay,
    commands: Vec<Command>,
    /// For each input, each output and the arena: where its address goes.
    bases: Vec<Base>,
    /// The commands whose addresses or sizes have changed since the graph last ran.
    changed: Vec<usize>,
    /// The symbols that it was last resized for.
    resized_for: Vec<i64>,
    pub arena_bytes: usize,
    pub output_bytes: Vec<usize>,
    pub outcome: Outcome,
}

enum Replay {
    /// Recording costs more than a run, so it waits until the shape comes again.
    FirstRun,
    Record,
    Graph(Graph),
    Submit,
}

#[derive(Clone, Default)]
struct Base {
    address: Address,
    sites: Vec<Site>,
}

#[derive(Clone, Copy)]
struct Site {
    command: usize,
    slot: usize,
    offset: u64,
}

impl RunPlan {
    /// The plan and the name of each command, or `None` if only a run tells the commands.
    pub fn new<'program>(
        engine: &'program Engine,
        start: Start,
    ) -> Result<Option<(Self, Vec<StepName<'program>>)>> {
        let signature = engine.signature();
        let mut planner = Planner {
            bases: vec![Base::default(); signature.inputs.len() + signature.outputs.len()],
            output_bytes: vec![0; signature.outputs.len()],
            ..Planner::default()
        };
        let outcome = match walk(engine, start, &mut planner) {
            Ok(outcome) => outcome,
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Unplannable) => return Ok(None),
        };
        let Planner { commands, names, mut bases, output_bytes, .. } = planner;
        let (offsets, arena_bytes) = placement::place(&planner.sizes, &planner.events);
        let in_arena = |(block, site): (u64, Site)| Site {
            offset: offsets[block as usize] + site.offset,
            ..site
        };
        bases.push(Base { address: 0, sites: planner.uses.into_iter().map(in_arena).collect() });
        let plan = Self {
            graph: Replay::FirstRun,
            commands,
            bases,
            changed: Vec::new(),
            resized_for: Vec::new(),
            arena_bytes: crate::saturate(arena_bytes),
            output_bytes,
            outcome,
        };
        Ok(Some((plan, names)))
    }

    pub fn has_graph(&self) -> bool {
        matches!(self.graph, Replay::Graph(_))
    }

    /// Takes on other lengths, which its [`Resizing`](super::resizing::Resizing) must allow.
    /// `sizes` has the values of `symbols`.
    pub fn resize(&mut self, engine: &Engine, symbols: &[i64], sizes: &mut Sizes) -> Result<()> {
        if self.outcome.resizing.is_exact() || self.resized_for == symbols {
            return Ok(());
        }
        self.resized_for.clear();
        let has_graph = self.has_graph();
        let program = engine.program();
        let table = &program.expressions;
        for (position, launch) in &self.outcome.resizing.launches {
            let Command::Launch(call) = &mut self.commands[*position] else { continue };
            let has_changed = set_sizes(call, launch, sizes, table);
            // A failure may have set some of the sizes.
            if has_graph && !matches!(has_changed, Ok(false)) {
                self.changed.push(*position);
            }
            has_changed?;
        }
        for &(output, bytes) in &self.outcome.resizing.outputs {
            self.output_bytes[output] = evaluate_size(sizes, table, bytes)?;
        }
        let dimensions = self.outcome.output_shapes.iter_mut().flatten();
        for (size, &id) in dimensions.zip(program.output_shapes.iter().flatten()) {
            *size = evaluate_size(sizes, table, id)?;
        }
        self.resized_for.extend(symbols);
        Ok(())
    }

    /// Brings the graph up to date now, so that the next run need not.
    pub fn update_graph(&mut self, queue: &mut dyn Queue) -> Result<()> {
        if let Replay::Graph(graph) = &mut self.graph {
            queue.update(graph, &self.commands, &self.changed)?;
            self.changed.clear();
        }
        Ok(())
    }

    /// `addresses` are those of the inputs, the outputs and the arena.
    pub fn run(&mut self, queue: &mut dyn Queue, addresses: &[Address]) -> Result<()> {
        self.patch(addresses);
        if matches!(self.graph, Replay::Record) {
            self.graph = queue.record(&self.commands)?.map_or(Replay::Submit, Replay::Graph);
        }
        match &mut self.graph {
            Replay::Graph(graph) => {
                self.changed.sort_unstable();
                self.changed.dedup();
                queue.replay(graph, &self.commands, &self.changed)?;
                self.changed.clear();
                return Ok(());
            }
            Replay::FirstRun => self.graph = Replay::Record,
            Replay::Record | Replay::Submit => {}
        }
        queue.submit(&self.commands)
    }

    pub fn profile(
        mut self,
        names: &[StepName],
        queue: &mut dyn Queue,
        addresses: &[Address],
        timings: &mut Vec<Timing>,
    ) -> Result<()> {
        self.patch(addresses);
        let mut durations = Vec::new();
        queue.time(&self.commands, &mut durations)?;
        for ((name, command), duration) in names.iter().zip(&self.commands).zip(durations) {
            name.record(command, duration, timings);
        }
        Ok(())
    }

    fn patch(&mut self, addresses: &[Address]) {
        let has_graph = self.has_graph();
        for (base, &address) in self.bases.iter_mut().zip(addresses) {
            if std::mem::replace(&mut base.address, address) == address {
                continue;
            }
            for site in &base.sites {
                set_address(&mut self.commands[site.command], site.slot, address + site.offset);
                self.changed.extend(has_graph.then_some(site.command));
            }
        }
    }
}

#[derive(Default)]
struct Planner<'program> {
    commands: Vec<Command>,
    names: Vec<StepName<'program>>,
    bases: Vec<Base>,
    output_bytes: Vec<usize>,
    sizes: Vec<u64>,
    total_bytes: u64,
    events: Vec<Event>,
    /// Where each block's address goes, once it has one.
    uses: Vec<(u64, Site)>,
    passes: usize,
}

impl<'program> Executor<'program> for Planner<'program> {
    fn allocate(&mut self, bytes: usize) -> Walked<u64> {
        let size = (bytes as u64).next_multiple_of(ALIGNMENT);
        let total = self.total_bytes.checked_add(size).filter(|&total| total < u64::MAX / 2);
        self.total_bytes = total.ok_or_else(Error::too_large)?;
        let block = self.sizes.len();
        self.sizes.push(size);
        self.events.push(Event::Allocate(block));
        Ok(block as u64)
    }

    fn release(&mut self, block: u64, _bytes: usize) {
        self.events.push(Event::Release(block as usize));
    }

    fn open_output(&mut self, output: usize, bytes: usize) -> Walked {
        self.output_bytes[output] = bytes;
        Ok(())
    }

    fn emit(
        &mut self,
        mut command: Command,
        references: &[Reference],
        name: StepName<'program>,
    ) -> Walked {
        for &Reference { slot, place, offset } in references {
            let site = Site { command: self.commands.len(), slot, offset };
            match place {
                Place::Fixed(address) => set_address(&mut command, slot, address + offset),
                Place::Port(port) => self.bases[port].sites.push(site),
                Place::Temporary(block) => self.uses.push((block, site)),
            }
        }
        self.commands.push(command);
        self.names.push(name);
        Ok(())
    }

    fn read(&mut self, _from: Place, _to: &mut [u8]) -> Walked {
        Err(Stop::Unplannable)
    }

    fn repeat(&mut self) -> Walked {
        self.passes += 1;
        if self.passes.max(self.commands.len()) > MOST_UNROLLED {
            return Err(Stop::Unplannable);
        }
        Ok(())
    }
}
