//! Which values are inlined into the kernels that read them.
//!
//! The graph is walked backwards, so that all of a value's readers have their kernels by the time
//! it is reached. It is inlined if that computes each element about once, or if it is trivial.
//! A reduction that is broadcast back over its own axes joins its reader, which is how softmax
//! and every kind of norm become one kernel, however they were spelled.

use super::Placement;
use super::layout::significant;
use crate::graph::{
    Binary, Element, ElementType, Function, Index, Node, Operation, ScalarKind, Size, Statement,
    Unary, Value, reshape_groups,
};
use crate::passes::matching::before;
use std::collections::HashMap;

/// Bounds a kernel's code and its number of parameters.
const MOST_OPERANDS: usize = 128;
/// Bounds the work that is repeated instead of stored.
const MOST_TRIVIAL_COST: usize = 12;
/// A product with more columns would repeat a prologue for each block of them.
const MOST_PROLOGUE_COLUMNS: usize = 256;
/// A smaller operand stays in the cache, where storing it costs little.
const LEAST_PROLOGUE_ELEMENTS: usize = 1 << 22;
/// With fewer, there are no other blocks to compute while one is in its prologue.
const LEAST_PROLOGUE_ROWS: usize = 1 << 14;

/// How a kernel walks over a value.
#[derive(Clone, PartialEq)]
enum Access {
    /// In step with the kernel's own elements.
    Direct,
    /// Once for each row; the axes within a row have size 1.
    Row(Vec<usize>),
    /// Each element about once, along a path that this number stands for.
    Once(u64),
    Repeated,
}

#[derive(Clone, PartialEq)]
struct Use {
    kernel: usize,
    access: Access,
}

/// What is known so far about a kernel that may take in more values.
struct Reader {
    block: Option<usize>,
    operands: usize,
    /// The root's axes in memory, if this is a generic kernel, which can hold reductions.
    order: Option<Vec<usize>>,
    row_axes: Option<Vec<usize>>,
}

#[derive(Default)]
struct Fusion {
    kernels: Vec<Reader>,
    uses: HashMap<Value, Vec<Use>>,
    /// The cost of values that follow from indices and numbers alone.
    free_costs: HashMap<Value, usize>,
}

impl Placement {
    pub(super) fn choose_roots(&mut self, on_gpu: bool) {
        let mut fusion = Fusion::default();
        for node in self.uses.nodes.iter().filter(|node| node.operation.has_definition()) {
            fusion.note_if_free(&node.result(0));
        }
        for value in self.copied_outputs.iter().map(|(_, value)| value).chain(&self.uses.yielded) {
            let kernel = fusion.kernel(self.uses.block(value.node()), None);
            fusion.add(value, Use { kernel, access: Access::Repeated });
        }
        for node in self.uses.nodes.clone().iter().rev() {
            let block = self.uses.block(node);
            let uses = if node.operation.has_definition() {
                self.place_value(&mut fusion, &node.result(0))
            } else {
                vec![Use { kernel: fusion.kernel(block, None), access: Access::Direct }]
            };
            for (position, operand) in node.operands.iter().enumerate() {
                if on_gpu && position == 0 && (is_copied_anyway(node) || takes_prologue(node)) {
                    let kernel = fusion.kernel(block, None);
                    fusion.add(operand, Use { kernel, access: Access::Once(0) });
                    continue;
                } else if node.operation.is_contraction() && position < 3 {
                    let codes = operand.float8_codes().filter(|_| on_gpu);
                    self.store_for_template(codes.unwrap_or(operand));
                } else if may_regroup_emptiness(node) && !self.epilogue_members.contains(operand) {
                    self.roots.insert(operand.clone());
                }
                for Use { kernel, access } in &uses {
                    fusion.kernels[*kernel].operands += 1;
                    fusion.add(
                        operand,
                        Use { kernel: *kernel, access: access.through(node, position) },
                    );
                }
            }
        }
    }

    /// Templates read their operands from buffers.
    fn store_for_template(&mut self, operand: &Value) {
        let source = before(operand, |it| only_rearranges(it) && !self.is_root(it));
        if source.operation().has_definition()
            && !matches!(source.operation(), Operation::DequantizeBlocks(_))
        {
            self.roots.insert(source.clone());
        }
    }

    /// Makes the value a root or inlines it, and returns the uses that its operands inherit.
    fn place_value(&mut self, fusion: &mut Fusion, value: &Value) -> Vec<Use> {
        let uses = fusion.uses.remove(value).unwrap_or_default();
        let block = self.uses.block(value.node());
        // Nothing uses the last cast of an output that its operand's kernel writes in place.
        if !self.roots.contains(value)
            && (uses.is_empty()
                || self.epilogue_members.contains(value)
                || fusion.inlines(value, &uses, block))
        {
            return uses;
        }
        self.roots.insert(value.clone());
        let order = significant(value.shape(), &self.order(value));
        let order = Some(order).filter(|_| !self.contractions.contains_key(value));
        vec![Use { kernel: fusion.kernel(block, order), access: Access::Direct }]
    }
}

impl Fusion {
    fn kernel(&mut self, block: Option<usize>, order: Option<Vec<usize>>) -> usize {
        self.kernels.push(Reader { block, operands: 0, order, row_axes: None });
        self.kernels.len() - 1
    }

    fn add(&mut self, value: &Value, new: Use) {
        if !value.is_constant() {
            let uses = self.uses.entry(value.clone()).or_default();
            // Uses arrive kernel by kernel, so repeats are near the end.
            if !uses.iter().rev().take(16).any(|old| *old == new) {
                uses.push(new);
            }
        }
    }

    fn inlines(&mut self, value: &Value, uses: &[Use], block: Option<usize>) -> bool {
        let has_room = uses.iter().all(|one| self.kernels[one.kernel].operands < MOST_OPERANDS);
        match value.operation() {
            Operation::Sizes(_) | Operation::DequantizeBlocks(_) | Operation::Broadcast => {
                return true;
            }
            _ if value.float8_codes().is_some() => return true,
            _ if !has_room => return false,
            operation if operation.is_remap() || self.is_trivial(value) => return true,
            _ => {}
        }
        let [Use { kernel, access }] = uses else { return false };
        let kernel = &mut self.kernels[*kernel];
        if kernel.block != block {
            return false;
        }
        match (access, value.operation()) {
            // These cost no more than loading their results would.
            _ if kernel.order.is_some() && is_lookup(value) => true,
            (Access::Repeated, _) => false,
            (Access::Row(axes), operation) => {
                let fits = match operation {
                    Operation::Reduce { axes: reduced, .. } => reduced == axes,
                    other => matches!(other, Operation::Elementwise(_)),
                };
                let is_innermost = kernel.order.as_ref().is_some_and(|order| {
                    order.len() >= axes.len()
                        && order.iter().rev().take(axes.len()).all(|axis| axes.contains(axis))
                });
                fits && is_innermost && kernel.row_axes.get_or_insert_with(|| axes.clone()) == axes
            }
            _ if has_loops(value) => {
                *access == Access::Direct && kernel.order.is_some() && kernel.row_axes.is_none()
            }
            _ => true,
        }
    }

    fn free_cost(&self, value: &Value) -> Option<usize> {
        match value.is_constant() {
            true => source(value).count().is(1).then_some(0),
            false => self.free_costs.get(value).copied(),
        }
    }

    fn note_if_free(&mut self, value: &Value) {
        let operands: Option<usize> =
            value.node().operands.iter().map(|operand| self.free_cost(operand)).sum();
        if let Some((operands, own)) = operands.zip(own_cost(value))
            && operands + own <= MOST_TRIVIAL_COST
        {
            self.free_costs.insert(value.clone(), operands + own);
        }
    }

    /// Whether computing the value again is cheaper than loading it: it needs no loads, or it
    /// widens one narrower tensor, as when a Boolean mask becomes a bias.
    fn is_trivial(&self, value: &Value) -> bool {
        let mut loaded =
            value.node().operands.iter().filter(|operand| self.free_cost(operand).is_none());
        let widens = matches!(value.operation(), Operation::Elementwise(_))
            && own_cost(value).is_some()
            && loaded
                .next()
                .is_some_and(|operand| operand.element().width() < value.element().width())
            && loaded.next().is_none();
        widens || self.free_costs.contains_key(value)
    }
}

impl Access {
    /// How a kernel that walks over a node's result this way walks over one of its operands.
    fn through(&self, node: &Node, position: usize) -> Access {
        let source = node.operands[position].shape();
        let path = |before: u64| {
            before
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .wrapping_add(u64::from(node.id) << 8 | position as u64)
        };
        match (&node.operation, self) {
            (Operation::Elementwise(_) | Operation::Rename, _) => self.clone(),
            (Operation::Reduce { .. }, Access::Row(_)) => Access::Direct,
            (Operation::Broadcast, Access::Direct) => {
                let axes: Vec<usize> = (0..source.len())
                    .filter(|&axis| node.types[0].shape[axis] != source[axis])
                    .collect();
                if axes.iter().all(|&axis| source[axis].is(1)) {
                    Access::Row(axes)
                } else {
                    Access::Repeated
                }
            }
            (
                Operation::Reshape
                | Operation::Transpose(_)
                | Operation::Slice { .. }
                | Operation::Concat { .. }
                | Operation::Reduce { .. },
                Access::Direct | Access::Once(_),
            ) => Access::Once(path(if let Access::Once(before) = self { *before } else { 0 })),
            // It only puts each element somewhere, as an append to a cache does.
            (Operation::Routine(routine), _)
                if routine.domain.iter().map(Index::extent).eq(source)
                    && routine.initial.iter().all(Option::is_none)
                    && !Statement::has_loops(&routine.body) =>
            {
                Access::Once(path(0))
            }
            _ => Access::Repeated,
        }
    }
}

/// Whether the node convolves an image of so few channels that a GPU's method pads them. That copy
/// can compute the image.
fn is_copied_anyway(node: &Node) -> bool {
    matches!(node.operation, Operation::Convolution(_)) && node.operands[0].shape()[1].at_most(3)
}

/// Whether the node is a pointwise convolution that reads a large elementwise result just once.
/// A GPU's method computes that as it reads, or else makes the copy that a root would have been.
fn takes_prologue(node: &Node) -> bool {
    let Operation::Convolution(convolution) = &node.operation else { return false };
    let [image, weights] = [&node.operands[0], &node.operands[1]];
    matches!(image.operation(), Operation::Elementwise(_))
        && image.element().is_float()
        && image.float8_codes().is_none()
        && convolution.groups == 1
        && image.shape()[2..] == node.types[0].shape[2..]
        && weights.shape()[2..].iter().all(|taps| taps.is(1))
        && weights.shape()[0].at_most(MOST_PROLOGUE_COLUMNS)
        && Size::from(LEAST_PROLOGUE_ELEMENTS).at_most(image.count())
        && (&image.shape()[1] * LEAST_PROLOGUE_ROWS).at_most(image.count())
}

/// The value that `value` only rearranges or widens.
pub fn source(value: &Value) -> &Value {
    before(value, only_rearranges)
}

fn only_rearranges(value: &Value) -> bool {
    match value.operation() {
        Operation::Elementwise(Function::Cast(ElementType::F32)) => {
            value.operand(0).element().is_half()
        }
        operation => operation.is_remap(),
    }
}

/// Whether the node may reshape a computed `[0, 8]` to `[0, 100]`. Such an operand is stored: inlined,
/// its loads that ignore the empty axis would run ahead of that axis's loop, and be out of range.
fn may_regroup_emptiness(node: &Node) -> bool {
    let (Operation::Reshape, [operand]) = (&node.operation, &node.operands[..]) else {
        return false;
    };
    let from = operand.shape();
    let to = &node.types[0].shape;
    operand.operation().has_definition()
        && !operand.is_constant()
        && reshape_groups(from, to)
            .into_iter()
            .any(|(old, new)| !Size::product(&to[new]).at_most(Size::product(&from[old])))
}

/// Whether the value is a cast or a gather.
fn is_lookup(value: &Value) -> bool {
    match value.operation() {
        Operation::Map(map) => {
            matches!(map.body.kind(), ScalarKind::Load { .. }) && !has_loops(value)
        }
        operation => matches!(operation, Operation::Elementwise(Function::Cast(_))),
    }
}

fn has_loops(value: &Value) -> bool {
    match value.operation() {
        Operation::Map(map) => map.body.has_reduction(),
        operation => matches!(operation, Operation::Reduce { .. }),
    }
}

/// The number of simple instructions for one element, or `None` if it takes more than those.
fn own_cost(value: &Value) -> Option<usize> {
    let is_simple = |function: &Function| match function {
        Function::Unary(unary) => {
            matches!(unary, Unary::Negate | Unary::Absolute | Unary::Not | Unary::Floor)
        }
        Function::Binary(binary) => {
            !matches!(binary, Binary::Divide | Binary::Remainder | Binary::Power)
        }
        _ => true,
    };
    match value.operation() {
        Operation::Elementwise(function) => is_simple(function).then_some(1),
        Operation::Sizes(sizes) => Some(sizes.len() - 1),
        Operation::Concat { .. } => Some(value.node().operands.len()),
        Operation::Map(map) => (map.body.walk().iter())
            .map(|scalar| match scalar.kind() {
                ScalarKind::Apply(function, _) => is_simple(function).then_some(1),
                ScalarKind::Reduce { .. } => None,
                _ => Some(0),
            })
            .sum(),
        operation => operation.is_remap().then_some(0),
    }
}
