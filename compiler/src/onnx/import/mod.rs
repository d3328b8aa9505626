//! The walk over a model's graphs and functions.

mod attributes;
mod call;
mod formula;
mod functions;
mod item;
mod known;
mod ports;
mod refusal;
mod scope;
mod sizes;

pub(super) use attributes::Sparse;
pub(super) use call::Call;
pub(super) use item::Item;
pub use refusal::ImportError;

use super::operators::Quantized;
use super::{Dimension, Model};
use crate::graph::{Builder, Graph, Tensor, Value};
use functions::Functions;
use refusal::Refusal;
use scope::Scope;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

/// Nodes, counting a function's once for each call.
pub const MOST_NODES: usize = 1 << 21;
/// Function calls and graphs within each other.
pub const MOST_NESTING: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Shapes that replace the declared ones, by the name of the input.
    pub shapes: BTreeMap<String, Vec<Dimension>>,
    /// The sizes that named dimensions may take. Equal ends fix a dimension.
    pub ranges: BTreeMap<String, RangeInclusive<u64>>,
    /// Inputs to make constants. An input that has an initializer may be given another one.
    pub frozen: BTreeMap<String, Tensor>,
    /// Values of the main graph to return instead of its outputs. Non-tensors are left out.
    pub outputs: Option<Vec<String>>,
}

/// What all graphs of one model share.
struct Importer<'a> {
    builder: &'a Builder,
    functions: Functions<'a>,
    input_names: HashMap<Value, String>,
    dequantized: RefCell<HashMap<Value, Quantized>>,
    refusals: RefCell<Vec<Refusal>>,
    /// A loop's body may be imported more than once, so the work is counted as it is done, too.
    imported_nodes: Cell<usize>,
}

/// Fails with every node that cannot be compiled, not only the first.
pub fn import(model: &Model, options: &ImportOptions) -> Result<Graph, ImportError> {
    let builder = Builder::default();
    let functions = Functions::new(model).map_err(|cause| Refusal::new("the model", cause))?;
    let inputs = ports::inputs(&builder, model, options);
    let names = inputs.ports.iter().map(|port| (port.value.clone(), port.name.clone()));
    let importer = Importer {
        builder: &builder,
        functions,
        input_names: names.collect(),
        dequantized: RefCell::default(),
        refusals: RefCell::new(inputs.refusals),
        imported_nodes: Cell::new(0),
    };
    let names = match &options.outputs {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => model.output_names(),
    };
    let items = Scope::main(&importer, model).graph(&model.graph, inputs.items, &names);

    let mut refusals = importer.refusals.into_inner();
    let mut outputs = Vec::new();
    match items {
        Ok(items) if items.is_empty() => {
            let cause = crate::graph::GraphError::Invalid("it has no outputs".into());
            refusals.push(Refusal::new("the model", cause));
        }
        Ok(items) => {
            for (name, item) in names.into_iter().zip(items) {
                match ports::output(&builder, name, item) {
                    Ok(port) => outputs.extend(port),
                    Err(_) if options.outputs.is_some() => {}
                    Err(cause) => refusals.push(Refusal::new(format!("output {name:?}"), cause)),
                }
            }
        }
        Err(cause) => refusals.push(Refusal::new("the model", cause)),
    }
    if !refusals.is_empty() {
        return Err(ImportError { refusals });
    }
    Ok(builder.finish(inputs.ports, outputs, inputs.frozen))
}
