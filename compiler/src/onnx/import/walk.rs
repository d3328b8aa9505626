//! Importing a model's nodes one by one.

use super::fork::NodeList;
use super::functions::{Functions, MOST_NESTING, MOST_NODES};
use super::inputs::{ImportOptions, inputs};
use super::namespace::{Importer, Namespace, opset_in};
use super::outputs;
use super::refusal::{ImportError, Refusal};
use crate::graph::{Builder, Graph, GraphError, Result};
use crate::onnx::errors::{malformed, unsupported};
use crate::onnx::literal::Literal;
use crate::onnx::lowering::{Attributes, Call, Context, Item, Question, Surroundings};
use crate::onnx::model::Model;
use crate::onnx::operators::{self, Operator};
use crate::onnx::proto::{FunctionProto, GraphProto, NodeProto, OperatorSetId, plain_domain};
use crate::onnx::{order, tensors};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

/// On average. SequenceMap alone may import its body 1,024 times.
const MOST_IMPORTS_OF_A_NODE: usize = 2048;

enum Callee<'a> {
    Function(&'a FunctionProto),
    Operator(&'static Operator, i64),
}

/// Fails with every node that cannot be compiled, not only the first.
pub fn import(model: &Model, options: &ImportOptions) -> Result<Graph, ImportError> {
    let builder = Builder::default();
    let of_model = |cause| Refusal::new("the model", cause);
    let functions =
        Functions::new(model).map_err(|cause| ImportError { refusals: vec![of_model(cause)] })?;
    let inputs = inputs(&builder, model, options);
    let importer = Importer {
        context: Context::new(&builder, &inputs.ports, inputs.ranges),
        budget: Cell::new((functions.node_count * MOST_IMPORTS_OF_A_NODE).min(2 * MOST_NODES)),
        functions,
        refusals: RefCell::new(inputs.refusals),
    };
    let names = match &options.outputs {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => model.output_names(),
    };
    let items = Namespace::main(&importer, model).graph(&model.graph, inputs.items, &names);

    let mut refusals = importer.refusals.into_inner();
    let mut outputs = Vec::new();
    match items {
        Ok(items) if items.is_empty() => {
            refusals.push(of_model(GraphError::Invalid("it has no outputs".into())));
        }
        Ok(items) => {
            for (name, item) in names.into_iter().zip(items) {
                let declaration = model.graph.output.iter().find(|output| output.name == name);
                match outputs::ports(&builder, name, declaration, item) {
                    Ok(ports) => outputs.extend(ports),
                    Err(_) if options.outputs.is_some() => {}
                    Err(cause) => refusals.push(Refusal::new(format!("output {name:?}"), cause)),
                }
            }
        }
        Err(cause) => refusals.push(of_model(cause)),
    }
    if !refusals.is_empty() {
        return Err(ImportError { refusals });
    }
    Ok(builder.finish(inputs.ports, outputs, inputs.frozen))
}

/// Fails if the node's operator is unknown at the model's opset, whatever its inputs are.
pub fn check_operator(node: &NodeProto, opsets: &[OperatorSetId]) -> Result<()> {
    let domain = plain_domain(&node.domain);
    operators::find(domain, &node.op_type, opset_in(opsets, domain)).map(drop)
}

impl Surroundings for Namespace<'_> {
    fn declared_rank(&self, name: &str) -> Option<usize> {
        self.declared.iter().find(|output| output.name == name)?.rank()
    }

    fn import(&self, graph: &GraphProto, inputs: Vec<Item>, is_inlined: bool) -> Result<Vec<Item>> {
        if graph.input.len() < inputs.len() {
            malformed!(
                "its graph takes {} inputs, but is given {}",
                graph.input.len(),
                inputs.len()
            );
        }
        let inputs = graph.input.iter().map(|input| input.name.as_str()).zip(inputs).collect();
        let origin = self.builder().origin();
        let results = self.inner(is_inlined).graph(graph, inputs, &graph.output_names())?;
        self.builder().set_origin(origin);
        if results.iter().any(|item| matches!(item, Item::Refused)) {
            unsupported!("a node of its graph");
        }
        Ok(results)
    }
}

impl<'a> Namespace<'a> {
    /// The values of `outputs`. Refused nodes are recorded, and give [`Item::Refused`].
    fn graph(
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
        let dense = graph.initializer.iter().filter(|tensor| read.contains(tensor.name.as_str()));
        dense.for_each(|tensor| self.initialize(&tensor.name, tensors::decode_literal(tensor)));
        let sparse = graph.sparse_initializer.iter().filter(|tensor| read.contains(tensor.name()));
        for tensor in sparse {
            self.initialize(tensor.name(), tensors::decode_sparse(tensor).map(Literal::Numbers));
        }
        self.body(&nodes, outputs)
    }

    fn initialize(&mut self, name: &'a str, literal: Result<Literal>) {
        let builder = self.builder();
        let refusals = &self.importer.refusals;
        builder.set_origin(name);
        self.items.entry(name).or_insert_with(|| {
            literal.and_then(|literal| Item::constant(builder, literal)).unwrap_or_else(|cause| {
                refusals.borrow_mut().push(Refusal::new(format!("initializer {name:?}"), cause));
                Item::Refused
            })
        });
    }

    fn body(mut self, nodes: &[&'a NodeProto], outputs: &[&str]) -> Result<Vec<Item>> {
        if self.depth > MOST_NESTING {
            unsupported!("functions and graphs are nested more than {MOST_NESTING} deep");
        } else if self.importer.budget.get() < nodes.len() {
            unsupported!("loops, functions and open ranks expand the model to too many nodes");
        }
        let body = NodeList::new(self.builder(), nodes, outputs);
        self.import_body(&body).map_err(|question| self.importer.context.ask(question))?;
        outputs.iter().map(|name| self.find(name)).collect()
    }

    /// Imports a node or refuses it, unless it has a question.
    pub(super) fn import_node(&mut self, node: &'a NodeProto) -> Option<Question> {
        let Importer { context, refusals, budget, .. } = self.importer;
        budget.set(budget.get().saturating_sub(1));
        let earlier = refusals.borrow().len();
        let results = context.place.in_node(node, || self.node(node, &self.name(node)));
        if let Some(question) = context.question.take() {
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
        self.builder().set_origin(name);
        let results = match callee {
            Callee::Function(function) => self.call(function, name, inputs, attributes)?,
            Callee::Operator(operator, opset) => {
                let mut call =
                    Call::new(&self.importer.context, self, node, opset, inputs, attributes);
                let results = operator.lower(&mut call)?;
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
        let mut inner = self.inner(false);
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
        let declared = function.input.len();
        if inputs.len() > declared {
            malformed!("the function takes {declared} inputs, but is given {}", inputs.len());
        }
        inputs.resize(declared, Item::Absent);
        let mut namespace = self.inner(true);
        namespace.outer = None;
        namespace.items = function.input.iter().map(String::as_str).zip(inputs).collect();
        namespace.opsets.insert(0, &function.opset_import);
        namespace.arguments = attributes.with_defaults(&function.attribute_proto);
        namespace.prefix = format!("{name}/");
        let outputs: Vec<&str> = function.output.iter().map(String::as_str).collect();
        namespace.body(&order::needed_nodes(&function.node, &outputs)?, &outputs)
    }

    fn callee(&self, node: &NodeProto) -> Result<Callee<'a>> {
        if let Some(function) = self.importer.functions.called_by(node) {
            return Ok(Callee::Function(function));
        }
        let domain = plain_domain(&node.domain);
        let (operator, opset) = operators::find(domain, &node.op_type, self.opset(domain))?;
        Ok(Callee::Operator(operator, opset))
    }
}
