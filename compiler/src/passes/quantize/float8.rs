//! Products of 8-bit floats: an input whose range was calibrated, and weights that have a scale for
//! each output channel.

use super::calibrated::Calibrated;
use super::{Quantizer, not_finite, scaled_by_channel, weight_rows};
use crate::graph::ElementType::U8;
use crate::graph::{Builder, Function, Node, Operation, Result, Tensor, Value};
use migx_dense::{LARGEST_FLOAT8, RoundedWeights};

/// A range may have been clipped to suit integers. These floats have exponents to spare for more.
const HEADROOM: f32 = 4.0;

pub struct Float8<'a>(pub Calibrated<'a>);

impl Quantizer for Float8<'_> {
    fn product(&self, builder: &Builder, old: &Node, product: &Value) -> Result<Option<Value>> {
        let Some(&(coding, depth)) = self.0.products.get(old) else { return Ok(None) };
        let scale = coding.range[0].abs().max(coding.range[1].abs()) / LARGEST_FLOAT8 * HEADROOM;
        let scale = if scale.is_normal() { scale } else { 1.0 };
        let decoded = |codes: &Value| builder.elementwise(Function::FromFloat8, &[codes]);
        let units = self.0.in_units(builder, product.operand(0), coding, scale)?;
        let input = decoded(&builder.elementwise(Function::ToFloat8, &[&units])?)?;

        let rounded =
            migx_dense::round_to_float8(&weight_rows(builder, old)?, &coding.factors(depth));
        let RoundedWeights { codes, scales } = rounded.ok_or_else(|| not_finite(old))?;
        let rows = builder.constant(Tensor::new(U8, vec![scales.len(), depth], codes));
        let sums = match product.operation() {
            // Small groups wait for memory, and have faster kernels in wider floats.
            Operation::Convolution(convolution) if convolution.groups > 1 => return Ok(None),
            Operation::Convolution(convolution) => {
                let weights = decoded(&builder.reshape(&rows, product.operand(1).shape())?)?;
                builder.convolution(&input, &weights, convolution.clone(), &product.shape()[2..])?
            }
            _ => builder.matmul(&input, &decoded(&builder.transpose_matrices(&rows)?)?)?,
        };
        scaled_by_channel(builder, product, &sums, &scales, scale).map(Some)
    }
}
