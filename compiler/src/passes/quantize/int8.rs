//! Products of unsigned bytes, whose range was calibrated, with signed weights that have a scale for
//! each output channel.

use super::calibrated::Calibrated;
use super::{Product, Quantizer, by_channel, not_finite, scaled_by_channel, weight_rows};
use crate::calibration::Coding;
use crate::graph::ElementType::{F32, I8, I32, U8};
use crate::graph::{
    Binary, Builder, Convolution, Function, Graph, Node, Operation, Result, Size, Tensor, Uses,
    Value,
};
use migx_dense::RoundedWeights;
use std::collections::HashMap;

pub struct Int8<'a> {
    calibrated: Calibrated<'a>,
    /// The images that are stored as bytes alone, since only convolutions and residual sums read them.
    images: HashMap<Value, &'a Coding>,
}

impl<'a> Int8<'a> {
    pub fn new(graph: &Graph, all: &[Product], calibrated: Calibrated<'a>) -> Self {
        let products = &calibrated.products;
        let uses = Uses::new(graph);
        let mut images = HashMap::new();
        for Product { node, .. } in all.iter().filter(|product| product.is_convolution()) {
            let Some(&(coding, _)) = products.get(node) else { continue };
            let takes_bytes = |reader: &Node| match products.get(reader) {
                Some((other, _)) => std::ptr::eq(*other, coding),
                None => matches!(
                    reader.operation,
                    Operation::Elementwise(Function::Binary(Binary::Add))
                ),
            };
            let image = &node.operands[0];
            let readers = uses.readers(image);
            if readers.len() == uses.count(image) && readers.iter().all(takes_bytes) {
                images.insert(image.clone(), coding);
            }
        }
        Self { calibrated, images }
    }
}

impl Quantizer for Int8<'_> {
    fn product(&self, builder: &Builder, old: &Node, product: &Value) -> Result<Option<Value>> {
        let Some(&(coding, depth)) = self.calibrated.products.get(old) else { return Ok(None) };
        let input = product.operand(0);
        let is_stored = *input != old.operands[0]
            && self.images.contains_key(&old.operands[0])
            && matches!(input.operation(), Operation::DequantizeLinear);
        let (scale, zero_point) = coding.scale_and_zero_point();
        let codes = match product.operation() {
            _ if is_stored => input.operand(0).clone(),
            Operation::MatMul => codes(
                builder,
                &self.calibrated.in_units(builder, input, coding, scale)?,
                (1.0, zero_point),
            )?,
            _ => codes(builder, input, (scale, zero_point))?,
        };
        let rounded =
            migx_dense::round_to_bytes(&weight_rows(builder, old)?, &coding.factors(depth));
        let RoundedWeights { codes: weights, scales } = rounded.ok_or_else(|| not_finite(old))?;
        let rows = builder.constant(Tensor::new(I8, vec![scales.len(), depth], weights));

        let sums = if let Operation::Convolution(convolution) = product.operation() {
            let weights = builder.reshape(&rows, product.operand(1).shape())?;
            convolve(builder, convolution, [&codes, &weights], zero_point, &product.shape()[2..])?
        } else {
            builder.integer_matmul(&codes, &builder.transpose_matrices(&rows)?)?
        };
        let sums = without_zero_point(builder, product, sums, &rows, zero_point)?;
        scaled_by_channel(builder, product, &sums, &scales, scale).map(Some)
    }

    fn stored(&self, builder: &Builder, old: &Value, new: &Value) -> Result<Option<Value>> {
        let Some(coding) = self.images.get(old) else { return Ok(None) };
        let (scale, zero_point) = coding.scale_and_zero_point();
        let codes = codes(builder, new, (scale, zero_point))?;
        let operands =
            [&codes, &builder.float(F32, scale.into()), &builder.integer(U8, zero_point.into())];
        builder.linear(Operation::DequantizeLinear, operands, new.element()).map(Some)
    }
}

fn codes(builder: &Builder, value: &Value, (scale, zero_point): (f32, u8)) -> Result<Value> {
    let scale = builder.float(F32, scale.into());
    let operands = [&builder.cast(value, F32)?, &scale, &builder.integer(U8, zero_point.into())];
    builder.linear(Operation::QuantizeLinear, operands, U8)
}

/// Padding stands for a real zero, so it has to hold the zero point.
fn convolve(
    builder: &Builder,
    convolution: &Convolution,
    [image, weights]: [&Value; 2],
    zero_point: u8,
    space: &[Size],
) -> Result<Value> {
    if zero_point == 0 {
        return builder.convolution(image, weights, convolution.clone(), space);
    }
    let Convolution { strides, dilations, padding, .. } = convolution;
    let mut shape = image.shape().to_vec();
    for (axis, size) in shape[2..].iter_mut().enumerate() {
        let taps = &weights.shape()[axis + 2];
        let reach = (&space[axis] - 1) * strides[axis] + (taps - 1) * dilations[axis] + 1;
        if !(padding[axis].is(0) && reach.at_most(&*size)) {
            *size = reach.maximum(0);
        }
    }
    let before = [&[0.into(), 0.into()], &padding[..]].concat();
    let padded = builder.padded(image, &before, &shape, &builder.integer(U8, zero_point.into()))?;
    let unpadded = Convolution { padding: vec![0.into(); space.len()], ..convolution.clone() };
    builder.convolution(&padded, weights, unpadded, space)
}

/// `sum((code - zero) * weight)` is `sum(code * weight) - zero * sum(weight)`.
fn without_zero_point(
    builder: &Builder,
    product: &Value,
    sums: Value,
    rows: &Value,
    zero_point: u8,
) -> Result<Value> {
    if zero_point == 0 {
        return Ok(sums);
    }
    let ones = builder.broadcast(&builder.integer(I8, 1), &[rows.shape()[1].clone(), 1.into()])?;
    let shape = by_channel(product, rows.shape()[0].as_usize().expect("weights are fixed"));
    let totals = builder.reshape(&builder.integer_matmul(rows, &ones)?, &Size::list(&shape))?;
    builder.subtract(&sums, &builder.multiply(&totals, &builder.integer(I32, zero_point.into()))?)
}
