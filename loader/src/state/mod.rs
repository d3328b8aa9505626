//! What one run hands to the next.

mod copying;

use crate::backend::Address;
use crate::engine::Engine;
use crate::recycler::RecycledMemory;
use crate::run::evaluate_size;
use crate::{Error, Result};
use copying::Rows;
use migx_format::{Dimension, Sizes, StateTensor};
use std::sync::Arc;

/// Each tensor of a block starts at a multiple of this.
const ALIGNMENT: usize = 256;
/// A cache that has to grow takes half as much again as it needs, and at least this many places.
const LEAST_SPARE_PLACES: usize = 256;

/// The tensors that a model carries from run to run, such as a decoder's cache, on the device.
///
/// [`Session::new_state`](crate::Session::new_state) makes one for a bundle that was built with
/// `--state`. It starts empty, or as zeros where its size is fixed, and takes its number of rows
/// from the first run. A run that fails leaves it as it was.
///
/// It serves one run at a time, and may move between threads and contexts. It keeps its session's
/// weights alive.
pub struct State {
    /// One for each tensor of the layout, once a run has been tried.
    tensors: Vec<Held>,
    /// Holds all the tensors that are kept in place.
    block: Option<RecycledMemory>,
    /// The places along their length axes.
    capacity: usize,
    /// Whether a run has succeeded since it was new or reset.
    has_run: bool,
    /// Its length when a tensor that does not grow was last replaced. Nothing can undo that.
    least_length: usize,
    engine: Arc<Engine>,
}

#[derive(Default)]
struct Held {
    shape: Vec<usize>,
    address: Address,
    bytes: usize,
    /// Of a tensor that each run replaces.
    memory: Option<RecycledMemory>,
}

impl State {
    pub(crate) fn new(engine: Arc<Engine>) -> Result<Self> {
        if !engine.bundle.has_state() {
            return Err(Error::argument("the bundle has no state; build it with `--state auto`"));
        }
        Ok(Self::empty(engine))
    }

    fn empty(engine: Arc<Engine>) -> Self {
        Self {
            tensors: Vec::new(),
            block: None,
            capacity: 0,
            has_run: false,
            least_length: 0,
            engine,
        }
    }

    /// How many places, such as tokens, the runs have appended. It is 0 if no tensor grows.
    pub fn length(&self) -> usize {
        self.size_along(|tensor| tensor.length_axis).unwrap_or(0)
    }

    /// Makes it as new, so that the next run may have another number of rows.
    pub fn reset(&mut self) {
        *self = Self::empty(self.engine.clone());
    }

    /// Cuts it back to its first `length` places, as if the later ones had never been appended.
    /// Zero resets it.
    ///
    /// A tensor that runs overwrite, as a recurrent layer's is, cannot be taken back. Then this
    /// fails; keep a [`copy`](Self::copy) instead.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        let present = self.length();
        if length > present {
            let message = format!("cannot cut the state back to {length}: its length is {present}");
            return Err(Error::argument(message));
        } else if length == 0 {
            self.reset();
            return Ok(());
        } else if length < self.least_length {
            return Err(Error::argument(format!(
                "cannot cut the state back to {length}: a part of it was overwritten at length {}; \
                 keep a copy to go back to, or reset it",
                self.least_length
            )));
        }
        let layout = &self.engine.bundle.state().tensors;
        if layout.iter().any(|tensor| tensor.length_axis.is_some() && !tensor.in_place) {
            *self = self.rearranged(self.capacity, length, Rows::All)?;
            return Ok(());
        }
        for (tensor, held) in layout.iter().zip(&mut self.tensors) {
            cut(&mut held.shape, tensor, length);
        }
        Ok(())
    }

    /// A state that continues from the same point, apart from this one.
    pub fn copy(&self) -> Result<Self> {
        self.rearranged(self.capacity, usize::MAX, Rows::All)
    }

    /// Makes row `i` what row `rows[i]` was. Rows may be repeated or left out, as in beam search,
    /// and later runs must have as many as are given here.
    pub fn reorder(&mut self, rows: &[usize]) -> Result<()> {
        let layout = &self.engine.bundle.state().tensors;
        let has_rows = layout.iter().all(|tensor| tensor.row_axis.is_some());
        let fault = match self.size_along(|tensor| tensor.row_axis) {
            _ if !has_rows => "the bundle does not say which axis holds them",
            None => "it has none before its first run",
            Some(_) if rows.is_empty() => "no row is given",
            Some(count) => match rows.iter().find(|&&row| row >= count) {
                Some(row) => &format!("found row {row}, but it has {count}"),
                None => {
                    *self = self.rearranged(self.capacity, usize::MAX, Rows::Chosen(rows))?;
                    return Ok(());
                }
            },
        };
        Err(Error::argument(format!("cannot reorder the rows of the state: {fault}")))
    }

    fn size_along(&self, axis: fn(&StateTensor) -> Option<u32>) -> Option<usize> {
        let mut tensors = self.engine.bundle.state().tensors.iter().zip(&self.tensors);
        let size = tensors.find_map(|(tensor, held)| Some(held.shape[axis(tensor)? as usize]));
        size.filter(|_| self.has_run)
    }

    /// Refuses a run that lacks a state, or has one of another session.
    pub(crate) fn check_for(state: Option<&Self>, engine: &Arc<Engine>) -> Result<()> {
        match state {
            None if engine.bundle.has_state() => Err(Error::argument(
                "the bundle was built with `--state`, so each run needs a state; \
                 make one with the session's `new_state`, and pass it",
            )),
            Some(state) if !Arc::ptr_eq(&state.engine, engine) => {
                Err(Error::argument("the state belongs to another session"))
            }
            _ => Ok(()),
        }
    }

    /// Before a first run, gives the tensors the shapes that suit the caller's inputs.
    pub(crate) fn begin(&mut self, symbols: &[i64]) -> Result<()> {
        if self.has_run {
            return Ok(());
        }
        self.reset();
        let size = |dimension: &Dimension| match *dimension {
            Dimension::Fixed(size) => size as usize,
            Dimension::Symbol(symbol) => symbols[symbol as usize] as usize,
        };
        let layout = &self.engine.bundle.state().tensors;
        let shapes = layout.iter().map(|tensor| tensor.first_shape.iter().map(size).collect());
        *self = Self::allocate(&self.engine, shapes.collect(), 0)?;
        for held in self.tensors.iter().filter(|held| held.bytes > 0) {
            let mut zeros = Vec::new();
            zeros
                .try_reserve_exact(held.bytes)
                .map_err(|_| Error::out_of_host_memory(held.bytes))?;
            zeros.resize(held.bytes, 0);
            self.engine.backend.upload(&[(held.address, &zeros)])?;
        }
        Ok(())
    }

    /// Grows to hold what a run will append, and sets the capacity's symbol.
    pub(crate) fn make_room(&mut self, sizes: &mut Sizes, symbols: &mut [i64]) -> Result<()> {
        let layout = self.engine.bundle.state();
        let Some(capacity) = layout.capacity else { return Ok(()) };
        let signature = self.engine.signature();
        let outputs = &signature.outputs[self.engine.bundle.outputs().len()..];
        let mut needed = 0;
        for (tensor, output) in layout.tensors.iter().zip(outputs) {
            if let Some(axis) = tensor.length_axis.filter(|_| tensor.in_place)
                && let Some(length) = output.shape[axis as usize]
            {
                needed = needed.max(evaluate_size(sizes, &signature.expressions, length)?);
            }
        }
        if needed > self.capacity {
            let bounds = layout.lengths.iter().map(|&id| signature.symbols[id as usize].maximum);
            let bounds = bounds.map(crate::saturate).filter(|&bound| bound >= needed);
            let ample = bounds.fold(needed + LEAST_SPARE_PLACES.max(needed / 2), usize::min);
            let grow_to = |capacity| self.rearranged(capacity, usize::MAX, Rows::All);
            let grown = grow_to(ample).or_else(|_| grow_to(needed))?;
            if let Some(outgrown) = std::mem::replace(self, grown).block {
                outgrown.free();
            }
        }
        symbols[capacity as usize] = self.capacity as i64;
        Ok(())
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.tensors.iter().map(|held| &held.shape[..])
    }

    /// Each tensor's address and bytes.
    pub(crate) fn regions(&self) -> impl Iterator<Item = (Address, usize)> {
        self.tensors.iter().map(|held| (held.address, held.bytes))
    }

    /// Takes the outputs of a run that has succeeded. Those kept in place come without memory.
    pub(crate) fn advance(
        &mut self,
        shapes: &[Vec<usize>],
        outputs: &mut [Option<RecycledMemory>],
    ) {
        let layout = &self.engine.bundle.state().tensors;
        let mut has_overwritten = false;
        for (position, (tensor, held)) in layout.iter().zip(&mut self.tensors).enumerate() {
            let shape = &shapes[position];
            if let Some(memory) = outputs[position].take() {
                // A merged decoder's later steps return stand-ins for what its first step made.
                if shape.contains(&0) && tensor.length_axis.is_none() {
                    continue;
                }
                held.address = memory.address();
                held.bytes = shape.iter().product::<usize>() * width(&self.engine, position);
                held.memory = Some(memory);
                has_overwritten |= tensor.length_axis.is_none();
            }
            held.shape.clone_from(shape);
        }
        self.has_run = true;
        if has_overwritten {
            self.least_length = self.length();
        }
    }

    /// A state with undefined tensors of these shapes.
    fn allocate(engine: &Arc<Engine>, shapes: Vec<Vec<usize>>, capacity: usize) -> Result<Self> {
        let layout = &engine.bundle.state().tensors;
        let mut state = Self { capacity, ..Self::empty(engine.clone()) };
        let mut block_bytes = 0_usize;
        for (position, (tensor, shape)) in layout.iter().zip(shapes).enumerate() {
            let stored = stored_shape(&shape, tensor, capacity);
            let bytes = stored.into_iter().try_fold(width(engine, position), usize::checked_mul);
            let bytes = bytes.ok_or_else(Error::too_large)?;
            let mut held = Held { shape, bytes, ..Held::default() };
            if tensor.in_place {
                held.address = block_bytes as Address;
                let end = block_bytes.checked_add(bytes);
                let end = end.and_then(|end| end.checked_next_multiple_of(ALIGNMENT));
                block_bytes = end.ok_or_else(Error::too_large)?;
            } else if bytes > 0 {
                held.address = held.memory.insert(engine.state_tensors.take(bytes)?).address();
            }
            state.tensors.push(held);
        }
        if block_bytes > 0 {
            let start = state.block.insert(engine.state_memory.take(block_bytes)?).address();
            let in_block = layout.iter().zip(&mut state.tensors).filter(|pair| pair.0.in_place);
            in_block.for_each(|(_, held)| held.address += start);
        }
        Ok(state)
    }
}

/// The bytes of one element of a state's tensor.
fn width(engine: &Engine, tensor: usize) -> usize {
    engine.bundle.input(engine.bundle.inputs().len() + tensor).element.bits() / 8
}

/// The shape of the dense tensor that the memory is laid out as.
fn stored_shape(shape: &[usize], tensor: &StateTensor, capacity: usize) -> Vec<usize> {
    let mut stored = shape.to_vec();
    if let Some(axis) = tensor.length_axis.filter(|_| tensor.in_place) {
        stored[axis as usize] = capacity;
    }
    stored
}

fn cut(shape: &mut [usize], tensor: &StateTensor, length: usize) {
    if let Some(axis) = tensor.length_axis {
        shape[axis as usize] = shape[axis as usize].min(length);
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "State(length {} on {})", self.length(), self.engine.device)
    }
}
