//! Finding the first node whose compiled result differs from the interpreter's.
//!
//! The model is cut after some node, and the values that cross the cut become the outputs of a new
//! build. Only those values are exposed, so what lies before the cut is fused as in the whole
//! model. Halving the range of cuts takes about ten builds for a thousand nodes.

use super::inputs::InputSet;
use super::session::Purpose;
use super::text::print_warning;
use super::verify::{self, Arguments, Reference};
use crate::build::{ConfiguredModel, Options};
use crate::failure::Result;
use crate::onnx::NodeSummary;
use std::collections::HashSet;
use std::fmt;

#[derive(serde::Serialize)]
pub(super) struct WrongNode {
    name: String,
    operator: String,
    value: String,
    mismatch: String,
}

impl fmt::Display for WrongNode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, operator, value, mismatch } = self;
        write!(
            formatter,
            "the first node that goes wrong is {name:?} ({operator}), in {value:?}: {mismatch}"
        )
    }
}

pub(super) struct Search<'a> {
    pub(super) arguments: &'a Arguments,
    pub(super) reference: Reference,
    pub(super) set: InputSet,
}

impl Search<'_> {
    /// `None` if the whole model agrees with the interpreter.
    pub(super) fn first_wrong_node(&self) -> Result<Option<WrongNode>> {
        let model =
            ConfiguredModel::open(&self.reference.path, &self.reference.options, &print_warning)?;
        let nodes = model.onnx.nodes();
        let outputs: Vec<String> =
            model.onnx.output_names().into_iter().map(String::from).collect();
        let Some(mut found) = self.mismatch_in(outputs.clone())? else { return Ok(None) };
        // The first `right` nodes give right values, and the first `wrong` nodes do not.
        let (mut right, mut wrong) = (0, nodes.len());
        while wrong - right > 1 {
            let middle = right.midpoint(wrong);
            match self.mismatch_in(crossing(&nodes, middle, &outputs))? {
                Some(mismatch) => (wrong, found) = (middle, mismatch),
                None => right = middle,
            }
        }
        let (value, mismatch) = found;
        let maker = nodes.iter().find(|node| node.outputs.contains(&value));
        Ok(maker.map(|node| WrongNode {
            name: node.name.clone(),
            operator: node.operator.clone(),
            value,
            mismatch,
        }))
    }

    /// The first of these values that a build gets wrong, and how.
    fn mismatch_in(&self, values: Vec<String>) -> Result<Option<(String, String)>> {
        let graph = self.reference.graph(Some(values))?;
        // Sequences and optionals cannot be outputs, and have been left out.
        let values: Vec<String> = graph.outputs.iter().map(|port| port.name.clone()).collect();
        if values.is_empty() {
            return Ok(None);
        }
        let expected = verify::interpret_set(&graph, &self.set)?;
        let options = Options { outputs: Some(values.clone()), ..self.reference.options.clone() };
        let flags = &self.arguments.session;
        let file = flags.build(&self.reference.path, options)?;
        let found = verify::run(&mut flags.load(&file, Purpose::Probe)?, &self.set)?;
        let comparisons =
            verify::compare(&self.arguments.tolerance, file.interface(), &found, &expected);
        Ok(values
            .into_iter()
            .zip(comparisons)
            .find_map(|(value, result)| Some((value, result.mismatch?))))
    }
}

/// The values of the first `count` nodes that a later node reads or the model returns.
fn crossing(nodes: &[NodeSummary], count: usize, outputs: &[String]) -> Vec<String> {
    let (before, after) = nodes.split_at(count);
    let needed: HashSet<&String> =
        after.iter().flat_map(|node| &node.inputs).chain(outputs).collect();
    let made = before.iter().flat_map(|node| &node.outputs);
    made.filter(|value| needed.contains(value)).cloned().collect()
}
