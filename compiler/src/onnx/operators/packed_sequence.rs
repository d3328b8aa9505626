//! A sequence whose length is known only at run time: one buffer, and a table of shapes.

use super::axes::{normalize_axis, replaced, sizes};
use super::cumulative::running;
use super::prelude::*;
use crate::graph::Builder;

/// Every table is this wide, so that an empty sequence need not know its items' rank.
const MOST_AXES: usize = 8;

#[derive(Clone)]
pub struct Packed {
    /// The elements of all items, one item after another.
    pub data: Value,
    /// `[length, MOST_AXES]`: the dimensions of each item, and then ones.
    pub table: Value,
    pub shape: ItemShape,
}

/// What all items of a sequence have in common.
#[derive(Clone, PartialEq)]
pub enum ItemShape {
    /// There never is an item.
    Unknown,
    /// `None` for a dimension that may differ between items.
    Ranked(Vec<Option<Size>>),
}

impl ItemShape {
    pub fn of(values: &[Value]) -> Result<Self> {
        let own = |value: &Value| Self::Ranked(value.shape().iter().cloned().map(Some).collect());
        values.iter().try_fold(Self::Unknown, |all, value| all.joined(&own(value)))
    }

    pub fn joined(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Unknown, only) | (only, Self::Unknown) => only.clone(),
            (Self::Ranked(ours), Self::Ranked(theirs)) if ours.len() == theirs.len() => {
                Self::Ranked(
                    ours.iter().zip(theirs).map(|(a, b)| a.clone().filter(|_| a == b)).collect(),
                )
            }
            _ => unsupported!("a sequence of dynamic length whose tensors differ in rank"),
        })
    }

    /// Keeps the dimensions that `is_kept`.
    pub fn filtered(&self, is_kept: impl Fn(&Size) -> bool) -> Self {
        match self {
            Self::Unknown => Self::Unknown,
            Self::Ranked(shape) => {
                Self::Ranked(shape.iter().map(|size| size.clone().filter(&is_kept)).collect())
            }
        }
    }
}

/// One row of a table.
fn row(builder: &Builder, shape: &[Size]) -> Result<Value> {
    if shape.len() > MOST_AXES {
        unsupported!("a sequence of dynamic length whose tensors have more than {MOST_AXES} axes");
    }
    let mut entries = shape.to_vec();
    entries.resize(MOST_AXES, 1.into());
    Ok(builder.sizes_tensor(&[1, MOST_AXES], entries))
}

/// For each position below `total`, the piece that it is in and its place within that piece.
fn locate(call: &Call, lengths: &Value, total: &Size) -> Result<(Value, Value)> {
    let (starts, count) = (running(call, Reduction::Sum, lengths, 0, true)?, lengths.count());
    let pieces = call.map(I64, &sizes![total], &[&starts], |at, operands| {
        call.sum_over(&count, |piece| {
            operands[0].at(sizes![piece]).less_or_equal(Scalar::size(&at[0])).cast(I64)
        }) - 1.0
    })?;
    let places = call.subtract(
        &call.positions(total, 0, 1)?,
        &super::gather::gather(call, &starts, &pieces, 0)?,
    )?;
    Ok((pieces, places))
}

impl Packed {
    pub fn of(builder: &Builder, element: ElementType, values: &[Value]) -> Result<Self> {
        let empty =
            |element, shape: &[Size]| builder.broadcast(&builder.integer(element, 0), shape);
        let mut data = vec![empty(element, &sizes![0])?];
        let mut rows = vec![empty(I64, &sizes![0, MOST_AXES])?];
        for value in values {
            data.push(builder.reshape(value, &[value.count()])?);
            rows.push(row(builder, value.shape())?);
        }
        Ok(Self {
            data: builder.concat(&data, 0)?,
            table: builder.concat(&rows, 0)?,
            shape: ItemShape::of(values)?,
        })
    }

    /// The entries of a tensor's first axis.
    pub fn unstacked(call: &Call, stack: &Value) -> Result<Self> {
        let (length, shape) = (&stack.shape()[0], &stack.shape()[1..]);
        let table = call.broadcast(&row(call, shape)?, &sizes![length, MOST_AXES])?;
        Ok(Self {
            data: call.flat(stack)?,
            table,
            shape: ItemShape::Ranked(shape.iter().cloned().map(Some).collect()),
        })
    }

    /// Cuts an axis into pieces of these lengths, which are required to add up to it.
    pub fn split(call: &Call, value: &Value, axis: usize, lengths: &Value) -> Result<Self> {
        let (shape, extent) = (value.shape(), &value.shape()[axis]);
        let [total, least] =
            [Reduction::Sum, Reduction::Minimum].map(|one| call.reduce(one, lengths, &[0]));
        let summary = Call::sizes(call, &call.concat(&[total?, least?], 0)?)?;
        call.require_equal(&summary[0], extent, "the sum of the pieces and the dimension")?;
        call.dimension(&summary[1], "the length of a piece")?;
        let is_cut = call.binary(
            Binary::Equal,
            &call.positions(&MOST_AXES.into(), 1, 2)?,
            &call.integer(I64, axis as i64),
        )?;
        let table = call.select(&is_cut, &call.unsqueezed(lengths, 1)?, &row(call, shape)?)?;

        let (pieces, places) = locate(call, lengths, extent)?;
        let (outer, inner) = (&Size::product(&shape[..axis]), &Size::product(&shape[axis + 1..]));
        let blocks = call.reshape(value, &sizes![outer, extent, inner])?;
        // A piece of `n` positions takes `n` slabs of the data, whatever the axis.
        let slabs = call.map(
            value.element(),
            &sizes![extent, outer, inner],
            &[&blocks, &pieces, &places, lengths],
            |at, operands| {
                let place = Size::data(&operands[2].at(&at[..1]));
                let length = Size::data(&operands[3].at([Size::data(&operands[1].at(&at[..1]))]));
                let line = &place * outer + &at[1];
                operands[0].at(sizes![
                    line.floor_divide(&length),
                    &at[0] - place + line.remainder(&length),
                    &at[2]
                ])
            },
        )?;
        let known =
            shape.iter().enumerate().map(|(other, size)| (other != axis).then(|| size.clone()));
        Ok(Self { data: call.flat(&slabs)?, table, shape: ItemShape::Ranked(known.collect()) })
    }

    pub fn length(&self) -> Size {
        self.table.shape()[0].clone()
    }

    fn common_shape(&self) -> Result<&[Option<Size>]> {
        match &self.shape {
            ItemShape::Ranked(shape) => Ok(shape),
            ItemShape::Unknown => invalid!("the sequence is empty"),
        }
    }

    /// Where the item at a position starts in the data.
    fn start(&self, call: &Call, position: &Size) -> Result<Size> {
        if *position == self.length() {
            return Ok(self.data.count());
        } else if let Some(shape) = self
            .common_shape()
            .ok()
            .and_then(|shape| shape.iter().cloned().collect::<Option<Vec<_>>>())
        {
            return Ok(position * Size::product(&shape));
        }
        let earlier = call.narrow(&self.table, 0, 0.into(), position.clone())?;
        let total =
            call.reduce(Reduction::Sum, &call.reduce(Reduction::Product, &earlier, &[1])?, &[0])?;
        Ok(call.counts(&total)?.remove(0))
    }

    /// The caller keeps the position in range.
    pub fn at(&self, call: &Call, position: &Size) -> Result<Value> {
        // In a loop, this branch may be one that is taken only once the sequence has grown.
        let has_items = !matches!(self.shape, ItemShape::Unknown);
        call.require(usize::from(has_items).into(), "the sequence is empty", &[])?;
        let entries = call.pick(&self.table, 0, position)?;
        let dimension = |(axis, known): (usize, &Option<Size>)| match known {
            Some(size) => Ok(size.clone()),
            None => Ok(call.counts(&entries)?.remove(axis)),
        };
        let shape =
            self.common_shape()?.iter().enumerate().map(dimension).collect::<Result<Vec<_>>>()?;
        call.reshape(
            &call.narrow(&self.data, 0, self.start(call, position)?, Size::product(&shape))?,
            &shape,
        )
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
        Ok(Self {
            data: splice(
                &self.data,
                self.start(call, position)?,
                self.start(call, &end)?,
                &inserted.data,
            )?,
            table: splice(&self.table, position.clone(), end, &inserted.table)?,
            shape: self.shape.joined(&inserted.shape)?,
        })
    }

    /// Joins the items along one of their axes, or along a new one.
    pub fn concatenated(&self, call: &Call, axis: i64, is_new: bool) -> Result<Value> {
        let (common, length) = (self.common_shape()?, self.length());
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
                let (least, most) =
                    (overall(Reduction::Minimum, other)?, overall(Reduction::Maximum, other)?);
                call.require_equal(&least, &most, "the dimensions of concatenated tensors")?;
                Ok(most)
            }
        });
        let shape = shape.collect::<Result<Vec<_>>>()?;
        if !varies {
            let stack = call.reshape(&self.data, &[&sizes![&length], &shape[..]].concat())?;
            let stack = call.move_axis(&stack, 0, axis)?;
            return if is_new {
                Ok(stack)
            } else {
                call.reshape(&stack, &replaced(&shape, axis, &shape[axis] * length))
            };
        } else if shape[..axis].iter().all(|size| size.is(1)) {
            return call.reshape(&self.data, &shape);
        }
        let (lengths, outer, inner) =
            (column(axis)?, &Size::product(&shape[..axis]), &Size::product(&shape[axis + 1..]));
        let (pieces, places) = locate(call, &lengths, &shape[axis])?;
        let lines = call.reshape(&self.data, &sizes![&shape[axis] * outer, inner])?;
        let joined = call.map(
            lines.element(),
            &sizes![outer, &shape[axis], inner],
            &[&lines, &pieces, &places, &lengths],
            |at, operands| {
                let place = Size::data(&operands[2].at(sizes![&at[1]]));
                let length =
                    Size::data(&operands[3].at([Size::data(&operands[1].at(sizes![&at[1]]))]));
                operands[0].at(sizes![(&at[1] - &place) * outer + &at[0] * length + place, &at[2]])
            },
        )?;
        call.reshape(&joined, &shape)
    }
}
