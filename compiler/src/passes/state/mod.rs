//! Turns the outputs that feed inputs into a state, for `--state`.

mod appends;
mod pairs;

pub use pairs::StateOption;

use crate::graph::{ElementType, Graph, GraphError, Operation, Port, Result, Size, Symbol, Value};
use appends::Append;
use migx_format::{Dimension, StateLayout, StateTensor};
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
    let is_given = |size: &Size| outside.iter().any(|port| port.shape.contains(size));
    let batches: Vec<&Size> = outside.iter().filter_map(|port| port.shape.first()).collect();
    let batch = batches.iter().find_map(|size| symbol_id(size));
    let axes = || (0..input.shape.len()).filter(|&axis| Some(axis) != length_axis);
    // An export may only name a size, such as a head's, that its output has as a number.
    let fixed_size = |axis: usize| input.shape[axis].as_usize().or(output.shape[axis].as_usize());
    let is_dynamic = |axis: &usize| fixed_size(*axis).is_none();
    // Exporters often leave a state's batch unnamed, or fix it where they fix the others'.
    let row_axis = (axes().filter(is_dynamic).find(|&axis| batches.contains(&&input.shape[axis])))
        .or_else(|| axes().filter(is_dynamic).find(|&axis| !is_given(&input.shape[axis])))
        .or_else(|| axes().find(|&axis| batches.first() == Some(&&input.shape[axis])));

    let mut first_shape = Vec::new();
    for (axis, size) in input.shape.iter().enumerate() {
        let Some(id) = symbol_id(size).filter(|_| is_dynamic(&axis) || is_given(size)) else {
            first_shape.push(Dimension::Fixed(fixed_size(axis).unwrap_or_default() as u64));
            continue;
        };
        let migx_format::Symbol { name, minimum, .. } = &graph.symbols[id as usize];
        first_shape.push(if Some(axis) == length_axis {
            if *minimum > 0 {
                return Err(GraphError::Invalid(format!(
                    "a state starts empty, but {name:?} is at least {minimum}; let its range \
                     start at 0, as in --dim {name}=0..4096"
                )));
            }
            Dimension::Fixed(0)
        } else if is_given(size) {
            Dimension::Symbol(id)
        } else if Some(axis) == row_axis {
            let fixed = batches.first().and_then(|size| size.as_usize()).unwrap_or(1);
            batch.map_or(Dimension::Fixed(fixed as u64), Dimension::Symbol)
        } else {
            Dimension::Fixed(*minimum)
        });
    }
    let [row_axis, length_axis] = [row_axis, length_axis].map(|axis| Some(axis? as u32));
    Ok(StateTensor { first_shape, row_axis, length_axis, in_place })
}

fn symbol_id(size: &Size) -> Option<u32> {
    match size.as_symbol()? {
        Symbol::Input(id) => Some(id),
        Symbol::Variable { .. } => None,
    }
}
