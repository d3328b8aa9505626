//! The order in which to import the nodes of a graph, which files need not keep.

use super::errors::malformed;
use super::proto::{GraphProto, NodeProto};
use crate::graph::Result;
use std::collections::{HashMap, HashSet};

/// The nodes that lead to `outputs`, each after those that it reads, and otherwise as in the file.
pub fn needed_nodes<'a>(nodes: &'a [NodeProto], outputs: &[&str]) -> Result<Vec<&'a NodeProto>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), position).is_some() {
                malformed!("the value {name:?} is the output of more than one node");
            }
        }
    }
    let producers_of = |names: &[&str]| -> Vec<usize> {
        names.iter().filter_map(|name| producers.get(name).copied()).collect()
    };
    let sources: Vec<Vec<usize>> = nodes.iter().map(|node| producers_of(&reads(node))).collect();

    let mut is_needed = vec![false; nodes.len()];
    let mut pending = producers_of(outputs);
    while let Some(position) = pending.pop() {
        if !std::mem::replace(&mut is_needed[position], true) {
            pending.extend(&sources[position]);
        }
    }

    let roots = Vec::from_iter((0..nodes.len()).filter(|&position| is_needed[position]));
    match sources_first(nodes.len(), &roots, |position| sources[position].iter().copied()) {
        Ok(order) => Ok(order.into_iter().map(|position| &nodes[position]).collect()),
        Err(cycle) => {
            malformed!("the graph has a cycle through the node {:?}", nodes[cycle].label())
        }
    }
}

/// Of `count` nodes, those that `roots` lead to, each after its `sources`. Fails with a node that
/// is on a cycle.
pub fn sources_first<Sources: DoubleEndedIterator<Item = usize>>(
    count: usize,
    roots: &[usize],
    sources: impl Fn(usize) -> Sources,
) -> Result<Vec<usize>, usize> {
    #[derive(Clone, Copy)]
    enum Progress {
        Unseen,
        Entered,
        Left,
    }
    let mut progress = vec![Progress::Unseen; count];
    let mut order = Vec::new();
    let mut pending = Vec::from_iter(roots.iter().rev().map(|&root| (root, false)));
    while let Some((node, is_leaving)) = pending.pop() {
        match progress[node] {
            _ if is_leaving => {
                progress[node] = Progress::Left;
                order.push(node);
            }
            Progress::Unseen => {
                progress[node] = Progress::Entered;
                pending.push((node, true));
                pending.extend(sources(node).rev().map(|source| (source, false)));
            }
            Progress::Entered => return Err(node),
            Progress::Left => {}
        }
    }
    Ok(order)
}

/// The node's inputs, and the values that its graphs take from around it.
pub fn reads(node: &NodeProto) -> Vec<&str> {
    let inputs = node.input.iter().map(String::as_str).filter(|name| !name.is_empty());
    inputs.chain(node.graphs().flat_map(outer_reads)).collect()
}

/// The values that a graph takes from around it.
pub fn outer_reads(graph: &GraphProto) -> Vec<&str> {
    let inputs = graph.input.iter().map(|input| input.name.as_str());
    let results = graph.node.iter().flat_map(|node| &node.output).map(String::as_str);
    let own: HashSet<&str> = inputs.chain(results).chain(graph.initializer_names()).collect();
    let read = graph.node.iter().flat_map(reads).chain(graph.output_names());
    read.filter(|name| !own.contains(name)).collect()
}
