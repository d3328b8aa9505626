//! On a GPU, a small fill takes little longer than its launch. So neighbours that do not read each
//! other share one, as when a decoder turns its queries and appends to its two caches.

use super::{Dispatch, Fill, Statements, Step, Work};
use crate::graph::Statement;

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
            if let Step::Dispatch(Dispatch { work: Work::Statements(statements), .. }) = &mut step {
                adopt_last_fills(statements, &mut grouped);
            }
            grouped.push(step);
        }
    }
    grouped
}

/// Moves the fills that come just before short statements into their launch.
fn adopt_last_fills(statements: &mut Statements, earlier: &mut Vec<Step>) {
    let Some(last) = earlier.iter().rposition(|step| !matches!(step, Step::Allocate(_))) else {
        return;
    };
    let Some(fills) = small_fills_of(&mut earlier[last]) else { return };
    let is_written = |id| statements.results.iter().any(|(result, _)| result.id == id);
    let is_independent = |fill: &Fill| {
        let (definition, buffer) = (&fill.definition, fill.buffer());
        !statements.bindings.has(buffer)
            && !definition.bindings.buffers.iter().chain([buffer]).any(|it| is_written(it.id))
    };
    if !Statement::has_loops(&statements.body)
        && statements.bindings.buffers.len() <= MOST_BUFFERS
        && fills.iter().all(is_independent)
    {
        statements.fills = std::mem::take(fills);
        earlier.remove(last);
    }
}

fn small_fills_of(step: &mut Step) -> Option<&mut Vec<Fill>> {
    let Step::Dispatch(Dispatch { work: Work::Fills(fills), .. }) = step else { return None };
    let definition = &fills[0].definition;
    let is_small = fills[0].buffer().count.as_usize().is_none_or(|count| count <= MOST_ELEMENTS)
        && definition.bindings.buffers.len() <= MOST_BUFFERS
        && !definition.body.has_reduction();
    is_small.then_some(fills)
}

fn reads(reader: &Fill, other: &Fill) -> bool {
    reader.definition.bindings.has(other.buffer())
}
