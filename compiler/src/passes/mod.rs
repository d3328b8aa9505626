//! Rewrites of the graph. Each matches structure, never names or exact sizes.

mod activations;
mod attention;
mod convert_io;
mod convolution_scales;
mod early_codes;
mod identities;
mod image_reductions;
pub mod matching;
mod merge_products;
mod quantization;
pub mod quantize;
mod reciprocals;
mod rewrite;
pub mod state;
#[cfg(test)]
mod tests;
mod weight_codes;

use crate::graph::{Graph, Result, interpret};
use crate::settings::Settings;

type Pass<'a> = &'a dyn Fn(&Graph) -> Result<Graph>;

pub fn run(mut graph: Graph, settings: &Settings) -> Result<Graph> {
    graph.verify("import")?;
    interpret::FoldingBudget::check(&graph)?;
    if let Some(narrow) = settings.precision.narrow().filter(|_| settings.convert_io) {
        graph = convert_io::run(&graph, narrow)?;
        graph.verify("convert inputs and outputs")?;
    }
    let passes: [(&str, Pass); _] = [
        ("weight codes", &|graph| weight_codes::run(graph, settings.prefer_size)),
        ("early codes", &early_codes::run),
        ("quantization", &quantization::run),
        ("identities", &identities::run),
        ("attention", &attention::run),
        ("activations", &activations::run),
        ("convolution scales", &|graph| convolution_scales::run(graph, settings.precision)),
        // After attention has taken the scaling out of queries and keys.
        ("merge products", &merge_products::run),
        // After attention has matched the divisions of its softmax.
        ("reciprocals", &reciprocals::run),
        // After the passes that match a softmax.
        ("image reductions", &image_reductions::run),
    ];
    for (name, pass) in passes {
        graph = pass(&graph)?;
        graph.verify(name)?;
    }
    Ok(graph)
}
