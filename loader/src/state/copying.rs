//! One copy into new memory serves growing, cutting back, copying and reordering. So a state that
//! runs out of memory in any of them stays whole.

use super::{State, cut, stored_shape, width};
use crate::backend::{Address, Command};
use crate::{Device, Result, lock};

#[derive(Clone, Copy)]
pub(super) enum Rows<'rows> {
    All,
    /// For each new row, the old one.
    Chosen(&'rows [usize]),
}

/// The part of one tensor that goes from one dense layout to another.
struct Transfer<'call> {
    part: &'call [usize],
    from_shape: &'call [usize],
    to_shape: &'call [usize],
    /// An axis, and for each new index along it the old one.
    rows: Option<(usize, &'call [usize])>,
    width: usize,
}

impl State {
    /// A copy with this capacity and these rows, of at most `length` places.
    pub(super) fn rearranged(&self, capacity: usize, length: usize, rows: Rows) -> Result<Self> {
        let engine = &self.engine;
        let layout = &engine.bundle.state().tensors;
        let mut shapes = Vec::new();
        let mut choices = Vec::new();
        for (tensor, held) in layout.iter().zip(&self.tensors) {
            let mut shape = held.shape.clone();
            cut(&mut shape, tensor, length);
            choices.push(match (rows, tensor.row_axis) {
                (Rows::Chosen(rows), Some(axis)) => {
                    let count = std::mem::replace(&mut shape[axis as usize], rows.len());
                    if held.bytes > 0 && rows.iter().any(|&row| row >= count) {
                        return Err(crate::Error::argument(
                            "the state's tensors differ in their rows",
                        ));
                    }
                    Some((axis as usize, rows))
                }
                _ => None,
            });
            shapes.push(shape);
        }
        let mut copy = Self::allocate(engine, shapes, capacity)?;
        copy.has_run = self.has_run;
        copy.least_length = self.least_length;

        let mut commands = Vec::new();
        for (position, (from, to)) in self.tensors.iter().zip(&copy.tensors).enumerate() {
            if to.shape.contains(&0) {
                continue;
            }
            let to_shape = &stored_shape(&to.shape, &layout[position], capacity);
            // A GPU copies the unused places sooner than it starts a copy for each head.
            let is_whole = engine.device != Device::Cpu && capacity == self.capacity;
            let transfer = Transfer {
                part: if is_whole { to_shape } else { &to.shape },
                from_shape: &stored_shape(&from.shape, &layout[position], self.capacity),
                to_shape,
                rows: choices[position],
                width: width(engine, position),
            };
            transfer.add(0, from.address, to.address, &mut commands);
        }
        if !commands.is_empty() {
            let mut slot = lock(&engine.state_queue);
            let queue = match &mut *slot {
                Some(queue) => queue,
                None => slot.insert(engine.backend.queue()?),
            };
            queue.begin(None)?;
            // After a failure too, nothing may still be writing to the copy.
            let copied = queue.submit(&commands).and(queue.synchronize());
            queue.end();
            copied?;
        }
        Ok(copy)
    }
}

impl Transfer<'_> {
    /// Adds the copies for the axes from `axis` on.
    fn add(&self, axis: usize, from: Address, to: Address, commands: &mut Vec<Command>) {
        let bytes = |shape: &[usize]| shape.iter().product::<usize>() * self.width;
        let inner = self.part.len().min(axis + 1);
        let is_contiguous = self.rows.is_none_or(|(row_axis, _)| row_axis < axis)
            && self.part[inner..] == self.from_shape[inner..]
            && self.part[inner..] == self.to_shape[inner..];
        if is_contiguous {
            commands.push(Command::Copy { from, to, bytes: bytes(&self.part[axis..]) });
            return;
        }
        for index in 0..self.part[axis] {
            let old_index = match self.rows {
                Some((row_axis, rows)) if row_axis == axis => rows[index],
                _ => index,
            };
            let from = from + (old_index * bytes(&self.from_shape[inner..])) as Address;
            let to = to + (index * bytes(&self.to_shape[inner..])) as Address;
            self.add(axis + 1, from, to, commands);
        }
    }
}
