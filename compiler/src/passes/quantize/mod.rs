//! Quantising a float model: the products with weights that `--int8`, `--fp8` and `--int4-weights` take.

mod calibrated;
mod float8;
mod int4;
mod int8;
mod probes;

pub use probes::{Probe, observed, with_observed_outputs};

use crate::calibration::Coding;
use crate::failure::{self, Explain, alternatives, fail};
use crate::graph::{
    Builder, Element, ElementType, Graph, GraphError, Node, Operation, Result, Uses, Value,
};
use bytes::Bytes;
use std::collections::HashMap;
use wildmatch::WildMatch;

/// Shorter sums gain nothing, and are how positions become angles.
const LEAST_DEPTH: usize = 8;

/// What a build makes of a model's products.
#[derive(Clone, Copy)]
pub enum Scheme<'a> {
    Int8(&'a [Coding]),
    Float8(&'a [Coding]),
    Int4Weights,
}

/// A matrix product or a convolution of a computed float value with constant weights.
struct Product {
    /// That of its node, with a number if that has made products before.
    name: String,
    node: Node,
    /// Of each sum.
    depth: usize,
    /// Whether it is outside all branches and loops, so that its values can be outputs.
    is_outermost: bool,
}

/// Products whose names match one of `kept` stay in floats. A probe replaces the outputs.
pub fn run(
    graph: &Graph,
    scheme: Scheme,
    kept: &[String],
    probe: Option<Probe>,
    warn: &dyn Fn(&str),
) -> failure::Result<Graph> {
    let mut products = products(graph);
    let patterns = Vec::from_iter(kept.iter().map(|pattern| WildMatch::new(pattern)));
    let is_kept_by = |pattern: &WildMatch, product: &Product| {
        pattern.matches(&product.name) || pattern.matches(&product.node.origin)
    };
    for (pattern, typed) in patterns.iter().zip(kept) {
        if !products.iter().any(|product| is_kept_by(pattern, product)) {
            let names = products.iter().map(|product| product.name.as_str());
            let others = alternatives(typed, "products with weights", names);
            fail!("--keep-float {typed:?} matches no product with weights. {others}");
        }
    }
    if products.is_empty() {
        warn("there is nothing to quantise: no product or convolution has float weights");
    }
    products.retain(|product| !patterns.iter().any(|pattern| is_kept_by(pattern, product)));
    let calibrated = |codings| calibrated::Calibrated::new(&products, codings, warn);
    let quantizer: Box<dyn Quantizer> = match scheme {
        Scheme::Int8(codings) => Box::new(int8::Int8::new(graph, &products, calibrated(codings)?)),
        Scheme::Float8(codings) => Box::new(float8::Float8(calibrated(codings)?)),
        Scheme::Int4Weights => Box::new(int4::Int4::new(&products)),
    };
    let quantized = match probe {
        Some(Probe::Losses) => probes::losses(graph, &products, &*quantizer),
        _ => super::rewrite::rewrite(graph, &|rewriter, old, new| {
            let builder = &rewriter.builder;
            let product = quantizer.product(builder, old.node(), new)?;
            let result = product.as_ref().unwrap_or(new);
            Ok(quantizer.stored(builder, old, result)?.or(product))
        }),
    };
    quantized.plainly()
}

trait Quantizer {
    /// The quantised form of `product`, which `old` has become, unless it stays in floats.
    fn product(&self, builder: &Builder, old: &Node, product: &Value) -> Result<Option<Value>>;

    /// What the readers of `old`, which has become `new`, should read, if not that.
    fn stored(&self, _: &Builder, _old: &Value, _new: &Value) -> Result<Option<Value>> {
        Ok(None)
    }
}

fn products(graph: &Graph) -> Vec<Product> {
    let uses = Uses::new(graph);
    let mut counts: HashMap<&str, usize> = HashMap::new();
    let mut products = Vec::new();
    for node in &uses.nodes {
        let Some(depth) = depth_of(node) else { continue };
        let count = counts.entry(&node.origin).or_default();
        *count += 1;
        let name = match count {
            1 => node.origin.to_string(),
            _ => format!("{} ({count})", node.origin),
        };
        let is_outermost = uses.block(node) == Some(0);
        products.push(Product { name, node: node.clone(), depth, is_outermost });
    }
    products
}

fn depth_of(node: &Node) -> Option<usize> {
    let weights = node.operands.get(1).filter(|weights| weights.is_constant())?;
    let depth = match (&node.operation, &weights.static_shape()?[..]) {
        (Operation::MatMul, &[depth, _]) => depth,
        (Operation::Convolution(_), [_, within @ ..]) => within.iter().product(),
        _ => return None,
    };
    (weights.element().computed() == ElementType::F32 && depth >= LEAST_DEPTH).then_some(depth)
}

impl Product {
    fn is_convolution(&self) -> bool {
        matches!(self.node.operation, Operation::Convolution(_))
    }
}

/// The weights of a product as float32, with a row for each output channel.
fn weight_rows(builder: &Builder, product: &Node) -> Result<Bytes> {
    let weights = match product.operation {
        Operation::MatMul => builder.transpose_matrices(&product.operands[1])?,
        _ => product.operands[1].clone(),
    };
    let tensor = builder.constant_value(&weights)?.expect("the weights are constant");
    Ok(tensor.bytes_as(ElementType::F32))
}

/// The shape of one number for each channel of a product.
fn by_channel(product: &Value, channels: usize) -> Vec<usize> {
    let mut shape = vec![1; product.rank()];
    let is_image = matches!(product.operation(), Operation::Convolution(_));
    shape[if is_image { 1 } else { product.rank() - 1 }] = channels;
    shape
}

/// What stands for `product`, from sums of codes that have these scales.
fn scaled_by_channel(
    builder: &Builder,
    product: &Value,
    sums: &Value,
    weight_scales: &[f32],
    input_scale: f32,
) -> Result<Value> {
    let units = Vec::from_iter(weight_scales.iter().map(|scale| scale * input_scale));
    let units = float_constant(builder, by_channel(product, units.len()), &units);
    let real = builder.multiply(&builder.cast(sums, ElementType::F32)?, &units)?;
    builder.cast(&real, product.element())
}

fn float_constant(builder: &Builder, shape: Vec<usize>, numbers: &[f32]) -> Value {
    let bytes = Bytes::copy_from_slice(bytemuck::cast_slice(numbers));
    builder.constant(crate::graph::Tensor::new(ElementType::F32, shape, bytes))
}

fn not_finite(product: &Node) -> GraphError {
    GraphError::Unsupported(format!(
        "quantising {:?}, whose weights hold a NaN or an infinity; name it with --keep-float",
        product.origin
    ))
}
