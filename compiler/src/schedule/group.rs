//! On a GPU, a small fill takes little longer than its launch. So neighbours that do not read each
//! other share one, as when a decoder turns its queries and appends to its two caches.

use super::{Dispatch, Fill, Step, Work};
use crate::graph::ScalarKind;

const MOST_FILLS: usize = 4;
/// Larger fills gain nothing, and would keep each other's buffers alive.
const MOST_ELEMENTS: usize = 1 << 18;
/// Bounds the parameters of the shared kernel.
const MOST_BUFFERS: usize = 16;

pub(super) fn small_fills(steps: Vec<Step>) -> Vec<Step> {
    let mut grouped = Vec::new();
    for mut step in steps {
        if let [.., earlier, Step::Allocate(_)] = &mut grouped[..]
            && let Some(group) = small_fills_of(earlier)
            && let Some(fills) = small_fills_of(&mut step)
            && group.len() < MOST_FILLS
            && !group.iter().any(|member| reads(&fills[0], member))
        {
            group.append(fills);
            // The new member's buffer is allocated ahead of the group.
            let last = grouped.len() - 1;
            grouped.swap(last - 1, last);
        } else {
            grouped.push(step);
        }
    }
    grouped
}

fn small_fills_of(step: &mut Step) -> Option<&mut Vec<Fill>> {
    let Step::Dispatch(Dispatch { work: Work::Fills(fills), .. }) = step else { return None };
    let Fill { definition, buffer, .. } = &fills[0];
    let is_small = buffer.count.as_usize().is_none_or(|count| count <= MOST_ELEMENTS)
        && definition.bindings.buffers.len() <= MOST_BUFFERS
        && !definition.body.walk().iter().any(|it| matches!(it.kind(), ScalarKind::Reduce { .. }));
    is_small.then_some(fills)
}

fn reads(reader: &Fill, other: &Fill) -> bool {
    reader.definition.bindings.buffers.iter().any(|buffer| buffer.id == other.buffer.id)
}
