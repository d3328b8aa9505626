//! Products of unsigned bytes, whose range was calibrated, with signed weights that have a scale for
//! each output channel.

use super::{Product, Quantizer, float_constant, not_finite, weight_rows};
use crate::calibration::Coding;
use crate::failure::{self, fail};
use crate::graph::ElementType::{F32, I8, I32, U8};
use crate::graph::{
    Binary, Builder, Convolution, Function, Graph, MOST_EXACT_TERMS, Node, Operation, Result, Size,
    Tensor, Uses, Value,
};
use migx_dense::RoundedWeights;
use std::cell::RefCell;
use std::collections::HashMap;

pub struct Int8<'a> {
    /// With the depth of each.
    products: HashMap<Node, (&'a Coding, usize)>,
    /// The images that are stored as bytes alone, since only convolutions and residual sums read them.
    images: HashMap<Value, &'a Coding>,
    /// The factors of each coding, by its first node. Products that share them also share their codes.
    factors: RefCell<HashMap<&'a str, Value>>,
}

impl<'a> Int8<'a> {
    pub fn new(
        graph: &Graph,
        all: &[Product],
        codings: &'a [Coding],
        warn: &dyn Fn(&str),
    ) -> failure::Result<Self> {
        let named = codings.iter().flat_map(|it| it.nodes.iter().map(move |name| (name, it)));
        let by_name: HashMap<&String, &Coding> = named.collect();
        let mut products = HashMap::new();
        let mut uncalibrated = Vec::new();
        for product @ Product { name, node, depth, .. } in all {
            let Some(&coding) = by_name.get(name).filter(|_| *depth <= MOST_EXACT_TERMS) else {
                uncalibrated.push(name);
                continue;
            };
            let channels = if product.is_convolution() { 0 } else { *depth };
            if let Some(channel) = coding.outliers.keys().find(|&&channel| channel >= channels) {
                fail!("{name:?} cannot have the outlier {channel} that the calibration gives it");
            }
            products.insert(node.clone(), (coding, *depth));
        }
        if let [first, ..] = uncalibrated[..] {
            warn(&format!(
                "{} of {} products stay in floats, such as {first:?}: they are not in the \
                 calibration, as those in a branch or a loop never are, or their sums are too long",
                uncalibrated.len(),
                all.len()
            ));
        }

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
        Ok(Self { products, images, factors: RefCell::default() })
    }

    /// The codes of a product's rows, which may have outliers. Multiplying is faster than dividing.
    fn codes_by_factors(&self, builder: &Builder, value: &Value, coding: &'a Coding) -> Result<Value> {
        let (scale, zero_point) = coding.scale_and_zero_point();
        let factors = || match value.shape().last().and_then(Size::as_usize) {
            Some(channels) if !coding.outliers.is_empty() => {
                let factors = coding.factors(channels).into_iter().map(|it| 1.0 / (it * scale));
                float_constant(builder, vec![channels], &Vec::from_iter(factors))
            }
            _ => builder.float(F32, (1.0 / scale).into()),
        };
        let factors =
            self.factors.borrow_mut().entry(&coding.nodes[0]).or_insert_with(factors).clone();
        let steps = builder.multiply(&builder.cast(value, F32)?, &factors)?;
        codes(builder, &steps, (1.0, zero_point))
    }
}

impl Quantizer for Int8<'_> {
    fn product(&self, builder: &Builder, old: &Node, product: &Value) -> Result<Option<Value>> {
        let Some(&(coding, depth)) = self.products.get(old) else { return Ok(None) };
        let input = product.operand(0);
        let is_stored = *input != old.operands[0]
            && self.images.contains_key(&old.operands[0])
            && matches!(input.operation(), Operation::DequantizeLinear);
        let codes = match product.operation() {
            _ if is_stored => input.operand(0).clone(),
            Operation::MatMul => self.codes_by_factors(builder, input, coding)?,
            _ => codes(builder, input, coding.scale_and_zero_point())?,
        };
        let (scale, zero_point) = coding.scale_and_zero_point();
        let rounded =
            migx_dense::round_to_bytes(&weight_rows(builder, old)?, &coding.factors(depth));
        let RoundedWeights { codes: weights, scales } = rounded.ok_or_else(|| not_finite(old))?;
        let rows = builder.constant(Tensor::new(I8, vec![scales.len(), depth], weights));

        let mut by_channel = vec![1; product.rank()];
        let sums = if let Operation::Convolution(convolution) = product.operation() {
            by_channel[1] = scales.len();
            let weights = builder.reshape(&rows, product.operand(1).shape())?;
            convolve(builder, convolution, [&codes, &weights], zero_point, &product.shape()[2..])?
        } else {
            by_channel[product.rank() - 1] = scales.len();
            builder.integer_matmul(&codes, &builder.transpose_matrices(&rows)?)?
        };
        let sums = without_zero_point(builder, sums, &rows, zero_point, &by_channel)?;
        let units = Vec::from_iter(scales.iter().map(|weight_scale| weight_scale * scale));
        let real = builder
            .multiply(&builder.cast(&sums, F32)?, &float_constant(builder, by_channel, &units))?;
        builder.cast(&real, product.element()).map(Some)
    }

    fn stored(&self, builder: &Builder, old: &Value, new: &Value) -> Result<Option<Value>> {
        let Some(coding) = self.images.get(old) else { return Ok(None) };
        let (scale, zero_point) = coding.scale_and_zero_point();
        let operands = [
            &codes(builder, new, (scale, zero_point))?,
            &builder.float(F32, scale.into()),
            &builder.integer(U8, zero_point.into()),
        ];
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
    sums: Value,
    rows: &Value,
    zero_point: u8,
    by_channel: &[usize],
) -> Result<Value> {
    if zero_point == 0 {
        return Ok(sums);
    }
    let ones = builder.broadcast(&builder.integer(I8, 1), &[rows.shape()[1].clone(), 1.into()])?;
    let totals = builder.reshape(&builder.integer_matmul(rows, &ones)?, &Size::list(by_channel))?;
    builder.subtract(&sums, &builder.multiply(&totals, &builder.integer(I32, zero_point.into()))?)
}
