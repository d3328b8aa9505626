//! Roots that are computed straight into the memory of a later value, their *host*. A concatenation
//! of channels, or a rearrangement ahead of a product, then needs no dispatch of its own.

use super::Placement;
use super::layout::significant;
use crate::graph::{Element, Node, Operation, Size, Value, reshape_groups};
use crate::schedule::storage::Storage;
use crate::schedule::view::axes_of;
use crate::schedule::{channels_last, dense_offset, has_runs, permuted, positions, row_major};

/// Kernels move this many adjacent bytes at a time, and at least this many elements.
const RUN_BYTES: usize = 16;
const LEAST_RUN: usize = 8;

#[derive(Clone, PartialEq)]
pub(super) struct Nest {
    /// A concatenation, or a reshape, transpose or renaming of the nested value.
    host: Value,
    /// On the axis of a concatenation.
    start: usize,
}

impl Placement {
    /// Goes backwards, so that a concatenation can find its parts side by side in a longer one.
    pub(super) fn choose_nests(&mut self, storage: &Storage) {
        for node in self.uses.nodes.clone().iter().rev() {
            match node.operation {
                Operation::Concat { axis } => self.nest_parts(&node.result(0), axis, storage),
                Operation::MatMul | Operation::Convolution(_) => self.nest_operand(node, storage),
                _ => {}
            }
        }
    }

    /// The value whose buffer holds this one.
    pub fn owner<'a>(&'a self, value: &'a Value) -> &'a Value {
        self.nests.get(value).map_or(value, |nest| self.owner(&nest.host))
    }

    /// Where in that buffer an element lies.
    pub fn offset(&self, value: &Value, at: &[Size]) -> Size {
        match self.nests.get(value) {
            Some(nest) => self.offset(&nest.host, &nest.place_of(value, at)),
            None => dense_offset(value.shape(), &self.order(value), at),
        }
    }

    fn nest_parts(&mut self, whole: &Value, axis: usize, storage: &Storage) {
        let Some(parts) = parts_with_starts(whole, axis) else { return };
        let is_innermost = significant(whole.shape(), &self.order(whole)).last() == Some(&axis);
        if !is_innermost || !self.may_host(whole) {
            return;
        }
        if let Some(nest) = self.common_nest(&parts, axis)
            && self.may_nest(whole, &nest.host, storage)
        {
            self.nests.insert(whole.clone(), nest);
            return self.make_host(whole, Vec::new());
        }
        let mut nested = Vec::new();
        let mut missing = Vec::new();
        for (part, start) in parts {
            match self.nest(&part, Nest { host: whole.clone(), start }, storage) {
                Some(path) => nested.extend(path),
                None => missing.push((part, start)),
            }
        }
        // Each missing part takes a dispatch, where the whole took one or none.
        if missing.len() <= usize::from(self.is_root(whole)) && !nested.is_empty() {
            self.make_host(whole, missing);
        } else {
            self.unnest(&nested);
        }
    }

    /// Lets the producer of a rearranged operand store it in the order that the product reads.
    fn nest_operand(&mut self, product: &Node, storage: &Storage) {
        let operand = &product.operands[0];
        if !rearranges(operand)
            || !product.operands[1].is_constant()
            || self.is_root(operand)
            || !self.has_one_reader(operand)
            || !self.has_one_reader(operand.operand(0))
            || !self.may_host(operand)
        {
            return;
        }
        let is_image = matches!(product.operation, Operation::Convolution(_));
        let wanted = if is_image { channels_last } else { row_major }(operand.rank());
        let natural = self.order(operand);
        self.orders.insert(operand.clone(), wanted);
        let nest = Nest { host: operand.clone(), start: 0 };
        let path = self.nest(operand.operand(0), nest, storage).unwrap_or_default();
        if path.last().is_some_and(|root| !self.is_dense(root)) {
            self.make_host(operand, Vec::new());
        } else {
            self.unnest(&path);
            self.orders.insert(operand.clone(), natural);
        }
    }

    /// Nests the value and what it rearranges, down to a root. Returns them, unless that root
    /// could not store there as fast as in a buffer of its own.
    fn nest(&mut self, value: &Value, nest: Nest, storage: &Storage) -> Option<Vec<Value>> {
        if !self.may_nest(value, &nest.host, storage) {
            return None;
        }
        self.nests.insert(value.clone(), nest);
        let inner = if self.is_root(value) {
            self.stores_runs(value, storage).then(Vec::new)
        } else if rearranges(value) && self.has_one_reader(value.operand(0))
            || matches!(value.operation(), Operation::Rename)
        {
            self.nest(value.operand(0), Nest { host: value.clone(), start: 0 }, storage)
        } else {
            None
        };
        if inner.is_none() {
            self.nests.remove(value);
        }
        Some([vec![value.clone()], inner?].concat())
    }

    /// Whether the value is known to fit by the time that it is stored. Outside all blocks, sizes
    /// that follow from the inputs are compared before anything runs. Inside, that comes too late.
    fn surely_fits(&self, value: &Value, host: &Value) -> bool {
        let is_proven = match host.operation() {
            Operation::Reshape => value.count() == host.count(),
            Operation::Rename => false,
            _ => true,
        };
        is_proven || self.uses.block(host.node()) == Some(0)
    }

    fn unnest(&mut self, values: &[Value]) {
        values.iter().for_each(|value| _ = self.nests.remove(value));
    }

    fn make_host(&mut self, value: &Value, missing: Vec<(Value, usize)>) {
        self.roots.insert(value.clone());
        self.hosts.insert(value.clone(), missing);
    }

    /// A host's buffer is allocated ahead of its first part, so its size must be known by then.
    fn may_host(&self, value: &Value) -> bool {
        !(value.is_constant() || value.count().has_variables() || self.outputs.contains_key(value))
    }

    fn may_nest(&self, value: &Value, host: &Value, storage: &Storage) -> bool {
        value.operation().has_definition()
            && self.may_host(value)
            && !self.nests.contains_key(value)
            && self.uses.block(value.node()) == self.uses.block(host.node())
            && self.surely_fits(value, host)
            && storage.element(value) == storage.element(host)
    }

    /// Where the first part is, if the others follow it there.
    fn common_nest(&self, parts: &[(Value, usize)], axis: usize) -> Option<Nest> {
        let first = self.nests.get(&parts[0].0)?;
        let follows = |(part, start): &(Value, usize)| {
            self.nests.get(part) == Some(&Nest { start: first.start + start, ..first.clone() })
        };
        let is_alike =
            matches!(*first.host.operation(), Operation::Concat { axis: it } if it == axis);
        (is_alike && parts.iter().all(follows)).then(|| first.clone())
    }

    fn stores_runs(&self, root: &Value, storage: &Storage) -> bool {
        let is_attention = |it: &Value| matches!(it.operation(), Operation::Attention(_));
        let run = (RUN_BYTES / storage.element(root).width()).max(LEAST_RUN);
        let innermost = significant(root.shape(), &self.order(root)).pop();
        !self.contractions.get(root).is_some_and(is_attention)
            && innermost
                .is_some_and(|axis| has_runs(root.shape(), axis, run, |at| self.offset(root, at)))
    }

    /// Whether a nested root lies just as it would in a buffer of its own.
    fn is_dense(&self, root: &Value) -> bool {
        let at = positions(&axes_of(root.shape()));
        self.offset(root, &at) == dense_offset(root.shape(), &self.order(root), &at)
    }
}

impl Nest {
    /// The indices in the host of the nested value's element.
    fn place_of(&self, value: &Value, at: &[Size]) -> Vec<Size> {
        let shape = self.host.shape();
        match self.host.operation() {
            Operation::Concat { axis } => shifted(at, *axis, self.start),
            Operation::Rename => at.to_vec(),
            Operation::Transpose(permutation) => permuted(at, permutation),
            _ => {
                let mut place = vec![Size::from(0); shape.len()];
                for (from, to) in reshape_groups(value.shape(), shape) {
                    let position = Size::flatten(&at[from.clone()], &value.shape()[from]);
                    place[to.clone()].clone_from_slice(&position.unflatten(&shape[to]));
                }
                place
            }
        }
    }
}

pub fn shifted(at: &[Size], axis: usize, distance: usize) -> Vec<Size> {
    let mut place = at.to_vec();
    place[axis] = &at[axis] + distance;
    place
}

fn rearranges(value: &Value) -> bool {
    matches!(value.operation(), Operation::Reshape | Operation::Transpose(_))
}

fn parts_with_starts(whole: &Value, axis: usize) -> Option<Vec<(Value, usize)>> {
    let mut end = 0;
    let parts = whole.node().operands.iter().map(|part| {
        let start = end;
        end += part.shape()[axis].as_usize()?;
        Some((part.clone(), start))
    });
    parts.collect()
}
