//! Cutting a bundle into layers along its weights.
//!
//! A large weight has layers to itself, cut from its own start. So they stay the same when another
//! weight changes, even if that moves it in the file.

use migx_format::{Buffer, Contents, SectionKind};
use std::collections::BTreeSet;
use std::ops::Range;

/// The largest layer of a small bundle.
const LEAST_LIMIT_BYTES: usize = 4 << 20;
/// The limit grows with a larger bundle, so that it has at most about 2,000 layers.
const LIMITS_IN_A_BUNDLE: usize = 128;
/// A weight is large if it fills this part of the limit. Smaller neighbours share a layer.
const LARGE_PART: usize = 8;

/// Ranges that follow each other, and cover the file.
pub(super) fn cut(contents: &Contents, file_bytes: usize) -> Vec<Range<usize>> {
    let weights = contents.sections.iter().find(|section| section.kind == SectionKind::WEIGHTS);
    let weights_start = weights.map_or(0, |section| section.range().start);
    let programs = contents.entries.iter().flat_map(|entry| &entry.programs);
    let starts = programs.flat_map(|program| &program.buffers).filter_map(|buffer| match buffer {
        Buffer::Weight(span) => Some(weights_start + span.range().start),
        _ => None,
    });
    let sections = contents.sections.iter().map(|section| section.range().start);
    cut_at(sections.collect(), starts.collect(), file_bytes)
}

/// Takes where the sections and the weights start. Padding goes with what comes before it.
fn cut_at(sections: BTreeSet<usize>, weights: BTreeSet<usize>, end: usize) -> Vec<Range<usize>> {
    let limit = (end / LIMITS_IN_A_BUNDLE).next_power_of_two().max(LEAST_LIMIT_BYTES);
    let is_large = |range: &Range<usize>| range.len() >= limit / LARGE_PART;
    let mut edges = &sections | &weights;
    edges.extend([0, end]);
    let pieces = edges.iter().zip(edges.iter().skip(1)).map(|(&start, &end)| start..end);

    let mut groups: Vec<Range<usize>> = Vec::new();
    for piece in pieces {
        match groups.last_mut() {
            Some(last)
                if !is_large(last) && !is_large(&piece) && !sections.contains(&piece.start) =>
            {
                last.end = piece.end;
            }
            _ => groups.push(piece),
        }
    }
    let split = |Range { start, end }| {
        (start..end).step_by(limit).map(move |start: usize| start..(start + limit).min(end))
    };
    groups.into_iter().flat_map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths_of_layers(weights: &[usize]) -> Vec<usize> {
        let starts =
            weights.iter().scan(0, |end, bytes| Some(std::mem::replace(end, *end + bytes)));
        let layers = cut_at(BTreeSet::new(), starts.collect(), weights.iter().sum());
        layers.iter().map(Range::len).collect()
    }

    #[test]
    fn large_weights_are_split_and_small_ones_joined() {
        let lengths = lengths_of_layers(&[256, 512, 9 << 20, 256, 1 << 20, 256, 256]);
        assert_eq!(lengths, [768, 4 << 20, 4 << 20, 1 << 20, 256, 1 << 20, 512]);
    }

    #[test]
    fn a_huge_bundle_has_few_enough_layers_for_any_registry() {
        for bytes in [1 << 19, 1 << 20, 5 << 20, 64 << 20] {
            for count in [1000, 1023, 10_000] {
                assert!(lengths_of_layers(&[bytes, 256].repeat(count)).len() <= 2200);
            }
        }
    }
}
