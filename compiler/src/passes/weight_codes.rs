//! Keeps 8-bit weights as codes, where folding their DequantizeLinear would store floats.
//!
//! A look-up always dequantises just the rows that it takes. A product unpacks the codes as it goes
//! if a look-up has them too, or if size is preferred.

use super::matching::broadcast;
use super::rewrite::rewrite;
use crate::graph::ElementType::{F32, I8, U8};
use crate::graph::{
    Binary, Builder, DequantizeBlocks, Graph, Map, Operation, Result, Scalar, ScalarKind, Size,
    TensorType, Uses, Value,
};
use std::collections::HashSet;

/// The sizes of a block of codes that products take.
const LEAST_BLOCK: usize = 16;
const MOST_BLOCK: usize = 256;

pub(super) fn run(graph: &Graph, prefer_size: bool) -> Result<Graph> {
    let graph = rewrite(graph, &|rewriter, _, value| dequantize_later(&rewriter.builder, value))?;
    let nodes = Uses::new(&graph).nodes;
    let results = || nodes.iter().flat_map(|node| node.results());
    let tables: HashSet<Value> = results().filter_map(|it| table_of(&it).cloned()).collect();
    let tied: HashSet<Value> = results()
        .filter_map(|value| Some(Weights::of(&value)?.stored().clone()))
        .filter(|codes| tables.contains(codes))
        .collect();
    rewrite(&graph, &|rewriter, _, value| {
        let builder = &rewriter.builder;
        if let Some(weights) = Weights::of(value)
            && (prefer_size || tied.contains(weights.stored()))
        {
            return builder.matmul(value.operand(0), &weights.in_blocks(builder)?).map(Some);
        }
        match table_of(value) {
            // Products take unsigned codes, so the look-up has to read those.
            Some(table) if table.element() == I8 && tied.contains(table) => {
                let rows = look_up_in(builder, value, &unsigned(builder, table)?)?;
                builder.bitcast(&flip_sign(builder, &rows)?, I8).map(Some)
            }
            _ => Ok(None),
        }
    })
}

/// The constant of which the value takes elements, and does nothing else.
fn table_of(value: &Value) -> Option<&Value> {
    let Operation::Map(Map { body, .. }) = value.operation() else { return None };
    let is_table = |part: &Scalar| matches!(part.kind(), ScalarKind::Load { operand: 0, .. });
    let is_lookup = is_table(body) && !body.walk().into_iter().skip(1).any(is_table);
    (is_lookup && !value.is_constant() && value.operand(0).is_constant()).then(|| value.operand(0))
}

/// The same look-up in another table of the same shape.
fn look_up_in(builder: &Builder, lookup: &Value, table: &Value) -> Result<Value> {
    if let Some(single) = broadcast(table).filter(|it| it.count().is(1)) {
        return builder.broadcast(&builder.reshape(single, &[])?, lookup.shape());
    }
    let Operation::Map(map) = lookup.operation() else { unreachable!("a look-up is a map") };
    let at = map.body.kind().sizes().into_iter().cloned().collect();
    let map = Map { indices: map.indices.clone(), body: Scalar::load(0, table.element(), at) };
    let mut operands = lookup.node().operands.clone();
    operands[0] = table.clone();
    let result = TensorType::new(table.element(), lookup.shape());
    Ok(builder.push(Operation::Map(map), operands, vec![result])?.remove(0))
}

fn dequantize_later(builder: &Builder, value: &Value) -> Result<Option<Value>> {
    let Some(table) = table_of(value).filter(|table| is_dequantized(table)) else {
        return Ok(None);
    };
    let [codes, scale, zero] = [0, 1, 2].map(|it| look_up_in(builder, value, table.operand(it)));
    builder.linear(Operation::DequantizeLinear, [&codes?, &scale?, &zero?], F32).map(Some)
}

/// Whether the value is made of 8-bit codes, with scales and zero points that repeat.
fn is_dequantized(value: &Value) -> bool {
    matches!(value.operation(), Operation::DequantizeLinear)
        && matches!(value.operand(0).element(), U8 | I8)
        && [1, 2].iter().all(|&position| broadcast(value.operand(position)).is_some())
}

/// The dequantised weights of a product, with a scale and a zero point for each column or for all.
struct Weights<'a> {
    dequantized: &'a Value,
    /// The axis of `dequantized` that the product sums over.
    depth_axis: usize,
    block_size: usize,
}

impl<'a> Weights<'a> {
    fn of(product: &'a Value) -> Option<Self> {
        if !matches!(product.operation(), Operation::MatMul) || product.is_constant() {
            return None;
        }
        let weights = Some(product.operand(1)).filter(|it| it.is_constant() && it.rank() == 2)?;
        let dequantized = untransposed(weights);
        let depth_axis = usize::from(dequantized != weights);
        let is_even = |position| {
            let given = broadcast(dequantized.operand(position));
            given.is_some_and(|given| given.shape()[depth_axis].is(1))
        };
        let depth = weights.shape()[0].as_usize().filter(|_| !weights.count().is(0))?;
        let block_size = MOST_BLOCK.min(1 << depth.trailing_zeros());
        (is_dequantized(dequantized) && is_even(1) && is_even(2) && block_size >= LEAST_BLOCK)
            .then_some(Self { dequantized, depth_axis, block_size })
    }

    /// The codes as the model holds them.
    fn stored(&self) -> &Value {
        untransposed(self.dequantized.operand(0))
    }

    fn in_blocks(&self, builder: &Builder) -> Result<Value> {
        let by_column =
            |value: &Value| builder.transpose(value, &[1 - self.depth_axis, self.depth_axis]);
        let codes = by_column(&unsigned(builder, self.dequantized.operand(0))?)?;
        let [columns, depth] = [0, 1].map(|axis| codes.shape()[axis].clone());
        let blocks = depth.floor_divide(self.block_size);
        let for_blocks = |value: &Value| {
            let table = by_column(&builder.cast(value, F32)?)?;
            builder.broadcast(&table, &[columns.clone(), blocks.clone()])
        };
        let [scale, zero] = [1, 2].map(|position| self.dequantized.operand(position).operand(0));
        let shape = [columns.clone(), blocks.clone(), Size::from(self.block_size)];
        let operands = vec![
            builder.reshape(&codes, &shape)?,
            for_blocks(scale)?,
            for_blocks(&unsigned(builder, zero)?)?,
        ];
        let format =
            DequantizeBlocks { bits: 8, block_size: self.block_size, allows_rounding: false };
        let weights = TensorType::new(F32, [depth, columns]);
        Ok(builder.push(Operation::DequantizeBlocks(format), operands, vec![weights])?.remove(0))
    }
}

fn untransposed(matrix: &Value) -> &Value {
    match matrix.operation() {
        Operation::Transpose(permutation) if *permutation == [1, 0] => matrix.operand(0),
        _ => matrix,
    }
}

/// Adds 128 to signed codes.
fn unsigned(builder: &Builder, codes: &Value) -> Result<Value> {
    if codes.element() == U8 {
        return Ok(codes.clone());
    }
    flip_sign(builder, &builder.bitcast(codes, U8)?)
}

fn flip_sign(builder: &Builder, bytes: &Value) -> Result<Value> {
    builder.binary(Binary::Xor, bytes, &builder.integer(U8, 128))
}
