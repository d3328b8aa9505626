//! The attributes of a node, by name and type.

use crate::graph::{ElementType, Result, Size, Tensor};
use crate::onnx::errors::malformed;
use crate::onnx::literal::Literal;
use crate::onnx::proto::{AttributeProto, GraphProto};
use crate::onnx::tensors;
use bytes::Bytes;
use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Attributes<'a>(pub BTreeMap<&'a str, &'a AttributeProto>);

impl<'a> Attributes<'a> {
    /// Follows references to the `arguments` of the function that the node is in. A reference to
    /// one that was not given is left out.
    pub fn resolve(written: &'a [AttributeProto], arguments: &Attributes<'a>) -> Self {
        let resolved = written.iter().filter_map(|attribute| match attribute.reference.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => Some((attribute.name.as_str(), *arguments.0.get(reference)?)),
        });
        Self(resolved.collect())
    }

    pub fn with_defaults(mut self, defaults: &'a [AttributeProto]) -> Self {
        for default in defaults {
            self.0.entry(&default.name).or_insert(default);
        }
        self
    }
}

/// A type that an attribute can be read as.
pub trait Attribute<'a>: Sized {
    /// The number of the type in `AttributeProto`, and its name.
    const KIND: (i32, &'static str);

    /// `None` if the attribute has no such value.
    fn read(attribute: &'a AttributeProto) -> Result<Option<Self>>;
}

macro_rules! attribute_types {
    ($($type:ty: $kind:literal, $name:literal, |$attribute:ident| $value:expr;)*) => {$(
        impl<'a> Attribute<'a> for $type {
            const KIND: (i32, &'static str) = ($kind, $name);

            fn read($attribute: &'a AttributeProto) -> Result<Option<Self>> {
                Ok($value)
            }
        }
    )*};
}

// Writers that follow proto3 leave out a zero or an empty string.
attribute_types! {
    f64: 1, "a float", |attribute| Some(attribute.float.unwrap_or(0.0).into());
    i64: 2, "an integer", |attribute| Some(attribute.integer.unwrap_or(0));
    bool: 2, "an integer", |attribute| Some(attribute.integer.unwrap_or(0) != 0);
    ElementType: 2, "an integer", |attribute| {
        Some(tensors::element_type(attribute.integer.unwrap_or(0))?)
    };
    &'a str: 3, "a string", |attribute| Some(attribute.text.as_ref().map_or(Ok(""), text)?);
    Tensor: 4, "a tensor", |attribute| attribute.tensor.as_deref().map(tensors::decode).transpose()?;
    Literal: 4, "a tensor", |attribute| {
        attribute.tensor.as_deref().map(tensors::decode_literal).transpose()?
    };
    &'a GraphProto: 5, "a graph", |attribute| attribute.graph.as_deref();
    Vec<f64>: 6, "a list of floats", |attribute| {
        Some(attribute.floats.iter().map(|&float| float.into()).collect())
    };
    Vec<i64>: 7, "a list of integers", |attribute| Some(attribute.integers.clone());
    Vec<Size>: 7, "a list of integers", |attribute| {
        Some(attribute.integers.iter().map(|&integer| integer.into()).collect())
    };
    Vec<&'a str>: 8, "a list of strings", |attribute| {
        Some(attribute.texts.iter().map(text).collect::<Result<_>>()?)
    };
    Sparse: 11, "a sparse tensor", |attribute| {
        attribute.sparse_tensor.as_deref().map(tensors::decode_sparse).transpose()?.map(Sparse)
    };
}

/// A sparse tensor, made dense.
pub struct Sparse(pub Tensor);

fn text(bytes: &Bytes) -> Result<&str> {
    std::str::from_utf8(bytes).or_else(|_| malformed!("a string attribute is not UTF-8"))
}
