//! The reference interpreter. It defines the right answer, and folds constants.
//!
//! Every result is rounded to its type, and sums run in `f64`. Nothing here uses the host's libm
//! or depends on its processor. Plain operations are written apart from [`super::Node::element`],
//! so that the two check each other.

mod array;
mod budget;
mod contraction;
mod control;
mod elementwise;
mod machine;
mod operations;
mod symbols;
#[cfg(test)]
mod tests;
mod translate;

pub use budget::FoldingBudget;

use super::{Element, ElementType, Graph, GraphError, Node, Operation, Port, Result};
use super::{Symbol, Tensor, Value};
use array::{Array, Budget};
use bytes::Bytes;
use std::collections::{BTreeMap, HashMap};
use symbols::Symbols;

/// An input or output of a graph. Unlike in a [`Tensor`], types under 8 bits are packed.
#[derive(Clone, Debug, PartialEq)]
pub struct PortTensor {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub data: Bytes,
}

/// The elements of a constant value.
pub fn constant(value: &Value) -> Result<Tensor> {
    if let Operation::Constant(tensor) = value.operation() {
        return Ok(tensor.clone());
    }
    let (array, budget) = fold(value)?;
    array.to_tensor(budget).map_err(|error| located(error, value.node()))
}

/// The elements of a constant value where they already lie, which spares copying a transpose.
pub fn strided_constant(value: &Value) -> Result<(Bytes, migx_dense::Layout)> {
    let (array, budget) = fold(value)?;
    budget.check(array.element, &array.shape).map_err(|error| located(error, value.node()))?;
    Ok((array.data, array.layout))
}

/// Runs a graph on inputs that are in the order of its ports.
pub fn run(graph: &Graph, inputs: &[PortTensor]) -> Result<Vec<PortTensor>> {
    if inputs.len() != graph.inputs.len() {
        return invalid(format!("found {} inputs, expected {}", inputs.len(), graph.inputs.len()));
    }
    let mut state = control::State::default();
    for (port, input) in graph.inputs.iter().zip(inputs) {
        bind(graph, port, input, &mut state.symbols)?;
    }
    for (port, input) in graph.inputs.iter().zip(inputs) {
        let (element, shape) = (port.value.element(), state.symbols.shape(port.value.shape())?);
        let expected = array::byte_count(element, &shape);
        if input.data.len() != expected {
            let (name, found) = (&port.name, input.data.len());
            return invalid(format!("input {name:?} has {found} bytes, expected {expected}"));
        }
        state.values.insert(port.value.clone(), Array::dense(element, shape, input.data.clone()));
    }
    let results: Vec<Value> = graph.outputs.iter().map(|port| port.value.clone()).collect();
    let results = state.run_block(&graph.nodes, &results)?;
    let output = |(port, array): (&Port, Array)| {
        let (shape, data) = (state.symbols.shape(&port.shape)?, array.bytes(Budget::UNLIMITED)?);
        Ok(PortTensor { element: port.element, shape, data })
    };
    graph.outputs.iter().zip(results).map(output).collect()
}

/// Checks an input against its port, and sets the dimensions that it is the first to name.
fn bind(graph: &Graph, port: &Port, input: &PortTensor, symbols: &mut Symbols) -> Result<()> {
    let mut fits = input.element == port.element && input.shape.len() == port.shape.len();
    for (size, &found) in port.shape.iter().zip(&input.shape) {
        if let Some(symbol @ Symbol::Input(id)) = size.as_symbol()
            && !symbols.is_set(symbol)
        {
            let migx_format::Symbol { name, minimum, maximum } = &graph.symbols[id as usize];
            if !(*minimum..=*maximum).contains(&(found as u64)) {
                return invalid(format!(
                    "dimension {name:?} is {found}, expected {minimum}..{maximum}"
                ));
            }
            symbols.set(symbol, found as i64);
        }
        fits &= symbols.evaluate(size)? == found as i64;
    }
    if fits {
        return Ok(());
    }
    let name = |id: u32| graph.symbols[id as usize].name.clone();
    let expected: Vec<String> = port.shape.iter().map(|size| size.describe(&name)).collect();
    let (found, expected) = (&input.shape, expected.join(", "));
    let (name, element) = (&port.name, input.element);
    invalid(format!("input {name:?} is {element}{found:?}, expected {}[{expected}]", port.element))
}

/// Evaluates the nodes behind a constant, oldest first, dropping each result after its last use.
fn fold(value: &Value) -> Result<(Array, Budget)> {
    let mut uses = BTreeMap::from([(value.node().clone(), 1usize)]);
    let (mut pending, mut stored) = (vec![value.node()], 0);
    while let Some(node) = pending.pop() {
        if let Operation::Constant(tensor) = &node.operation {
            stored += tensor.count();
        }
        for operand in &node.operands {
            let count = uses.entry(operand.node().clone()).or_default();
            *count += 1;
            if *count == 1 {
                pending.push(operand.node());
            }
        }
    }
    let budget = Budget::for_folding(stored);
    let mut live: HashMap<Node, (Vec<Array>, usize)> = HashMap::new();
    for (node, count) in uses {
        let mut operands = Vec::new();
        for operand in &node.operands {
            let (results, left) = live.get_mut(operand.node()).expect("operands are older");
            operands.push(results[operand.position()].clone());
            *left -= 1;
            if *left == 0 {
                live.remove(operand.node());
            }
        }
        let results = operations::evaluate(&node, &operands, &Symbols::default(), budget);
        live.insert(node.clone(), (results.map_err(|error| located(error, &node))?, count));
    }
    Ok((live[value.node()].0[value.position()].clone(), budget))
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(GraphError::Invalid(message.into()))
}

/// Adds the node's name to an error that does not have it.
fn located(error: GraphError, node: &Node) -> GraphError {
    let locate = |message: String| match message.contains(&*node.origin) {
        true => message,
        false => format!("{message} (at {})", node.origin),
    };
    match error {
        GraphError::Invalid(message) => GraphError::Invalid(locate(message)),
        GraphError::Malformed(message) => GraphError::Malformed(locate(message)),
        GraphError::Unsupported(message) => GraphError::Unsupported(locate(message)),
    }
}

/// Writes one element of a dense array.
fn store(element: ElementType, bytes: &mut [u8], position: usize, number: super::Number) {
    let width = element.width();
    bytes[position * width..][..width]
        .copy_from_slice(&number.to_stored(element).to_le_bytes()[..width]);
}
