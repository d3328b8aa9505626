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

use super::{ElementType, Graph, GraphError, Node, Operation, Port, Result};
use super::{Symbol, Tensor, Value, invalid};
use array::{Array, MemoryLimit};
use bytes::Bytes;
use control::Interpreter;
use symbols::Symbols;

/// An input or output of a graph. Unlike in a [`Tensor`], types under 8 bits are packed.
#[derive(Clone, Debug, PartialEq)]
pub struct PortTensor {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub data: Bytes,
}

/// Which random numbers a run draws: those of a session with this seed, after so many runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Draw {
    pub seed: u64,
    pub run: u64,
}

/// The elements of a constant value.
pub fn constant(value: &Value) -> Result<Tensor> {
    if let Operation::Constant(tensor) = value.operation() {
        return Ok(tensor.clone());
    }
    let (array, memory) = fold(value)?;
    array.to_tensor(memory).map_err(|error| located(error, value.node()))
}

/// The elements of a constant value where they already lie, which spares copying a transpose.
pub fn strided_constant(value: &Value) -> Result<(Bytes, migx_dense::Layout)> {
    let (array, memory) = fold(value)?;
    memory.check(array.element, &array.shape).map_err(|error| located(error, value.node()))?;
    Ok((array.data, array.layout))
}

/// Runs a graph on inputs that are in the order of its ports.
pub fn run(graph: &Graph, inputs: &[PortTensor], draw: Draw) -> Result<Vec<PortTensor>> {
    if inputs.len() != graph.inputs.len() {
        return invalid(format!("found {} inputs, expected {}", inputs.len(), graph.inputs.len()));
    }
    let mut interpreter = Interpreter::new(MemoryLimit::UNLIMITED);
    for (port, input) in graph.inputs.iter().zip(inputs) {
        bind(graph, port, input, &mut interpreter.symbols)?;
    }
    for (port, input) in graph.inputs.iter().zip(inputs) {
        let element = port.value.element();
        let shape = interpreter.symbols.shape(port.value.shape())?;
        let expected = array::byte_count(element, &shape);
        if input.data.len() != expected {
            let found = input.data.len();
            return invalid(format!(
                "input {:?} has {found} bytes, expected {expected}",
                port.name
            ));
        }
        let array = Array::dense(element, shape, input.data.clone());
        interpreter.values.insert(port.value.clone(), array);
    }
    if let Some(seed) = &graph.seed {
        let words = [draw.seed, 0, draw.run].map(u64::to_le_bytes).concat();
        interpreter.values.insert(seed.clone(), Array::dense(seed.element(), vec![3], words));
    }
    let results: Vec<Value> = graph.outputs.iter().map(|port| port.value.clone()).collect();
    let results = interpreter.run_block(&graph.nodes, &results)?;
    let output = |(port, array): (&Port, Array)| {
        let shape = interpreter.symbols.shape(&port.shape)?;
        Ok(PortTensor { element: port.element, shape, data: array.bytes(MemoryLimit::UNLIMITED)? })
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
    let expected = format!("{}[{}]", port.element, expected.join(", "));
    invalid(format!(
        "input {:?} is {}{:?}, expected {expected}",
        port.name, input.element, input.shape
    ))
}

fn fold(value: &Value) -> Result<(Array, MemoryLimit)> {
    let nodes = value.ancestors();
    let stored = nodes.iter().map(|node| match &node.operation {
        Operation::Constant(tensor) => tensor.count(),
        _ => 0,
    });
    let memory = MemoryLimit::for_folding(stored.sum());
    let mut results = Interpreter::new(memory).run_block(&nodes, std::slice::from_ref(value))?;
    Ok((results.remove(0), memory))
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
