//! A forest as one table of words, in which every step down a tree is the same:
//!
//! ```text
//! place = table[place + CHILDREN] + (key[table[place + COLUMN]] > table[place + THRESHOLD])
//! ```
//!
//! Two siblings are interleaved, so their places differ by 1. A set becomes a binary search of its
//! members. A leaf is its own child, and its threshold is the highest key plus its number.

use super::forest::{Branch, Forest, Node, Test, Vote};
use super::keys::{Column, Keys};
use crate::onnx::operators::prelude::*;
use std::collections::HashMap;

pub const THRESHOLD: usize = 0;
pub const COLUMN: usize = 2;
pub const CHILDREN: usize = 4;
const PAIR_WORDS: usize = 6;

/// The place of a tree's root. Roots come first in the table.
pub fn root_place(tree: &Size) -> Size {
    tree.floor_divide(2) * PAIR_WORDS + tree.remainder(2)
}

pub struct Layout<'a> {
    pub words: Vec<u64>,
    pub columns: Vec<Column>,
    /// The distinct leaves, by number. The first has no votes.
    pub leaves: Vec<&'a [Vote]>,
    /// For each tree, the most steps to a leaf.
    pub depths: Vec<usize>,
    pub keys: Keys,
    column_numbers: HashMap<Column, usize>,
    leaf_numbers: HashMap<u128, usize>,
}

/// What the table holds at one place.
pub enum Step<'a> {
    Leaf(&'a [Vote]),
    Split { threshold: u64, column: usize, children: usize },
}

/// A node whose children are in the table. Each of its parents gets a copy of it.
#[derive(Clone, Copy)]
enum Entry {
    Leaf(usize),
    Split { threshold: u64, column: usize, children: usize, depth: usize },
}

impl Entry {
    fn depth(self) -> usize {
        match self {
            Self::Leaf(_) => 0,
            Self::Split { depth, .. } => depth,
        }
    }
}

impl<'a> Layout<'a> {
    /// Trees without votes are added until there are `trees`.
    pub fn new(forest: &'a Forest, keys: Keys, trees: usize) -> Result<Self> {
        let mut layout = Self {
            words: vec![0; trees.div_ceil(2) * PAIR_WORDS],
            columns: Vec::new(),
            leaves: vec![&[]],
            depths: Vec::new(),
            keys,
            column_numbers: HashMap::new(),
            leaf_numbers: HashMap::new(),
        };
        let mut entries = vec![Entry::Leaf(0); forest.nodes.len()];
        for position in forest.children_first()? {
            entries[position] = match &forest.nodes[position] {
                Node::Branch(branch) => layout.branch(branch, &entries),
                node @ Node::Leaf(votes) => layout.leaf(node.fingerprint(&[]), votes),
            };
        }
        for tree in 0..trees {
            let root = forest.roots.get(tree).map_or(Entry::Leaf(0), |&root| entries[root]);
            layout.write(layout.root(tree), root);
            layout.depths.push(root.depth());
        }
        let most_leaves = keys.largest_word() - keys.highest();
        if layout.leaves.len() as u64 > most_leaves || layout.words.len() > i32::MAX as usize {
            unsupported!("its trees have more than {most_leaves} distinct leaves, or 2^29 nodes");
        }
        Ok(layout)
    }

    pub fn root(&self, tree: usize) -> usize {
        root_place(&tree.into()).as_usize().expect("it is a number")
    }

    pub fn step(&self, place: usize) -> Step<'a> {
        let word = |field: usize| self.words[place + field];
        match word(THRESHOLD).checked_sub(self.keys.highest()) {
            Some(leaf) => Step::Leaf(self.leaves[leaf as usize]),
            None => Step::Split {
                threshold: word(THRESHOLD),
                column: word(COLUMN) as usize,
                children: word(CHILDREN) as usize,
            },
        }
    }

    fn leaf(&mut self, fingerprint: u128, votes: &'a [Vote]) -> Entry {
        Entry::Leaf(*self.leaf_numbers.entry(fingerprint).or_insert_with(|| {
            self.leaves.push(votes);
            self.leaves.len() - 1
        }))
    }

    fn branch(&mut self, branch: &Branch, entries: &[Entry]) -> Entry {
        // The outcome flips after each cut.
        let (lowest_passes, mut cuts) = match &branch.test {
            Test::AtMost(threshold) => (true, vec![self.keys.last_at_most(*threshold)]),
            Test::Below(threshold) => (true, vec![self.keys.last_below(*threshold)]),
            Test::Among(members) => (false, self.cuts_around(members)),
        };
        let missing_is_lowest = branch.missing_passes == lowest_passes;
        if !missing_is_lowest && cuts.len().is_multiple_of(2) {
            cuts.push(self.keys.highest() - 1);
        }
        let column = Column { feature: branch.feature, missing_is_lowest };
        let column = *self.column_numbers.entry(column).or_insert_with(|| {
            self.columns.push(column);
            self.columns.len() - 1
        });
        let mut outcomes = [entries[branch.passed], entries[branch.failed]];
        outcomes.rotate_left(usize::from(!lowest_passes));
        self.search(column, &cuts, outcomes)
    }

    fn cuts_around(&self, members: &[f64]) -> Vec<u64> {
        let around = |&member: &f64| [self.keys.last_below(member), self.keys.last_at_most(member)];
        // A member that the features' type cannot hold is equal to nothing.
        let mut ranges = Vec::from_iter(members.iter().map(around).filter(|[from, to]| from < to));
        ranges.sort_unstable();
        ranges.dedup();
        ranges.into_flattened()
    }

    /// Leads to the first outcome if an even number of `cuts` is below the key, else to the second.
    fn search(&mut self, column: usize, cuts: &[u64], outcomes: [Entry; 2]) -> Entry {
        let (lower_cuts, rest) = cuts.split_at(cuts.len() / 2);
        let Some((&threshold, upper_cuts)) = rest.split_first() else { return outcomes[0] };
        let mut upper_outcomes = outcomes;
        upper_outcomes.rotate_left((lower_cuts.len() + 1) % 2);
        let lower = self.search(column, lower_cuts, outcomes);
        let upper = self.search(column, upper_cuts, upper_outcomes);
        let children = self.words.len();
        self.words.resize(children + PAIR_WORDS, 0);
        self.write(children, lower);
        self.write(children + 1, upper);
        Entry::Split { threshold, column, children, depth: lower.depth().max(upper.depth()) + 1 }
    }

    fn write(&mut self, place: usize, entry: Entry) {
        let (threshold, column, children) = match entry {
            Entry::Leaf(number) => (self.keys.highest() + number as u64, 0, place),
            Entry::Split { threshold, column, children, .. } => (threshold, column, children),
        };
        self.words[place + THRESHOLD] = threshold;
        self.words[place + COLUMN] = column as u64;
        self.words[place + CHILDREN] = children as u64;
    }
}
