//! The graph as text, for people and for tests.

use super::{Graph, Loop, Node, Operation, TensorType, Value};
use std::collections::HashMap;
use std::fmt::{Debug, Display, Formatter, Result};

impl Debug for TensorType {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        write!(formatter, "{}{:?}", self.element, self.shape)
    }
}

impl Debug for Node {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        write!(formatter, "node {} ({})", self.id, self.origin)
    }
}

impl Debug for Value {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        write!(formatter, "{:?} from {:?}", self.tensor_type(), self.node())
    }
}

impl Display for Graph {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        let mut printer = Printer { formatter, numbers: HashMap::new() };
        for (id, symbol) in self.symbols.iter().enumerate() {
            writeln!(printer.formatter, "symbol s{id} {:?}", symbol.name)?;
        }
        for input in &self.inputs {
            let name = printer.name(&input.value);
            let tensor = input.value.tensor_type();
            writeln!(printer.formatter, "input {name}: {tensor:?} {:?}", input.name)?;
        }
        if let Some(seed) = &self.seed {
            let name = printer.name(seed);
            writeln!(printer.formatter, "seed {name}")?;
        }
        printer.nodes(&self.nodes, "")?;
        for output in &self.outputs {
            let name = printer.name(&output.value);
            writeln!(printer.formatter, "output {name} {:?}", output.name)?;
        }
        Ok(())
    }
}

struct Printer<'a, 'b> {
    formatter: &'a mut Formatter<'b>,
    /// Values are numbered as they appear, so the text does not depend on the graph's history.
    numbers: HashMap<Value, usize>,
}

impl Printer<'_, '_> {
    fn name(&mut self, value: &Value) -> String {
        match value.operation() {
            Operation::Constant(tensor) => format!("{tensor:?}"),
            _ if value.is_constant() => format!("constant {:?}", value.tensor_type()),
            _ => {
                let next = self.numbers.len();
                format!("%{}", self.numbers.entry(value.clone()).or_insert(next))
            }
        }
    }

    fn names(&mut self, values: &[Value]) -> String {
        values.iter().map(|value| self.name(value)).collect::<Vec<_>>().join(", ")
    }

    fn nodes(&mut self, nodes: &[Node], indent: &str) -> Result {
        for node in nodes {
            let operation = match &node.operation {
                Operation::Elementwise(function) => format!("{function:?}"),
                Operation::If(branching) => format!("If {}", branching.condition),
                Operation::Loop(Loop { parameters, condition, next_condition, .. }) => {
                    let parameters = self.names(parameters);
                    format!("Loop [{parameters}] while {condition}, then {next_condition}")
                }
                Operation::Require(requirement) => format!("Require {}", requirement.condition),
                other => format!("{other:?}"),
            };
            let operands = self.names(&node.operands);
            let results = self.names(&node.results());
            let types = &node.types;
            writeln!(self.formatter, "{indent}{results} = {operation} ({operands}): {types:?}")?;
            for block in node.operation.blocks() {
                self.nodes(&block.nodes, &format!("{indent}  "))?;
                let results = self.names(&block.results);
                writeln!(self.formatter, "{indent}  yield {results}")?;
            }
        }
        Ok(())
    }
}
