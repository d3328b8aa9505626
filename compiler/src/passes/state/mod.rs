//! Turns the outputs that feed inputs into a state, for `--state`.

mod appends;
mod pairs;

pub use pairs::StateOption;

use crate::graph::{ElementType, Graph, GraphError, Operation, Port, Result, Size, Symbol, Value};
use appends::Append;
use migx_format::{Dimension, Part, StateLayout, StateTensor};
use std::collections::BTreeSet;

/// Moves the state's ports behind the others, and makes caches grow in place. Those of float32 are
/// then stored as `narrow`, if that is given.
pub fn run(
    mut graph: Graph,
    options: &[StateOption],
    narrow: Option<ElementType>,
) -> Result<(Graph, StateLayout)> {
    if options.is_empty() {
        return Ok((graph, StateLayout::default()));
    }
    let (inputs, outputs): (Vec<_>, Vec<_>) = pairs::find(&graph, options)?.into_iter().unzip();
    require_plain(&graph.inputs, &inputs)?;
    require_plain(&graph.outputs, &outputs)?;
    move_to_end(&mut graph.inputs, &inputs);
    move_to_end(&mut graph.outputs, &outputs);
    let (outside, inputs) = graph.inputs.split_at(graph.inputs.len() - inputs.len());
    let outputs = &graph.outputs[graph.outputs.len() - inputs.len()..];

    let mut layout = StateLayout::default();
    let mut appends = Vec::new();
    // The symbols that decoding token by token leaves alone.
    let mut steady = BTreeSet::new();
    for (input, output) in inputs.iter().zip(outputs) {
        let append = Append::find(&graph, input, output);
        let growth = match &append {
            Some(append) => Some((append.axis, append.steps.clone())),
            None => growth(input, output),
        };
        let length_axis = growth.as_ref().map(|(axis, _)| *axis);
        let others = (0..input.shape.len()).filter(|&axis| Some(axis) != length_axis);
        let sizes = others.map(|axis| &input.shape[axis]).chain(growth.iter().map(|it| &it.1));
        steady.extend(sizes.flat_map(Size::symbols));
        layout.tensors.push(tensor(&graph, outside, input, output, length_axis, append.is_some())?);
        appends.push(append);
    }
    if appends.iter().any(Option::is_some) {
        layout.capacity = Some(graph.symbols.len() as u32);
        graph = appends::write_in_place(&graph, &appends, narrow)?;
        graph.verify("state")?;
    }
    if layout.tensors.iter().any(|tensor| tensor.length_axis.is_some()) {
        let symbols = 0..graph.symbols.len() as u32;
        layout.lengths = symbols.filter(|&id| !steady.contains(&Symbol::Input(id))).collect();
    }
    Ok((graph, layout))
}

fn require_plain(ports: &[Port], chosen: &[usize]) -> Result<()> {
    let has_parts = |at: usize| ports.get(at + 1).is_some_and(|it| it.role.part != Part::Elements);
    match chosen.iter().find(|&&at| !ports[at].role.is_plain() || has_parts(at)) {
        Some(&at) => Err(GraphError::Unsupported(format!(
            "a state holds only tensors of numbers, and {:?} is not one",
            ports[at].name
        ))),
        None => Ok(()),
    }
}

fn move_to_end(ports: &mut Vec<Port>, chosen: &[usize]) {
    let others = (0..ports.len()).filter(|position| !chosen.contains(position));
    *ports = others.chain(chosen.iter().copied()).map(|position| ports[position].clone()).collect();
}

/// The axis along which the output is longer than the input, and by how much.
fn growth(input: &Port, output: &Port) -> Option<(usize, Size)> {
    let mut axes = input.shape.iter().enumerate();
    axes.find_map(|(axis, past)| {
        let symbol = past.as_symbol()?;
        let mut added = possible_sizes(&output.value, axis).into_iter().map(|size| size - past);
        let steps = added.find(|steps| !steps.is(0) && !steps.symbols().contains(&symbol))?;
        Some((axis, steps))
    })
}

/// The sizes that an axis has in each branch that can make the value.
fn possible_sizes(value: &Value, axis: usize) -> Vec<Size> {
    let Operation::If(branching) = value.operation() else {
        return vec![value.shape()[axis].clone()];
    };
    let results = branching.branches.iter().map(|branch| &branch.results[value.position()]);
    let results = results.filter(|result| result.rank() == value.rank());
    results.flat_map(|result| possible_sizes(result, axis)).collect()
}

/// Finds the rows of a state's input, and its shape before the first run.
fn tensor(
    graph: &Graph,
    outside: &[Port],
    input: &Port,
    output: &Port,
    length_axis: Option<usize>,
    in_place: bool,
) -> Result<StateTensor> {
    let known = |axis: usize| known_size(graph, outside, &input.shape[axis], &output.shape[axis]);
    let leading: Vec<&Size> = outside.iter().filter_map(|port| port.shape.first()).collect();
    let batch = leading.iter().find(|size| symbol_id(size).is_some()).or(leading.first());
    let batch = batch.map_or(Size::from(1), |&size| size.clone());
    let axes = || (0..input.shape.len()).filter(|&axis| Some(axis) != length_axis);
    let is_dynamic = |&axis: &usize| known(axis).is_none_or(|size| size.as_constant().is_none());
    let is_batch = |&axis: &usize| known(axis).as_ref() == Some(&batch);
    // Exporters often leave a state's batch unnamed, or fix it where they fix the others'.
    let row_axis = (axes().filter(is_dynamic).find(is_batch))
        .or_else(|| axes().find(is_dynamic))
        .or_else(|| axes().find(is_batch));

    let mut first_shape = Vec::new();
    for (axis, size) in input.shape.iter().enumerate() {
        let symbol = symbol_id(size).map(|id| &graph.symbols[id as usize]);
        let least = symbol.map_or(0, |symbol| symbol.minimum);
        let size = match symbol {
            Some(migx_format::Symbol { name, .. }) if Some(axis) == length_axis && least > 0 => {
                return Err(GraphError::Invalid(format!(
                    "a state starts empty, but {name:?} is at least {least}; let its range start \
                     at 0, as in --dim {name}=0..4096"
                )));
            }
            _ if Some(axis) == length_axis => Size::from(0),
            _ if Some(axis) == row_axis => known(axis).unwrap_or(batch.clone()),
            _ => known(axis).unwrap_or((least as usize).into()),
        };
        let fixed = || Dimension::Fixed(size.as_usize().unwrap_or_default() as u64);
        first_shape.push(symbol_id(&size).map_or_else(fixed, Dimension::Symbol));
    }
    let [row_axis, length_axis] = [row_axis, length_axis].map(|axis| Some(axis? as u32));
    Ok(StateTensor { first_shape, row_axis, length_axis, in_place })
}

/// An axis of a state's input as a number or as a dimension of the caller's inputs. An export may
/// give it a name of its own; then its output, or a size that it must equal, tells.
fn known_size(graph: &Graph, outside: &[Port], input: &Size, output: &Size) -> Option<Size> {
    let equals = graph.nodes.iter().filter_map(|node| match &node.operation {
        Operation::Require(requirement) => {
            requirement.values.iter().find(|&other| requirement.condition == input.equal(other))
        }
        _ => None,
    });
    let is_known = |size: &&Size| {
        size.as_usize().is_some() || outside.iter().any(|port| port.shape.contains(size))
    };
    [input, output].into_iter().chain(equals).find(is_known).cloned()
}

fn symbol_id(size: &Size) -> Option<u32> {
    match size.as_symbol()? {
        Symbol::Input(id) => Some(id),
        Symbol::Variable { .. } => None,
    }
}
