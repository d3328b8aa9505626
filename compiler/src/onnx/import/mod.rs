//! The walk over a model's graphs and functions.

mod attributes;
mod bounds;
mod call;
mod float_sizes;
mod fork;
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
pub(super) use fork::{Fallback, Question};
pub(super) use item::Item;
pub use refusal::ImportError;

use super::operators::{LoopFindings, Quantized};
use super::proto::NodeProto;
use super::{Dimension, Model};
use crate::graph::{Builder, Graph, GraphError, Tensor, Value};
use bounds::Bounds;
use functions::Functions;
use refusal::Refusal;
use scope::Scope;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

/// Nodes, counting a function's once for each call.
pub const MOST_NODES: usize = 1 << 21;
/// On average. SequenceMap alone may import its body 1,024 times.
const MOST_IMPORTS_OF_A_NODE: usize = 2048;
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
    bounds: Bounds,
    likely_bounds: Bounds,
    /// What the node being imported could not decide.
    question: Cell<Option<Question>>,
    loops: RefCell<HashMap<LoopKey, LoopFindings>>,
    /// How many more nodes may be imported. Loops and open ranks import a node more than once.
    budget: Cell<usize>,
}

/// A node, the function calls that lead to it, and the ranks of what it carries.
type LoopKey = (*const NodeProto, String, Vec<usize>);

impl Importer<'_> {
    /// The error with which a node gives up until its question is answered.
    fn ask(&self, question: Question) -> GraphError {
        let error = GraphError::Unsupported(format!("{} decides a rank", question.subject));
        self.question.set(Some(question));
        error
    }
}

/// Fails with every node that cannot be compiled, not only the first.
pub fn import(model: &Model, options: &ImportOptions) -> Result<Graph, ImportError> {
    let builder = Builder::default();
    let functions = Functions::new(model).map_err(|cause| Refusal::new("the model", cause))?;
    let inputs = ports::inputs(&builder, model, options);
    let names = inputs.ports.iter().map(|port| (port.value.clone(), port.name.clone()));
    let importer = Importer {
        builder: &builder,
        budget: Cell::new((functions.node_count * MOST_IMPORTS_OF_A_NODE).min(2 * MOST_NODES)),
        functions,
        input_names: names.collect(),
        dequantized: RefCell::default(),
        refusals: RefCell::new(inputs.refusals),
        likely_bounds: inputs.bounds.likely(&inputs.ports),
        bounds: inputs.bounds,
        question: Cell::default(),
        loops: RefCell::default(),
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
            let cause = GraphError::Invalid("it has no outputs".into());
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
