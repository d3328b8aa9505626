//! A bundle's inputs and outputs, as an application lists them.

use crate::{Error, Result};
use migx_format::{ElementType, Expression, Labels, Part, Role, Roles, Signature, SymbolId};
use std::fmt;

/// Axes and formulas repeat names, so without bounds a small bundle could spell out terabytes.
const MOST_NAME_BYTES: usize = 64 << 10;
const MOST_TEXT_BYTES: usize = 64 << 20;

/// An input or an output. Displays as `name: float32[batch, 3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    pub name: String,
    pub element: ElementType,
    pub shape: Vec<Dimension>,
    /// A sequence, a map or an optional is several tensors in a row, which this tells apart.
    pub part: Part,
    /// Whether the last axis holds the bytes of a string: UTF-8, with zeros after it.
    pub is_text: bool,
    /// For a matrix that stands for a sequence of maps, such as a classifier's probabilities, the
    /// key of each column.
    pub labels: Option<Labels>,
}

/// One axis of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    Fixed(usize),
    /// Comes with the inputs. Both ends of the range are included.
    #[non_exhaustive]
    Dynamic {
        name: String,
        minimum: usize,
        maximum: usize,
    },
    /// Follows from the dynamic dimensions, by a formula such as `past + sequence`.
    Derived(String),
    /// Depends on the data, so only a run tells.
    Unknown,
}

impl fmt::Display for Dimension {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(formatter, "{size}"),
            Self::Dynamic { name: text, .. } | Self::Derived(text) => formatter.write_str(text),
            Self::Unknown => formatter.write_str("?"),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape: Vec<_> = self.shape.iter().map(Dimension::to_string).collect();
        write!(formatter, "{}: {}[{}]", self.name, self.element, shape.join(", "))
    }
}

/// The inputs and the outputs.
pub(crate) fn describe(
    signature: &Signature,
    roles: &Roles,
) -> Result<(Vec<TensorInfo>, Vec<TensorInfo>)> {
    let too_long = || Error::malformed("the names of its dimensions are too long");
    if signature.symbols.iter().any(|symbol| symbol.name.len() > MOST_NAME_BYTES) {
        return Err(too_long());
    }
    let dynamic = |symbol: SymbolId| {
        let symbol = &signature.symbols[symbol as usize];
        let minimum = crate::saturate(symbol.minimum);
        let maximum = crate::saturate(symbol.maximum);
        Dimension::Dynamic { name: symbol.name.clone(), minimum, maximum }
    };
    let of_input = |dimension: &migx_format::Dimension| match *dimension {
        migx_format::Dimension::Fixed(size) => Dimension::Fixed(size as usize),
        migx_format::Dimension::Symbol(symbol) => dynamic(symbol),
    };
    let table = &signature.expressions;
    let of_output = |size: &Option<u32>| match size.map(|id| (id, table[id as usize])) {
        None => Dimension::Unknown,
        Some((_, Expression::Constant(size))) => Dimension::Fixed(size as usize),
        Some((_, Expression::Symbol(symbol))) => dynamic(symbol),
        Some((id, _)) => Dimension::Derived(migx_format::describe(table, &signature.symbols, id)),
    };
    let mut room = MOST_TEXT_BYTES;
    let mut info =
        |name: &str, element, role: &Role, dimensions: &mut dyn Iterator<Item = Dimension>| {
            let mut shape = Vec::new();
            for dimension in dimensions {
                room = room.checked_sub(dimension.to_string().len()).ok_or_else(too_long)?;
                shape.push(dimension);
            }
            let Role { part, is_text, .. } = *role;
            let labels = role.labels.clone();
            Ok::<_, Error>(TensorInfo { name: name.into(), element, shape, part, is_text, labels })
        };
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    for input in &signature.inputs {
        let role = roles.input(inputs.len());
        inputs.push(info(&input.name, input.element, role, &mut input.shape.iter().map(of_input))?);
    }
    for output in &signature.outputs {
        let role = roles.output(outputs.len());
        outputs.push(info(
            &output.name,
            output.element,
            role,
            &mut output.shape.iter().map(of_output),
        )?);
    }
    Ok((inputs, outputs))
}
