//! Running sums and products, and the selection of elements that builds on them.

use super::code::fresh;
use super::gather::gather;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Compress", 9, compress),
    one("CumProd", 26, |call| cumulative(call, Reduction::Product)).note(FIXED_AXIS),
    one("CumSum", 11, |call| cumulative(call, Reduction::Sum)).note(FIXED_AXIS),
    one("NonZero", 9, non_zero),
];

pub const FIXED_AXIS: &str = "`axis` must be known at build time.";

/// A long axis is cut into chunks that run in parallel. Each chunk adds up the totals of those
/// before it, so there must not be many more chunks than elements in one.
struct Chunks {
    extent: Size,
    length: Size,
    count: Size,
}

impl Chunks {
    fn of(extent: &Size) -> Self {
        let length = extent.ceiling_divide(1024).maximum(256);
        let count = extent.ceiling_divide(&length);
        Self { extent: extent.clone(), length, count }
    }

    fn length_of(&self, chunk: &Size) -> Size {
        (&self.extent - chunk * &self.length).minimum(&self.length)
    }

    /// The total of each chunk of an axis.
    fn totals(
        &self,
        call: &Call,
        reduction: Reduction,
        value: &Value,
        axis: usize,
    ) -> Result<Value> {
        let shape = replaced(value.shape(), axis, &self.count);
        call.map(value.element().computed(), &shape, &[value], |at, operands| {
            let step = call.index(self.length.minimum(&self.extent));
            let position = &at[axis] * &self.length + &step;
            let is_there = Scalar::test(position.less(&self.extent));
            let element = operands[0].at(replaced(at, axis, position));
            let identity = Scalar::from(reduction.identity(element.element()));
            element.only_if(&is_there, identity).reduce(reduction, &step)
        })
    }
}

/// The running total along an axis, with each element included unless `exclusive` is set.
pub fn running(
    call: &Call,
    reduction: Reduction,
    value: &Value,
    axis: usize,
    exclusive: bool,
) -> Result<Value> {
    let chunks = Chunks::of(&value.shape()[axis]);
    let totals = chunks.totals(call, reduction, value, axis)?;
    let is_split = !chunks.count.at_most(1);
    let operands = if is_split { vec![value, &totals] } else { vec![value] };
    let result = fresh(value.element(), value.shape());
    call.routine_result(totals.shape(), &operands, result, |code, at, operands| {
        let total = code.variable(reduction.identity(totals.element()).into());
        let including = |element: Scalar| total.get().binary(reduction.combiner(), &element);
        if is_split {
            code.for_each(&at[axis], |code, chunk| {
                code.set(total, including(operands[1].at(replaced(at, axis, chunk))));
            });
        }
        code.for_each(chunks.length_of(&at[axis]), |code, step| {
            let place = replaced(at, axis, &at[axis] * &chunks.length + step);
            let next = code.variable(including(operands[0].at(&place[..])));
            code.store(0, place, if exclusive { total.get() } else { next.get() });
            code.set(total, next.get());
        });
    })
}

/// The positions at which a Boolean vector is true, ascending.
pub fn true_positions(call: &Call, marks: &Value) -> Result<Value> {
    let chunks = Chunks::of(&marks.shape()[0]);
    let totals = chunks.totals(call, Reduction::Sum, &call.cast(marks, I64)?, 0)?;
    let count = call.counts(&call.reduce(Reduction::Sum, &totals, &[0])?)?;
    let operands = [marks, &totals];
    call.routine_result(totals.shape(), &operands, fresh(I64, count), |code, at, operands| {
        let next = code.counter(0);
        code.for_each(&at[0], |code, chunk| code.set(next, next.get() + operands[1].at([chunk])));
        code.for_each(chunks.length_of(&at[0]), |code, step| {
            let position = &at[0] * &chunks.length + step;
            code.when(operands[0].at(sizes![&position]), |code| {
                code.store(0, [next.size()], Scalar::size(position));
                code.increment(next);
            });
        });
    })
}

fn cumulative(call: &Call, reduction: Reduction) -> Result<Value> {
    let value = call.numbers(0)?;
    let [axis] = call.fixed_integers(1, "the axis")?[..] else {
        invalid!("its axis must be one number")
    };
    let axis = normalize_axis(axis, value.rank())?;
    let is_reversed = call.flag("reverse")?;
    let oriented = |value: Value| if is_reversed { call.reversed(&value, axis) } else { Ok(value) };
    oriented(running(call, reduction, &oriented(value)?, axis, call.flag("exclusive")?)?)
}

fn non_zero(call: &Call) -> Result<Value> {
    let value = super::opaque::decoded(call, &call.input(0)?)?;
    let positions = true_positions(call, &call.flat(&call.cast(&value, Bool)?)?)?;
    call.map(I64, &sizes![value.rank(), &positions.shape()[0]], &[&positions], |at, operands| {
        let indices = Size::data(&operands[0].at(sizes![&at[1]])).unflatten(value.shape());
        let chosen =
            |rest: Size, (axis, index): (usize, &Size)| at[0].equal(axis).select(index, rest);
        Scalar::size(indices.iter().enumerate().fold(0.into(), chosen))
    })
}

fn compress(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let condition = call.booleans(1)?;
    call.dimensions::<1>(&condition, "the condition")?;
    let positions = true_positions(call, &condition)?;
    match call.attribute("axis")? {
        Some(axis) => gather(call, &value, &positions, normalize_axis(axis, value.rank())?),
        None => gather(call, &call.flat(&value)?, &positions, 0),
    }
}
