//! Decision trees, whichever operator described them.

use crate::graph::fingerprint;
use crate::onnx::operators::prelude::*;
use crate::onnx::order::sources_first;

/// A chain of tests for equality becomes sets of up to this many members.
const MOST_MERGED_MEMBERS: usize = 256;

pub struct Forest {
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
    /// How many scores a row gets.
    pub targets: usize,
}

pub enum Node {
    Leaf(Vec<Vote>),
    Branch(Branch),
}

#[derive(Clone, Copy)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

pub struct Branch {
    pub feature: usize,
    pub test: Test,
    /// Whether NaN goes to `passed`.
    pub missing_passes: bool,
    pub passed: usize,
    pub failed: usize,
}

/// No number in a test is NaN.
pub enum Test {
    AtMost(f64),
    Below(f64),
    Among(Vec<f64>),
}

impl Test {
    pub fn numbers(&self) -> &[f64] {
        match self {
            Self::AtMost(threshold) | Self::Below(threshold) => std::slice::from_ref(threshold),
            Self::Among(members) => members,
        }
    }
}

impl Forest {
    /// The nodes that a root leads to, each after its children.
    pub fn children_first(&self) -> Result<Vec<usize>> {
        let children = |node: usize| match &self.nodes[node] {
            Node::Branch(branch) => vec![branch.passed, branch.failed].into_iter(),
            Node::Leaf(_) => Vec::new().into_iter(),
        };
        sources_first(self.nodes.len(), &self.roots, children)
            .or_else(|_| malformed!("a tree has a cycle"))
    }

    /// The older operators have no sets, so LightGBM's become chains of tests for equality, each
    /// with its own copy of one subtree. This makes sets of them again, which are searched faster.
    pub fn merge_sets(&mut self) -> Result<()> {
        let is_set =
            |node: &Node| matches!(node, Node::Branch(Branch { test: Test::Among(_), .. }));
        if !self.nodes.iter().any(is_set) {
            return Ok(());
        }
        let mut subtrees = vec![0; self.nodes.len()];
        for node in self.children_first()? {
            subtrees[node] = self.nodes[node].fingerprint(&subtrees);
            if let Node::Branch(first) = &self.nodes[node]
                && let Node::Branch(second) = &self.nodes[first.failed]
                && let (Test::Among(some), Test::Among(others)) = (&first.test, &second.test)
                && first.feature == second.feature
                && subtrees[first.passed] == subtrees[second.passed]
                && some.len() + others.len() <= MOST_MERGED_MEMBERS
            {
                self.nodes[node] = Node::Branch(Branch {
                    test: Test::Among([&some[..], others].concat()),
                    missing_passes: first.missing_passes || second.missing_passes,
                    ..*second
                });
            }
        }
        Ok(())
    }
}

impl Node {
    /// Equal for nodes that give the same votes in the same way. `subtrees` has its children's.
    pub fn fingerprint(&self, subtrees: &[u128]) -> u128 {
        match self {
            Self::Leaf(votes) => fingerprint(&Vec::from_iter(
                votes.iter().map(|it| (it.target, it.weight.to_bits())),
            )),
            Self::Branch(Branch { feature, test, missing_passes, passed, failed }) => {
                let numbers = Vec::from_iter(test.numbers().iter().map(|number| number.to_bits()));
                let test = (feature, std::mem::discriminant(test), numbers, missing_passes);
                fingerprint(&(test, subtrees[*passed], subtrees[*failed]))
            }
        }
    }
}
