//! The attributes of a node, by name and type.

use super::Call;
use crate::graph::{ElementType, GraphError, Result, Tensor};
use crate::onnx::proto::{AttributeProto, GraphProto};
use crate::onnx::{malformed, tensors};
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

impl<'a> Call<'a> {
    pub fn attribute<T: Attribute<'a>>(&self, name: &'static str) -> Result<Option<T>> {
        self.attributes_read.borrow_mut().push(name);
        let Some(attribute) = self.attributes.0.get(name) else { return Ok(None) };
        let (kind, expected) = T::KIND;
        match T::read(attribute)? {
            Some(value) if attribute.kind == kind || attribute.kind == 0 => Ok(Some(value)),
            _ => malformed!("the attribute {name} must be {expected}"),
        }
    }

    pub fn attribute_or<T: Attribute<'a>>(&self, name: &'static str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    pub fn required<T: Attribute<'a>>(&self, name: &'static str) -> Result<T> {
        let missing = || GraphError::Malformed(format!("the attribute {name} is missing"));
        self.attribute(name)?.ok_or_else(missing)
    }

    /// An integer attribute that is false unless it is given.
    pub fn flag(&self, name: &'static str) -> Result<bool> {
        self.attribute_or(name, false)
    }

    /// An integer attribute that counts something, and so must be positive.
    pub fn count(&self, name: &'static str, default: Option<i64>) -> Result<usize> {
        let count =
            default.map_or_else(|| self.required(name), |one| self.attribute_or(name, one))?;
        match i32::try_from(count) {
            Ok(count @ 1..) => Ok(count as usize),
            _ => malformed!("the attribute {name} must be from 1 to {}, but is {count}", i32::MAX),
        }
    }

    /// What a string attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&'a str, T)]) -> Result<T> {
        let text = self.attribute_or(name, choices[0].0)?;
        match choices.iter().find(|(known, _)| *known == text) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let known: Vec<&str> = choices.iter().map(|(known, _)| *known).collect();
                malformed!("the attribute {name} is {text:?}, but must be one of {known:?}")
            }
        }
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
    &'a GraphProto: 5, "a graph", |attribute| attribute.graph.as_deref();
    Vec<f64>: 6, "a list of floats", |attribute| {
        Some(attribute.floats.iter().map(|&float| float.into()).collect())
    };
    Vec<i64>: 7, "a list of integers", |attribute| Some(attribute.integers.clone());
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
    match std::str::from_utf8(bytes) {
        Ok(text) => Ok(text),
        Err(_) => malformed!("a string attribute is not UTF-8"),
    }
}
