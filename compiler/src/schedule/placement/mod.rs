//! Which values get buffers, and in what layout. Such a value is a *root*; one dispatch computes
//! it, with all the values between it and earlier roots inlined.

mod epilogue;
mod fusion;
mod layout;
mod nesting;
mod norms;

pub use fusion::source;
pub use nesting::shifted;

use super::storage::Storage;
use super::{Role, row_major};
use crate::graph::{ElementType, Function, Graph, Operation, Uses, Value};
use crate::passes::matching::before;
use std::collections::{HashMap, HashSet};

/// A kernel goes through the parts of a concatenation for each run of channels that it reads.
const MOST_PARTS: usize = 8;

#[derive(Default)]
pub(super) struct Placement {
    uses: Uses,
    roots: HashSet<Value>,
    /// Axes in memory, outermost first, where that is not row-major.
    orders: HashMap<Value, Vec<usize>>,
    /// The contraction whose dispatch computes a root.
    pub contractions: HashMap<Value, Value>,
    /// The values from each contraction up to its root.
    epilogue_members: HashSet<Value>,
    /// Concatenations that would be roots, but whose one reader may take the parts as they are.
    pub in_parts: HashSet<Value>,
    /// Those that the products which read them compute.
    pub norms: HashSet<Value>,
    nests: HashMap<Value, nesting::Nest>,
    /// The roots that others are nested in, each with the parts that must still be copied there,
    /// and where each of those starts.
    pub hosts: HashMap<Value, Vec<(Value, usize)>>,
    /// Roots that are computed straight into an output, with its role and type.
    pub outputs: HashMap<Value, (Role, ElementType)>,
    /// The other outputs, with their positions. A dispatch of its own fills each at the end.
    pub copied_outputs: Vec<(u32, Value)>,
}

impl Placement {
    pub fn new(graph: &Graph, uses: Uses, storage: &Storage, on_gpu: bool) -> Self {
        let mut placement = Self { uses, ..Self::default() };
        placement.choose_orders();
        placement.choose_outputs(graph, storage);
        placement.choose_epilogues();
        placement.choose_roots(on_gpu);
        if on_gpu {
            placement.leave_norms_to_products(storage);
            placement.choose_nests(storage);
        } else {
            placement.leave_concatenations_in_parts();
        }
        placement
    }

    pub fn is_root(&self, value: &Value) -> bool {
        self.roots.contains(value)
    }

    pub fn order(&self, root: &Value) -> Vec<usize> {
        match self.outputs.contains_key(root) {
            true => row_major(root.rank()),
            false => self.product_order(root),
        }
    }

    /// The order in which a contraction produces its sums.
    pub fn product_order(&self, product: &Value) -> Vec<usize> {
        self.orders.get(product).cloned().unwrap_or_else(|| row_major(product.rank()))
    }

    pub fn has_one_reader(&self, value: &Value) -> bool {
        self.uses.count(value) == 1
    }

    /// A convolution that cannot read the parts makes the copy that the root would have been.
    fn leave_concatenations_in_parts(&mut self) {
        for node in &self.uses.nodes {
            let Operation::Convolution(_) = node.operation else { continue };
            let image = &node.operands[0];
            if matches!(image.operation(), Operation::Concat { axis: 1 })
                && image.element() == ElementType::F32
                && image.node().operands.len() <= MOST_PARTS
                && self.has_one_reader(image)
                && self.uses.block(image.node()) == self.uses.block(node)
                && !image.is_constant()
                && self.roots.remove(image)
            {
                self.in_parts.insert(image.clone());
            }
        }
    }

    /// Finds the value behind each output that can be computed right there.
    fn choose_outputs(&mut self, graph: &Graph, storage: &Storage) {
        for (position, port) in (0..).zip(&graph.outputs) {
            let mut value = before_reshapes(&port.value);
            if let Operation::Elementwise(Function::Cast(to)) = value.operation()
                && storage.element(before_reshapes(value.operand(0))) == *to
            {
                value = before_reshapes(value.operand(0));
            }
            let is_computed = value.operation().has_definition()
                || matches!(value.operation(), Operation::Routine(_));
            let is_misplaced = value.operation().is_contraction() && !self.is_row_major(value);
            if is_computed
                && !value.is_constant()
                && !is_misplaced
                && !self.outputs.contains_key(value)
            {
                self.outputs.insert(value.clone(), (Role::Output(position), port.value.element()));
                self.roots.insert(value.clone());
                self.order_like_output(value);
            } else {
                self.copied_outputs.push((position, port.value.clone()));
            }
        }
    }
}

fn before_reshapes(value: &Value) -> &Value {
    before(value, |it| matches!(it.operation(), Operation::Reshape))
}
