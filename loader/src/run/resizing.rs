//! What lets one plan, and so one GPU graph, serve every length of a state.
//!
//! As the walk plans a shape it notes each size that depends on a length. Most only go into a
//! launch, and are set anew for each run. The others decide something, such as a variant or a
//! temporary's place, and the plan holds while they stay within limits.

use super::evaluate_size;
use crate::backend::Call;
use crate::engine::Engine;
use crate::{Error, Result};
use migx_format::{Argument, Expression, ExpressionId, Launch, Sizes};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A growing temporary gets as much again as it needs, within these bounds, or an eighth more.
const SPARE_BYTES: RangeInclusive<usize> = 256 << 10..=16 << 20;

#[derive(Default)]
pub(super) struct Resizing {
    /// A variable has many values in one run, so a program with any is planned for these alone.
    only_symbols: Option<Vec<i64>>,
    limits: BTreeMap<ExpressionId, RangeInclusive<i64>>,
    /// Each with the position of its command.
    pub launches: Vec<(usize, Launch)>,
    /// Each with the size of its buffer.
    pub outputs: Vec<(usize, ExpressionId)>,
}

impl Resizing {
    pub fn new(engine: &Engine, symbols: &[i64]) -> Self {
        let is_exact = engine.bundle.has_state() && engine.program().variables > 0;
        Self { only_symbols: is_exact.then(|| symbols.to_vec()), ..Self::default() }
    }

    /// The values that decide a condition as this one does.
    pub fn same_sign(value: i64) -> RangeInclusive<i64> {
        match value {
            ..0 => i64::MIN..=-1,
            0 => 0..=0,
            1.. => 1..=i64::MAX,
        }
    }

    fn follows(&self, engine: &Engine, id: ExpressionId) -> bool {
        engine.kernels.varies(id) && self.only_symbols.is_none()
    }

    pub fn add_limit(&mut self, engine: &Engine, id: ExpressionId, range: RangeInclusive<i64>) {
        if self.follows(engine, id) {
            let limit = self.limits.entry(id).or_insert(i64::MIN..=i64::MAX);
            *limit = *limit.start().max(range.start())..=*limit.end().min(range.end());
        }
    }

    /// The bytes to set aside for a temporary that needs this many now.
    pub fn reserve(&mut self, engine: &Engine, id: ExpressionId, bytes: usize) -> usize {
        if !self.follows(engine, id) {
            return bytes;
        }
        let spare = bytes.clamp(*SPARE_BYTES.start(), *SPARE_BYTES.end()).max(bytes / 8);
        let reserved = (bytes + spare).min(i64::MAX as usize);
        self.add_limit(engine, id, 0..=reserved as i64);
        reserved
    }

    pub fn add_output(&mut self, engine: &Engine, output: usize, bytes: ExpressionId) {
        if self.follows(engine, bytes) {
            self.outputs.push((output, bytes));
        }
    }

    pub fn add_launch(&mut self, engine: &Engine, command: usize, launch: &Launch) {
        let any = |ids: &[ExpressionId]| ids.iter().any(|&id| self.follows(engine, id));
        let argument_varies = |argument: &Argument| match argument {
            Argument::Buffer(_) => false,
            Argument::Size(size) => any(&[*size]),
            Argument::TensorMap(map) => any(&map.shape) || any(&map.byte_strides),
        };
        if engine.bundle.has_state()
            && (any(&launch.grid)
                || any(&[launch.scratch_bytes])
                || launch.arguments.iter().any(argument_varies))
        {
            self.launches.push((command, launch.clone()));
        }
    }

    /// Whether the plan is right for these symbols, once it is resized. `sizes` has their values.
    pub fn allows(&self, engine: &Engine, symbols: &[i64], sizes: &mut Sizes) -> bool {
        let table = &engine.program().expressions;
        self.only_symbols.as_ref().is_none_or(|only| only == symbols)
            && self.limits.iter().all(|(&id, limit)| {
                sizes.evaluate(table, id).is_ok_and(|size| limit.contains(&size))
            })
    }

    /// Whether the plan is for one set of lengths alone.
    pub fn is_exact(&self) -> bool {
        self.only_symbols.is_some()
    }
}

/// Evaluates every size of a launch into its call, and says whether any has changed.
pub(super) fn set_sizes(
    call: &mut Call,
    launch: &Launch,
    sizes: &mut Sizes,
    table: &[Expression],
) -> Result<bool> {
    let mut has_changed = false;
    let mut set =
        |place: &mut u64, value: u64| has_changed |= std::mem::replace(place, value) != value;
    let mut maps = call.tensor_maps.iter_mut();
    for (slot, argument) in call.arguments.iter_mut().zip(&launch.arguments) {
        match argument {
            Argument::Buffer(_) => {}
            Argument::Size(id) => {
                set(slot, sizes.evaluate(table, *id).map_err(|_| Error::too_large())? as u64)
            }
            Argument::TensorMap(map) => {
                let resolved = maps.next().expect("a call has each of its launch's tensor maps");
                let places = resolved.shape.iter_mut().chain(&mut resolved.byte_strides);
                for (place, &id) in places.zip(map.shape.iter().chain(&map.byte_strides)) {
                    set(place, evaluate_size(sizes, table, id)? as u64);
                }
            }
        }
    }
    for (blocks, &id) in call.grid.iter_mut().zip(&launch.grid) {
        set(blocks, evaluate_size(sizes, table, id)? as u64);
    }
    let scratch_bytes = evaluate_size(sizes, table, launch.scratch_bytes)?;
    Ok(std::mem::replace(&mut call.scratch_bytes, scratch_bytes) != scratch_bytes || has_changed)
}
