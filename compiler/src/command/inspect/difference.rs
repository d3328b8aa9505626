//! Why two bundles differ.

use super::Inspected;
use crate::command::text::count;
use migx_format::{Kernel, Program, SectionKind};
use std::collections::{BTreeMap, BTreeSet};

/// What went in differently, and what came out differently.
#[derive(serde::Serialize)]
pub(super) struct Differences {
    pub(super) same: bool,
    pub(super) causes: Vec<String>,
    pub(super) effects: Vec<String>,
}

pub(super) fn between(first: &Inspected, second: &Inspected) -> Differences {
    let mut causes = Vec::new();
    let (old, new) = (&first.provenance, &second.provenance);
    if old.model != new.model {
        causes.push(format!("the model or its external weights: {} and {}", old.model, new.model));
    }
    causes.extend(changed_pairs("option", &old.options, &new.options));
    causes.extend(changed_pairs("tool", &old.tools, &new.tools));

    let mut effects = Vec::new();
    let weights = |bundle: &Inspected| {
        let mut sections = bundle.contents.sections.iter();
        sections.find(|section| section.kind == SectionKind::WEIGHTS).map(|section| section.hash)
    };
    if weights(first) != weights(second) {
        effects.push("the weights differ".into());
    }
    if first.entry().signature != second.entry().signature {
        effects.push("the inputs, outputs or dimensions differ".into());
    }
    let programs = || first.entry().programs.iter().chain(&second.entry().programs);
    for target in programs().map(|program| &program.target).collect::<BTreeSet<_>>() {
        let found = match (first.program(target), second.program(target)) {
            (Some(old), Some(new)) => between_programs((first, old), (second, new)),
            (Some(_), None) => vec!["only in the first".into()],
            (None, _) => vec!["only in the second".into()],
        };
        effects.extend(found.iter().map(|effect| format!("{target}: {effect}")));
    }

    let same = first.contents.digest == second.contents.digest;
    if !same && causes.is_empty() {
        causes
            .push("none is recorded: a tool does not repeat itself, or a bundle was edited".into());
    }
    Differences { same, causes, effects }
}

fn changed_pairs(kind: &str, old: &[(String, String)], new: &[(String, String)]) -> Vec<String> {
    let names: BTreeSet<&String> = old.iter().chain(new).map(|(name, _)| name).collect();
    let value = |pairs: &[(String, String)], name: &String| {
        let pair = pairs.iter().find(|pair| pair.0 == *name);
        pair.map_or_else(|| "none".to_owned(), |(_, value)| value.clone())
    };
    let changed = names.into_iter().filter(|name| value(old, name) != value(new, name));
    changed
        .map(|name| format!("{kind} {name}: {} and {}", value(old, name), value(new, name)))
        .collect()
}

type Side<'a> = (&'a Inspected, &'a Program);

fn between_programs(first: Side, second: Side) -> Vec<String> {
    let (old, new) = (kernels_by_source(first), kernels_by_source(second));
    let shared: Vec<_> =
        old.iter().filter_map(|(source, old)| Some((*old, *new.get(source)?))).collect();
    let recompiled =
        shared.iter().filter(|(old, new)| first.0.code(old.code) != second.0.code(new.code));
    let sizes =
        |kernel: &Kernel| kernel.listed.iter().map(|code| code.sizes.clone()).collect::<Vec<_>>();
    let relisted = shared.iter().filter(|(old, new)| sizes(old) != sizes(new));
    let mut effects: Vec<String> = [
        (old.len() - shared.len(), "only in the first"),
        (new.len() - shared.len(), "only in the second"),
        (recompiled.count(), "with the same source and other machine code"),
        (relisted.count(), "with other listed sizes"),
    ]
    .into_iter()
    .filter(|(number, _)| *number > 0)
    .map(|(number, what)| format!("{} {what}", count(number, "kernel", "kernels")))
    .collect();
    if (&first.1.steps, &first.1.expressions) != (&second.1.steps, &second.1.expressions) {
        effects.push("the steps differ".into());
    }
    effects
}

fn kernels_by_source<'a>((bundle, program): Side<'a>) -> BTreeMap<migx_format::Digest, &'a Kernel> {
    let hash = |kernel| migx_format::Digest::of(bundle.source(kernel).as_bytes());
    program.kernels.iter().map(|kernel| (hash(kernel), kernel)).collect()
}
