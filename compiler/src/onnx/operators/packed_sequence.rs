//! Operations on a sequence whose length is known only at run time.

use super::cumulative::running;
use super::prelude::*;
use crate::onnx::lowering::{ItemShape, PackedSequence, TABLE_WIDTH, table_row};

/// For each position below `total`, the piece that it is in and its place within that piece.
fn locate(call: &Call, lengths: &Value, total: &Size) -> Result<(Value, Value)> {
    let starts = running(call, Reduction::Sum, lengths, 0, true)?;
    let count = lengths.count();
    let pieces = call.map(I64, &sizes![total], &[&starts], |at, operands| {
        call.sum_over(&count, |piece| {
            operands[0].at(sizes![piece]).less_or_equal(Scalar::size(&at[0])).cast(I64)
        }) - 1.0
    })?;
    let own_starts = super::gather::gather(call, &starts, &pieces, 0)?;
    Ok((pieces, call.subtract(&call.positions(total, 0, 1)?, &own_starts)?))
}

/// A position's place within its piece, and that piece's length. Operands 1 to 3 are the results of
/// [`locate`] and the lengths.
fn within_piece(operands: &[Operand], position: &Size) -> (Size, Size) {
    let entry = |operand: usize, at: &Size| Size::data(&operands[operand].at(sizes![at]));
    (entry(2, position), entry(3, &entry(1, position)))
}

/// Requires each row of a table to have the rank of `shape`, and the sizes that it names.
fn require_shape(call: &Call, rows: &Value, shape: &[Option<Size>]) -> Result<()> {
    const ANY: i64 = -2;
    let wanted: Vec<Size> = shape.iter().map(|size| size.clone().unwrap_or(ANY.into())).collect();
    let faults = call.formula_to(I64, [rows, &table_row(call, &wanted)?], |[found, wanted]| {
        let is_open = wanted.equal(ANY as f64) & found.greater_or_equal(0.0);
        (is_open | (found.equal(&wanted) & found.greater(ANY as f64))).not().cast(I64)
    })?;
    let count = call.counts(&call.reduce_all(Reduction::Sum, &faults)?)?.remove(0);
    let describe = |size: &Option<Size>| size.as_ref().map_or("?".into(), |it| call.describe(it));
    let sizes = shape.iter().map(describe).collect::<Vec<_>>().join(", ");
    let message = format!("a tensor of a sequence does not have the declared shape [{sizes}]");
    call.require(count.equal(0), &message, &[])
}

impl PackedSequence {
    /// The entries of a tensor's first axis.
    pub fn unstacked(call: &Call, stack: &Value) -> Result<Self> {
        let length = &stack.shape()[0];
        let shape = &stack.shape()[1..];
        let table = call.broadcast(&table_row(call, shape)?, &sizes![length, TABLE_WIDTH])?;
        let shape = ItemShape::Ranked(shape.iter().cloned().map(Some).collect());
        Ok(Self { data: call.flat(stack)?, table, shape })
    }

    /// Cuts an axis into pieces of these lengths, which are required to add up to it.
    pub fn split(call: &Call, value: &Value, axis: usize, lengths: &Value) -> Result<Self> {
        let shape = value.shape();
        let extent = &value.shape()[axis];
        let [total, least] =
            [Reduction::Sum, Reduction::Minimum].map(|one| call.reduce(one, lengths, &[0]));
        let summary = Call::sizes(call, &call.concat(&[total?, least?], 0)?)?;
        call.require_equal(&summary[0], extent, "the sum of the pieces and the dimension")?;
        call.dimension(&summary[1], "the length of a piece")?;
        let columns = call.positions(&TABLE_WIDTH.into(), 1, 2)?;
        let is_cut = call.binary(Binary::Equal, &columns, &call.integer(I64, axis as i64))?;
        let table =
            call.select(&is_cut, &call.unsqueezed(lengths, 1)?, &table_row(call, shape)?)?;

        let (pieces, places) = locate(call, lengths, extent)?;
        let (outer, inner) = (&Size::product(&shape[..axis]), &Size::product(&shape[axis + 1..]));
        let blocks = call.reshape(value, &sizes![outer, extent, inner])?;
        // A piece of `n` positions takes `n` slabs of the data, whatever the axis.
        let operands = [&blocks, &pieces, &places, lengths];
        let shaped = sizes![extent, outer, inner];
        let slabs = call.map(value.element(), &shaped, &operands, |at, operands| {
            let (place, length) = within_piece(operands, &at[0]);
            let line = &place * outer + &at[1];
            let position = &at[0] - place + line.remainder(&length);
            operands[0].at(sizes![line.floor_divide(&length), position, &at[2]])
        })?;
        let known =
            shape.iter().enumerate().map(|(other, size)| (other != axis).then(|| size.clone()));
        Ok(Self { data: call.flat(&slabs)?, table, shape: ItemShape::Ranked(known.collect()) })
    }

    pub fn length(&self) -> Size {
        self.table.shape()[0].clone()
    }

    /// What the items in these rows of the table have in common.
    fn common_shape(&self, call: &Call, rows: &Value) -> Result<&[Option<Size>]> {
        match &self.shape {
            ItemShape::Ranked(shape) => Ok(shape),
            ItemShape::Declared(shape) => require_shape(call, rows, shape).map(|()| &shape[..]),
            ItemShape::Mixed => unsupported!(
                "a sequence of dynamic length whose tensors differ in rank, or have none declared; \
                 for an input, give their shape, as in --shape NAME=1..8,3"
            ),
            ItemShape::Unknown => invalid!("the sequence is empty"),
        }
    }

    /// Where the item at a position starts in the data.
    fn start(&self, call: &Call, position: &Size) -> Result<Size> {
        if *position == self.length() {
            return Ok(self.data.count());
        } else if let ItemShape::Ranked(shape) = &self.shape
            && let Some(shape) = shape.iter().cloned().collect::<Option<Vec<_>>>()
        {
            return Ok(position * Size::product(&shape));
        }
        let earlier = call.narrow(&self.table, 0, 0.into(), position.clone())?;
        let counts =
            call.reduce(Reduction::Product, &call.unary(Unary::Absolute, &earlier)?, &[1])?;
        let total = call.reduce(Reduction::Sum, &counts, &[0])?;
        Ok(call.counts(&total)?.remove(0))
    }

    /// The caller keeps the position in range.
    pub fn at(&self, call: &Call, position: &Size) -> Result<Value> {
        // In a loop, this branch may be one that is taken only once the sequence has grown.
        let has_items = !matches!(self.shape, ItemShape::Unknown);
        call.require(usize::from(has_items).into(), "the sequence is empty", &[])?;
        let row = call.pick(&self.table, 0, position)?;
        let common = self.common_shape(call, &row)?;
        let entries = call.narrow(&row, 0, 0.into(), common.len().into())?;
        let dimension = |(axis, known): (usize, &Option<Size>)| match known {
            Some(size) => Ok(size.clone()),
            None => Ok(call.counts(&entries)?.remove(axis)),
        };
        let shape = common.iter().enumerate().map(dimension).collect::<Result<Vec<_>>>()?;
        let data =
            call.narrow(&self.data, 0, self.start(call, position)?, Size::product(&shape))?;
        call.reshape(&data, &shape)
    }

    /// Puts `inserted` in place of `removed` items at a position that is in range.
    pub fn spliced(
        &self,
        call: &Call,
        position: &Size,
        removed: usize,
        inserted: &Self,
    ) -> Result<Self> {
        let splice = |whole: &Value, start: Size, end: Size, middle: &Value| {
            let after = call.narrow(whole, 0, end.clone(), &whole.shape()[0] - end)?;
            call.concat(&[call.narrow(whole, 0, 0.into(), start)?, middle.clone(), after], 0)
        };
        let end = position + removed;
        let (first, after) = (self.start(call, position)?, self.start(call, &end)?);
        Ok(Self {
            data: splice(&self.data, first, after, &inserted.data)?,
            table: splice(&self.table, position.clone(), end, &inserted.table)?,
            shape: self.shape.joined(&inserted.shape).unwrap_or(ItemShape::Mixed),
        })
    }

    /// Joins the items along one of their axes, or along a new one.
    pub fn concatenated(&self, call: &Call, axis: i64, is_new: bool) -> Result<Value> {
        let common = self.common_shape(call, &self.table)?;
        let length = self.length();
        let axis = normalize_axis(axis, common.len() + usize::from(is_new))?;
        call.require(Size::from(0).less(&length), "an empty sequence cannot be concatenated", &[])?;
        let column = |axis: usize| call.pick(&self.table, 1, axis);
        let overall = |reduction, axis| {
            Ok(call.counts(&call.reduce(reduction, &column(axis)?, &[0])?)?.remove(0))
        };
        let varies = !is_new && common[axis].is_none();
        let shape = common.iter().enumerate().map(|(other, known)| match known {
            Some(size) => Ok(size.clone()),
            None if varies && other == axis => overall(Reduction::Sum, axis),
            None => {
                let least = overall(Reduction::Minimum, other)?;
                let most = overall(Reduction::Maximum, other)?;
                call.require_equal(&least, &most, "the dimensions of concatenated tensors")?;
                Ok(most)
            }
        });
        let shape = shape.collect::<Result<Vec<_>>>()?;
        if !varies {
            let stack = call.reshape(&self.data, &[&sizes![&length], &shape[..]].concat())?;
            let stack = call.move_axis(&stack, 0, axis)?;
            let merged = || call.reshape(&stack, &replaced(&shape, axis, &shape[axis] * length));
            return if is_new { Ok(stack) } else { merged() };
        } else if shape[..axis].iter().all(|size| size.is(1)) {
            return call.reshape(&self.data, &shape);
        }
        let lengths = column(axis)?;
        let outer = &Size::product(&shape[..axis]);
        let inner = &Size::product(&shape[axis + 1..]);
        let (pieces, places) = locate(call, &lengths, &shape[axis])?;
        let lines = call.reshape(&self.data, &sizes![&shape[axis] * outer, inner])?;
        let operands = [&lines, &pieces, &places, &lengths];
        let shaped = sizes![outer, &shape[axis], inner];
        let joined = call.map(lines.element(), &shaped, &operands, |at, operands| {
            let (place, length) = within_piece(operands, &at[1]);
            operands[0].at(sizes![(&at[1] - &place) * outer + &at[0] * length + place, &at[2]])
        })?;
        call.reshape(&joined, &shape)
    }
}
