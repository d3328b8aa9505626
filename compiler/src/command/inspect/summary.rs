//! What a bundle holds, for people and as JSON.

use super::Inspected;
use crate::build::notes::{Notes, ProgramNotes};
use crate::build::{Sizes, UNBOUNDED};
use crate::command::state;
use crate::command::text::{Page, byte_size, count};
use migx_format::{
    Buffer, Dimension, Expression, Input, Launch, Output, Program, SectionKind, Signature, Span,
    Step, Symbol, describe,
};
use serde_json::{Value, json};
use std::collections::HashSet;

pub(super) fn page(bundle: &Inspected, programs: &[&Program]) -> Page {
    let (signature, provenance) = (&bundle.signature, &bundle.provenance);
    let mut page = Page::default();
    let facts = [
        ("format", format!("version {}", bundle.contents.version)),
        ("size", byte_size(bundle.bytes.len() as u64)),
        ("digest", bundle.contents.digest.to_string()),
        ("model", provenance.model.to_string()),
        ("key", provenance.key.to_string()),
    ];
    page.section("Bundle", facts.map(|(name, value)| [name.into(), value]));
    let typed = |name: &String, element, shape: Vec<Value>| {
        let size = |size: &Value| match size {
            Value::Null => "?".into(),
            Value::String(formula) => formula.clone(),
            number => number.to_string(),
        };
        [
            name.clone(),
            format!("{element}[{}]", shape.iter().map(size).collect::<Vec<_>>().join(", ")),
        ]
    };
    let inputs = signature.inputs.iter();
    page.section(
        "Inputs",
        inputs.map(|input| typed(&input.name, input.element, input_shape(signature, input))),
    );
    let outputs = signature.outputs.iter();
    page.section(
        "Outputs",
        outputs.map(|output| typed(&output.name, output.element, output_shape(signature, output))),
    );
    page.section("State", state::rows(&bundle.contents));
    page.section(
        "Dimensions",
        signature.symbols.iter().map(|symbol| [symbol.name.clone(), range(symbol)]),
    );
    let requirements = signature.requirements.iter();
    let conditions = requirements
        .map(|item| [describe(&signature.expressions, &signature.symbols, item.condition)]);
    page.section("Requirements", conditions);
    page.section("Programs", programs.iter().map(|program| program_row(program)));
    let rows = |pairs: &[(String, String)]| {
        pairs.iter().cloned().map(<[String; 2]>::from).collect::<Vec<_>>()
    };
    page.section("Options", rows(&provenance.options));
    page.section("Tools", rows(&provenance.tools));
    page
}

fn range(symbol: &Symbol) -> String {
    Sizes { minimum: symbol.minimum, maximum: symbol.maximum.min(UNBOUNDED), listed: Vec::new() }
        .to_string()
}

fn program_row(program: &Program) -> [String; 5] {
    let kernels = &program.kernels;
    let dynamic = kernels.iter().filter(|kernel| !kernel.size_macros.is_empty()).count();
    let listed: usize = kernels.iter().map(|kernel| kernel.listed.len()).sum();
    [
        program.target.to_string(),
        count(launch_steps(&program.steps).len(), "launch", "launches"),
        format!(
            "{} ({dynamic} dynamic, {listed} listed)",
            count(kernels.len(), "kernel", "kernels")
        ),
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
            let guard = launch
                .guard
                .map(|guard| format!(" if {}", describe(&program.expressions, symbols, guard)));
            [
                "kernel".into(),
                program.kernels[launch.kernel as usize].name.clone() + &guard.unwrap_or_default(),
            ]
        });
        let nodes = notes
            .nodes
            .get(position)
            .into_iter()
            .flatten()
            .map(|node| ["node".into(), node.clone()]);
        page.section(&format!("{position}: {label}"), kernels.chain(nodes));
    }
    page.section("Missed fusions", notes.missed_fusions.into_iter().map(|text| [text]));
    page
}

pub(super) fn json(bundle: &Inspected, programs: &[&Program]) -> Value {
    let (signature, provenance) = (&bundle.signature, &bundle.provenance);
    let object = |pairs: &[(String, String)]| pairs.iter().cloned().collect::<Value>();
    let tensor = |name, element: migx_format::ElementType, shape| json!({"name": name, "type": element.name(), "shape": shape});
    let dimension = |symbol: &Symbol| {
        let maximum = (symbol.maximum < UNBOUNDED).then_some(symbol.maximum);
        json!({"name": symbol.name, "min": symbol.minimum, "max": maximum})
    };
    let section = |section: &migx_format::Section| json!({"kind": section.kind.to_string(), "offset": section.offset, "bytes": section.length, "sha256": section.hash.to_string()});
    let inputs = signature
        .inputs
        .iter()
        .map(|input| tensor(&input.name, input.element, input_shape(signature, input)));
    let outputs = signature
        .outputs
        .iter()
        .map(|output| tensor(&output.name, output.element, output_shape(signature, output)));
    json!({
        "format_version": bundle.contents.version,
        "bytes": bundle.bytes.len(),
        "digest": bundle.contents.digest.to_string(),
        "model_hash": provenance.model.to_string(),
        "key": provenance.key.to_string(),
        "options": object(&provenance.options),
        "tools": object(&provenance.tools),
        "inputs": inputs.collect::<Value>(),
        "outputs": outputs.collect::<Value>(),
        "state": state::json(&bundle.contents),
        "dimensions": signature.symbols.iter().map(dimension).collect::<Value>(),
        "sections": bundle.contents.sections.iter().map(section).collect::<Value>(),
        "programs": programs.iter().map(|program| program_json(bundle, program)).collect::<Value>(),
    })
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
    let launches = launch_steps(&program.steps).into_iter().enumerate().map(
        |(position, (label, variants))| {
            json!({
                "label": label,
                "kernels": variants.iter().map(|launch| launch.kernel).collect::<Value>(),
                "nodes": notes.nodes.get(position).cloned().unwrap_or_default(),
            })
        },
    );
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

/// A number or a name for each axis.
fn input_shape(signature: &Signature, input: &Input) -> Vec<Value> {
    let size = |dimension: &Dimension| match *dimension {
        Dimension::Fixed(size) => json!(size),
        Dimension::Symbol(symbol) => json!(signature.symbols[symbol as usize].name),
    };
    input.shape.iter().map(size).collect()
}

/// A number, a formula, or null for a size that depends on data.
fn output_shape(signature: &Signature, output: &Output) -> Vec<Value> {
    let size = |id| match signature.expressions[id as usize] {
        Expression::Constant(size) => json!(size),
        _ => json!(describe(&signature.expressions, &signature.symbols, id)),
    };
    output.shape.iter().map(|id| id.map_or(Value::Null, size)).collect()
}

fn notes(bundle: &Inspected, program: &Program) -> ProgramNotes {
    let text = bundle.contents.section(&bundle.bytes, SectionKind::NOTES);
    let mut notes: Notes = serde_json::from_slice(text).unwrap_or_default();
    notes.programs.remove(&program.target.to_string()).unwrap_or_default()
}

fn launch_steps(steps: &[Step]) -> Vec<(&str, &[Launch])> {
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
        kernel
            .listed
            .iter()
            .map(|listed| listed.code)
            .chain(kernel.portable_code)
            .chain([kernel.code])
    }))
}

fn weight_bytes(program: &Program) -> u64 {
    distinct_bytes(program.buffers.iter().filter_map(|buffer| match buffer {
        Buffer::Weight(span) => Some(*span),
        _ => None,
    }))
}

fn distinct_bytes(spans: impl Iterator<Item = Span>) -> u64 {
    spans.collect::<HashSet<_>>().iter().map(|span| span.length).fold(0, u64::saturating_add)
}
