//! Making graphs. The builder checks types, folds shape arithmetic and shares equal nodes.
//!
//! Methods take `&self` so that calls can nest. Nothing ever launches for a constant value: it is
//! computed at build time, when something asks for its elements.

mod arithmetic;
mod control;
mod formula;
mod indexed;
mod known;
mod remap;
mod seed;

pub use control::{Iteration, OpenBlock, OpenLoop, Varying};
pub use indexed::Operand;

use super::interpret::FoldingBudget;
use super::node::NodeData;
use super::{
    Closures, Element, ElementType, Graph, GraphError, Index, Local, Node, Number, Operation, Port,
    Requirement, Result, Scalar, Size, Symbol, Tensor, TensorType, Value, fingerprint, invalid,
};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub const MOST_AXES: usize = 32;
const MOST_BYTES: i64 = 1 << 40;
/// Of the parts of a size within each other. Later stages follow them by recursion.
const MOST_NESTING: u32 = 4096;

#[derive(Clone, Debug, Default)]
pub(super) struct Counters {
    nodes: u32,
    indices: u32,
    pub(super) variables: u32,
}

#[derive(Default)]
pub struct Builder {
    state: RefCell<BuilderState>,
}

#[derive(Default)]
struct BuilderState {
    counters: Counters,
    symbols: Vec<migx_format::Symbol>,
    seed: Option<Value>,
    origin: Arc<str>,
    /// The block being built, and those around it.
    scope: Scope,
    outer_scopes: Vec<Scope>,
    constants: HashMap<u128, Node>,
    evaluated: HashMap<Value, Tensor>,
    folding: FoldingBudget,
    /// The elements of small integer values that follow from shapes by arithmetic that may wrap.
    wrapping: HashMap<Value, Vec<Scalar>>,
    /// For each size that broadcasting made, the plain sizes that went into it.
    broadcasts: HashMap<Size, Vec<Size>>,
}

#[derive(Default)]
struct Scope {
    nodes: Vec<Node>,
    /// Requirements are found by their condition alone.
    by_structure: HashMap<u128, Node>,
}

impl Builder {
    /// A builder whose new nodes can be mixed with those of `graph`.
    pub fn continuing(graph: &Graph) -> Self {
        let mut state =
            BuilderState { counters: graph.counters.clone(), ..BuilderState::default() };
        state.symbols.clone_from(&graph.symbols);
        state.seed.clone_from(&graph.seed);
        Self { state: state.into() }
    }

    /// Ends the graph, leaving out the nodes that no output needs.
    pub fn finish(
        self,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        frozen: Vec<migx_format::FrozenInput>,
    ) -> Graph {
        let BuilderState { counters, symbols, seed, scope, .. } = self.state.into_inner();
        let results: Vec<Value> = outputs.iter().map(|port| port.value.clone()).collect();
        let nodes = needed(scope.nodes, &results);
        let seed = seed.filter(|seed| nodes.iter().any(|node| node.reads().contains(seed)));
        Graph { symbols, inputs, outputs, frozen, seed, nodes, counters }
    }

    #[cfg(test)]
    pub fn finish_unnamed(self, inputs: &[Value], outputs: &[Value]) -> Graph {
        let port = |value: &Value| {
            let TensorType { element, shape } = value.tensor_type().clone();
            Port {
                name: "x".into(),
                element,
                shape,
                value: value.clone(),
                role: Default::default(),
            }
        };
        self.finish(inputs.iter().map(port).collect(), outputs.iter().map(port).collect(), vec![])
    }

    /// Names the model's node that the next nodes come from.
    pub fn set_origin(&self, origin: impl Into<Arc<str>>) {
        self.state.borrow_mut().origin = origin.into();
    }

    pub fn origin(&self) -> Arc<str> {
        self.state.borrow().origin.clone()
    }

    /// A new dynamic dimension, which must then appear in the shape of an input.
    pub fn symbol(&self, symbol: migx_format::Symbol) -> Size {
        let symbols = &mut self.state.borrow_mut().symbols;
        symbols.push(symbol);
        Symbol::Input(symbols.len() as u32 - 1).into()
    }

    /// A size as text, with the names that the user knows.
    pub fn describe(&self, size: &Size) -> String {
        size.describe(&|id| self.state.borrow().symbols[id as usize].name.clone())
    }

    pub fn describe_shape(&self, shape: &[Size]) -> String {
        let sizes: Vec<String> = shape.iter().map(|size| self.describe(size)).collect();
        format!("[{}]", sizes.join(", "))
    }

    /// A fresh loop variable for a reduction or a `For`.
    pub fn index(&self, extent: impl Into<Size>) -> Index {
        let counters = &mut self.state.borrow_mut().counters;
        counters.indices += 1;
        // Lower ids are for the axes of a domain.
        Index::new(MOST_AXES as u32 + counters.indices, extent.into())
    }

    /// A node's element at `at`, where `load` gives those of its operands.
    pub fn element(
        &self,
        node: &Node,
        at: &[Size],
        load: impl FnMut(usize, Vec<Size>) -> Scalar,
    ) -> Scalar {
        node.element(at, &mut Closures { load, index: |extent| self.index(extent) })
    }

    pub fn local(&self, element: ElementType) -> Local {
        Local { id: self.index(0).id(), element: element.computed() }
    }

    /// A symbol that sorts after all that there are so far, and before all later ones.
    pub fn next_variable(&self) -> Symbol {
        Symbol::Variable { id: self.state.borrow().counters.variables, signed: false }
    }

    fn variable(&self, signed: bool) -> Symbol {
        let counters = &mut self.state.borrow_mut().counters;
        counters.variables += 1;
        Symbol::Variable { id: counters.variables - 1, signed }
    }

    /// An input of the graph.
    pub fn parameter(&self, tensor: TensorType) -> Result<Value> {
        check_limits(&tensor)?;
        Ok(self.create(Operation::Parameter, Vec::new(), vec![tensor], false).result(0))
    }

    pub fn constant(&self, tensor: Tensor) -> Value {
        let types = vec![TensorType::new(tensor.element(), Size::list(tensor.shape()))];
        // Hashing weights would read them all; the bundle's writer merges equal ones anyway.
        if tensor.data().len() > 1024 {
            return self.create(Operation::Constant(tensor), Vec::new(), types, true).result(0);
        }
        self.share(Operation::Constant(tensor), Vec::new(), types, true).result(0)
    }

    /// A constant of rank 0.
    pub fn float(&self, element: ElementType, value: f64) -> Value {
        self.constant(Tensor::from_numbers(element, Vec::new(), [Number::from_f64(element, value)]))
    }

    /// A constant of rank 0.
    pub fn integer(&self, element: ElementType, value: i64) -> Value {
        self.constant(Tensor::from_numbers(element, Vec::new(), [Number::from_i64(element, value)]))
    }

    /// Makes runs fail unless `condition` holds, with `values` in place of the message's `{}`.
    pub fn require(&self, condition: Size, message: &str, values: &[&Size]) -> Result<()> {
        let is_ruled_out = self.is_within_block() && self.holds(&condition.not());
        let condition = if is_ruled_out { Size::from(0) } else { condition };
        match condition.as_constant() {
            // A branch that always fails does no harm as long as it is not taken.
            Some(0) if !self.is_within_block() => {
                invalid(self.filled_in(message, values.iter().copied()))
            }
            Some(1..) => Ok(()),
            _ => {
                let key = fingerprint(&condition);
                if self.find(key).is_none() {
                    let origin = self.origin().replace("{}", "{ }");
                    let message = format!("{message} (at {origin})");
                    let values = values.iter().map(|&value| value.clone()).collect();
                    let operation = Operation::Require(Requirement { condition, message, values });
                    self.append(key, self.create(operation, Vec::new(), Vec::new(), false));
                }
                Ok(())
            }
        }
    }

    /// Records that the current block runs only if `condition` holds.
    pub fn assume(&self, condition: Size) {
        let key = fingerprint(&condition);
        let requirement = Requirement { condition, message: String::new(), values: Vec::new() };
        let node = self.create(Operation::Require(requirement), Vec::new(), Vec::new(), false);
        self.state.borrow_mut().scope.by_structure.insert(key, node);
    }

    /// Whether this very condition has been required or assumed on the way here.
    pub fn holds(&self, condition: &Size) -> bool {
        match condition.as_constant() {
            Some(known) => known != 0,
            None => self.find(fingerprint(condition)).is_some(),
        }
    }

    /// Whether new nodes go into a branch or a loop's body.
    pub fn is_within_block(&self) -> bool {
        !self.state.borrow().outer_scopes.is_empty()
    }

    /// Why the open block fails whenever it runs, if it does.
    pub fn certain_failure(&self) -> Option<String> {
        let node =
            self.state.borrow().scope.by_structure.get(&fingerprint(&Size::from(0)))?.clone();
        let Operation::Require(requirement) = &node.operation else { return None };
        Some(self.filled_in(&requirement.message, requirement.values.iter()))
    }

    fn filled_in<'a>(&self, message: &str, values: impl Iterator<Item = &'a Size>) -> String {
        values.fold(message.to_owned(), |text, value| text.replacen("{}", &self.describe(value), 1))
    }

    /// Requires two sizes to be equal; `what` names them, as in "the inner dimensions".
    pub fn require_equal(&self, first: &Size, second: &Size, what: &str) -> Result<()> {
        let message = format!("{what} must be equal, but are {{}} and {{}}");
        self.require(first.equal(second), &message, &[first, second])
    }

    /// Adds a node as it is, apart from folding and sharing. The typed methods check more.
    pub fn push(
        &self,
        operation: Operation,
        operands: Vec<Value>,
        types: Vec<TensorType>,
    ) -> Result<Vec<Value>> {
        types.iter().try_for_each(check_limits)?;
        if operation.has_definition()
            && let Some(shape) = types[0].static_shape()
            && shape.contains(&0)
        {
            return Ok(vec![self.constant(Tensor::new(types[0].element, shape, Vec::new()))]);
        }
        let is_constant = operands.iter().all(Value::is_constant)
            && types.iter().all(|tensor| tensor.static_shape().is_some())
            && known::needs_no_symbols(&operation);
        let node = self.share(operation, operands, types, is_constant);
        Ok(self.fold(&node)?.map_or_else(|| node.results(), |folded| vec![folded]))
    }

    fn push_one(
        &self,
        operation: Operation,
        operands: &[&Value],
        element: ElementType,
        shape: impl Into<Vec<Size>>,
    ) -> Result<Value> {
        let operands = operands.iter().map(|&operand| operand.clone()).collect();
        Ok(self.push(operation, operands, vec![TensorType::new(element, shape)])?.remove(0))
    }

    /// Puts a node of the graph being continued into the current block, unchanged.
    pub fn keep(&self, node: &Node) -> Node {
        let key = fingerprint(&(&node.operation, &node.operands, &node.types));
        self.find(key).unwrap_or_else(|| self.append(key, node.clone()))
    }

    /// The existing node with this structure, or a new one.
    fn share(
        &self,
        operation: Operation,
        operands: Vec<Value>,
        types: Vec<TensorType>,
        is_constant: bool,
    ) -> Node {
        let key = fingerprint(&(&operation, &operands, &types));
        self.find(key).unwrap_or_else(|| {
            self.append(key, self.create(operation, operands, types, is_constant))
        })
    }

    fn find(&self, key: u128) -> Option<Node> {
        let state = self.state.borrow();
        let scopes = state.outer_scopes.iter().chain([&state.scope]);
        let mut tables = scopes.map(|scope| &scope.by_structure).chain([&state.constants]);
        tables.find_map(|table| table.get(&key)).cloned()
    }

    fn append(&self, key: u128, node: Node) -> Node {
        let mut state = self.state.borrow_mut();
        if node.is_constant {
            state.constants.insert(key, node.clone());
        } else {
            state.scope.nodes.push(node.clone());
            state.scope.by_structure.insert(key, node.clone());
        }
        node
    }

    fn create(
        &self,
        operation: Operation,
        operands: Vec<Value>,
        types: Vec<TensorType>,
        is_constant: bool,
    ) -> Node {
        let mut state = self.state.borrow_mut();
        state.counters.nodes += 1;
        let id = state.counters.nodes;
        let origin = state.origin.clone();
        Node::new(NodeData { id, operation, operands, types, origin, is_constant })
    }
}

fn check_nesting(sizes: &[Size]) -> Result<()> {
    if sizes.iter().any(|size| size.nesting() > MOST_NESTING) {
        return Err(GraphError::Unsupported(format!(
            "a size is computed in more than {MOST_NESTING} steps, each from the one before; \
             fix the model's dynamic dimensions with --dim"
        )));
    }
    Ok(())
}

fn check_limits(tensor: &TensorType) -> Result<()> {
    check_nesting(&tensor.shape)?;
    let known = || tensor.shape.iter().filter_map(Size::as_constant);
    let count = known().fold(1i64, |all, size| all.saturating_mul(size.max(1)));
    if known().any(|size| size < 0) {
        invalid(format!("the shape {:?} has a negative dimension", tensor.shape))
    } else if tensor.shape.len() > MOST_AXES || count > MOST_BYTES / tensor.element.width() as i64 {
        Err(GraphError::Unsupported(format!(
            "the tensor {tensor:?} is past the limits of {MOST_AXES} axes and {MOST_BYTES} bytes"
        )))
    } else {
        Ok(())
    }
}

/// The nodes that have an effect or lead to one of `results`.
fn needed(mut nodes: Vec<Node>, results: &[Value]) -> Vec<Node> {
    let mut live: HashSet<u32> = results.iter().map(|value| value.node().id).collect();
    for node in nodes.iter().rev() {
        if node.operation.has_effect() || live.contains(&node.id) {
            live.insert(node.id);
            live.extend(node.reads().iter().map(|value| value.node().id));
        }
    }
    nodes.retain(|node| live.contains(&node.id));
    nodes
}
