//! Merges products of one input with several weights, such as query, key and value, into one.

use super::matching::{binary, broadcast};
use super::rewrite::{Rewriter, rewrite};
use crate::graph::{Binary, Element, Graph, Operation, Result, Size, Uses, Value};
use std::collections::HashMap;

/// A product with constant weights, and perhaps a constant bias.
struct Projection {
    weights: Value,
    bias: Option<Value>,
    result: Value,
}

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = Uses::new(graph);
    let mut groups: HashMap<(Value, Option<usize>), Vec<Projection>> = HashMap::new();
    let mut group_of = HashMap::new();
    for node in uses.nodes.iter().filter(|node| matches!(node.operation, Operation::MatMul)) {
        if let Some(projection) = projection(&uses, &node.result(0)) {
            let key = (node.operands[0].clone(), uses.block(node));
            group_of.insert(projection.result.clone(), key.clone());
            groups.entry(key).or_default().push(projection);
        }
    }
    rewrite(graph, &|rewriter, old, _| match group_of.get(old) {
        Some(key) if groups[key].len() > 1 => merged(rewriter, &key.0, &groups[key], old).map(Some),
        _ => Ok(None),
    })
}

fn projection(uses: &Uses, product: &Value) -> Option<Projection> {
    let weights = product.operand(1).clone();
    let mut result = product.clone();
    let mut bias = None;
    if let ([reader], 1) = (uses.readers(product), uses.count(product))
        && let [sum] = &reader.results()[..]
        && let Some((x, y)) = binary(sum, Binary::Add)
    {
        let other = if x == product { y } else { x };
        let source = broadcast(other).unwrap_or(other);
        if source.is_constant()
            && source.shape().last() == weights.shape().last()
            && source.count() == weights.shape()[1]
        {
            result = sum.clone();
            bias = Some(source.clone());
        }
    }
    // Other arithmetic is better off in the epilogue of a product of its own.
    let readers = uses.readers(&result);
    let is_only_moved = readers.len() == uses.count(&result)
        && readers
            .iter()
            .all(|reader| reader.operation.is_remap() || reader.operation.is_contraction());
    let is_plain = weights.is_constant() && weights.rank() == 2 && weights.element().is_float();
    (is_plain && is_only_moved).then_some(Projection { weights, bias, result })
}

/// One member's columns of the merged product, which the builder shares among the members.
fn merged(
    rewriter: &Rewriter,
    input: &Value,
    group: &[Projection],
    member: &Value,
) -> Result<Value> {
    let builder = &rewriter.builder;
    let columns = |projection: &Projection| projection.weights.shape()[1].clone();
    let weights: Vec<Value> = group.iter().map(|projection| projection.weights.clone()).collect();
    let mut product = builder.matmul(&rewriter.current(input), &builder.concat(&weights, 1)?)?;
    if group.iter().any(|projection| projection.bias.is_some()) {
        let biases = group.iter().map(|projection| match &projection.bias {
            Some(bias) => builder.reshape(bias, &[columns(projection)]),
            None => {
                builder.broadcast(&builder.float(member.element(), -0.0), &[columns(projection)])
            }
        });
        product =
            builder.add(&product, &builder.concat(&biases.collect::<Result<Vec<_>>>()?, 0)?)?;
    }
    let before = group.iter().take_while(|projection| projection.result != *member);
    let start = before.fold(Size::from(0), |start, projection| start + columns(projection));
    let axis = member.rank() - 1;
    builder.narrow(&product, axis, start, member.shape()[axis].clone())
}
