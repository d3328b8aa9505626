//! Finding the first node whose compiled result differs from the interpreter's.
//!
//! The model is cut after some node, and the values that cross the cut become the outputs of a new
//! build. Only those values are exposed, so what lies before the cut is fused as in the whole
//! model. Halving the range of cuts takes about ten builds for a thousand nodes.

use super::inputs::InputSet;
use super::interpret::interpret_tensors;
use super::reference::Reference;
use super::session::{Purpose, SessionFlags};
use super::tolerance::Tolerance;
use crate::build::Options;
use crate::failure::Result;
use crate::graph::interpret::Draw;
use crate::onnx::{self, proto::NodeProto};
use migx_format::Part;
use std::collections::HashSet;

#[derive(serde::Serialize)]
pub(super) struct WrongNode {
    name: String,
    operator: String,
    value: String,
    mismatch: String,
}

impl WrongNode {
    pub(super) fn description(&self) -> String {
        let Self { name, operator, value, mismatch } = self;
        format!("the first node that goes wrong is {name:?} ({operator}), in {value:?}: {mismatch}")
    }
}

pub(super) struct Bisection<'a> {
    pub(super) flags: &'a SessionFlags,
    pub(super) tolerance: &'a Tolerance,
    pub(super) reference: Reference,
    pub(super) set: InputSet,
}

impl Bisection<'_> {
    /// `None` if the whole model agrees with the interpreter.
    pub(super) fn first_wrong_node(&self) -> Result<Option<WrongNode>> {
        let model = self.reference.open(None)?.onnx;
        let nodes = model.nodes();
        let outputs: Vec<String> = model.output_names().into_iter().map(String::from).collect();
        let Some(mut found) = self.mismatch_in(outputs.clone())? else { return Ok(None) };
        // The nodes before its start give right values, and those before its end do not.
        let mut suspects = 0..nodes.len();
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            if let Some(mismatch) = self.mismatch_in(crossing(&nodes, middle, &outputs))? {
                found = mismatch;
                suspects.end = middle;
            } else {
                suspects.start = middle;
            }
        }
        let (value, mismatch) = found;
        let Some(node) = nodes.iter().find(|node| node.output.contains(&value)) else {
            return Ok(None);
        };
        let (name, operator) = (node.label().into(), node.op_type.clone());
        Ok(Some(WrongNode { name, operator, value, mismatch }))
    }

    /// The first of these values that a build gets wrong, and how.
    fn mismatch_in(&self, values: Vec<String>) -> Result<Option<(String, String)>> {
        let graph = self.reference.open(Some(values))?.import()?;
        // Empty optionals have been left out.
        let ports = graph.outputs.iter().filter(|port| port.role.part == Part::Elements);
        let values: Vec<String> = ports.map(|port| port.name.clone()).collect();
        if values.is_empty() {
            return Ok(None);
        }
        let draw = Draw { seed: self.flags.seed, run: 0 };
        let expected = self.set.blame(interpret_tensors(&graph, &self.set.tensors, draw))?;
        let options = Options { outputs: Some(values), ..self.reference.options.clone() };
        let file = self.flags.build(&self.reference.path, options)?;
        let mut loaded = self.flags.load(&file, Purpose::Trial)?;
        let found = loaded.run(&self.set)?;
        let comparisons =
            self.tolerance.compare(&file, &loaded.session.target(), &found, &expected)?;
        Ok(comparisons.into_iter().find_map(|output| Some((output.name, output.mismatch?))))
    }
}

/// The values of the first `count` nodes that a later node reads or the model returns.
fn crossing(nodes: &[&NodeProto], count: usize, outputs: &[String]) -> Vec<String> {
    let (before, after) = nodes.split_at(count);
    let read = after.iter().flat_map(|node| onnx::reads(node));
    let needed: HashSet<&str> = read.chain(outputs.iter().map(String::as_str)).collect();
    let made = before.iter().flat_map(|node| &node.output);
    made.filter(|value| needed.contains(value.as_str())).cloned().collect()
}
