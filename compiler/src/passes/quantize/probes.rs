//! Graphs that return what goes on at a model's products, in place of its outputs.

use super::{Product, Quantizer, products, weight_rows};
use crate::calibration::Observed;
use crate::failure::{self, Explain};
use crate::graph::{Builder, ElementType, Graph, Port, Reduction, Result, Value};
use crate::passes::rewrite::Rewriter;
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    /// Those that [`observed`] lists, as float32.
    Activations,
    /// For each product, under its name: the sum of the squares of what quantising it alone changes
    /// in its result, and that of the result.
    Losses,
}

/// The products that read each activation. Only matrix products can have their outliers moved.
fn readers(graph: &Graph) -> Vec<Vec<Product>> {
    let mut places = HashMap::new();
    let mut groups: Vec<Vec<Product>> = Vec::new();
    for product in products(graph).into_iter().filter(|product| product.is_outermost) {
        let key = (product.node.operands[0].clone(), product.is_convolution());
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(product);
    }
    groups
}

/// The activations that calibration looks at.
pub fn observed(graph: &Graph) -> Result<Vec<Observed>> {
    let builder = Builder::continuing(graph);
    let observe = |group: Vec<Product>| {
        let channels = if group[0].is_convolution() { 1 } else { group[0].depth };
        let mut largest_weights = vec![0.0_f32; channels];
        for product in group.iter().filter(|product| !product.is_convolution()) {
            let rows = weight_rows(&builder, &product.node)?;
            for row in rows.as_chunks().0.chunks(channels) {
                for (largest, &weight) in largest_weights.iter_mut().zip(row) {
                    *largest = largest.max(f32::from_le_bytes(weight).abs());
                }
            }
        }
        Ok(Observed { nodes: group.into_iter().map(|it| it.name).collect(), largest_weights })
    };
    readers(graph).into_iter().map(observe).collect()
}

/// The graph with the inputs of its products as its outputs.
pub fn with_observed_outputs(graph: &Graph) -> failure::Result<Graph> {
    let outputs = |rewriter: &Rewriter| {
        let output = |group: &Vec<Product>| {
            let input = rewriter.current(&group[0].node.operands[0]);
            Ok(port(&group[0], rewriter.builder.cast(&input, ElementType::F32)?))
        };
        readers(graph).iter().map(output).collect()
    };
    with_outputs(graph, outputs).plainly()
}

pub(super) fn losses(
    graph: &Graph,
    products: &[Product],
    quantizer: &dyn Quantizer,
) -> Result<Graph> {
    with_outputs(graph, |rewriter| {
        let builder = &rewriter.builder;
        let mut ports = Vec::new();
        for product in products.iter().filter(|product| product.is_outermost) {
            let exact = rewriter.current(&product.node.result(0));
            let Some(rounded) = quantizer.product(builder, &product.node, &exact)? else {
                continue;
            };
            let sum_of_squares = |value: &Value| {
                let value = builder.cast(value, ElementType::F64)?;
                let squares = builder.multiply(&value, &value)?;
                let sum =
                    builder.reduce(Reduction::Sum, &squares, &Vec::from_iter(0..value.rank()))?;
                builder.reshape(&sum, &[1.into()])
            };
            let sums =
                [sum_of_squares(&builder.subtract(&rounded, &exact)?)?, sum_of_squares(&exact)?];
            ports.push(port(product, builder.concat(&sums, 0)?));
        }
        Ok(ports)
    })
}

fn with_outputs(
    graph: &Graph,
    outputs: impl FnOnce(&Rewriter) -> Result<Vec<Port>>,
) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    rewriter.nodes(&graph.nodes, &|_, _, _| Ok(None))?;
    let outputs = outputs(&rewriter)?;
    Ok(rewriter.builder.finish(graph.inputs.clone(), outputs, graph.frozen.clone()))
}

fn port(product: &Product, value: Value) -> Port {
    Port {
        name: product.name.clone(),
        element: value.element(),
        shape: value.shape().into(),
        role: migx_format::Role::default(),
        value,
    }
}
