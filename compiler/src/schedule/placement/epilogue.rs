//! How much of the work after a contraction its kernel does too.

use super::Placement;
use super::layout::significant;
use crate::graph::{Binary, ElementType, Function, Node, Operation, Uses, Value};
use std::collections::{BTreeMap, HashMap};

/// Bounds the size of the generated code.
const MOST_NODES: usize = 40;

impl Placement {
    pub(super) fn choose_epilogues(&mut self) {
        // The later of two products that meet takes what follows, as the other is done by then.
        for node in
            self.uses.nodes.clone().iter().rev().filter(|node| node.operation.is_contraction())
        {
            let product = node.result(0);
            let mut chain = self.chain(&product);
            self.epilogue_members.extend(chain.iter().map(|(value, _)| value.clone()));
            let (root, order) = chain.pop().expect("the chain starts with the product");
            self.orders.insert(root.clone(), order);
            self.roots.insert(root.clone());
            self.contractions.insert(root, product);
        }
    }

    /// The values that follow elementwise from `product`, with their orders, up to the last one
    /// that all the others lead to and nothing else.
    fn chain(&self, product: &Value) -> Vec<(Value, Vec<usize>)> {
        let mut chain = vec![(product.clone(), self.product_order(product))];
        let mut orders: HashMap<Value, Vec<usize>> = chain.iter().cloned().collect();
        let mut waiting = BTreeMap::new();
        let mut length = 1;
        while chain.len() < MOST_NODES {
            let last = &chain[chain.len() - 1].0;
            let readers = self.uses.readers(last);
            if readers.len() != self.uses.count(last) || self.roots.contains(last) {
                break;
            }
            waiting.extend(readers.iter().map(|reader| (self.uses.position(reader), reader)));
            let Some((_, node)) = waiting.pop_first() else { break };
            let Some(order) = self.order_in_chain(node, &orders) else { break };
            let value = node.result(0);
            // The next product reads the codes, not what they stand for.
            let is_coded_factor = value.float8_codes().is_some()
                && self.uses.readers(&value).iter().any(|it| it.operation.is_contraction());
            if self.epilogue_members.contains(&value) {
                length -= widening_steps(&chain[..length], &self.uses);
                break;
            } else if is_coded_factor || self.uses.block(node) != self.uses.block(product.node()) {
                break;
            }
            let is_output = self.outputs.contains_key(&value);
            if is_output && !significant(value.shape(), &order).is_sorted() {
                break;
            }
            if waiting.is_empty() && (is_output || !node.operation.is_remap()) {
                length = chain.len() + 1;
            }
            orders.insert(value.clone(), order.clone());
            chain.push((value, order));
        }
        chain.truncate(length);
        chain
    }

    /// The order in which the node's elements lie where those of the product do.
    fn order_in_chain(
        &self,
        node: &Node,
        orders: &HashMap<Value, Vec<usize>>,
    ) -> Option<Vec<usize>> {
        let mut inherited = node.operands.iter().filter_map(|operand| orders.get(operand));
        let first = inherited.next()?;
        match node.operation {
            Operation::Transpose(_) | Operation::Reshape => {
                self.order_after(&node.result(0), first)
            }
            Operation::Rename => Some(first.clone()),
            Operation::Elementwise(_) => {
                let shape = &node.types[0].shape;
                inherited
                    .all(|other| significant(shape, other) == significant(shape, first))
                    .then(|| first.clone())
            }
            _ => None,
        }
    }
}

/// How many values at the end only turn bytes into real numbers. Another product's epilogue, which
/// reads the result, can do that itself, and so reads less.
fn widening_steps(chain: &[(Value, Vec<usize>)], uses: &Uses) -> usize {
    for (steps, pair) in chain.windows(2).rev().enumerate() {
        let [(before, _), (value, _)] = pair else { unreachable!() };
        let is_step = matches!(
            value.operation(),
            Operation::Elementwise(
                Function::Cast(_) | Function::Binary(Binary::Subtract | Binary::Multiply)
            )
        );
        let is_alone = value.node().operands.iter().all(|it| it == before || it.is_constant());
        if !is_step || !is_alone || uses.count(value) != 1 {
            break;
        } else if matches!(before.element(), ElementType::I8 | ElementType::U8) {
            return steps + 1;
        }
    }
    0
}
