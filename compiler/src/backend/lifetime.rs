//! Releasing each temporary after its last use.

use migx_format::{Argument, BufferId, Step};
use std::collections::HashMap;

/// Adds a `Release` for each of `owned` after the last step that mentions it.
pub(super) fn with_releases(
    steps: Vec<Step>,
    owned: impl IntoIterator<Item = BufferId>,
) -> Vec<Step> {
    let mut last_use = HashMap::new();
    for (position, step) in steps.iter().enumerate() {
        mentions(step, &mut |buffer| _ = last_use.insert(buffer, position));
    }
    // The first list is for parameters that the block never reads.
    let mut releases = vec![Vec::new(); steps.len() + 1];
    for buffer in owned {
        releases[last_use.get(&buffer).map_or(0, |position| position + 1)]
            .push(Step::Release(buffer));
    }
    let steps = std::iter::once(None).chain(steps.into_iter().map(Some));
    steps.zip(releases).flat_map(|(step, releases)| step.into_iter().chain(releases)).collect()
}

fn mentions(step: &Step, found: &mut dyn FnMut(BufferId)) {
    match step {
        Step::Allocate { buffer, .. } | Step::Release(buffer) | Step::ReadSizes { buffer, .. } => {
            found(*buffer)
        }
        Step::Move { from, to } | Step::Copy { from, to, .. } => {
            [*from, *to].into_iter().for_each(found)
        }
        Step::Launch { variants, .. } => {
            for argument in variants.iter().flat_map(|launch| &launch.arguments) {
                match argument {
                    Argument::Buffer(buffer) => found(*buffer),
                    Argument::TensorMap(map) => found(map.buffer),
                    Argument::Size(_) => {}
                }
            }
        }
        Step::If { then, otherwise, .. } => {
            then.iter().chain(otherwise).for_each(|step| mentions(step, found))
        }
        Step::Loop { body, .. } => body.iter().for_each(|step| mentions(step, found)),
        Step::Assign(_) | Step::Require(_) => {}
    }
}
