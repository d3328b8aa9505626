//! Reduces each line of a large image first, and then the lines' results.
//!
//! Pools and norms over whole images have one result for each channel, which is too few to keep
//! the threads of a CPU or a GPU busy.

use super::rewrite::rewrite;
use crate::graph::{Element, Graph, Operation, Result, Size};

/// For an image with no more pixels than this, the second kernel costs more than it saves.
const MOST_UNSPLIT: usize = 1024;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| {
        let Operation::Reduce { reduction, axes } = value.operation() else { return Ok(None) };
        let [outer @ .., last] = &axes[..] else { return Ok(None) };
        let image = value.operand(0);
        let is_split = outer.first().is_some_and(|&axis| axis >= 2)
            && !Size::product(axes.iter().map(|&axis| &image.shape()[axis])).at_most(MOST_UNSPLIT)
            // A half type would round the lines' results.
            && !value.element().is_half();
        if !is_split {
            return Ok(None);
        }
        let lines = rewriter.builder.reduce(*reduction, image, &[*last])?;
        rewriter.builder.reduce(*reduction, &lines, outer).map(Some)
    })
}
