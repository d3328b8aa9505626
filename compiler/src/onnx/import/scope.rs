//! Importing the nodes of one graph or function body.

use super::attributes::Attributes;
use super::fork::Body;
use super::{Call, Importer, Item, MOST_NESTING, Question, Refusal};
use crate::graph::{GraphError, Result, Tensor};
use crate::onnx::operators::{self, Operator};
use crate::onnx::proto::{
    FunctionProto, GraphProto, NodeProto, OperatorSetId, ValueInfo, plain_domain,
};
use crate::onnx::{Model, malformed, order, tensors, unsupported};
use std::collections::{HashMap, HashSet};

pub struct Scope<'a> {
    pub(super) importer: &'a Importer<'a>,
    /// The graph around this one, whose values it may read. A function's body has none.
    outer: Option<&'a Scope<'a>>,
    pub(super) items: HashMap<&'a str, Item>,
    /// The outputs of the graph, as it declares them.
    declared: &'a [ValueInfo],
    /// A function's own opsets come before those of its caller.
    opsets: Vec<&'a [OperatorSetId]>,
    /// The attributes of the function call that this scope is within.
    arguments: Attributes<'a>,
    /// Goes before the names of nodes, to tell the calls of a function apart.
    pub(super) prefix: String,
    depth: usize,
    /// Whether the nodes stand in for one node of the graph around them.
    pub(super) is_inlined: bool,
}

enum Callee<'a> {
    Function(&'a FunctionProto),
    Operator(&'static Operator, i64),
}

impl<'a> Scope<'a> {
    pub(super) fn main(importer: &'a Importer<'a>, model: &'a Model) -> Self {
        Self {
            importer,
            outer: None,
            items: HashMap::new(),
            declared: &[],
            opsets: vec![&model.opsets],
            arguments: Attributes::default(),
            prefix: String::new(),
            depth: 0,
            is_inlined: false,
        }
    }

    /// A scope for a graph that is an attribute of one of this scope's nodes.
    pub(super) fn inner(&self) -> Scope<'_> {
        Scope {
            importer: self.importer,
            outer: Some(self),
            items: HashMap::new(),
            declared: &[],
            opsets: self.opsets.clone(),
            arguments: self.arguments.clone(),
            prefix: self.prefix.clone(),
            depth: self.depth + 1,
            is_inlined: false,
        }
    }

    /// A scope for a branch or a function that stands in for one of this scope's nodes.
    pub(super) fn inlined(&self) -> Scope<'_> {
        Scope { is_inlined: true, ..self.inner() }
    }

    /// The values of `outputs`. Refused nodes are recorded, and give [`Item::Refused`].
    pub(super) fn graph(
        mut self,
        graph: &'a GraphProto,
        inputs: HashMap<&'a str, Item>,
        outputs: &[&str],
    ) -> Result<Vec<Item>> {
        self.items = inputs;
        self.declared = &graph.output;
        let nodes = order::needed_nodes(&graph.node, outputs)?;
        let read = nodes.iter().flat_map(|node| order::reads(node)).chain(outputs.iter().copied());
        let read: HashSet<&str> = read.collect();
        for tensor in graph.initializer.iter().filter(|tensor| read.contains(tensor.name.as_str()))
        {
            self.initialize(&tensor.name, tensors::decode(tensor));
        }
        for tensor in graph.sparse_initializer.iter().filter(|tensor| read.contains(tensor.name()))
        {
            self.initialize(tensor.name(), tensors::decode_sparse(tensor));
        }
        self.body(&nodes, outputs)
    }

    fn initialize(&mut self, name: &'a str, tensor: Result<Tensor>) {
        let Importer { builder, refusals, .. } = self.importer;
        builder.set_origin(name);
        self.items.entry(name).or_insert_with(|| match tensor {
            Ok(tensor) => Item::Tensor(builder.constant(tensor)),
            Err(cause) => {
                refusals.borrow_mut().push(Refusal::new(format!("initializer {name:?}"), cause));
                Item::Refused
            }
        });
    }

    fn body(mut self, nodes: &[&'a NodeProto], outputs: &[&str]) -> Result<Vec<Item>> {
        if self.depth > MOST_NESTING {
            unsupported!("functions and graphs are nested more than {MOST_NESTING} deep");
        } else if self.importer.budget.get() < nodes.len() {
            unsupported!("loops, functions and open ranks expand the model to too many nodes");
        }
        let body = Body::new(self.importer.builder, nodes, outputs);
        self.import_body(&body).map_err(|question| self.importer.ask(question))?;
        outputs.iter().map(|name| self.find(name)).collect()
    }

    /// Imports a node or refuses it, unless it has a question.
    pub(super) fn import(&mut self, node: &'a NodeProto) -> Option<Question> {
        let Importer { refusals, question, budget, .. } = self.importer;
        budget.set(budget.get().saturating_sub(1));
        let earlier = refusals.borrow().len();
        let results = self.node(node, &self.name(node));
        if let Some(question) = question.take() {
            return Some(question);
        }
        let mut results = results.unwrap_or_else(|cause| {
            // A fault within the node's own graphs has been put down to the node inside.
            if refusals.borrow().len() == earlier {
                self.refuse(node, cause);
            }
            Vec::new()
        });
        results.resize(node.output.len(), Item::Refused);
        self.items.extend(node.output.iter().map(String::as_str).zip(results));
        None
    }

    /// The rank that the graph declares for a value, if that is one of its outputs.
    pub(super) fn declared_rank(&self, name: &str) -> Option<usize> {
        self.declared.iter().find(|output| output.name == name)?.rank()
    }

    pub(super) fn name(&self, node: &NodeProto) -> String {
        format!("{}{}", self.prefix, node.label())
    }

    pub(super) fn refuse(&self, node: &NodeProto, cause: GraphError) {
        let refusal = Refusal::of_node(&self.name(node), self.describe(node), cause);
        self.importer.refusals.borrow_mut().push(refusal);
    }

    fn find(&self, name: &str) -> Result<Item> {
        match (self.items.get(name), self.outer) {
            _ if name.is_empty() => Ok(Item::Absent),
            (Some(item), _) => Ok(item.clone()),
            (None, Some(outer)) => outer.find(name),
            (None, None) => malformed!("no node, input or initializer gives the value {name:?}"),
        }
    }

    /// Gives no results if the node reads something that was refused.
    fn node(&self, node: &'a NodeProto, name: &str) -> Result<Vec<Item>> {
        let callee = self.callee(node)?;
        let read = order::reads(node).into_iter().map(|name| self.find(name));
        if read.collect::<Result<Vec<_>>>()?.iter().any(|item| matches!(item, Item::Refused)) {
            self.check_inner_operators(node, callee);
            return Ok(Vec::new());
        }
        let inputs = node.input.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let attributes = Attributes::resolve(&node.attribute, &self.arguments);
        self.importer.builder.set_origin(name);
        let results = match callee {
            Callee::Function(function) => self.call(function, name, inputs, attributes)?,
            Callee::Operator(operator, opset) => {
                let call = Call::new(self, node, opset, inputs, attributes);
                let results = operator.lower(&call)?;
                call.check_all_was_read()?;
                let shortened = |item| match item {
                    Item::Tensor(value) => call.with_short_dimensions(&value).map(Item::Tensor),
                    other => Ok(other),
                };
                results.into_iter().map(shortened).collect::<Result<_>>()?
            }
        };
        match node.output.iter().skip(results.len()).find(|name| !name.is_empty()) {
            Some(name) => unsupported!("the output {name:?}, after the first {}", results.len()),
            None => Ok(results),
        }
    }

    /// Reports the unknown operators within a node that is passed over.
    fn check_inner_operators(&self, node: &'a NodeProto, callee: Callee<'a>) {
        let mut inner = self.inner();
        let mut nodes: Vec<&NodeProto> = node.graphs().flat_map(|graph| &graph.node).collect();
        if let Callee::Function(function) = callee {
            inner.opsets.insert(0, &function.opset_import);
            inner.prefix = format!("{}/", self.name(node));
            nodes.extend(&function.node);
        }
        for node in nodes.into_iter().filter(|_| self.depth <= MOST_NESTING) {
            match inner.callee(node) {
                Ok(callee) => inner.check_inner_operators(node, callee),
                Err(cause) => inner.refuse(node, cause),
            }
        }
    }

    fn call(
        &self,
        function: &'a FunctionProto,
        name: &str,
        mut inputs: Vec<Item>,
        attributes: Attributes<'a>,
    ) -> Result<Vec<Item>> {
        if inputs.len() > function.input.len() {
            malformed!(
                "the function takes {} inputs, but is given {}",
                function.input.len(),
                inputs.len()
            );
        }
        inputs.resize(function.input.len(), Item::Absent);
        let mut scope = self.inlined();
        scope.outer = None;
        scope.items = function.input.iter().map(String::as_str).zip(inputs).collect();
        scope.opsets.insert(0, &function.opset_import);
        scope.arguments = attributes.with_defaults(&function.attribute_proto);
        scope.prefix = format!("{name}/");
        let outputs: Vec<&str> = function.output.iter().map(String::as_str).collect();
        scope.body(&order::needed_nodes(&function.node, &outputs)?, &outputs)
    }

    fn callee(&self, node: &NodeProto) -> Result<Callee<'a>> {
        if let Some(function) = self.importer.functions.called_by(node) {
            return Ok(Callee::Function(function));
        }
        let domain = plain_domain(&node.domain);
        let operator = operators::find(domain, &node.op_type)?;
        let missing = || GraphError::Malformed("the model names no opset for its domain".into());
        let opset = self.opset(domain).ok_or_else(missing)?;
        operator.check_opset(domain, opset)?;
        Ok(Callee::Operator(operator, opset))
    }

    /// Where a list names a domain more than once, its highest version counts.
    fn opset(&self, domain: &str) -> Option<i64> {
        self.opsets.iter().find_map(|list| {
            let named = list.iter().filter(|opset| plain_domain(&opset.domain) == domain);
            named.map(|opset| opset.version).max()
        })
    }

    /// As in `com.microsoft.Gelu (opset 1)`.
    fn describe(&self, node: &NodeProto) -> String {
        let (domain, operator) = (plain_domain(&node.domain), node.op_type.escape_debug());
        let opset = self.opset(domain).map(|opset| format!(" (opset {opset})")).unwrap_or_default();
        match domain {
            "" => format!("{operator}{opset}"),
            _ => format!("{}.{operator}{opset}", domain.escape_debug()),
        }
    }
}
