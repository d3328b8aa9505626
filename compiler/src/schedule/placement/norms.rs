//! While a model decodes one token, a norm's launch takes longer than its work. So on a GPU the
//! products that read the norm compute it. With more rows they share a copy, as if it were a root.

use super::Placement;
use crate::graph::{Node, Operation, Size, Value};
use crate::schedule::Format;
use crate::schedule::storage::Storage;
use std::collections::HashSet;
use std::ops::RangeInclusive;

/// A row must fit in shared memory, and be whole chunks.
const DEPTHS: RangeInclusive<usize> = 64..=8192;
const CHUNK: usize = 8;

impl Placement {
    pub(super) fn leave_norms_to_products(&mut self, storage: &Storage) {
        for node in self.uses.nodes.iter().filter(|it| matches!(it.operation, Operation::MatMul)) {
            let left = &node.operands[0];
            let (depth, rows) = left.shape().split_last().expect("a matrix has axes");
            let takes_row = |reader: &Node| {
                matches!(reader.operation, Operation::MatMul)
                    && reader.operands[1] != *left
                    && reader.operands[1].rank() == 2
                    && !reader.operands[1].count().is(0)
                    && matches!(storage.format(&reader.result(0)), Some(Format::F16 | Format::BF16))
                    && storage.format(&reader.result(0)) == storage.format(&node.result(0))
                    && self.uses.block(reader) == self.uses.block(left.node())
            };
            let readers = self.uses.readers(left);
            if Size::product(rows).content() == 1
                && depth
                    .as_usize()
                    .is_some_and(|it| DEPTHS.contains(&it) && it.is_multiple_of(CHUNK))
                && readers.len() == self.uses.count(left)
                && readers.iter().all(takes_row)
                && self.is_root(left)
                && !self.contractions.contains_key(left)
                && self.reduces_own_rows(left)
            {
                self.roots.remove(left);
                self.norms.insert(left.clone());
            }
        }
    }

    /// Whether the kernel of this root is elementwise work around reductions over its last axis.
    fn reduces_own_rows(&self, root: &Value) -> bool {
        let mut pending = vec![root];
        let mut seen = HashSet::new();
        let mut has_reduction = false;
        while let Some(value) = pending.pop() {
            match value.operation() {
                Operation::Reduce { axes, .. }
                    if axes[..] == [root.rank() - 1]
                        && value.operand(0).shape() == root.shape() =>
                {
                    has_reduction = true;
                }
                Operation::Elementwise(_) | Operation::Broadcast => {}
                _ => return false,
            }
            let is_inlined = |it: &&Value| {
                !it.is_constant() && it.operation().has_definition() && !self.is_root(it)
            };
            let operands = value.node().operands.iter().filter(is_inlined);
            pending.extend(operands.filter(|it| seen.insert(*it)));
        }
        has_reduction
    }
}
