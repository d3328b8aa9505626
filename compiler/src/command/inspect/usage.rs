//! Where a bundle's bytes went, over all its entries and targets.

use super::Inspected;
use super::drawing::buffer_of;
use super::summary::launch_steps;
use crate::command::text::byte_size;
use migx_format::{Buffer, Launch, Program, SectionKind, Span};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const LARGEST_SHOWN: usize = 5;
const READERS_SHOWN: usize = 3;

#[derive(Serialize)]
pub(super) struct Usage<'a> {
    /// They add up to the file, and the largest comes first.
    parts: Vec<Part>,
    largest_weights: Vec<Weight<'a>>,
}

#[derive(Serialize)]
struct Part {
    name: String,
    bytes: u64,
}

#[derive(Serialize)]
struct Weight<'a> {
    bytes: u64,
    /// The labels of the launches that read it.
    readers: BTreeSet<&'a str>,
}

impl<'a> Usage<'a> {
    pub(super) fn of(bundle: &'a Inspected) -> Self {
        let mut readers = BTreeMap::<Span, BTreeSet<&str>>::new();
        for program in bundle.contents.entries.iter().flat_map(|entry| &entry.programs) {
            for (label, variants) in launch_steps(&program.steps) {
                for span in variants.iter().flat_map(|launch| weights_of(launch, program)) {
                    readers.entry(span).or_default().insert(label);
                }
            }
        }
        let weights = readers.into_iter().map(|(it, readers)| Weight { bytes: it.length, readers });
        let mut weights = Vec::from_iter(weights);

        let mut sizes = BTreeMap::<String, u64>::new();
        for weight in &weights {
            let size = sizes.entry(format!("weights of {}", weight.kinds())).or_default();
            *size = size.saturating_add(weight.bytes);
        }
        let others = bundle.contents.sections.iter().filter(|it| it.kind != SectionKind::WEIGHTS);
        sizes.extend(others.map(|section| (section.kind.to_string(), section.length)));
        let rest =
            sizes.values().fold(bundle.bytes.len() as u64, |it, &size| it.saturating_sub(size));
        sizes.insert("header and padding".into(), rest);

        let mut parts = Vec::from_iter(sizes.into_iter().map(|(name, bytes)| Part { name, bytes }));
        parts.sort_by_key(|part| Reverse(part.bytes));
        weights.sort_by_key(|weight| Reverse(weight.bytes));
        weights.truncate(LARGEST_SHOWN);
        Self { parts, largest_weights: weights }
    }

    pub(super) fn part_rows(&self) -> impl Iterator<Item = [String; 3]> {
        let total: f64 = self.parts.iter().map(|part| part.bytes as f64).sum();
        self.parts.iter().map(move |Part { name, bytes }| {
            [name.clone(), byte_size(*bytes), format!("{:5.1}%", 100.0 * *bytes as f64 / total)]
        })
    }

    pub(super) fn weight_rows(&self) -> impl Iterator<Item = [String; 2]> {
        self.largest_weights.iter().map(|Weight { bytes, readers }| {
            let mut text = Vec::from_iter(readers.iter().copied().take(READERS_SHOWN)).join("; ");
            if readers.len() > READERS_SHOWN {
                text += &format!("; and {} more", readers.len() - READERS_SHOWN);
            }
            [byte_size(*bytes), text]
        })
    }
}

impl Weight<'_> {
    /// The kinds of kernel that read it, with which their labels start.
    fn kinds(&self) -> String {
        let kinds = self.readers.iter().filter_map(|label| label.split(' ').next());
        Vec::from_iter(BTreeSet::from_iter(kinds)).join(" and ")
    }
}

fn weights_of(launch: &Launch, program: &Program) -> impl Iterator<Item = Span> {
    launch.arguments.iter().filter_map(buffer_of).filter_map(|buffer| {
        let Buffer::Weight(span) = program.buffers[buffer as usize] else { return None };
        Some(span)
    })
}
