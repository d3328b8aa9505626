//! A model's inputs, as it declares them.

use super::proto::ValueInfo;
use super::tensors;
use crate::graph::ElementType;

/// An input of the model, as declared.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: String,
    /// `None` for strings, sequences and the like.
    pub element: Option<ElementType>,
    /// `None` if not even the rank is declared.
    pub shape: Option<Vec<Dimension>>,
    /// For each dimension that got a name of its own as a stand-in's: that, and the declared name.
    pub renamed: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Dimension {
    Fixed(u64),
    /// Equal names are equal sizes. Axis 0 of `x` is called `x[0]` if the model gives no name.
    Named(String),
}

impl Input {
    pub(super) fn declared_as(declaration: &ValueInfo) -> Self {
        const PLACEHOLDERS: [&str; 5] = ["", "?", "*", "-1", "None"];
        let name = declaration.name.clone();
        let tensor = declaration.tensor();
        let shape = tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| {
            let dimensions = shape.dimensions.iter().enumerate();
            let dimensions = dimensions.map(|(axis, dimension)| match dimension.size {
                Some(size @ 0..) => Dimension::Fixed(size as u64),
                _ if PLACEHOLDERS.contains(&dimension.name.as_str()) => {
                    Dimension::Named(format!("{name}[{axis}]"))
                }
                _ => Dimension::Named(dimension.name.clone()),
            });
            dimensions.collect()
        });
        let element = tensor.and_then(|tensor| tensors::element_type(tensor.element.into()).ok());
        Self { name, element, shape, renamed: Vec::new() }
    }
}
