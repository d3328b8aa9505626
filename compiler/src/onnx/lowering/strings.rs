//! How strings are held: as positions in a table of their bytes.
//!
//! An operator that only moves elements about then works on the positions, as on any integers.

use super::item::Item;
use super::sequence::{PackedSequence, Sequence};
use crate::graph::{Builder, ElementType, Result, Scalar, Size, Value};
use crate::onnx::literal::Literal;

#[derive(Clone)]
pub struct Strings {
    /// `U8[count, width]`. A string ends at the first zero of its row, or with the row.
    pub table: Value,
    /// For each element, its row of the table.
    pub positions: Value,
}

impl Strings {
    /// A vector.
    pub fn constant(builder: &Builder, strings: &[impl AsRef<str>]) -> Result<Self> {
        Self::of(builder, Literal::strings(strings))
    }

    /// The literal must hold strings.
    pub fn of(builder: &Builder, literal: Literal) -> Result<Self> {
        Self::from_padded(builder, &builder.constant(literal.into_tensor()?))
    }

    /// The strings that lie along the last axis of `bytes`.
    pub fn from_padded(builder: &Builder, bytes: &Value) -> Result<Self> {
        let (width, shape) = bytes.shape().split_last().expect("strings have an axis of bytes");
        let table = builder.reshape(bytes, &[Size::product(shape), width.clone()])?;
        let positions = builder
            .map(ElementType::I64, shape, &[], |at, _| Scalar::size(Size::flatten(at, shape)))?;
        Ok(Self { table, positions })
    }

    /// The inverse of [`Self::from_padded`].
    pub fn padded(&self, builder: &Builder) -> Result<Value> {
        let shape = [self.shape(), std::slice::from_ref(self.width())].concat();
        builder.map(ElementType::U8, &shape, &[&self.table, &self.positions], |at, operands| {
            let (element, byte) = at.split_at(at.len() - 1);
            operands[0].at([Size::data(&operands[1].at(element)), byte[0].clone()])
        })
    }

    pub fn shape(&self) -> &[Size] {
        self.positions.shape()
    }

    /// No string has more bytes.
    pub fn width(&self) -> &Size {
        &self.table.shape()[1]
    }
}

impl Item {
    /// For strings or a sequence of them, the table and an item of the positions in it.
    pub fn as_positions(&self) -> Option<(Value, Item)> {
        match self.clone() {
            Self::Strings(Strings { table, positions }) => Some((table, Self::Tensor(positions))),
            Self::StringSequence { table, positions } => Some((table, Self::Sequence(positions))),
            _ => None,
        }
    }

    /// The inverse of [`Self::as_positions`].
    pub fn looked_up_in(self, table: &Value) -> Self {
        let table = table.clone();
        match self {
            Self::Tensor(positions) => Self::Strings(Strings { table, positions }),
            Self::Sequence(positions) => Self::StringSequence { table, positions },
            other => other,
        }
    }
}

/// Puts the tables of several items into one. Gives that, and the items with positions in it.
pub fn with_one_table(builder: &Builder, items: Vec<(Value, Item)>) -> Result<(Value, Vec<Item>)> {
    let width = items.iter().fold(Size::from(0), |all, (table, _)| all.maximum(&table.shape()[1]));
    let mut tables: Vec<Value> = Vec::new();
    let mut moved = Vec::new();
    for (table, item) in items {
        let earlier = tables.iter().take_while(|known| **known != table);
        let start = earlier.fold(Size::from(0), |start, known| start + &known.shape()[0]);
        if !tables.contains(&table) {
            tables.push(table);
        }
        moved.push(if start.is(0) { item } else { shifted(builder, item, start)? });
    }
    let zero = builder.integer(ElementType::U8, 0);
    let widened = tables.iter().map(|table| {
        let shape = [table.shape()[0].clone(), width.clone()];
        builder.padded(table, &Size::list(&[0, 0]), &shape, &zero)
    });
    Ok((builder.concat(&widened.collect::<Result<Vec<_>>>()?, 0)?, moved))
}

fn shifted(builder: &Builder, item: Item, start: Size) -> Result<Item> {
    let start = builder.sizes_tensor(&[], vec![start]);
    let shift = |positions: &Value| builder.add(positions, &start);
    Ok(match item {
        Item::Sequence(Sequence::List(element, values)) => Item::Sequence(Sequence::List(
            element,
            values.iter().map(shift).collect::<Result<_>>()?,
        )),
        Item::Sequence(Sequence::Packed(packed)) => {
            Item::Sequence(Sequence::Packed(PackedSequence {
                data: shift(&packed.data)?,
                ..packed
            }))
        }
        other => Item::Tensor(shift(&other.tensor()?)?),
    })
}
