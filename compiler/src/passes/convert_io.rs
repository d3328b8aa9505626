//! Gives float32 inputs and outputs the narrow type, for `--convert-io`.

use super::rewrite::Rewriter;
use crate::graph::{ElementType, Graph, Result, TensorType};

pub(super) fn run(graph: &Graph, narrow: ElementType) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    let mut inputs = graph.inputs.clone();
    for port in inputs.iter_mut().filter(|port| port.element == ElementType::F32) {
        rewriter.builder.set_origin(port.name.as_str());
        let parameter = rewriter.builder.parameter(TensorType::new(narrow, port.value.shape()))?;
        let widened = rewriter.builder.cast(&parameter, ElementType::F32)?;
        rewriter.replace(std::mem::replace(&mut port.value, parameter), widened);
        port.element = narrow;
    }
    rewriter.nodes(&graph.nodes, &|_, _, _| Ok(None))?;
    let mut outputs = rewriter.ports(&graph.outputs);
    for port in outputs.iter_mut().filter(|port| port.element == ElementType::F32) {
        rewriter.builder.set_origin(port.value.node().origin.clone());
        port.value = rewriter.builder.cast(&port.value, narrow)?;
        port.element = narrow;
    }
    Ok(rewriter.builder.finish(inputs, outputs, graph.frozen.clone()))
}
