//! Reading a forest from the parallel lists in an operator's attributes.

use super::forest::{Branch, Forest, Node, Test, Vote};
use crate::graph::Tensor;
use crate::onnx::operators::ml::tables::{floats, require_length};
use crate::onnx::operators::prelude::*;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    AtMost,
    Below,
    AtLeast,
    Above,
    Equal,
    Unequal,
    Member,
}

/// In the order of the numbers that TreeEnsemble gives them.
const MODES: &[(&str, Mode)] = &[
    ("BRANCH_LEQ", Mode::AtMost),
    ("BRANCH_LT", Mode::Below),
    ("BRANCH_GTE", Mode::AtLeast),
    ("BRANCH_GT", Mode::Above),
    ("BRANCH_EQ", Mode::Equal),
    ("BRANCH_NEQ", Mode::Unequal),
    ("BRANCH_MEMBER", Mode::Member),
];

/// The numbers in a list attribute, or in the tensor attribute that stands for it.
pub fn list_or_tensor(call: &Call, list: &str) -> Result<Vec<f64>> {
    let tensor = format!("{list}_as_tensor");
    let listed = floats(call, list)?;
    match call.attribute::<Tensor>(&tensor)? {
        None => Ok(listed),
        Some(tensor) if listed.is_empty() => Ok(numbers(&tensor)),
        Some(_) => malformed!("it has both {list} and {tensor}"),
    }
}

/// The choice that has this number in TreeEnsemble's attribute `name`.
pub fn numbered<T: Copy>(name: &str, number: i64, choices: &[(&str, T)]) -> Result<T> {
    Ok(choices[position(name, number, choices.len())?].1)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.numbers().map(|number| number.to_f64()).collect()
}

fn integers(call: &Call, name: &str, length: usize) -> Result<Vec<i64>> {
    let list = call.attribute_or(name, Vec::<i64>::new())?;
    require_length(name, list.len(), length)?;
    Ok(list)
}

fn position(name: &str, number: i64, count: usize) -> Result<usize> {
    match usize::try_from(number) {
        Ok(position) if position < count => Ok(position),
        _ => malformed!("the attribute {name} holds {number}, which is not in 0..{count}"),
    }
}

/// What both forms of the operators say alike about each node.
struct Splits {
    features: Vec<i64>,
    thresholds: Vec<f64>,
    missing_is_true: Vec<i64>,
}

impl Splits {
    fn read(call: &Call, thresholds: Vec<f64>) -> Result<Self> {
        const MISSING: &str = "nodes_missing_value_tracks_true";
        let count = thresholds.len();
        let missing_is_true = match call.attribute_or(MISSING, Vec::<i64>::new())?.is_empty() {
            true => vec![0; count],
            false => integers(call, MISSING, count)?,
        };
        Ok(Self {
            features: integers(call, "nodes_featureids", count)?,
            thresholds,
            missing_is_true,
        })
    }

    /// `children` are those for true and for false. `members` serve [`Mode::Member`] only.
    fn branch(
        &self,
        node: usize,
        mode: Mode,
        members: &[f64],
        children: [usize; 2],
    ) -> Result<Node> {
        let threshold = self.thresholds[node];
        let (test, is_negated) = match mode {
            Mode::Member => (Test::Among(members.to_vec()), false),
            _ if threshold.is_nan() => (Test::Among(Vec::new()), mode == Mode::Unequal),
            Mode::AtMost => (Test::AtMost(threshold), false),
            Mode::Above => (Test::AtMost(threshold), true),
            Mode::Below => (Test::Below(threshold), false),
            Mode::AtLeast => (Test::Below(threshold), true),
            Mode::Equal => (Test::Among(vec![threshold]), false),
            Mode::Unequal => (Test::Among(vec![threshold]), true),
        };
        // NaN is unequal to everything.
        let missing_is_true = self.missing_is_true[node] != 0 || mode == Mode::Unequal;
        let [on_true, on_false] = children;
        Ok(Node::Branch(Branch {
            feature: position("nodes_featureids", self.features[node], i32::MAX as usize)?,
            test,
            missing_passes: missing_is_true != is_negated,
            passed: if is_negated { on_false } else { on_true },
            failed: if is_negated { on_true } else { on_false },
        }))
    }
}

/// The form of opsets 1 and 3. A node is known by the ids of its tree and of itself, and the first
/// node of a tree is its root. The names of the lists of votes start with `prefix`.
pub fn forest_by_ids(call: &Call, prefix: &str, targets: usize) -> Result<Forest> {
    let modes = call.required::<Vec<&str>>("nodes_modes")?;
    let count = modes.len();
    let thresholds = list_or_tensor(call, "nodes_values")?;
    require_length("nodes_values", thresholds.len(), count)?;
    let splits = Splits::read(call, thresholds)?;
    let trees = integers(call, "nodes_treeids", count)?;
    let ids = trees.iter().copied().zip(integers(call, "nodes_nodeids", count)?);
    let positions: HashMap<(i64, i64), usize> = ids.zip(0..).collect();
    if positions.len() < count {
        malformed!("two nodes of one tree have the same id");
    }
    let find = |tree: i64, id: i64| match positions.get(&(tree, id)) {
        Some(&node) => Ok(node),
        None => malformed!("the tree {tree} has no node {id}"),
    };

    let on_true = integers(call, "nodes_truenodeids", count)?;
    let on_false = integers(call, "nodes_falsenodeids", count)?;
    let mut nodes = Vec::with_capacity(count);
    for (node, &name) in modes.iter().enumerate() {
        nodes.push(match MODES.iter().find(|(known, _)| *known == name) {
            None if name == "LEAF" => Node::Leaf(Vec::new()),
            None | Some((_, Mode::Member)) => malformed!("a node has the unknown mode {name:?}"),
            Some(&(_, mode)) => {
                let tree = trees[node];
                let children = [find(tree, on_true[node])?, find(tree, on_false[node])?];
                splits.branch(node, mode, &[], children)?
            }
        });
    }

    let name = |list: &str| format!("{prefix}_{list}");
    let weights = list_or_tensor(call, &name("weights"))?;
    let target_ids = name("ids");
    let vote_trees = integers(call, &name("treeids"), weights.len())?;
    let vote_nodes = integers(call, &name("nodeids"), weights.len())?;
    let vote_targets = integers(call, &target_ids, weights.len())?;
    for (vote, &weight) in weights.iter().enumerate() {
        let target = position(&target_ids, vote_targets[vote], targets)?;
        // Some old converters give weights to branches too, which count for nothing.
        if let Node::Leaf(votes) = &mut nodes[find(vote_trees[vote], vote_nodes[vote])?] {
            votes.push(Vote { target, weight });
        }
    }
    let mut seen = HashSet::new();
    let roots = (0..count).filter(|&node| seen.insert(trees[node])).collect();
    Ok(Forest { nodes, roots, targets })
}

/// The form of opset 5, in which branches and leaves are known by their positions in their lists.
pub fn forest_by_positions(call: &Call) -> Result<Forest> {
    let targets = call.count("n_targets", None)?;
    let splits = Splits::read(call, numbers(&call.required("nodes_splits")?))?;
    let count = splits.thresholds.len();
    let modes = call.required::<Tensor>("nodes_modes")?;
    require_length("nodes_modes", modes.count(), count)?;
    let weights = numbers(&call.required("leaf_weights")?);

    // The leaves follow the branches.
    let children = |ids: &str, are_leaves: &str| -> Result<Vec<usize>> {
        let child = |(id, is_leaf)| match is_leaf {
            0 => position(ids, id, count),
            _ => Ok(count + position(ids, id, weights.len())?),
        };
        let are_leaves = integers(call, are_leaves, count)?;
        integers(call, ids, count)?.into_iter().zip(are_leaves).map(child).collect()
    };
    let on_true = children("nodes_truenodeids", "nodes_trueleafs")?;
    let on_false = children("nodes_falsenodeids", "nodes_falseleafs")?;
    let members = call.attribute("membership_values")?.as_ref().map_or(Vec::new(), numbers);
    let mut sets = members.split(|member| member.is_nan());
    let mut nodes = Vec::new();
    for (node, mode) in modes.numbers().enumerate() {
        let mode = numbered("nodes_modes", mode.to_i64(), MODES)?;
        let set = if mode == Mode::Member { sets.next() } else { Some(&[][..]) };
        let Some(set) = set else { malformed!("the attribute membership_values has too few sets") };
        nodes.push(splits.branch(node, mode, set, [on_true[node], on_false[node]])?);
    }
    for (target, &weight) in
        integers(call, "leaf_targetids", weights.len())?.into_iter().zip(&weights)
    {
        let target = position("leaf_targetids", target, targets)?;
        nodes.push(Node::Leaf(vec![Vote { target, weight }]));
    }
    let roots = call.required::<Vec<i64>>("tree_roots")?;
    let roots = roots.into_iter().map(|root| position("tree_roots", root, count));
    Ok(Forest { nodes, roots: roots.collect::<Result<_>>()?, targets })
}
