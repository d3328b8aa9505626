//! Matrix products with 4-bit weights, as MatMulNBits has them. Activations stay floats.

use super::{Product, Quantizer, float_constant, not_finite, weight_rows};
use crate::graph::{
    Builder, DequantizeBlocks, ElementType, Node, Operation, Result, Tensor, TensorType, Value,
};
use migx_dense::{NIBBLE_ZERO_POINT, RoundedWeights};
use std::collections::HashMap;

const BLOCK_SIZE: usize = 32;

pub struct Int4 {
    depths: HashMap<Node, usize>,
}

impl Int4 {
    pub fn new(products: &[Product]) -> Self {
        let suits = |product: &&Product| !product.is_convolution() && product.depth >= BLOCK_SIZE;
        Self {
            depths: products.iter().filter(suits).map(|it| (it.node.clone(), it.depth)).collect(),
        }
    }
}

impl Quantizer for Int4 {
    fn product(&self, builder: &Builder, old: &Node, product: &Value) -> Result<Option<Value>> {
        let Some(&depth) = self.depths.get(old) else { return Ok(None) };
        let rounded = migx_dense::round_to_nibbles(&weight_rows(builder, old)?, depth, BLOCK_SIZE);
        let RoundedWeights { codes, scales } = rounded.ok_or_else(|| not_finite(old))?;
        let blocks = depth.div_ceil(BLOCK_SIZE);
        let columns = scales.len() / blocks;
        let element = product.element();

        let codes = Tensor::new(ElementType::U8, vec![columns, blocks, BLOCK_SIZE / 2], codes);
        let scales =
            builder.cast(&float_constant(builder, vec![columns, blocks], &scales), element)?;
        let zero_point = builder.float(element, NIBBLE_ZERO_POINT.into());
        let zero_points = builder.broadcast(&zero_point, scales.shape())?;
        let format = DequantizeBlocks { bits: 4, block_size: BLOCK_SIZE, allows_rounding: false };
        let weights = builder.push(
            Operation::DequantizeBlocks(format),
            vec![builder.constant(codes), scales, zero_points],
            vec![TensorType::new(element, product.operand(1).shape())],
        )?;
        builder.matmul(product.operand(0), &weights[0]).map(Some)
    }
}
