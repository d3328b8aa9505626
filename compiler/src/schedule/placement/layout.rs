//! The order of each value's axes in memory. Convolutions and sampling produce channels-last, and
//! every other operation keeps the order of its operand, so that transposes cost nothing.

use super::Placement;
use crate::graph::{Map, Operation, Scalar, ScalarKind, Size, Value, reshape_groups};
use crate::schedule::channels_last;

impl Placement {
    pub(super) fn choose_orders(&mut self) {
        for node in self.uses.nodes.clone() {
            if node.operation.has_definition()
                && let Some(order) = self.natural_order(&node.result(0))
            {
                self.orders.insert(node.result(0), order);
            }
        }
    }

    /// An output is row-major. If it repeats the elements of an earlier map, as the last step of an
    /// enlargement does, the order is changed on that smaller one.
    pub(super) fn order_like_output(&mut self, output: &Value) {
        let is_map = |value: &Value| matches!(value.operation(), Operation::Map(_));
        if let Some(smaller) = output.node().operands.first()
            && is_map(output)
            && is_map(smaller)
            && self.has_one_reader(smaller)
            && (smaller.count() * 2).at_most(output.count())
        {
            self.orders.remove(smaller);
        }
    }

    /// `None` stands for row-major.
    fn natural_order(&self, value: &Value) -> Option<Vec<usize>> {
        let rank = value.rank();
        let order = match value.operation() {
            Operation::Convolution(_) => Some(channels_last(rank)),
            Operation::Attention(_) => self.wanted_order(value),
            Operation::MatMul | Operation::DequantizeBlocks(_) => None,
            Operation::Transpose(_) | Operation::Reshape => {
                self.order_after(value, &self.product_order(value.operand(0)))
            }
            Operation::Map(map) if samples_channels(map) => Some(channels_last(rank)),
            _ => {
                let is_repeated =
                    |operand: &Value| matches!(operand.operation(), Operation::Broadcast);
                let operands =
                    value.node().operands.iter().filter(|operand| operand.rank() == rank);
                let mut ordered =
                    operands.filter(|operand| !is_repeated(operand) && !self.is_row_major(operand));
                ordered.next().map(|operand| self.order_from(operand, value))
            }
        };
        order.filter(|order: &Vec<usize>| !order.is_sorted())
    }

    /// The operand's order. An axis along which it is stacked had no place of its own, and goes
    /// before the next axis, so that a reshape can join the two.
    fn order_from(&self, operand: &Value, value: &Value) -> Vec<usize> {
        let mut order = self.orders[operand].clone();
        if let Operation::Concat { axis } = *value.operation()
            && operand.shape()[axis].is(1)
            && axis + 1 < order.len()
        {
            order.retain(|&other| other != axis);
            order.insert(order.iter().take_while(|&&other| other != axis + 1).count(), axis);
        }
        order
    }

    /// The order in which the transpose that follows would be free, if the last axis stays last.
    fn wanted_order(&self, value: &Value) -> Option<Vec<usize>> {
        let [reader] = self.uses.readers(value) else { return None };
        match &reader.operation {
            Operation::Transpose(order) if order.last() == Some(&(value.rank() - 1)) => {
                Some(order.clone())
            }
            Operation::Elementwise(_) => self.wanted_order(&reader.result(0)),
            _ => None,
        }
    }

    /// The order in which a transpose or reshape has the same bytes as its operand has in `order`.
    pub(super) fn order_after(&self, value: &Value, order: &[usize]) -> Option<Vec<usize>> {
        if let Operation::Transpose(permutation) = value.operation() {
            return order
                .iter()
                .map(|axis| permutation.iter().position(|other| other == axis))
                .collect();
        }
        let source = value.operand(0).shape();
        let order = significant(source, order);
        let mut groups = Vec::new();
        for (from, to) in reshape_groups(source, value.shape()) {
            let axes: Vec<usize> = from.filter(|&axis| !source[axis].is(1)).collect();
            // Axes that are joined must be neighbours in memory already.
            let place = match axes.len() {
                0 => 0,
                count => order.windows(count).position(|window| window == axes)? + 1,
            };
            groups.push((place, to));
        }
        groups.sort_by_key(|(place, _)| *place);
        Some(groups.into_iter().flat_map(|(_, axes)| axes).collect())
    }

    pub(super) fn is_row_major(&self, value: &Value) -> bool {
        self.orders.get(value).is_none_or(|order| significant(value.shape(), order).is_sorted())
    }
}

/// Whether the map blends several reads at places that come from data, and that many channels
/// share. With the channels innermost, those places are worked out once for all of them.
fn samples_channels(map: &Map) -> bool {
    const FEW_CHANNELS: usize = 7;
    let [_, channel, _, ..] = &map.indices[..] else { return false };
    // A place that follows one axis comes from a table, as in Resize, and is cheap to find.
    let varies_freely =
        |place: &&Scalar| map.indices.iter().filter(|index| place.depends_on(index)).count() > 1;
    let gathers = map.body.walk().into_iter().filter(|scalar| {
        let places = scalar.children();
        matches!(scalar.kind(), ScalarKind::Load { .. })
            && scalar.depends_on(channel)
            && places.iter().any(varies_freely)
            && !places.iter().any(|place| place.depends_on(channel))
    });
    !channel.extent().at_most(FEW_CHANNELS) && gathers.count() >= 4
}

/// The order without axes of size 1, whose place makes no difference.
pub(super) fn significant(shape: &[Size], order: &[usize]) -> Vec<usize> {
    order.iter().copied().filter(|&axis| !shape[axis].is(1)).collect()
}
