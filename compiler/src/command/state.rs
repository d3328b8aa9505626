//! A bundle's state, as the commands show it and as the reference interpreter carries it.

use super::inspect::Inspected;
use crate::graph::{Element, Graph, Port, Tensor};
use migx_format::{Contents, Dimension, Input, Output, StateTensor};
use serde_json::{Value, json};

fn tensors(
    contents: &Contents,
    entry: usize,
) -> impl Iterator<Item = (&StateTensor, (&Input, &Output))> {
    let signature = &contents.entries[entry].signature;
    let tensors = &contents.states[entry].tensors;
    let inputs = &signature.inputs[signature.inputs.len() - tensors.len()..];
    let outputs = &signature.outputs[signature.outputs.len() - tensors.len()..];
    tensors.iter().zip(inputs.iter().zip(outputs))
}

fn update(tensor: &StateTensor) -> &'static str {
    match tensor.length_axis {
        Some(_) if tensor.in_place => "appended in place",
        Some(_) => "appended by copying",
        None => "replaced",
    }
}

pub(super) fn json(contents: &Contents, entry: usize) -> Value {
    let pairs = tensors(contents, entry).map(|(tensor, (input, output))| {
        json!({"input": input.name, "output": output.name, "update": update(tensor)})
    });
    pairs.collect()
}

/// The pairs and how they are updated. Those that differ only in their numbers share a row.
pub(super) fn rows(contents: &Contents, entry: usize) -> Vec<[String; 2]> {
    let mut groups: Vec<(String, &str, Vec<String>)> = Vec::new();
    for (tensor, (input, output)) in tensors(contents, entry) {
        let pair = format!("{}={}", input.name, output.name);
        let mut pattern: Vec<char> =
            pair.replace(|it: char| it.is_ascii_digit(), "*").chars().collect();
        pattern.dedup_by(|one, other| [*one, *other] == ['*'; 2]);
        let pattern = String::from_iter(pattern);
        match groups.iter_mut().find(|group| group.0 == pattern && group.1 == update(tensor)) {
            Some(group) => group.2.push(pair),
            None => groups.push((pattern, update(tensor), vec![pair])),
        }
    }
    let row = |(pattern, update, pairs): (String, &str, Vec<String>)| match &pairs[..] {
        [only] => [only.clone(), update.to_owned()],
        _ => [pattern, format!("{} tensors, {update}", pairs.len())],
    };
    groups.into_iter().map(row).collect()
}

/// The tensors that one interpreted run hands to the next, by the names of their inputs.
#[derive(Default)]
pub(super) struct InterpretedState(std::collections::HashMap<String, Tensor>);

impl InterpretedState {
    /// The inputs of the model, given those of the bundle.
    pub(super) fn complete(
        &mut self,
        bundle: &Inspected,
        graph: &Graph,
        given: &[Tensor],
    ) -> Vec<Tensor> {
        let given = bundle.signature.inputs.iter().zip(given);
        let size = |dimension: &Dimension| match *dimension {
            Dimension::Fixed(size) => size as usize,
            Dimension::Symbol(_) => {
                let mut axes = given
                    .clone()
                    .flat_map(|(input, tensor)| input.shape.iter().zip(tensor.shape()));
                axes.find(|axis| axis.0 == dimension).map_or(0, |axis| *axis.1)
            }
        };
        for (tensor, (input, _)) in tensors(&bundle.contents, bundle.position) {
            let Some(port) = graph.inputs.iter().find(|port| port.name == input.name) else {
                continue;
            };
            self.0.entry(input.name.clone()).or_insert_with(|| {
                let shape: Vec<usize> = tensor.first_shape.iter().map(size).collect();
                let zeros = vec![0; shape.iter().product::<usize>() * port.element.width()];
                Tensor::new(port.element, shape, zeros)
            });
        }
        let mut given = given.map(|(_, tensor)| tensor);
        let input = |port: &Port| self.0.get(&port.name).or_else(|| given.next()).cloned();
        graph.inputs.iter().filter_map(input).collect()
    }

    /// Keeps the state's outputs, as a loader does, and returns the others.
    pub(super) fn advance(
        &mut self,
        bundle: &Inspected,
        graph: &Graph,
        outputs: Vec<Tensor>,
    ) -> Vec<Tensor> {
        let mut others = Vec::new();
        for (port, value) in graph.outputs.iter().zip(outputs) {
            match tensors(&bundle.contents, bundle.position)
                .find(|(_, (_, output))| output.name == port.name)
            {
                Some((tensor, _)) if value.count() == 0 && tensor.length_axis.is_none() => {}
                Some((_, (input, _))) => drop(self.0.insert(input.name.clone(), value)),
                None => others.push(value),
            }
        }
        others
    }
}
