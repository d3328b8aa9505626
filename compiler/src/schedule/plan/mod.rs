//! Which values get buffers, in what layout and type. Such a value is a *root*; one kernel
//! computes it, with all the values between it and earlier roots inlined.

mod epilogue;
mod fusion;
mod layout;
mod storage;

use crate::graph::{ElementType, Function, Graph, Operation, Uses, Value};
use std::collections::{HashMap, HashSet};

pub struct Plan {
    uses: Uses,
    roots: HashSet<Value>,
    /// Axes in memory, outermost first, where that is not row-major.
    orders: HashMap<Value, Vec<usize>>,
    /// The contraction whose kernel computes a root.
    contractions: HashMap<Value, Value>,
    /// The values from each contraction up to its root.
    epilogue_members: HashSet<Value>,
    /// Roots that are computed straight into an output.
    outputs: HashMap<Value, u32>,
    /// Outputs that a kernel of their own fills at the end.
    copied: Vec<Value>,
    narrowed: HashSet<Value>,
    narrow: Option<ElementType>,
}

impl Plan {
    /// `narrow` is the type in which float32 activations may be stored.
    pub fn new(graph: &Graph, narrow: Option<ElementType>) -> Self {
        let uses = Uses::new(graph);
        let (roots, orders, contractions, epilogue_members, outputs, copied, narrowed) =
            Default::default();
        let mut plan = Self {
            uses,
            roots,
            orders,
            contractions,
            epilogue_members,
            outputs,
            copied,
            narrowed,
            narrow,
        };
        plan.choose_orders();
        plan.choose_storage();
        plan.choose_outputs(graph);
        plan.choose_epilogues();
        plan.choose_roots();
        plan
    }

    pub fn is_root(&self, value: &Value) -> bool {
        self.roots.contains(value)
    }

    pub fn order(&self, value: &Value) -> Vec<usize> {
        match self.orders.get(value) {
            Some(order) if !self.outputs.contains_key(value) => order.clone(),
            _ => (0..value.rank()).collect(),
        }
    }

    /// The order in which a contraction's kernel produces its result.
    pub fn product_order(&self, product: &Value) -> Vec<usize> {
        self.orders.get(product).cloned().unwrap_or_else(|| (0..product.rank()).collect())
    }

    pub fn storage(&self, value: &Value) -> ElementType {
        self.narrow.filter(|_| self.narrowed.contains(value)).unwrap_or(value.element())
    }

    pub fn contraction_of(&self, root: &Value) -> Option<&Value> {
        self.contractions.get(root)
    }

    pub fn output_of(&self, root: &Value) -> Option<u32> {
        self.outputs.get(root).copied()
    }

    /// Whether some root's kernel fills this output, so that it needs no kernel of its own.
    pub fn is_written_in_place(&self, output: u32) -> bool {
        self.outputs.values().any(|&position| position == output)
    }

    pub fn has_one_reader(&self, value: &Value) -> bool {
        self.uses.count(value) == 1
    }

    /// Finds the value behind each output that can be computed right there.
    fn choose_outputs(&mut self, graph: &Graph) {
        for (position, port) in (0..).zip(&graph.outputs) {
            let (mut value, mut is_cast) = (&port.value, false);
            loop {
                match value.operation() {
                    Operation::Reshape => {}
                    Operation::Elementwise(Function::Cast(to))
                        if Some(*to) == self.narrow
                            && !is_cast
                            && self.narrowed.contains(value.operand(0)) =>
                    {
                        is_cast = true;
                    }
                    _ => break,
                }
                value = value.operand(0);
            }
            let is_computed = value.operation().has_definition()
                || matches!(value.operation(), Operation::Program(_));
            let is_misplaced = value.operation().is_contraction() && !self.is_row_major(value);
            if is_computed
                && !value.is_constant()
                && !is_misplaced
                && !self.outputs.contains_key(value)
            {
                if !is_cast {
                    self.narrowed.remove(value);
                }
                self.outputs.insert(value.clone(), position);
                self.roots.insert(value.clone());
            } else {
                self.copied.push(port.value.clone());
            }
        }
    }
}
