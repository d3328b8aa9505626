//! A model's inputs, as it declares them.

use super::errors::unsupported;
use super::proto::{TensorTypeProto, TypeProto, ValueInfo};
use super::tensors;
use crate::graph::{ElementType, Result};

/// An input of the model, as declared.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: String,
    /// `None` for strings, sequences and the like.
    pub element: Option<ElementType>,
    /// For a sequence, that of its items. `None` if not even the rank is declared.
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
        let elements = DeclaredType::of(declaration).ok().map(|declared| declared.elements);
        let shape = elements.and_then(|tensor| tensor.shape.as_ref()).map(|shape| {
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
        let tensor = declaration.tensor();
        let element = tensor.and_then(|tensor| tensors::element_type(tensor.element.into()).ok());
        Self { name, element, shape, renamed: Vec::new() }
    }
}

/// The type of an input or an output, among those that a bundle can take.
pub(super) struct DeclaredType<'a> {
    pub container: Container,
    pub is_optional: bool,
    /// The type of the tensor, of the sequence's items, or of the map's values.
    pub elements: &'a TensorTypeProto,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    Tensor,
    Sequence,
    Map { has_text_keys: bool },
}

impl<'a> DeclaredType<'a> {
    pub fn of(declaration: &'a ValueInfo) -> Result<Self> {
        let Some(outer) = &declaration.declared else { unsupported!("it has no type") };
        let whole = outer.optional.as_ref().map_or(Some(outer), |it| it.item.as_deref());
        let (container, inner) = match whole {
            Some(TypeProto { sequence: Some(sequence), .. }) => {
                (Container::Sequence, sequence.item.as_deref())
            }
            Some(TypeProto { map: Some(map), .. }) => {
                let has_text_keys = map.key == tensors::STRING_CODE;
                (Container::Map { has_text_keys }, map.value.as_deref())
            }
            other => (Container::Tensor, other),
        };
        let Some(elements) = inner.and_then(|inner| inner.tensor.as_ref()) else {
            unsupported!("it is no dense tensor, sequence of tensors, map, or optional of these");
        };
        Ok(Self { container, is_optional: outer.optional.is_some(), elements })
    }

    /// `None` for strings.
    pub fn element(&self) -> Result<Option<ElementType>> {
        match self.elements.element {
            tensors::STRING_CODE => Ok(None),
            code => tensors::element_type(code.into()).map(Some),
        }
    }
}
