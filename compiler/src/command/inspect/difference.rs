//! Why two bundles differ.

use super::Inspected;
use crate::command::text::count;
use migx_format::{Digest, Kernel, Program, SectionKind};
use std::collections::{BTreeMap, BTreeSet};

/// What went in differently, and what came out differently.
#[derive(serde::Serialize)]
pub(super) struct Differences {
    pub(super) same: bool,
    pub(super) causes: Vec<String>,
    pub(super) effects: Vec<String>,
}

pub(super) fn between(mut first: Inspected, mut second: Inspected) -> Differences {
    let mut causes = Vec::new();
    let [old, new] = [&first, &second].map(|bundle| &bundle.provenance);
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
    if weights(&first) != weights(&second) {
        effects.push("the weights differ".into());
    }
    let all = first.contents.entries.iter().chain(&second.contents.entries);
    let names = BTreeSet::from_iter(all.map(|entry| entry.name.clone()));
    for name in &names {
        let found = match [&first, &second].map(|bundle| bundle.contents.find_entry(name)) {
            [Ok(old), Ok(new)] => {
                first.turn_to(old);
                second.turn_to(new);
                between_entries(&first, &second)
            }
            [Ok(_), Err(_)] => vec!["only in the first".into()],
            [Err(_), _] => vec!["only in the second".into()],
        };
        let owner = if names.len() > 1 { format!("entry {name}: ") } else { String::new() };
        effects.extend(found.iter().map(|effect| format!("{owner}{effect}")));
    }

    let same = first.contents.digest == second.contents.digest;
    if !same && causes.is_empty() {
        causes
            .push("none is recorded: a tool does not repeat itself, or a bundle was edited".into());
    }
    Differences { same, causes, effects }
}

fn between_entries(first: &Inspected, second: &Inspected) -> Vec<String> {
    let mut effects = Vec::new();
    if first.entry().signature != second.entry().signature {
        effects.push("the inputs, outputs or dimensions differ".into());
    }
    if first.metadata() != second.metadata() {
        effects.push("the metadata differs".into());
    }
    let programs = first.entry().programs.iter().chain(&second.entry().programs);
    for target in programs.map(|program| &program.target).collect::<BTreeSet<_>>() {
        let found = match (first.program(target), second.program(target)) {
            (Some(old), Some(new)) => between_programs(first, old, second, new),
            (Some(_), None) => vec!["only in the first".into()],
            (None, _) => vec!["only in the second".into()],
        };
        effects.extend(found.iter().map(|effect| format!("{target}: {effect}")));
    }
    effects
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

fn between_programs(
    first: &Inspected,
    old: &Program,
    second: &Inspected,
    new: &Program,
) -> Vec<String> {
    let old_kernels = kernels_by_source(first, old);
    let new_kernels = kernels_by_source(second, new);
    let in_both =
        old_kernels.iter().filter_map(|(source, old)| Some((old, new_kernels.get(source)?)));
    let shared = in_both.clone().count();
    let recompiled =
        in_both.clone().filter(|(old, new)| first.code(old.code) != second.code(new.code));
    let sizes = |kernel: &Kernel| Vec::from_iter(kernel.listed.iter().map(|it| it.sizes.clone()));
    let relisted = in_both.filter(|(old, new)| sizes(old) != sizes(new));
    let mut effects = Vec::new();
    for (number, what) in [
        (old_kernels.len() - shared, "only in the first"),
        (new_kernels.len() - shared, "only in the second"),
        (recompiled.count(), "with the same source and other machine code"),
        (relisted.count(), "with other listed sizes"),
    ] {
        effects
            .extend((number > 0).then(|| format!("{} {what}", count(number, "kernel", "kernels"))));
    }
    if old.steps != new.steps || old.expressions != new.expressions {
        effects.push("the steps differ".into());
    }
    effects
}

fn kernels_by_source<'a>(bundle: &Inspected, program: &'a Program) -> BTreeMap<Digest, &'a Kernel> {
    let hash = |kernel| Digest::of(bundle.source(kernel).as_bytes());
    program.kernels.iter().map(|kernel| (hash(kernel), kernel)).collect()
}
