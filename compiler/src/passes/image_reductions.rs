//! Reduces each line of a large image first, and then the lines' results. A long signal is cut
//! into lines for this.
//!
//! Pools and norms over whole images have one result for each channel, which is too few to keep
//! the threads of a CPU or a GPU busy.

use super::rewrite::rewrite;
use crate::graph::{Builder, Element, Graph, Operation, Reduction, Result, Size, Tensor, Value};

/// For an image with no more pixels than this, the second kernel costs more than it saves.
const MOST_UNSPLIT: usize = 1024;
/// The samples in a line of a signal.
const LINE: usize = 256;
/// How far back a signal's convolution is looked for.
const MOST_STEPS: usize = 8;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| {
        let Operation::Reduce { reduction, axes } = value.operation() else { return Ok(None) };
        let [outer @ .., last] = &axes[..] else { return Ok(None) };
        let (builder, image) = (&rewriter.builder, value.operand(0));
        // A half type would round the lines' results.
        if value.element().is_half()
            || Size::product(axes.iter().map(|&axis| &image.shape()[axis])).at_most(MOST_UNSPLIT)
        {
            return Ok(None);
        }
        let is_long = last + 1 == image.rank() && !image.shape()[*last].at_most(MOST_UNSPLIT);
        if is_long && is_signal(image, MOST_STEPS) {
            let lines = reduce_lines_of_signal(builder, *reduction, image)?;
            return builder.reduce(*reduction, &lines, axes).map(Some);
        }
        if outer.first().is_none_or(|&axis| axis < 2) {
            return Ok(None);
        }
        let lines = builder.reduce(*reduction, image, &[*last])?;
        builder.reduce(*reduction, &lines, outer).map(Some)
    })
}

/// Whether the last axis is that of a 1-D convolution's result. Its samples then lie far apart in
/// memory, unlike the rows that a layer norm or a softmax reduces.
fn is_signal(value: &Value, steps: usize) -> bool {
    let keeps_length = |operand: &&Value| operand.shape().last() == value.shape().last();
    match value.operation() {
        Operation::Convolution(_) => value.rank() == 3,
        Operation::Elementwise(_) | Operation::Reshape | Operation::Rename if steps > 0 => {
            value.node().operands.iter().filter(keeps_length).any(|it| is_signal(it, steps - 1))
        }
        _ => false,
    }
}

/// The last axis becomes one with a result for each line.
fn reduce_lines_of_signal(
    builder: &Builder,
    reduction: Reduction,
    signal: &Value,
) -> Result<Value> {
    let (length, others) = signal.shape().split_last().expect("a signal has axes");
    let ending_in = |sizes: &[Size]| [others, sizes].concat();
    let lines = length.ceiling_divide(LINE);
    let identity = [reduction.identity(signal.element())];
    let identity = builder.constant(Tensor::from_numbers(signal.element(), Vec::new(), identity));
    let padding = builder.broadcast(&identity, &ending_in(&[&lines * LINE - length]))?;
    let padded = builder.concat(&[signal.clone(), padding], others.len())?;
    let cut = builder.reshape(&padded, &ending_in(&[lines.clone(), LINE.into()]))?;
    builder.reshape(&builder.reduce(reduction, &cut, &[others.len() + 1])?, &ending_in(&[lines]))
}
