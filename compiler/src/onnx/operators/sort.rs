//! A parallel, stable merge sort, and the operators that need one.

use super::code::{Code, counted_loop, fresh};
use super::cumulative::{running, true_positions};
use super::gather::{gather, gather_elements};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    many("TopK", 1, top_k).note("Always sorted; NaN counts as the greatest number."),
    many("Unique", 11, unique),
];

/// The length of the first sorted runs, and the outputs of a merge that one thread makes.
const CHUNK: usize = 16;

/// Whether, in the keys, the item of a row at the first position must precede that at the second.
trait Order: Fn(Operand, &Size, &Size, &Size) -> Scalar {}
impl<T: Fn(Operand, &Size, &Size, &Size) -> Scalar> Order for T {}

/// A total order in which NaN is greatest.
fn is_less(first: &Scalar, second: &Scalar) -> Scalar {
    match first.element() {
        F32 | F64 => first.less(second) | (second.is_nan() & first.is_nan().not()),
        _ => first.less(second),
    }
}

/// The positions of the first `wanted` items of each row of `keys`, in order: `[rows, wanted]`.
pub fn sorted_positions(
    call: &Call,
    keys: &Value,
    wanted: &Size,
    descending: bool,
) -> Result<Value> {
    sort(call, keys, wanted, |keys, row, first, second| {
        let (first, second) = (keys.at(sizes![row, first]), keys.at(sizes![row, second]));
        if descending { is_less(&second, &first) } else { is_less(&first, &second) }
    })
}

/// `keys` is `[rows, items, ..]`. Runs are cut off at `wanted` items, so once they are that long,
/// each pass does half the work of the one before.
fn sort(call: &Call, keys: &Value, wanted: &Size, precedes: impl Order) -> Result<Value> {
    let shape = &keys.shape()[..2];
    let count = &shape[1];
    // The first runs come from counting the items that go before each.
    let results = || [fresh(I64, shape)];
    let runs = call.routine_results(shape, &[keys], results(), |code, at, operands| {
        let row = &at[0];
        let item = &at[1];
        let first = item.floor_divide(CHUNK) * CHUNK;
        let place = code.counter(&first);
        code.for_each((count - &first).minimum(CHUNK), |code, offset| {
            let other = &first + offset;
            let wins_tie =
                Scalar::test(other.less(item)) & precedes(operands[0], row, item, &other).not();
            let is_before = precedes(operands[0], row, &other, item) | wins_tie;
            code.set(place, place.get() + is_before.cast(I64));
        });
        code.store(0, sizes![row, place.size()], Scalar::size(item));
    })?;
    let passes = (0..36).fold(Size::from(0), |passes, pass| {
        passes + Size::from((CHUNK as i64) << pass).less(count)
    });
    let domain = sizes![&shape[0], count.ceiling_divide(CHUNK)];
    let sorted = counted_loop(call, &passes, runs.into(), |pass, runs| {
        let width = Size::data(&Scalar::size(CHUNK).shifted_left(Scalar::size(pass)));
        let merged =
            call.routine_results(&domain, &[keys, &runs[0]], results(), |code, at, operands| {
                merge(code, at, operands, &width, count, wanted, &precedes)
            });
        merged.map(Vec::from)
    })?;
    call.narrow(&sorted[0], 1, 0.into(), wanted.clone())
}

/// Makes one chunk of the merge of two runs of `width` items.
fn merge(
    code: &mut Code,
    at: &[Size],
    operands: &[Operand],
    width: &Size,
    count: &Size,
    wanted: &Size,
    precedes: &impl Order,
) {
    let row = &at[0];
    let start = &at[1] * CHUNK;
    let width = code.remember(width);
    let offset = code.remember(Size::data(&(Scalar::size(&start) & Scalar::size(&width * 2 - 1))));
    let left = &start - &offset;
    let longest = code.remember(width.minimum(wanted));
    let right = &left + &width;
    let left_length = code.remember((count - &left).minimum(&longest));
    let right_length = code.remember((count - &right).clamp(0, &longest));
    let outputs =
        code.remember(((&left_length + &right_length).minimum(wanted) - &offset).minimum(CHUNK));
    let item = |position: Size| operands[1].at(sizes![row, position]);
    let right_goes_first = |from_left: Size, from_right: Size| {
        let (first, second) = (item(&right + from_right), item(&left + from_left));
        precedes(operands[0], row, &Size::data(&first), &Size::data(&second))
    };
    code.when(Scalar::size(&outputs).greater(0.0), |code| {
        // Bisect for how many of the `offset` outputs before this chunk came from the left run.
        let taken = code.counter((&offset - &right_length).maximum(0));
        let most = code.counter(offset.minimum(&left_length));
        code.as_long_as(taken.get().less(most.get()), |code| {
            let middle = code.counter(Size::data(&(taken.get() + most.get()).shifted_right(1.0)));
            code.either(
                right_goes_first(middle.size(), &offset - middle.size() - 1),
                |code| code.set(most, middle.get()),
                |code| code.set(taken, middle.get() + 1.0),
            );
        });
        code.for_each(&outputs, |code, step| {
            let from_left = taken.size();
            let from_right = &offset + &step - taken.size();
            let has_left = Scalar::test(from_left.less(&left_length));
            let has_right = Scalar::test(from_right.less(&right_length));
            let is_right = right_goes_first(from_left.clone(), from_right.clone());
            let is_right =
                code.variable(is_right.only_if(&(has_left & &has_right), &has_right)).get();
            let source =
                Scalar::size(&right + from_right).when(&is_right, Scalar::size(&left + from_left));
            code.store(0, sizes![row, &start + step], item(Size::data(&source)));
            code.set(taken, taken.get() + is_right.not().cast(I64));
        });
    });
}

fn top_k(call: &Call) -> Result<Vec<Value>> {
    let value = call.numbers(0)?;
    let axis = call.axis(-1, value.rank())?;
    let wanted = if call.opset < 10 { call.required::<i64>("k")?.into() } else { call.size(1)? };
    let wanted = call.dimension(&wanted, "K")?;
    let extent = &value.shape()[axis];
    call.require_at_most(&wanted, extent, "K is {}, but there are only {} elements")?;
    let largest = call.attribute_or("largest", true)?;
    let positions = if wanted.is(1) && largest {
        super::reduce::position_of(call, Reduction::Maximum, &value, axis, false)?
    } else {
        let last = value.rank() - 1;
        let lines = call.move_axis(&value, axis, last)?;
        let keys = call.reshape(&lines, &sizes![Size::product(&lines.shape()[..last]), extent])?;
        let positions = sorted_positions(call, &keys, &wanted, largest)?;
        let positions = call.reshape(&positions, &replaced(lines.shape(), last, &wanted))?;
        call.move_axis(&positions, last, axis)?
    };
    Ok(vec![gather_elements(call, &value, &positions, axis)?, positions])
}

fn unique(call: &Call) -> Result<Vec<Value>> {
    let mut value = call.input(0)?;
    let axis =
        call.attribute("axis")?.map(|axis| normalize_axis(axis, value.rank())).transpose()?;
    if axis.is_none() {
        value = call.flat(&value)?;
    }
    let axis = axis.unwrap_or(0);
    let items = call.move_axis(&super::opaque::decoded(call, &value)?, axis, 0)?;
    let count = &items.shape()[0];
    let width = &Size::product(&items.shape()[1..]);
    let keys = call.reshape(&items, &sizes![1, count, width])?;
    let precedes = |keys: Operand, _: &Size, first: &Size, second: &Size| {
        let key = |item: &Size, column: &Size| keys.at(sizes![0, item, column]);
        let index = call.index(width);
        let column = Size::from(&index);
        let first_such = |lesser: &Size, greater: &Size| {
            let is_such = is_less(&key(lesser, &column), &key(greater, &column));
            Scalar::size(&column)
                .when(&is_such, Scalar::size(width))
                .reduce(Reduction::Minimum, &index)
        };
        first_such(first, second).less(first_such(second, first))
    };
    let order = call.flat(&sort(call, &keys, count, precedes)?)?;

    // Equal items now stand together, the earliest first.
    let opens_group = call.map(Bool, order.shape(), &[&keys, &order], |at, operands| {
        let item = |place: Size| Size::data(&operands[1].at([place]));
        let differs = precedes(operands[0], &0.into(), &item(&at[0] - 1), &item(at[0].clone()));
        differs.only_if(&Scalar::test(Size::from(0).less(&at[0])), 1.0)
    })?;
    let starts = true_positions(call, &opens_group)?;
    let groups = &starts.shape()[0];
    let mut firsts = gather(call, &order, &starts, 0)?;
    let mut counts = call.map(I64, starts.shape(), &[&starts], |at, operands| {
        let has_next = Scalar::test((&at[0] + 1).less(groups));
        operands[0].at([&at[0] + 1]).only_if(&has_next, Scalar::size(count)) - operands[0].at(at)
    })?;
    let opened = running(call, Reduction::Sum, &call.cast(&opens_group, I64)?, 0, false)?;
    let mut inverse =
        gather(call, &call.formula([&opened], |[n]| n - 1.0)?, &inverted(call, &order)?, 0)?;
    if !call.attribute_or("sorted", true)? {
        let by_age =
            call.flat(&sorted_positions(call, &call.unsqueezed(&firsts, 0)?, groups, false)?)?;
        (firsts, counts) = (gather(call, &firsts, &by_age, 0)?, gather(call, &counts, &by_age, 0)?);
        inverse = gather(call, &inverted(call, &by_age)?, &inverse, 0)?;
    }
    Ok(vec![gather(call, &value, &firsts, axis)?, firsts, inverse, counts])
}

fn inverted(call: &Call, permutation: &Value) -> Result<Value> {
    let shape = permutation.shape();
    call.routine_result(shape, &[permutation], fresh(I64, shape), |code, at, operands| {
        code.store(0, [Size::data(&operands[0].at(at))], Scalar::size(&at[0]))
    })
}
