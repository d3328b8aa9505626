//! One node, as its operator sees it.

use super::attributes::Attributes;
use super::{Item, Question, Scope};
use crate::graph::{Builder, Element, ElementType, GraphError, Result, Size, Value};
use crate::onnx::operators::{LoopFindings, Quantized};
use crate::onnx::proto::{GraphProto, NodeProto, plain_domain};
use crate::onnx::{invalid, malformed, unsupported};
use std::cell::{Cell, RefCell, RefMut};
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

    /// The rank that the model declares for the first output, if that leaves its graph.
    pub fn declared_rank(&self) -> Option<usize> {
        self.scope.declared_rank(self.node.output.first()?)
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
        let missing = || GraphError::Malformed(format!("input {position} is missing"));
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
            malformed!("input {position} must hold {kind}, but is {}", value.element());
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
        self.import(self.scope.inner(), graph, inputs)
    }

    /// As [`Self::subgraph`], for a graph that stands in for the node. Ranks that are open at its
    /// end stay open.
    pub fn inlined(&self, graph: &GraphProto) -> Result<Vec<Item>> {
        self.import(self.scope.inlined(), graph, Vec::new())
    }

    fn import<'b>(
        &self,
        scope: Scope<'b>,
        graph: &'b GraphProto,
        inputs: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let (declared, given) = (graph.input.len(), inputs.len());
        if declared < given {
            malformed!("its graph takes {declared} inputs, but is given {given}");
        }
        let inputs = graph.input.iter().map(|input| input.name.as_str()).zip(inputs).collect();
        let origin = self.origin();
        let results = scope.graph(graph, inputs, &graph.output_names())?;
        self.set_origin(origin);
        if results.iter().any(|item| matches!(item, Item::Refused)) {
            unsupported!("a node of its graph");
        }
        Ok(results)
    }

    /// Whether `condition` holds, if the build can tell.
    pub fn known_truth(&self, condition: &Size) -> Option<bool> {
        let required = [true, false].into_iter().zip([condition.clone(), condition.not()]);
        let mut required = required.filter(|(_, condition)| self.holds(condition));
        let bounded = || self.scope.importer.bounds.truth(condition);
        required.next().map(|(answer, _)| answer).or_else(bounded)
    }

    /// The answer to a question that may decide a rank. If only a run can tell, this fails, and
    /// the node is imported again for each answer.
    pub fn decide(&self, question: Question) -> Result<bool> {
        self.known_truth(&question.condition).ok_or_else(|| self.scope.importer.ask(question))
    }

    /// What earlier imports of this node have found out about a loop that starts with `initial`.
    /// Without it, each level of nested loops would double the work.
    pub fn loop_findings(&self, initial: &[Value]) -> RefMut<'_, LoopFindings> {
        let ranks = initial.iter().map(Value::rank).collect();
        let key = (std::ptr::from_ref(self.node), self.scope.prefix.clone(), ranks);
        RefMut::map(self.scope.importer.loops.borrow_mut(), |all| all.entry(key).or_default())
    }

    /// What DequantizeLinear has made values from, so that products can use the integers.
    pub fn dequantized(&self) -> &RefCell<HashMap<Value, Quantized>> {
        &self.scope.importer.dequantized
    }
}
