//! What a name in an ONNX graph can stand for.

use super::sequence::Sequence;
use super::strings::Strings;
use crate::graph::{Builder, ElementType, Result, Size, Value};
use crate::onnx::errors::{malformed, unsupported};
use crate::onnx::literal::Literal;
use migx_format::Labels;

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Strings(Strings),
    Sequence(Sequence),
    /// As [`Strings`], with a sequence of tensors of positions.
    StringSequence {
        table: Value,
        positions: Sequence,
    },
    /// Both are vectors, of numbers or of strings.
    Map {
        keys: Box<Item>,
        values: Box<Item>,
    },
    /// A sequence of maps with the same keys: one for each row of a matrix.
    Maps {
        labels: Labels,
        rows: Value,
    },
    /// An optional of which only a run can tell whether it has a value. If that Boolean scalar is
    /// false, the value is a placeholder.
    Optional {
        is_present: Value,
        value: Box<Item>,
    },
    /// An optional that is known to be empty, or an input that is left out. One that is known to
    /// have a value is just that value.
    Absent,
    /// Comes from something that was refused. Nodes that read it are passed over.
    Refused,
}

impl Item {
    pub fn constant(builder: &Builder, literal: Literal) -> Result<Self> {
        match literal {
            Literal::Numbers(tensor) => Ok(Self::Tensor(builder.constant(tensor))),
            strings => Strings::of(builder, strings).map(Self::Strings),
        }
    }

    pub fn tensor(self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(value),
            Self::Strings(_) => unsupported!("it takes numbers here, and is given strings"),
            other => malformed!("expected a tensor, but found {}", other.kind()),
        }
    }

    /// The value of an optional, which runs are required to have. Other items are themselves.
    pub fn present(self, builder: &Builder) -> Result<Self> {
        let Self::Optional { is_present, value } = self else { return Ok(self) };
        builder.require(builder.sizes(&is_present)?.remove(0), "the optional is empty", &[])?;
        Ok(*value)
    }

    /// An empty optional that a branch can give where another gives this item. Its placeholder
    /// keeps the fixed dimensions, so that those stay known after the branches.
    pub fn empty_like(&self, builder: &Builder) -> Result<Self> {
        let value = self.placeholder(builder)?.into();
        Ok(Self::Optional { is_present: builder.integer(ElementType::Bool, 0), value })
    }

    fn placeholder(&self, builder: &Builder) -> Result<Self> {
        if let Some((_, positions)) = self.as_positions() {
            let table = Strings::constant(builder, &[""])?.table;
            return Ok(positions.placeholder(builder)?.looked_up_in(&table));
        }
        Ok(match self {
            Self::Tensor(value) => {
                let fixed = |size: &Size| Size::from(size.as_constant().unwrap_or(0));
                let shape: Vec<Size> = value.shape().iter().map(fixed).collect();
                Self::Tensor(super::zeros(builder, value.element(), &shape)?)
            }
            Self::Sequence(items) => Self::Sequence(Sequence::List(items.element(), Vec::new())),
            Self::Optional { value, .. } => value.placeholder(builder)?,
            other => unsupported!("an optional of {}", other.kind()),
        })
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tensor(_) => "a tensor",
            Self::Strings(_) => "strings",
            Self::Sequence(_) => "a sequence",
            Self::StringSequence { .. } => "a sequence of strings",
            Self::Map { .. } => "a map",
            Self::Maps { .. } => "a sequence of maps",
            Self::Optional { .. } => "an optional",
            Self::Absent | Self::Refused => "nothing",
        }
    }
}
