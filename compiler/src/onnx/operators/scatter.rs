//! Operators that write at computed positions.

use super::code::{Code, updated};
use super::gather::{require_within, tuple_at, tuples};
use super::prelude::*;
use super::window;
use std::ops::Range;

pub const OPERATORS: &[Operator] = &[
    one("MaxUnpool", 9, max_unpool),
    one("Scatter", 9, scatter_elements).note(IN_ORDER),
    one("ScatterElements", 11, scatter_elements).note(IN_ORDER),
    one("ScatterND", 11, scatter_nd).note(IN_ORDER),
    one("TensorScatter", 24, tensor_scatter),
];

const IN_ORDER: &str = "Updates to one element are applied in order.";

struct Scatter<'a> {
    data: &'a Value,
    indices: &'a Value,
    updates: &'a Value,
    /// The axes of the updates along which two of them may have the same target. Those after
    /// `deciding_axes` do not affect whether they do.
    list_axes: Range<usize>,
    deciding_axes: usize,
    combiner: Option<Binary>,
}

impl Scatter<'_> {
    /// `target(indices, at)` is the place in the data of the update at `at`.
    ///
    /// A list of updates runs in order on one thread, so that the result is always the same. A
    /// long one runs in parallel if its targets ascend, as those of slices and masks do.
    fn apply(&self, call: &Call, target: impl Fn(Operand, &[Size]) -> Vec<Size>) -> Result<Value> {
        const SHORT: usize = 64;
        let Self { data, indices, updates, list_axes, combiner, .. } = self;
        let element = data.element();
        let shape = updates.shape();
        call.require_type(updates, element, "the updates")?;
        if combiner.is_some() && element.is_opaque() {
            invalid!("it cannot combine elements of {element}");
        }
        let list = &shape[list_axes.clone()];
        let length = Size::product(list);
        // The list's axes are merged, and `entry` takes the place of its own position.
        let merged = |shape: &[Size], length: &Size| {
            [&shape[..list_axes.start], &sizes![length], &shape[list_axes.end..]].concat()
        };
        let place = |at: &[Size], entry: Size| {
            let mut place =
                [&at[..list_axes.start], &entry.unflatten(list), &at[list_axes.start + 1..]]
                    .concat();
            place.resize(shape.len(), 0.into());
            place
        };
        let update = |code: &mut Code, operands: &[Operand], at: Vec<Size>| {
            let target: Vec<Size> =
                target(operands[1], &at).into_iter().map(|index| code.remember(index)).collect();
            let old = Scalar::load_result(0, element, target.clone());
            let new = operands[2].at(at);
            let combined = match (combiner, element) {
                (Some(Binary::Add), Bool) => old | new,
                (Some(Binary::Multiply), Bool) => old & new,
                (Some(combiner), _) => old.binary(*combiner, &new),
                (None, _) => new,
            };
            code.store(0, target, combined);
        };
        let in_order = |code: &mut Code, at: &[Size], operands: &[Operand]| {
            code.for_each(&length, |code, entry| update(code, operands, place(at, entry)));
        };
        let result = updated(data, 0);
        if length.at_most(SHORT) {
            let domain = merged(shape, &1.into());
            return call.routine_result(&domain, &[data, indices, updates], result, in_order);
        }

        let pairs = merged(&shape[..self.deciding_axes], &(&length - 1).maximum(0));
        let ascends = call.map(Bool, &pairs, &[indices], |at, operands| {
            let offset = |entry| {
                Scalar::size(Size::flatten(&target(operands[0], &place(at, entry)), data.shape()))
            };
            offset(at[list_axes.start].clone()).less(offset(&at[list_axes.start] + 1))
        })?;
        let ascends = call.reduce_all(Reduction::Minimum, &ascends)?;
        let domain = merged(shape, &length);
        let operands = [data, indices, updates, &ascends];
        call.routine_result(&domain, &operands, result, |code, at, operands| {
            let entry = &at[list_axes.start];
            let is_first = Scalar::test(entry.equal(0));
            code.either(
                operands[3].at([]),
                |code| update(code, operands, place(at, entry.clone())),
                |code| code.when(is_first, |code| in_order(code, at, operands)),
            );
        })
    }
}

fn combiner(call: &Call) -> Result<Option<Binary>> {
    use Binary::*;
    let choices = [
        ("none", None),
        ("add", Some(Add)),
        ("mul", Some(Multiply)),
        ("max", Some(Maximum)),
        ("min", Some(Minimum)),
    ];
    call.choice("reduction", &choices)
}

fn scatter_elements(call: &Call) -> Result<Value> {
    let data = &call.input(0)?;
    let indices = &call.integers(1)?;
    let updates =
        &call.with_shape(&call.input(2)?, indices.shape(), "the shapes of indices and updates")?;
    let axis = call.axis(0, data.rank())?;
    require_within(call, data, indices, axis)?;
    let list_axes = axis..axis + 1;
    let deciding_axes = indices.rank();
    Scatter { data, indices, updates, list_axes, deciding_axes, combiner: combiner(call)? }
        .apply(call, |indices, at| {
            replaced(at, axis, call.checked_index(&indices.at(at), &data.shape()[axis]))
        })
}

fn scatter_nd(call: &Call) -> Result<Value> {
    let data = &call.input(0)?;
    let indices = &call.integers(1)?;
    let (list, extents) = tuples(call, data, indices, 0)?;
    let shape = [list, &data.shape()[extents.len()..]].concat();
    let updates =
        &call.with_shape(&call.input(2)?, &shape, "the shapes of updates and their targets")?;
    let list_axes = 0..list.len();
    let deciding_axes = list.len();
    let combiner = combiner(call)?;
    Scatter { data, indices, updates, list_axes, deciding_axes, combiner }.apply(
        call,
        |indices, at| {
            let (tuple, within) = at.split_at(list.len());
            [&tuple_at(call, indices, tuple, extents), within].concat()
        },
    )
}

fn max_unpool(call: &Call) -> Result<Value> {
    let input = call.numbers(0)?;
    let what = "the shapes of the input and its indices";
    let indices = call.with_shape(&call.integers(1)?, input.shape(), what)?;
    let mut shape = input.shape().to_vec();
    for (size, window) in shape.iter_mut().skip(2).zip(window::pool_windows(call, &input)?) {
        let unpooled = window.position(&(&*size - 1), &window.taps) - &window.after;
        *size = call.dimension(&unpooled, "a dimension")?;
    }
    let count = Size::product(&shape);
    call.require_indexable(&count, &input.count())?;
    let data = &call.filled(input.element(), &sizes![&count], 0.0)?;
    let indices = &call.flat(&indices)?;
    let updates = &call.flat(&input)?;
    let filled =
        Scatter { data, indices, updates, list_axes: 0..1, deciding_axes: 1, combiner: None }
            .apply(call, |indices, at| vec![call.checked_index(&indices.at(at), &count)])?;
    let filled = call.reshape(&filled, &shape)?;
    // The indices count in the inferred shape, which a larger output holds in its corner.
    if call.optional(2)?.is_none() {
        return Ok(filled);
    }
    let outer = call.shape_input(2, Some(filled.rank()))?;
    if outer.len() != shape.len() {
        invalid!("its output shape has {} axes, and its input {}", outer.len(), shape.len());
    }
    call.extended(&filled, &outer, 0.0)
}

fn tensor_scatter(call: &Call) -> Result<Value> {
    let (cache, update) = (call.input(0)?, call.input(1)?);
    let axis = call.axis(-2, cache.rank())?;
    if axis == 0 || update.rank() != cache.rank() {
        invalid!("the axis must not be the first, and the update must have the cache's rank");
    }
    call.require_type(&update, cache.element(), "the update")?;
    let extent = &cache.shape()[axis];
    let length = &update.shape()[axis];
    call.require_at_most(length, extent, "an update of {} is longer than the cache of {}")?;
    let what = "the shapes of a cache and its update";
    let update = call.with_shape(&update, &replaced(cache.shape(), axis, length), what)?;
    let starts = call.given(2, Call::integers)?.unwrap_or_else(|| call.integer(I64, 0));
    let starts = call.broadcast(&starts, &cache.shape()[..1])?;
    let is_circular = call.choice("mode", &[("linear", false), ("circular", true)])?;
    let operands = [&cache, &update, &starts];
    call.routine_result(update.shape(), &operands, updated(&cache, 0), |code, at, operands| {
        let start = operands[2].at(&at[..1]);
        let position = match is_circular {
            true => (Size::data(&start).remainder(extent) + &at[axis]).remainder(extent),
            false => start.checked(&(extent - length + 1), call.fault("a write index")) + &at[axis],
        };
        code.store(0, replaced(at, axis, position), operands[1].at(at))
    })
}
