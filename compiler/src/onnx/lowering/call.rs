//! One node, as its operator sees it.

use super::attributes::{Attribute, Attributes};
use super::context::{Context, LoopFindings, Question};
use super::item::Item;
use super::place::Place;
use crate::graph::{Builder, Element, ElementType, GraphError, Result, Size, Value};
use crate::onnx::errors::{invalid, malformed, unsupported};
use crate::onnx::proto::{AttributeProto, GraphProto, NodeProto, plain_domain};
use std::cell::{Cell, RefMut};
use std::collections::BTreeMap;

/// The graph or function that a node is in.
pub trait Surroundings {
    /// The rank that the graph declares for a value, if that is one of its outputs.
    fn declared_rank(&self, name: &str) -> Option<usize>;

    /// Imports a graph that is an attribute of the node into the builder's current block. If it
    /// `is_inlined`, it stands in for the node, and ranks that are open at its end stay open.
    fn import(&self, graph: &GraphProto, inputs: Vec<Item>, is_inlined: bool) -> Result<Vec<Item>>;
}

/// The inputs and attributes of a node, and through `Deref` the builder to lower it with.
///
/// What the operator never looks at might change the node's meaning, so the node is then refused.
pub struct Call<'a> {
    /// The version of the operator's domain.
    pub opset: i64,
    pub(super) context: &'a Context<'a>,
    surroundings: &'a dyn Surroundings,
    node: &'a NodeProto,
    /// Each input and attribute comes with whether it has been read.
    inputs: Vec<(Item, Cell<bool>)>,
    attributes: BTreeMap<&'a str, (&'a AttributeProto, Cell<bool>)>,
}

impl std::ops::Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.context.builder
    }
}

impl<'a> Call<'a> {
    pub fn new(
        context: &'a Context<'a>,
        surroundings: &'a dyn Surroundings,
        node: &'a NodeProto,
        opset: i64,
        inputs: Vec<Item>,
        attributes: Attributes<'a>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|item| (item, Cell::new(false))).collect();
        let attributes = attributes.0.into_iter().map(|(name, it)| (name, (it, Cell::new(false))));
        Self { opset, context, surroundings, node, inputs, attributes: attributes.collect() }
    }

    pub fn check_all_was_read(&self) -> Result<()> {
        let is_unread =
            |(item, read): &(Item, Cell<bool>)| !read.get() && !matches!(item, Item::Absent);
        if let Some(position) = self.inputs.iter().position(is_unread) {
            unsupported!("input {position}, {:?}", self.node.input[position]);
        }
        // A standard operator gains attributes only with a new opset, which is checked.
        match self.attributes.iter().find(|(_, (_, read))| !read.get()) {
            Some((name, _)) if plain_domain(&self.node.domain) == "com.microsoft" => {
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
        self.surroundings.declared_rank(self.node.output.first()?)
    }

    pub fn item(&self, position: usize) -> Item {
        self.inputs.get(position).map_or(Item::Absent, |(item, read)| {
            read.set(true);
            item.clone()
        })
    }

    /// Puts another item in the place of an input.
    pub fn replace_input(&mut self, position: usize, item: Item) {
        self.inputs[position].0 = item;
    }

    pub fn optional(&self, position: usize) -> Result<Option<Value>> {
        match self.item(position).present(self)? {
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

    pub fn attribute<T: Attribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some((attribute, read)) = self.attributes.get(name) else { return Ok(None) };
        read.set(true);
        let (kind, expected) = T::KIND;
        match T::read(attribute)? {
            Some(value) if attribute.kind == kind || attribute.kind == 0 => Ok(Some(value)),
            _ => malformed!("the attribute {name} must be {expected}"),
        }
    }

    pub fn attribute_or<T: Attribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    pub fn required<T: Attribute<'a>>(&self, name: &str) -> Result<T> {
        let missing = || GraphError::Malformed(format!("the attribute {name} is missing"));
        self.attribute(name)?.ok_or_else(missing)
    }

    /// An integer attribute that is false unless it is given.
    pub fn flag(&self, name: &str) -> Result<bool> {
        self.attribute_or(name, false)
    }

    /// An integer attribute that counts something, and so must be positive.
    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        let count =
            default.map_or_else(|| self.required(name), |one| self.attribute_or(name, one))?;
        match i32::try_from(count) {
            Ok(count @ 1..) => Ok(count as usize),
            _ => malformed!("the attribute {name} must be from 1 to {}, but is {count}", i32::MAX),
        }
    }

    /// What a string attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&'a str, T)]) -> Result<T> {
        let text = self.attribute_or(name, choices[0].0)?;
        match choices.iter().find(|(known, _)| *known == text) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let known: Vec<&str> = choices.iter().map(|(known, _)| *known).collect();
                malformed!("the attribute {name} is {text:?}, but must be one of {known:?}")
            }
        }
    }

    /// A value of one element, with rank 0.
    pub fn single(&self, value: &Value) -> Result<Value> {
        if value.count().as_constant().is_some_and(|count| count != 1) {
            let shape = self.describe_shape(value.shape());
            invalid!("expected one element, but found the shape {shape}");
        }
        self.reshape(value, &[])
    }

    /// Imports a graph that is an attribute of this node into the builder's current block.
    pub fn subgraph(&self, graph: &GraphProto, inputs: Vec<Item>) -> Result<Vec<Item>> {
        self.surroundings.import(graph, inputs, false)
    }

    /// As [`Self::subgraph`], for a graph that stands in for the node.
    pub fn inlined(&self, graph: &GraphProto) -> Result<Vec<Item>> {
        self.surroundings.import(graph, Vec::new(), true)
    }

    pub fn place(&self) -> &Place {
        &self.context.place
    }

    /// Whether `condition` holds, if the build can tell.
    pub fn known_truth(&self, condition: &Size) -> Option<bool> {
        if self.holds(condition) || self.holds(&condition.not()) {
            return Some(self.holds(condition));
        }
        self.context.ranges.truth(condition)
    }

    /// The answer to a question that may decide a rank. If only a run can tell, this fails, and
    /// the node is imported again for each answer.
    pub fn decide(&self, question: Question) -> Result<bool> {
        self.known_truth(&question.condition).ok_or_else(|| self.context.ask(question))
    }

    /// What earlier imports of this node have found out about a loop that starts with `initial`.
    /// Without it, each level of nested loops would double the work.
    pub fn loop_findings(&self, initial: &[Value]) -> RefMut<'_, LoopFindings> {
        let ranks = initial.iter().map(Value::rank).collect();
        let key = (std::ptr::from_ref(self.node), self.origin(), ranks);
        RefMut::map(self.context.loops.borrow_mut(), |all| all.entry(key).or_default())
    }
}
