//! The names and opsets that the nodes of one graph or function body see.

use super::functions::Functions;
use super::refusal::Refusal;
use crate::graph::{Builder, GraphError, Result};
use crate::onnx::errors::malformed;
use crate::onnx::lowering::{Attributes, Context, Item};
use crate::onnx::model::Model;
use crate::onnx::proto::{NodeProto, OperatorSetId, ValueInfo, plain_domain};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

/// What all graphs of one model share.
pub struct Importer<'a> {
    pub context: Context<'a>,
    pub functions: Functions<'a>,
    pub refusals: RefCell<Vec<Refusal>>,
    /// How many more nodes may be imported. Loops and open ranks import a node more than once.
    pub budget: Cell<usize>,
}

pub struct Namespace<'a> {
    pub importer: &'a Importer<'a>,
    /// The graph around this one, whose values it may read. A function's body has none.
    pub outer: Option<&'a Namespace<'a>>,
    pub items: HashMap<&'a str, Item>,
    /// The outputs of the graph, as it declares them.
    pub declared: &'a [ValueInfo],
    /// A function's own opsets come before those of its caller.
    pub opsets: Vec<&'a [OperatorSetId]>,
    /// The attributes of the function call that this namespace is within.
    pub arguments: Attributes<'a>,
    /// Goes before the names of nodes, to tell the calls of a function apart.
    pub prefix: String,
    pub depth: usize,
    /// Whether the nodes stand in for one node of the graph around them.
    pub is_inlined: bool,
}

impl<'a> Namespace<'a> {
    pub fn main(importer: &'a Importer<'a>, model: &'a Model) -> Self {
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

    /// For a graph that is an attribute of one of the nodes here, or for a function.
    pub fn inner(&self, is_inlined: bool) -> Namespace<'_> {
        Namespace {
            importer: self.importer,
            outer: Some(self),
            items: HashMap::new(),
            declared: &[],
            opsets: self.opsets.clone(),
            arguments: self.arguments.clone(),
            prefix: self.prefix.clone(),
            depth: self.depth + 1,
            is_inlined,
        }
    }

    pub fn builder(&self) -> &'a Builder {
        self.importer.context.builder
    }

    pub fn name(&self, node: &NodeProto) -> String {
        format!("{}{}", self.prefix, node.label())
    }

    pub fn refuse(&self, node: &NodeProto, cause: GraphError) {
        let refusal = Refusal::of_node(&self.name(node), self.describe(node), cause);
        self.importer.refusals.borrow_mut().push(refusal);
    }

    pub fn find(&self, name: &str) -> Result<Item> {
        match (self.items.get(name), self.outer) {
            _ if name.is_empty() => Ok(Item::Absent),
            (Some(item), _) => Ok(item.clone()),
            (None, Some(outer)) => outer.find(name),
            (None, None) => malformed!("no node, input or initializer gives the value {name:?}"),
        }
    }

    pub fn opset(&self, domain: &str) -> Option<i64> {
        self.opsets.iter().find_map(|list| opset_in(list, domain))
    }

    /// As in `com.microsoft.Gelu (opset 1)`.
    fn describe(&self, node: &NodeProto) -> String {
        let domain = plain_domain(&node.domain);
        let operator = node.op_type.escape_debug();
        let opset = self.opset(domain).map(|opset| format!(" (opset {opset})")).unwrap_or_default();
        match domain {
            "" => format!("{operator}{opset}"),
            _ => format!("{}.{operator}{opset}", domain.escape_debug()),
        }
    }
}

/// Where a list names a domain more than once, its highest version counts.
pub fn opset_in(list: &[OperatorSetId], domain: &str) -> Option<i64> {
    let named = list.iter().filter(|opset| plain_domain(&opset.domain) == domain);
    named.map(|opset| opset.version).max()
}
