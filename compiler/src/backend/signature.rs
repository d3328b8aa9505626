//! The part of an entry point that all targets share.

use super::expressions::Expressions;
use crate::graph::{Graph, Port};
use crate::schedule::input_requirement;
use migx_format::{Dimension, Input, Output, Roles, Signature};

pub fn roles(graph: &Graph) -> Roles {
    let roles_of = |ports: &[Port]| {
        let count = ports.iter().rposition(|port| !port.role.is_plain()).map_or(0, |last| last + 1);
        ports[..count].iter().map(|port| port.role.clone()).collect()
    };
    Roles { inputs: roles_of(&graph.inputs), outputs: roles_of(&graph.outputs) }
}

pub fn signature(graph: &Graph) -> Signature {
    let mut expressions = Expressions::new(graph.symbols.len());
    let inputs = graph.inputs.iter().map(|port| {
        let dimensions = port.shape.iter().map(|size| match size.as_symbol() {
            Some(symbol) => Dimension::Symbol(expressions.symbol(symbol)),
            None => Dimension::Fixed(size.as_usize().expect("an input's size is plain") as u64),
        });
        Input { name: port.name.clone(), element: port.element, shape: dimensions.collect() }
    });
    let inputs = inputs.collect();
    let requirements = graph.nodes.iter().filter_map(input_requirement);
    let requirements =
        requirements.map(|requirement| expressions.requirement(requirement)).collect();
    let outputs = graph.outputs.iter().map(|port| {
        let shape =
            port.shape.iter().map(|size| (!size.has_variables()).then(|| expressions.size(size)));
        Output { name: port.name.clone(), element: port.element, shape: shape.collect() }
    });
    Signature {
        symbols: graph.symbols.clone(),
        inputs,
        outputs: outputs.collect(),
        requirements,
        expressions: expressions.table,
        frozen: graph.frozen.clone(),
    }
}
