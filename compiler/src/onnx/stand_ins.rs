//! Inputs that only one branch of an If reads.
//!
//! A merged decoder has one branch for its first step, and one that reads a cache. Callers must give
//! the first step a cache too, and give a stand-in of length 0 or 1, whatever that length is called.

use super::input::{Dimension, Input};
use super::order::{outer_reads, reads};
use super::proto::{GraphProto, plain_domain};
use std::collections::HashMap;

/// The position of an If in the graph, and that of one of its branches.
type Branch = (usize, usize);

/// Renames the dimensions that such inputs share with others, so that they need not agree. The
/// operators in the branch still check what they rely on. Stand-ins keep their first axis, the batch.
pub fn separate_dimensions(graph: &GraphProto, inputs: &mut [Input]) {
    if !graph.node.iter().any(|node| node.op_type == "If") {
        return;
    }
    let readers = only_readers(graph);
    let branch_of = |input: &Input| readers.get(input.name.as_str()).copied().flatten();
    let mut ordered: Vec<&mut Input> = inputs.iter_mut().collect();
    ordered.sort_by_key(|input| branch_of(input).is_some());

    let mut owners = HashMap::new();
    let mut own_names = HashMap::new();
    for input in ordered {
        let branch = branch_of(input);
        for (axis, dimension) in input.shape.iter_mut().flatten().enumerate() {
            let Dimension::Named(name) = dimension else { continue };
            if *owners.entry(name.clone()).or_insert(branch) != branch && axis > 0 {
                let own_name = own_names.entry((name.clone(), branch));
                let own_name = own_name.or_insert_with(|| format!("{}[{axis}]", input.name));
                input.renamed.push((own_name.clone(), std::mem::replace(name, own_name.clone())));
            }
        }
    }
}

/// For each value that is read, the one branch that does so, or `None` if there are other readers.
fn only_readers(graph: &GraphProto) -> HashMap<&str, Option<Branch>> {
    let mut all: Vec<_> = graph.output_names().into_iter().map(|name| (name, None)).collect();
    for (position, node) in graph.node.iter().enumerate() {
        if node.op_type == "If" && plain_domain(&node.domain).is_empty() {
            all.extend(node.input.iter().map(|name| (name.as_str(), None)));
            for (side, branch) in node.graphs().enumerate() {
                let read = outer_reads(branch).into_iter();
                all.extend(read.map(|name| (name, Some((position, side)))));
            }
        } else {
            all.extend(reads(node).into_iter().map(|name| (name, None)));
        }
    }
    let mut readers = HashMap::new();
    for (name, branch) in all {
        let only = readers.entry(name).or_insert(branch);
        *only = branch.filter(|_| *only == branch);
    }
    readers
}
