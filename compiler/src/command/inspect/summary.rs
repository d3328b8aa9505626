//! What a bundle holds, for people and as JSON.

use super::{Inspected, metadata, usage};
use crate::build::notes::{Notes, ProgramNotes};
use crate::build::{SizeRange, UNBOUNDED};
use crate::command::inputs::Interface;
use crate::command::key::provenance_json;
use crate::command::state;
use crate::command::text::{Page, byte_size, count, first_few};
use crate::command::values::ModelValue;
use migx_format::{
    Contents, Dimension, Expression, Input, Labels, Launch, Output, Program, Section, SectionKind,
    Span, Step, Symbol, describe,
};
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet};

/// An input or an output.
#[derive(serde::Serialize)]
struct Port<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    element: &'static str,
    /// A number, a name or a formula for each axis, or null for a size that depends on data.
    shape: Vec<Value>,
    /// On its first tensor, the type of a value that is no tensor of numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    holds: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<Value>,
}

impl Port<'_> {
    fn row(self) -> [String; 3] {
        let size = |size: Value| match size {
            Value::Null => "?".into(),
            Value::String(formula) => formula,
            number => number.to_string(),
        };
        let sizes: Vec<String> = self.shape.into_iter().map(size).collect();
        let labels = self.labels.as_ref().and_then(Value::as_array).map(|labels| {
            format!(", with the keys {}", first_few(labels.len(), |at| labels[at].to_string()))
        });
        let holds = self.holds.unwrap_or_default() + &labels.unwrap_or_default();
        [self.name.into(), format!("{}[{}]", self.element, sizes.join(", ")), holds]
    }
}

/// Tells the first tensor of each value what it holds.
fn described<'a>(ports: impl Iterator<Item = Port<'a>>, values: &[ModelValue]) -> Vec<Port<'a>> {
    let mut ports: Vec<Port> = ports.collect();
    for value in values {
        let port = &mut ports[value.tensors.start];
        port.holds = value.type_name();
        port.labels = value.labels().map(|labels| match labels {
            Labels::Integers(integers) => json!(integers),
            other => json!(other.to_strings()),
        });
    }
    ports
}

fn inputs(interface: Interface<'_>) -> Vec<Port<'_>> {
    let signature = interface.signature;
    let size = move |dimension: &Dimension| match *dimension {
        Dimension::Fixed(size) => json!(size),
        Dimension::Symbol(symbol) => json!(signature.symbols[symbol as usize].name),
    };
    let ports = signature.inputs.iter().map(move |Input { name, element, shape, .. }| {
        let shape = shape.iter().map(size).collect();
        Port { name, element: element.name(), shape, holds: None, labels: None }
    });
    described(ports, &interface.inputs())
}

fn outputs(interface: Interface<'_>) -> Vec<Port<'_>> {
    let signature = interface.signature;
    let size = move |id| match signature.expressions[id as usize] {
        Expression::Constant(size) => json!(size),
        _ => json!(describe(&signature.expressions, &signature.symbols, id)),
    };
    let ports = signature.outputs.iter().map(move |Output { name, element, shape, .. }| {
        let shape = shape.iter().map(|id| id.map_or(Value::Null, size)).collect();
        Port { name, element: element.name(), shape, holds: None, labels: None }
    });
    described(ports, &interface.outputs())
}

pub(super) fn page(bundle: &Inspected, programs: &[&Program]) -> Page {
    let Inspected { signature, provenance, contents, bytes, .. } = bundle;
    let mut page = Page::default();
    let facts = [
        ("format", format!("version {}", contents.version)),
        ("size", byte_size(bytes.len() as u64)),
        ("digest", contents.digest.to_string()),
        ("model", provenance.model.to_string()),
        ("key", provenance.key.to_string()),
    ];
    page.section("Bundle", facts.map(|(name, value)| [name.into(), value]));
    if contents.entries.len() > 1 {
        page.section("Entries", entry_rows(bundle));
    }
    page.section("Metadata", metadata::rows(bundle.metadata()));
    page.section("Inputs", inputs(bundle.interface()).into_iter().map(Port::row));
    page.section("Outputs", outputs(bundle.interface()).into_iter().map(Port::row));
    page.section("State", state::rows(contents, bundle.position));
    page.section("Dimensions", signature.symbols.iter().map(dimension_row));
    let formula = |id| [describe(&signature.expressions, &signature.symbols, id)];
    page.section("Requirements", signature.requirements.iter().map(|it| formula(it.condition)));
    page.section("Programs", programs.iter().map(|program| program_row(program)));
    let usage = usage::Usage::of(bundle);
    page.section("Bytes", usage.part_rows());
    page.section("Largest weights", usage.weight_rows());
    page.section("Options", provenance.options.iter().cloned().map(<[String; 2]>::from));
    page.section("Tools", provenance.tools.iter().cloned().map(<[String; 2]>::from));
    page
}

fn entry_rows(bundle: &Inspected) -> Vec<[String; 4]> {
    let entries = bundle.contents.entries.iter().zip(entry_weights(&bundle.contents));
    let rows = entries.enumerate().map(|(position, (entry, weights))| {
        [
            entry.name.clone(),
            format!("{} of weights", byte_size(weights.bytes)),
            format!("{} of them shared", byte_size(weights.shared_bytes)),
            if position == bundle.position { "(shown below)" } else { "" }.into(),
        ]
    });
    rows.collect()
}

fn entries_json(bundle: &Inspected) -> Value {
    let Inspected { contents, provenance, .. } = bundle;
    let entries = contents.entries.iter().zip(entry_weights(contents)).enumerate();
    let objects = entries.map(|(position, (entry, weights))| {
        let signature = contents.states[position].outside(&entry.signature);
        let roles = &contents.roles[position];
        let interface = Interface { signature: &signature, roles, provenance };
        json!({
            "name": entry.name,
            "inputs": inputs(interface),
            "outputs": outputs(interface),
            "state": state::json(contents, position),
            "targets": Vec::from_iter(entry.programs.iter().map(|it| it.target.to_string())),
            "weight_bytes": weights.bytes,
            "shared_weight_bytes": weights.shared_bytes,
        })
    });
    objects.collect()
}

/// What an entry's programs use, and how much of that another entry uses too.
struct EntryWeights {
    bytes: u64,
    shared_bytes: u64,
}

fn entry_weights(contents: &Contents) -> Vec<EntryWeights> {
    let programs = contents.entries.iter().map(|entry| entry.programs.iter());
    let used = Vec::from_iter(programs.map(|it| HashSet::from_iter(it.flat_map(Program::weights))));
    let mut users = HashMap::<Span, usize>::new();
    used.iter().flatten().for_each(|&span| *users.entry(span).or_default() += 1);
    let weights = used.iter().map(|spans: &HashSet<Span>| EntryWeights {
        bytes: distinct_bytes(spans.iter().copied()),
        shared_bytes: distinct_bytes(spans.iter().copied().filter(|span| users[span] > 1)),
    });
    weights.collect()
}

fn dimension_row(symbol: &Symbol) -> [String; 2] {
    let maximum = symbol.maximum.min(UNBOUNDED);
    let range = SizeRange { minimum: symbol.minimum, maximum, listed: Vec::new() };
    [symbol.name.clone(), range.to_string()]
}

fn program_row(program: &Program) -> [String; 5] {
    let kernels = &program.kernels;
    let dynamic = kernels.iter().filter(|kernel| !kernel.size_macros.is_empty()).count();
    let listed: usize = kernels.iter().map(|kernel| kernel.listed.len()).sum();
    [
        program.target.to_string(),
        count(launch_steps(&program.steps).len(), "launch", "launches"),
        count(kernels.len(), "kernel", "kernels")
            + &format!(" ({dynamic} dynamic, {listed} listed)"),
        format!("{} of code", byte_size(code_bytes(program))),
        format!("{} of weights", byte_size(weight_bytes(program))),
    ]
}

pub(super) fn launches(bundle: &Inspected, program: &Program) -> Page {
    let notes = notes(bundle, program);
    let symbols = &bundle.entry().signature.symbols;
    let mut page = Page::default();
    page.line(format!("The launches of {}", program.target));
    for (position, (label, variants)) in launch_steps(&program.steps).into_iter().enumerate() {
        let kernels = variants.iter().map(|launch| {
            let condition = |id| format!(" if {}", describe(&program.expressions, symbols, id));
            let name = program.kernels[launch.kernel as usize].name.clone();
            ["kernel".into(), name + &launch.guard.map(condition).unwrap_or_default()]
        });
        let nodes = notes.nodes.get(position).into_iter().flatten();
        let nodes = nodes.map(|node| ["node".into(), node.clone()]);
        page.section(&format!("{position}: {label}"), kernels.chain(nodes));
    }
    page.section("Missed fusions", notes.missed_fusions.into_iter().map(|text| [text]));
    page
}

pub(super) fn json(bundle: &Inspected, programs: &[&Program]) -> Value {
    let Inspected { signature, provenance, contents, bytes, .. } = bundle;
    let dimension = |symbol: &Symbol| {
        let maximum = (symbol.maximum < UNBOUNDED).then_some(symbol.maximum);
        json!({"name": symbol.name, "min": symbol.minimum, "max": maximum})
    };
    let section = |Section { kind, offset, length, hash, .. }: &Section| {
        let kind = kind.to_string();
        json!({"kind": kind, "offset": offset, "bytes": length, "sha256": hash.to_string()})
    };
    let mut report = provenance_json(provenance);
    report["format_version"] = contents.version.into();
    report["bytes"] = bytes.len().into();
    report["digest"] = contents.digest.to_string().into();
    report["metadata"] = metadata::json(bundle.metadata());
    report["inputs"] = json!(inputs(bundle.interface()));
    report["outputs"] = json!(outputs(bundle.interface()));
    report["state"] = state::json(contents, bundle.position);
    report["entry"] = json!(bundle.entry().name);
    report["entries"] = entries_json(bundle);
    report["usage"] = json!(usage::Usage::of(bundle));
    report["dimensions"] = signature.symbols.iter().map(dimension).collect();
    report["sections"] = contents.sections.iter().map(section).collect();
    report["programs"] = programs.iter().map(|program| program_json(bundle, program)).collect();
    report
}

fn program_json(bundle: &Inspected, program: &Program) -> Value {
    let notes = notes(bundle, program);
    let kernels = program.kernels.iter().map(|kernel| {
        json!({
            "name": kernel.name,
            "code_bytes": kernel.code.length,
            "size_macros": kernel.size_macros.iter().map(|item| item.name.clone()).collect::<Value>(),
            "listed": kernel.listed.iter().map(|listed| listed.sizes.clone()).collect::<Value>(),
        })
    });
    let steps = launch_steps(&program.steps).into_iter().enumerate();
    let launches = steps.map(|(position, (label, variants))| {
        json!({
            "label": label,
            "kernels": variants.iter().map(|launch| launch.kernel).collect::<Value>(),
            "nodes": notes.nodes.get(position).cloned().unwrap_or_default(),
        })
    });
    json!({
        "target": program.target.to_string(),
        "least_driver": program.least_driver,
        "code_bytes": code_bytes(program),
        "weight_bytes": weight_bytes(program),
        "kernels": kernels.collect::<Value>(),
        "launches": launches.collect::<Value>(),
        "missed_fusions": notes.missed_fusions,
    })
}

fn notes(bundle: &Inspected, program: &Program) -> ProgramNotes {
    let text = bundle.contents.section(&bundle.bytes, SectionKind::NOTES);
    let mut notes: Notes = serde_json::from_slice(text).unwrap_or_default();
    notes.programs.remove(&Notes::key(bundle.position, &program.target)).unwrap_or_default()
}

pub(super) fn launch_steps(steps: &[Step]) -> Vec<(&str, &[Launch])> {
    let mut found = Vec::new();
    for step in steps {
        match step {
            Step::Launch { label, variants } => found.push((label.as_str(), variants.as_slice())),
            Step::If { then, otherwise, .. } => {
                found.extend([launch_steps(then), launch_steps(otherwise)].concat())
            }
            Step::Loop { body, .. } => found.extend(launch_steps(body)),
            _ => {}
        }
    }
    found
}

fn code_bytes(program: &Program) -> u64 {
    distinct_bytes(program.kernels.iter().flat_map(|kernel| {
        let listed = kernel.listed.iter().map(|listed| listed.code);
        listed.chain(kernel.portable_code).chain([kernel.code])
    }))
}

fn weight_bytes(program: &Program) -> u64 {
    distinct_bytes(program.weights())
}

fn distinct_bytes(spans: impl Iterator<Item = Span>) -> u64 {
    spans.collect::<HashSet<_>>().iter().map(|span| span.length).fold(0, u64::saturating_add)
}
