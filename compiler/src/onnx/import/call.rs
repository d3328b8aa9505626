//! One node, as its operator sees it.

use super::attributes::{Attribute, Attributes};
use super::{Item, Scope};
use crate::graph::{Builder, Element, ElementType, GraphError, Operation, Result, Size, Value};
use crate::onnx::operators::Quantized;
use crate::onnx::proto::{GraphProto, NodeProto, plain_domain};
use crate::onnx::{invalid, unsupported};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};

/// The inputs and attributes of a node, and through `Deref` the builder to lower it with.
///
/// What the operator never looks at might change the node's meaning, so the node is then refused.
pub struct Call<'a> {
    /// The version of the operator's domain.
    pub opset: i64,
    scope: &'a Scope<'a>,
    node: &'a NodeProto,
    inputs: Vec<(Item, Cell<bool>)>,
    attributes: Attributes<'a>,
    attributes_read: RefCell<Vec<&'static str>>,
}

/// A few bytes of a model can stand for a constant of any size, so lists are measured first.
fn check_length(list: &Value, what: &str) -> Result<()> {
    const LONGEST: i64 = 1 << 16;
    if let Some(count) = list.count().as_constant().filter(|&count| count > LONGEST) {
        unsupported!("{what} with {count} numbers; the limit is {LONGEST}");
    }
    Ok(())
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

    /// The elements of an integer input, which may be known only at run time.
    pub fn size_list(&self, position: usize) -> Result<Vec<Size>> {
        let value = self.integers(position)?;
        if value.static_shape().is_none() {
            return Err(
                self.needed_at_build_time(&format!("the length of input {position}"), &value)
            );
        }
        check_length(&value, "a list of sizes")?;
        self.sizes(&value)
    }

    /// The one element of an integer input, which may be known only at run time.
    pub fn size(&self, position: usize) -> Result<Size> {
        Ok(self.sizes(&self.single(&self.integers(position)?)?)?.remove(0))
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

    /// The elements of an input that is much like an attribute; `what` names it.
    pub fn fixed_numbers(&self, position: usize, what: &str) -> Result<Vec<crate::graph::Number>> {
        let value = self.input(position)?;
        if value.count().is(0) {
            return Ok(Vec::new());
        }
        check_length(&value, what)?;
        match self.constant_value(&value)? {
            Some(tensor) => Ok(tensor.numbers().collect()),
            None => Err(self.needed_at_build_time(what, &value)),
        }
    }

    pub fn fixed_integers(&self, position: usize, what: &str) -> Result<Vec<i64>> {
        self.integers(position)?;
        Ok(self.fixed_numbers(position, what)?.into_iter().map(|number| number.to_i64()).collect())
    }

    /// The element of a constant that has just one.
    pub fn known_number(&self, value: &Value) -> Result<Option<f64>> {
        let tensor = if value.count().is(1) { self.constant_value(value)? } else { None };
        Ok(tensor.map(|tensor| tensor.get(0).to_f64()))
    }

    /// The error for a `value` that is not constant, with the inputs that would make it so.
    pub fn needed_at_build_time(&self, what: &str, value: &Value) -> GraphError {
        let (mut pending, mut seen, mut flags) =
            (vec![value.clone()], HashSet::new(), BTreeSet::new());
        while let Some(value) = pending.pop() {
            if let (Operation::Parameter, Some(name)) =
                (value.operation(), self.scope.importer.input_names.get(&value))
            {
                flags.insert(format!("--freeze {name}=FILE"));
            } else if !value.is_constant() && seen.insert(value.node().id) {
                pending.extend(value.node().reads());
            }
        }
        let remedy = match flags.is_empty() {
            true => "fix the model's dynamic dimensions with --dim".to_owned(),
            false => format!("pass {}", Vec::from_iter(flags).join(" ")),
        };
        GraphError::Unsupported(format!("{what} must be known at build time; {remedy}"))
    }

    /// The error for a size that must be fixed.
    pub fn fixed(&self, size: &Size, what: &str) -> Result<usize> {
        match size.as_usize() {
            Some(size) => Ok(size),
            None => unsupported!(
                "{what} must be known at build time, but is {}; fix it with --dim",
                self.describe(size)
            ),
        }
    }

    pub fn attribute<T: Attribute<'a>>(&self, name: &'static str) -> Result<Option<T>> {
        self.attributes_read.borrow_mut().push(name);
        let Some(attribute) = self.attributes.0.get(name) else { return Ok(None) };
        let (kind, expected) = T::KIND;
        match T::read(attribute)? {
            Some(value) if attribute.kind == kind || attribute.kind == 0 => Ok(Some(value)),
            _ => invalid!("the attribute {name} must be {expected}"),
        }
    }

    pub fn attribute_or<T: Attribute<'a>>(&self, name: &'static str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    pub fn required<T: Attribute<'a>>(&self, name: &'static str) -> Result<T> {
        let missing = || GraphError::Invalid(format!("the attribute {name} is missing"));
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
            _ => invalid!("the attribute {name} must be from 1 to {}, but is {count}", i32::MAX),
        }
    }

    /// What a string attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&'a str, T)]) -> Result<T> {
        let text = self.attribute_or(name, choices[0].0)?;
        match choices.iter().find(|(known, _)| *known == text) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let known: Vec<&str> = choices.iter().map(|(known, _)| *known).collect();
                invalid!("the attribute {name} is {text:?}, but must be one of {known:?}")
            }
        }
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

    /// What DequantizeLinear has made values from, so that products can use the integers.
    pub fn dequantized(&self) -> &RefCell<HashMap<Value, Quantized>> {
        &self.scope.importer.dequantized
    }
}
