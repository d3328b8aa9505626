//! One node, as its operator sees it.

use super::attributes::Attributes;
use super::{Item, Scope};
use crate::graph::{Builder, Element, ElementType, GraphError, Result, Value};
use crate::onnx::operators::Quantized;
use crate::onnx::proto::{GraphProto, NodeProto, plain_domain};
use crate::onnx::{invalid, unsupported};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

/// The inputs and attributes of a node, and through `Deref` the builder to lower it with.
///
/// What the operator never looks at might change the node's meaning, so the node is then refused.
pub struct Call<'a> {
    /// The version of the operator's domain.
    pub opset: i64,
    pub(super) scope: &'a Scope<'a>,
    node: &'a NodeProto,
    inputs: Vec<(Item, Cell<bool>)>,
    pub(super) attributes: Attributes<'a>,
    pub(super) attributes_read: RefCell<Vec<&'static str>>,
}

impl std::ops::Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.scope.importer.builder
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(
        scope: &'a Scope<'a>,
        node: &'a NodeProto,
        opset: i64,
        inputs: Vec<Item>,
        attributes: Attributes<'a>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|item| (item, Cell::new(false))).collect();
        Self { opset, scope, node, inputs, attributes, attributes_read: RefCell::default() }
    }

    pub(super) fn check_all_was_read(&self) -> Result<()> {
        let is_unread =
            |(item, read): &(Item, Cell<bool>)| !read.get() && !matches!(item, Item::Absent);
        if let Some(position) = self.inputs.iter().position(is_unread) {
            unsupported!("input {position}, {:?}", self.node.input[position]);
        }
        // A standard operator gains attributes only with a new opset, which is checked.
        let read = self.attributes_read.borrow();
        match self.attributes.0.keys().find(|name| !read.contains(name)) {
            Some(name) if plain_domain(&self.node.domain) == "com.microsoft" => {
                unsupported!("the attribute {name:?}")
            }
            _ => Ok(()),
        }
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.node.output.len()
    }

    /// Whether the node has this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn item(&self, position: usize) -> Item {
        self.inputs.get(position).map_or(Item::Absent, |(item, read)| {
            read.set(true);
            item.clone()
        })
    }

    pub fn optional(&self, position: usize) -> Result<Option<Value>> {
        match self.item(position) {
            Item::Absent => Ok(None),
            item => item.tensor().map(Some),
        }
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        let missing = || GraphError::Invalid(format!("input {position} is missing"));
        self.optional(position)?.ok_or_else(missing)
    }

    /// All inputs, of which there must be at least one.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    fn input_of(
        &self,
        position: usize,
        kind: &str,
        fits: fn(ElementType) -> bool,
    ) -> Result<Value> {
        let value = self.input(position)?;
        if !fits(value.element()) {
            invalid!("input {position} must hold {kind}, but is {}", value.element());
        }
        Ok(value)
    }

    pub fn floats(&self, position: usize) -> Result<Value> {
        self.input_of(position, "floats of 16 bits or more", Element::is_float)
    }

    pub fn integers(&self, position: usize) -> Result<Value> {
        self.input_of(position, "integers", Element::is_integer)
    }

    pub fn numbers(&self, position: usize) -> Result<Value> {
        self.input_of(position, "numbers", |element| element.is_float() || element.is_integer())
    }

    pub fn booleans(&self, position: usize) -> Result<Value> {
        self.input_of(position, "Booleans", |element| element == ElementType::Bool)
    }

    /// Reads an input with `read` if it is given.
    pub fn given<T>(
        &self,
        position: usize,
        read: fn(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.optional(position)?.map(|_| read(self, position)).transpose()
    }

    /// A value of one element, with rank 0.
    pub fn single(&self, value: &Value) -> Result<Value> {
        if value.count().as_constant().is_some_and(|count| count != 1) {
            invalid!(
                "expected one element, but found the shape {}",
                self.describe_shape(value.shape())
            );
        }
        self.reshape(value, &[])
    }

    /// Imports a graph that is an attribute of this node into the builder's current block.
    pub fn subgraph(&self, graph: &GraphProto, inputs: Vec<Item>) -> Result<Vec<Item>> {
        let (declared, given) = (graph.input.len(), inputs.len());
        if declared < given {
            invalid!("its graph takes {declared} inputs, but is given {given}");
        }
        let inputs = graph.input.iter().map(|input| input.name.as_str()).zip(inputs).collect();
        let origin = self.origin();
        let results = self.scope.inner().graph(graph, inputs, &graph.output_names())?;
        self.set_origin(origin);
        if results.iter().any(|item| matches!(item, Item::Refused)) {
            unsupported!("a node of its graph");
        }
        Ok(results)
    }

    /// Runs `trial` to learn from it. Its nodes are not kept.
    pub fn trial<T>(&self, trial: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut outcome = None;
        self.block(|| {
            outcome = Some(trial()?);
            Ok::<_, GraphError>(Vec::new())
        })?;
        Ok(outcome.expect("the trial ran"))
    }

    /// Runs `lower` in the open block. If that block turns out to fail on every run, this gives the
    /// reason instead, and forgets what was refused in it: those nodes saw shapes that do not fit.
    pub fn unless_doomed<T>(
        &self,
        lower: impl FnOnce() -> Result<T>,
    ) -> std::result::Result<Result<T>, String> {
        let (refusals, origin) = (&self.scope.importer.refusals, self.origin());
        let earlier = refusals.borrow().len();
        let outcome = lower();
        let Some(reason) = self.certain_failure() else { return Ok(outcome) };
        refusals.borrow_mut().truncate(earlier);
        self.set_origin(origin);
        Err(reason)
    }

    /// What DequantizeLinear has made values from, so that products can use the integers.
    pub fn dequantized(&self) -> &RefCell<HashMap<Value, Quantized>> {
        &self.scope.importer.dequantized
    }
}
