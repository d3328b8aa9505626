//! How a sequence is held: as a list of values, or packed into one buffer and a table of shapes.

use crate::graph::{Builder, Element, ElementType, Result, Size, Tensor, Value};
use crate::onnx::errors::unsupported;

#[derive(Clone)]
pub enum Sequence {
    /// While its length and the positions used are known, a sequence costs nothing.
    List(ElementType, Vec<Value>),
    Packed(PackedSequence),
}

impl Sequence {
    pub fn element(&self) -> ElementType {
        match self {
            Self::List(element, _) => *element,
            Self::Packed(packed) => packed.data.element(),
        }
    }

    pub fn packed(&self, builder: &Builder) -> Result<PackedSequence> {
        match self {
            Self::List(element, values) => PackedSequence::of(builder, *element, values),
            Self::Packed(packed) => Ok(packed.clone()),
        }
    }
}

/// Every table is this wide, so that an empty sequence need not know its items' rank.
pub const TABLE_WIDTH: usize = migx_format::MOST_ITEM_AXES;

#[derive(Clone)]
pub struct PackedSequence {
    /// The elements of all items, one item after another.
    pub data: Value,
    /// `[length, TABLE_WIDTH]`: the dimensions of each item, and then -1s.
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
    /// As `Ranked`, but only the model says so, and models are often wrong about it. An item is
    /// checked when it is used.
    Declared(Vec<Option<Size>>),
    /// Not even the rank.
    Mixed,
}

impl PackedSequence {
    pub fn of(builder: &Builder, element: ElementType, values: &[Value]) -> Result<Self> {
        let mut data = vec![zeros(builder, element, &[0.into()])?];
        let mut rows = vec![zeros(builder, ElementType::I64, &[0.into(), TABLE_WIDTH.into()])?];
        for value in values {
            data.push(builder.reshape(value, &[value.count()])?);
            rows.push(table_row(builder, value.shape())?);
        }
        Ok(Self {
            data: builder.concat(&data, 0)?,
            table: builder.concat(&rows, 0)?,
            shape: ItemShape::of(values).unwrap_or(ItemShape::Mixed),
        })
    }
}

impl ItemShape {
    pub fn of(values: &[Value]) -> Result<Self> {
        let own = |value: &Value| Self::Ranked(value.shape().iter().cloned().map(Some).collect());
        values.iter().try_fold(Self::Unknown, |all, value| all.joined(&own(value)))
    }

    pub fn joined(&self, other: &Self) -> Result<Self> {
        let common = |ours: &[Option<Size>], theirs: &[Option<Size>]| {
            let sizes = ours.iter().zip(theirs).map(|(a, b)| a.clone().filter(|_| a == b));
            (ours.len() == theirs.len()).then(|| sizes.collect())
        };
        Ok(match (self, other) {
            (Self::Unknown, only) | (only, Self::Unknown) => only.clone(),
            (Self::Ranked(ours), Self::Ranked(theirs)) => match common(ours, theirs) {
                Some(shape) => Self::Ranked(shape),
                None => unsupported!("a sequence of dynamic length whose tensors differ in rank"),
            },
            (
                Self::Ranked(ours) | Self::Declared(ours),
                Self::Ranked(theirs) | Self::Declared(theirs),
            ) => common(ours, theirs).map_or(Self::Mixed, Self::Declared),
            _ => Self::Mixed,
        })
    }

    /// Keeps the dimensions that `is_kept`.
    pub fn filtered(&self, is_kept: impl Fn(&Size) -> bool) -> Self {
        let kept =
            |shape: &[Option<Size>]| shape.iter().map(|it| it.clone().filter(&is_kept)).collect();
        match self {
            Self::Ranked(shape) => Self::Ranked(kept(shape)),
            Self::Declared(shape) => Self::Declared(kept(shape)),
            other => other.clone(),
        }
    }
}

pub fn zeros(builder: &Builder, element: ElementType, shape: &[Size]) -> Result<Value> {
    let zero = Tensor::new(element, Vec::new(), vec![0; element.width()]);
    builder.broadcast(&builder.constant(zero), shape)
}

/// One row of a table.
pub fn table_row(builder: &Builder, shape: &[Size]) -> Result<Value> {
    if shape.len() > TABLE_WIDTH {
        unsupported!(
            "a sequence of dynamic length whose tensors have more than {TABLE_WIDTH} axes"
        );
    }
    let mut entries = shape.to_vec();
    entries.resize(TABLE_WIDTH, Size::from(-1));
    Ok(builder.sizes_tensor(&[1, TABLE_WIDTH], entries))
}
