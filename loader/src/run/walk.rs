//! Follows a program's steps for given sizes, and hands resolved commands to an executor.
//!
//! Planning and step-by-step running are two executors under this one walk.

use super::evaluate_size;
use super::resizing::{Resizing, set_sizes};
use crate::backend::{Address, Call, Command, Function, TensorMapCall};
use crate::binding::violation;
use crate::engine::Engine;
use crate::finishing::Finishing;
use crate::{Error, ErrorKind, Form, Result, Timing};
use migx_format::{Argument, Buffer, BufferId, ExpressionId, Launch, Program, Sizes};
use migx_format::{Follower, KernelKey, Step, SymbolId, TensorMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

/// Where a buffer's memory is, as far as an executor knows yet.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Fixed(Address),
    /// An input or, counting on from those, an output.
    Port(usize),
    /// A temporary, by a number that the executor gave it.
    Temporary(u64),
}

/// A live buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub place: Place,
    pub bytes: usize,
}

/// An address that a command needs: its slot gets the place's address plus the offset.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub slot: usize,
    pub place: Place,
    pub offset: u64,
}

/// A launch's slots are its arguments. A copy's are its source and its destination.
pub(super) fn set_address(command: &mut Command, slot: usize, address: Address) {
    match command {
        Command::Launch(call) => call.arguments[slot] = address,
        Command::Copy { from, to, .. } => *[from, to][slot] = address,
    }
}

/// The step that a command comes from.
#[derive(Clone, Copy)]
pub(super) struct StepName<'program> {
    pub label: &'program str,
    /// Empty for a copy.
    pub kernel: &'program str,
    pub form: Form,
}

impl StepName<'_> {
    /// Adds the command to a profile.
    pub fn record(self, command: &Command, duration: Duration, timings: &mut Vec<Timing>) {
        let start = timings.last().map_or(Duration::ZERO, |last| last.start + last.duration);
        let grid = if let Command::Launch(call) = command { call.grid } else { [1; 3] };
        let label = self.label.into();
        let kernel = self.kernel.into();
        timings.push(Timing { label, kernel, form: self.form, grid, start, duration });
    }
}

/// Why a walk ended early.
pub(super) enum Stop {
    Failed(Error),
    /// The executor plans ahead, and this program cannot be planned.
    Unplannable,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) type Walked<T = ()> = Result<T, Stop>;

pub(super) trait Executor<'program> {
    /// `bytes` is not zero.
    fn allocate(&mut self, bytes: usize) -> Walked<u64>;
    fn release(&mut self, block: u64, bytes: usize);
    fn open_output(&mut self, output: usize, bytes: usize) -> Walked;
    fn emit(
        &mut self,
        command: Command,
        references: &[Reference],
        name: StepName<'program>,
    ) -> Walked;
    fn read(&mut self, from: Place, to: &mut [u8]) -> Walked;
    /// Called before each pass through a loop's body.
    fn repeat(&mut self) -> Walked;
}

/// What a walk has found out besides the commands.
#[derive(Default)]
pub(super) struct Outcome {
    pub launches: u64,
    pub generic_launches: u64,
    pub output_shapes: Vec<Vec<usize>>,
    pub resizing: Resizing,
}

struct Walk<'walk, 'program> {
    engine: &'program Engine,
    program: &'program Program,
    finishing: &'walk Finishing,
    executor: &'walk mut dyn Executor<'program>,
    sizes: Sizes,
    live: Vec<Option<Extent>>,
    /// The address of every empty temporary.
    nothing: Address,
    references: Vec<Reference>,
    commands: usize,
    outcome: Outcome,
}

/// What every walk of one run starts from.
pub(super) struct Start<'run> {
    pub symbols: &'run [i64],
    pub finishing: &'run Finishing,
    /// Each buffer that is live before the first step.
    pub live: Vec<Option<Extent>>,
    pub nothing: Address,
}

pub(super) fn walk<'program>(
    engine: &'program Engine,
    start: Start,
    executor: &mut dyn Executor<'program>,
) -> Walked<Outcome> {
    let program = engine.program();
    let mut walk = Walk {
        engine,
        program,
        finishing: start.finishing,
        executor,
        sizes: Sizes::new(start.symbols),
        live: start.live,
        nothing: start.nothing,
        references: Vec::new(),
        commands: 0,
        outcome: Outcome { resizing: Resizing::new(engine, start.symbols), ..Outcome::default() },
    };
    walk.follow(&program.steps)?;
    for shape in &program.output_shapes {
        let shape = shape.iter().map(|&size| walk.size(size)).collect::<Result<_>>()?;
        walk.outcome.output_shapes.push(shape);
    }
    Ok(walk.outcome)
}

impl<'program> Follower<'program> for Walk<'_, 'program> {
    type Stop = Stop;

    fn sizes(&mut self) -> &mut Sizes {
        &mut self.sizes
    }

    fn decide(&mut self, id: ExpressionId) -> Walked<Option<i64>> {
        let value = self.value(id)?;
        self.rely_on(id, Resizing::same_sign(value));
        Ok(Some(value))
    }

    fn repeat(&mut self) -> Walked<bool> {
        self.executor.repeat().map(|()| true)
    }

    fn launch(&mut self, label: &'program str, launch: &Launch) -> Walked {
        let mut is_empty = false;
        for &id in &launch.grid {
            let blocks = self.size(id)?;
            self.rely_on(id, Resizing::same_sign(blocks as i64));
            is_empty |= blocks == 0;
        }
        if is_empty {
            return Ok(());
        }
        self.references.clear();
        let mut tensor_maps = Vec::new();
        for (slot, argument) in launch.arguments.iter().enumerate() {
            match argument {
                Argument::Size(_) => {}
                Argument::Buffer(buffer) => self.refer(slot, *buffer, 0)?,
                Argument::TensorMap(map) => tensor_maps.push(self.tensor_map(slot, map)?),
            }
        }
        let (function, form) = self.function(launch)?;
        self.outcome.launches += 1;
        self.outcome.generic_launches += u64::from(form == Form::Generic);
        let mut call = Call {
            function,
            arguments: vec![0; launch.arguments.len()],
            tensor_maps,
            grid: [0; 3],
            block: launch.block,
            scratch_bytes: 0,
            attributes: launch.attributes.clone(),
        };
        set_sizes(&mut call, launch, &mut self.sizes, &self.program.expressions)?;
        self.outcome.resizing.add_launch(self.engine, self.commands, launch);
        self.commands += 1;
        let kernel = &self.program.kernels[launch.kernel as usize].name;
        self.executor.emit(
            Command::Launch(call),
            &self.references,
            StepName { label, kernel, form },
        )
    }

    fn act(&mut self, step: &Step) -> Walked {
        match step {
            Step::Allocate { buffer, bytes } => self.allocate(*buffer, *bytes)?,
            Step::Release(buffer) => {
                if let Extent { place: Place::Temporary(block), bytes } = self.take(*buffer)? {
                    self.executor.release(block, bytes);
                }
            }
            Step::Move { from, to } => {
                let extent = self.take(*from)?;
                self.put(*to, extent)?;
            }
            Step::Copy { from, to, bytes } => self.copy(*from, *to, *bytes)?,
            Step::ReadSizes { buffer, variables } => self.read_sizes(*buffer, variables)?,
            Step::Require(requirement) => {
                let table = &self.program.expressions;
                if let Some(fault) = violation(requirement, table, &mut self.sizes)? {
                    return Err(Error::new(ErrorKind::Fault, fault).into());
                }
                self.decide(requirement.condition)?;
            }
            Step::Launch { .. } | Step::Assign(_) | Step::If { .. } | Step::Loop { .. } => {}
        }
        Ok(())
    }
}

impl Walk<'_, '_> {
    fn allocate(&mut self, buffer: BufferId, size: ExpressionId) -> Walked {
        let mut bytes = self.size(size)?;
        let place = match self.program.buffers[buffer as usize] {
            Buffer::Output(output) => {
                self.outcome.resizing.add_output(self.engine, output as usize, size);
                self.executor.open_output(output as usize, bytes)?;
                Place::Port(self.engine.signature().inputs.len() + output as usize)
            }
            _ => {
                bytes = self.outcome.resizing.reserve(self.engine, size, bytes);
                match bytes {
                    0 => Place::Fixed(self.nothing),
                    _ => Place::Temporary(self.executor.allocate(bytes)?),
                }
            }
        };
        Ok(self.put(buffer, Extent { place, bytes })?)
    }

    fn copy(&mut self, from: BufferId, to: BufferId, bytes: ExpressionId) -> Walked {
        let bytes = self.fixed_size(bytes)?;
        let places = [self.at_least(from, bytes)?, self.at_least(to, bytes)?];
        if bytes == 0 || from == to {
            return Ok(());
        }
        let references = [0, 1].map(|slot| Reference { slot, place: places[slot], offset: 0 });
        let name = StepName { label: "copy", kernel: "", form: Form::Static };
        self.commands += 1;
        self.executor.emit(Command::Copy { from: 0, to: 0, bytes }, &references, name)
    }

    fn read_sizes(&mut self, buffer: BufferId, variables: &[SymbolId]) -> Walked {
        let mut words = vec![[0; 8]; variables.len()];
        let place = self.at_least(buffer, size_of_val(&*words))?;
        self.executor.read(place, words.as_flattened_mut())?;
        for (&variable, word) in variables.iter().zip(words) {
            self.sizes.set(variable, Some(i64::from_le_bytes(word)));
        }
        Ok(())
    }

    /// The best form of a kernel that is at hand for these arguments.
    fn function(&mut self, launch: &Launch) -> Result<(Arc<Function>, Form)> {
        let kernels = &self.engine.kernels;
        let kernel = launch.kernel;
        let macros = &self.program.kernels[kernel as usize].size_macros;
        if macros.is_empty() {
            return Ok((kernels.generic(kernel)?, Form::Static));
        }
        let mut sizes = Vec::with_capacity(macros.len());
        for item in macros {
            sizes.push(match launch.arguments[item.argument as usize] {
                Argument::Size(id) if !kernels.stays_open(id) => {
                    let size = self.value(id)?;
                    self.rely_on(id, size..=size);
                    Some(size)
                }
                _ => None,
            });
        }
        let key = KernelKey { kernel, sizes };
        if let Some(function) = kernels.listed(&key) {
            return Ok((function?, Form::Listed));
        }
        match self.finishing.function(&key) {
            Some(function) => Ok((function, Form::Finished)),
            None => Ok((kernels.generic(kernel)?, Form::Generic)),
        }
    }

    /// Its sizes have yet to be set.
    fn tensor_map(&mut self, argument: usize, map: &TensorMap) -> Result<TensorMapCall> {
        let offset = self.fixed_size(map.byte_offset)?;
        self.refer(argument, map.buffer, offset)?;
        Ok(TensorMapCall {
            argument,
            element: map.element,
            shape: vec![0; map.shape.len()],
            byte_strides: vec![0; map.byte_strides.len()],
            element_strides: map.element_strides.clone(),
            swizzle_bytes: map.swizzle_bytes,
            window: map.window.clone(),
        })
    }

    fn refer(&mut self, slot: usize, buffer: BufferId, offset: usize) -> Result<()> {
        let place = self.at_least(buffer, offset)?;
        self.references.push(Reference { slot, place, offset: offset as u64 });
        Ok(())
    }

    fn at_least(&self, buffer: BufferId, bytes: usize) -> Result<Place> {
        match self.live[buffer as usize] {
            Some(extent) if extent.bytes >= bytes => Ok(extent.place),
            Some(_) => Err(Error::malformed(&format!("a step reaches past buffer {buffer}"))),
            None => Err(not_live(buffer)),
        }
    }

    fn take(&mut self, buffer: BufferId) -> Result<Extent> {
        self.live[buffer as usize].take().ok_or_else(|| not_live(buffer))
    }

    fn put(&mut self, buffer: BufferId, extent: Extent) -> Result<()> {
        match self.live[buffer as usize].replace(extent) {
            Some(_) => Err(Error::malformed(&format!("buffer {buffer} is made live twice"))),
            None => Ok(()),
        }
    }

    /// Notes that the commands are right only while a size stays in a range.
    fn rely_on(&mut self, id: ExpressionId, range: RangeInclusive<i64>) {
        self.outcome.resizing.add_limit(self.engine, id, range);
    }

    /// A size that a plan cannot change.
    fn fixed_size(&mut self, id: ExpressionId) -> Result<usize> {
        let size = self.size(id)?;
        self.rely_on(id, size as i64..=size as i64);
        Ok(size)
    }

    fn value(&mut self, id: ExpressionId) -> Result<i64> {
        self.sizes.evaluate(&self.program.expressions, id).map_err(|_| Error::too_large())
    }

    fn size(&mut self, id: ExpressionId) -> Result<usize> {
        evaluate_size(&mut self.sizes, &self.program.expressions, id)
    }
}

fn not_live(buffer: BufferId) -> Error {
    Error::malformed(&format!("a step uses buffer {buffer}, which is not live"))
}
