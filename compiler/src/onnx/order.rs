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

    #[derive(Clone, Copy)]
    enum Visit {
        Ahead,
        Open,
        Done,
    }
    let mut visits = vec![Visit::Ahead; nodes.len()];
    let mut ordered = Vec::new();
    let roots: Vec<usize> = (0..nodes.len()).filter(|&position| is_needed[position]).collect();
    // A path of nodes, each with the sources that are left to visit.
    let mut path = vec![(None, roots.iter())];
    while let Some((position, remaining)) = path.last_mut() {
        match remaining.next().map(|&source| (source, visits[source])) {
            Some((source, Visit::Ahead)) => {
                visits[source] = Visit::Open;
                path.push((Some(source), sources[source].iter()));
            }
            Some((source, Visit::Open)) => {
                malformed!("the graph has a cycle through the node {:?}", nodes[source].label())
            }
            Some((_, Visit::Done)) => {}
            None => {
                if let Some(position) = *position {
                    visits[position] = Visit::Done;
                    ordered.push(&nodes[position]);
                }
                path.pop();
            }
        }
    }
    Ok(ordered)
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
