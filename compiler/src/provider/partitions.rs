//! Which nodes to take, and in which groups.
//!
//! ONNX Runtime replaces each group with one node, so no path may leave a group and come back.
//! Whether a node compiles can depend on its group: a shape that is known within one is mere data
//! in the next. So groups are formed, checked and formed again, until none loses a node.

use super::network::{Network, Value};
use super::runtime::is_at_least;
use crate::failure::Result;
use crate::onnx::proto::{NodeProto, ValueInfo};
use crate::onnx::{self, ImportError, Model};
use std::collections::{BTreeMap, HashMap, HashSet};

/// From this release on, a fused node is also given what only nested graphs read.
const PASSES_IMPLICIT_INPUTS: u32 = 32;

pub struct Selection {
    /// Positions of nodes, in order.
    pub partitions: Vec<Vec<usize>>,
    /// Why each of the other nodes is left to ONNX Runtime.
    pub left: BTreeMap<usize, String>,
}

/// `import` gives what stands in the way of a partition's model.
pub fn select(
    network: &Network,
    import: impl Fn(Model) -> Result<Option<ImportError>>,
) -> Result<Selection> {
    let links = Links::new(network);
    let mut left = BTreeMap::new();
    for (position, node) in network.nodes.iter().enumerate() {
        let unreadable_constant = node.reads.iter().find_map(|name| match &network.values[name] {
            Value::Constant(tensor) => tensor.as_ref().err(),
            Value::Variable(_) => None,
        });
        if let Some(reason) = node.message.as_ref().err().or(unreadable_constant) {
            left.insert(position, reason.to_string());
        }
    }
    let mut accepted = HashSet::new();
    loop {
        let partitions = links.group(|position| !left.contains_key(&position));
        let earlier = left.len();
        // These checks are cheap, so they settle before anything is imported.
        partitions.iter().for_each(|members| left.extend(links.unfit_for_boundary(members)));
        if left.len() > earlier {
            continue;
        }
        for members in &partitions {
            if accepted.contains(members) {
                continue;
            }
            let model = network.model(members, &links.inputs(members), &links.outputs(members))?;
            match import(model)? {
                Some(error) => left.extend(blame(network, members, &error)),
                None => drop(accepted.insert(members.clone())),
            }
        }
        if left.len() == earlier {
            return Ok(Selection { partitions, left });
        }
    }
}

/// The members that the error names, or all of them if it names none.
fn blame(network: &Network, members: &[usize], error: &ImportError) -> Vec<(usize, String)> {
    fn reason<'a>(node: &NodeProto, reasons: &'a HashMap<&str, String>) -> Option<&'a String> {
        let mut nested = node.graphs().flat_map(|graph| &graph.node);
        reasons.get(node.label()).or_else(|| nested.find_map(|node| reason(node, reasons)))
    }
    let reasons: HashMap<_, _> = error.refused_nodes().collect();
    let named = members.iter().filter_map(|&member| {
        Some((member, reason(network.nodes[member].message.as_ref().ok()?, &reasons)?.clone()))
    });
    let named: Vec<_> = named.collect();
    if named.is_empty() {
        return members.iter().map(|&member| (member, error.to_string())).collect();
    }
    named
}

/// Who gives each value, and who reads it.
struct Links<'a> {
    network: &'a Network<'a>,
    producers: HashMap<&'a str, usize>,
    readers: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Links<'a> {
    fn new(network: &'a Network<'a>) -> Self {
        let mut producers = HashMap::new();
        let mut readers = HashMap::<_, Vec<_>>::new();
        for (position, node) in network.nodes.iter().enumerate() {
            producers.extend(node.outputs.iter().map(|&name| (name, position)));
            node.reads.iter().for_each(|&name| readers.entry(name).or_default().push(position));
        }
        Self { network, producers, readers }
    }

    fn readers(&self, name: &str) -> &[usize] {
        self.readers.get(name).map_or(&[], Vec::as_slice)
    }

    /// A node's stage counts how often a path to it has passed from our nodes to others. Our nodes
    /// of one stage are a partition, since a path that leaves them only meets later stages.
    fn group(&self, is_ours: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
        let nodes = &self.network.nodes;
        let mut stages = vec![0; nodes.len()];
        let mut is_constant = vec![false; nodes.len()];
        for (position, node) in nodes.iter().enumerate() {
            let sources = node.reads.iter().filter_map(|name| self.producers.get(name));
            let after = |&source: &usize| {
                stages[source] + usize::from(is_ours(source) && !is_ours(position))
            };
            stages[position] = sources.map(after).max().unwrap_or(0);
            is_constant[position] = is_ours(position)
                && node.reads.iter().all(|name| match self.producers.get(name) {
                    Some(&source) => is_constant[source],
                    None => self.network.declaration(name).is_none(),
                });
        }
        // Work on weights alone, such as dequantising them, joins its first reader and folds away.
        for position in (0..nodes.len()).rev().filter(|&position| is_constant[position]) {
            let readers = nodes[position].outputs.iter().flat_map(|name| self.readers(name));
            let before = |&reader: &usize| stages[reader] - usize::from(!is_ours(reader));
            stages[position] = readers.map(before).min().unwrap_or(0);
        }
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for position in (0..nodes.len()).filter(|&position| is_ours(position)) {
            partitions.entry(stages[position]).or_default().push(position);
        }
        partitions.into_values().collect()
    }

    fn comes_in(&self, name: &str, members: &[usize]) -> bool {
        let is_inside =
            self.producers.get(name).is_some_and(|source| members.binary_search(source).is_ok());
        !is_inside && self.network.declaration(name).is_some()
    }

    fn goes_out(&self, name: &str, members: &[usize]) -> bool {
        self.network.outputs.contains(&name)
            || self.readers(name).iter().any(|reader| members.binary_search(reader).is_err())
    }

    fn inputs(&self, members: &[usize]) -> Vec<&'a str> {
        let mut seen = HashSet::new();
        let reads = members.iter().flat_map(|&member| &self.network.nodes[member].reads).copied();
        reads.filter(|name| self.comes_in(name, members) && seen.insert(*name)).collect()
    }

    fn outputs(&self, members: &[usize]) -> Vec<&'a str> {
        let results =
            members.iter().flat_map(|&member| &self.network.nodes[member].outputs).copied();
        results.filter(|name| self.goes_out(name, members)).collect()
    }

    /// The members that read or give a value which cannot pass between ONNX Runtime and a bundle.
    fn unfit_for_boundary(&self, members: &[usize]) -> Vec<(usize, String)> {
        let nodes = || members.iter().map(|&member| (member, &self.network.nodes[member]));
        let explicit_inputs: HashSet<_> = nodes().flat_map(|(_, node)| &node.inputs).collect();
        let mut unfit = Vec::new();
        // What an unfit node gives comes in from outside too, so one pass follows a whole chain.
        let mut outside = HashSet::new();
        for (member, node) in nodes() {
            let input_fault = |name: &&str| {
                let declaration = self.network.declaration(name)?;
                if !self.comes_in(name, members) && !outside.contains(name) {
                    None
                } else if !holds_numbers(declaration) {
                    Some(format!("its input {name:?} is no tensor of numbers"))
                } else if declaration.rank().is_none() {
                    Some(format!("ONNX Runtime does not know the rank of its input {name:?}"))
                } else if !explicit_inputs.contains(name) && !is_at_least(PASSES_IMPLICIT_INPUTS) {
                    Some(format!(
                        "only its graphs read {name:?}, which needs ONNX Runtime 1.{PASSES_IMPLICIT_INPUTS}"
                    ))
                } else {
                    None
                }
            };
            let output_fault = |name: &&str| {
                let is_unfit =
                    self.goes_out(name, members) && !holds_numbers(self.network.declaration(name)?);
                is_unfit.then(|| format!("its output {name:?} is no tensor of numbers"))
            };
            let fault = node.reads.iter().find_map(input_fault);
            if let Some(reason) = fault.or_else(|| node.outputs.iter().find_map(output_fault)) {
                unfit.push((member, reason));
                outside.extend(node.outputs.iter().copied());
            }
        }
        unfit
    }
}

fn holds_numbers(declaration: &ValueInfo) -> bool {
    declaration.tensor().is_some_and(|tensor| onnx::element_type(tensor.element.into()).is_ok())
}
