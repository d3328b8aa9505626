//! Running lists of nodes: lifetimes, requirements, branches and loops.

use super::array::{Array, MemoryLimit};
use super::{Symbols, fold, invalid, located, operations};
use crate::graph::{Loop, Node, Operation, Result, Symbol, Value};
use std::collections::HashMap;

/// Folded constants up to this size are remembered, as a loop would fold them again and again.
const SMALL_BYTES: usize = 1 << 20;

pub struct Interpreter {
    pub symbols: Symbols,
    pub values: HashMap<Value, Array>,
    memory: MemoryLimit,
}

impl Interpreter {
    pub fn new(memory: MemoryLimit) -> Self {
        Self { symbols: Symbols::default(), values: HashMap::new(), memory }
    }

    /// Drops each value after its last use.
    pub fn run_block(&mut self, nodes: &[Node], results: &[Value]) -> Result<Vec<Array>> {
        let mut last_use = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            last_use.extend(node.results().into_iter().map(|value| (value, position)));
            for value in node.reads() {
                last_use.entry(value).and_modify(|last| *last = position);
            }
        }
        last_use.retain(|value, _| !results.contains(value));
        for (position, node) in nodes.iter().enumerate() {
            if !matches!(node.operation, Operation::Parameter) {
                let arrays = self.run_node(node)?;
                self.values.extend(node.results().into_iter().zip(arrays));
            }
            for value in node.reads().into_iter().chain(node.results()) {
                if last_use.get(&value) == Some(&position) {
                    self.values.remove(&value);
                }
            }
        }
        self.arrays(results)
    }

    fn arrays(&mut self, values: &[Value]) -> Result<Vec<Array>> {
        let array = |value: &Value| {
            if let Some(array) = self.values.get(value) {
                return Ok(array.clone());
            }
            assert!(value.is_constant(), "a value is used before it is computed");
            let (array, _) = fold(value)?;
            if array.data.len() <= SMALL_BYTES {
                self.values.insert(value.clone(), array.clone());
            }
            Ok(array)
        };
        values.iter().map(array).collect()
    }

    fn run_node(&mut self, node: &Node) -> Result<Vec<Array>> {
        let operands = self.arrays(&node.operands)?;
        match &node.operation {
            Operation::ReadSizes(symbols) => {
                let sizes = operands[0].to_tensor(MemoryLimit::UNLIMITED)?;
                for (&symbol, size) in symbols.iter().zip(sizes.numbers()) {
                    self.symbols.set(symbol, size.to_i64());
                }
                Ok(Vec::new())
            }
            Operation::Require(requirement) => {
                if self.symbols.evaluate(&requirement.condition)? != 0 {
                    return Ok(Vec::new());
                }
                let mut message = requirement.message.clone();
                for value in &requirement.values {
                    message = message.replacen("{}", &self.symbols.evaluate(value)?.to_string(), 1);
                }
                invalid(message)
            }
            Operation::If(branching) => {
                let is_false = self.symbols.evaluate(&branching.condition)? == 0;
                let branch = &branching.branches[usize::from(is_false)];
                let results = self.run_block(&branch.nodes, &branch.results)?;
                self.measure(node, &branching.symbols, &results);
                Ok(results)
            }
            Operation::Loop(repeating) => self.run_loop(node, repeating, operands),
            _ => operations::evaluate(node, &operands, &self.symbols, self.memory)
                .map_err(|error| located(error, node)),
        }
    }

    fn run_loop(
        &mut self,
        node: &Node,
        repeating: &Loop,
        mut carried: Vec<Array>,
    ) -> Result<Vec<Array>> {
        let mut counter = 0;
        let mut goes_on = self.symbols.evaluate(&repeating.condition)? != 0;
        loop {
            self.symbols.set(repeating.counter, counter);
            self.measure(node, &repeating.symbols, &carried);
            if !goes_on {
                return Ok(carried);
            }
            self.values.extend(repeating.parameters.iter().cloned().zip(carried));
            carried = self.run_block(&repeating.body.nodes, &repeating.body.results)?;
            goes_on = self.symbols.evaluate(&repeating.next_condition)? != 0;
            counter += 1;
        }
    }

    /// Sets those of `symbols` that are dimensions of the node's results.
    fn measure(&mut self, node: &Node, symbols: &[Symbol], results: &[Array]) {
        for (tensor, array) in node.types.iter().zip(results) {
            for (size, &found) in tensor.shape.iter().zip(&array.shape) {
                if let Some(symbol) = size.as_symbol().filter(|symbol| symbols.contains(symbol)) {
                    self.symbols.set(symbol, found as i64);
                }
            }
        }
    }
}
