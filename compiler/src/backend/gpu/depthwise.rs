//! Convolutions in which each channel has a window of its own.

use super::arrangement::{Arrangement, Axis};
use super::format::Format;
use super::product::overflows_half;
use super::windows::{MOST_AXES, Windows};
use super::{Job, epilogue, source};
use crate::graph::{Operation, Size};
use crate::schedule::{Result, Variant};

const THREADS: usize = 128;
/// Neighbours on the last axis share most of their loads.
const MOST_PIXELS: usize = 4;

pub(super) fn suits(job: Job) -> bool {
    let node = &job.contraction.node;
    let Operation::Convolution(convolution) = &node.operation else { return false };
    let is_depthwise = |shape: Vec<usize>| {
        shape[..2] == [convolution.groups, 1] && shape.len() <= MOST_AXES + 2 && !shape.contains(&0)
    };
    convolution.groups >= job.format.chunk() / 2
        && !matches!(job.format, Format::Integer(_))
        && node.operands[1].static_shape().is_some_and(is_depthwise)
}

pub(super) fn variant<'j>(mut job: Job<'j, '_>) -> Result<Variant<'j>> {
    let node = &job.contraction.node;
    let Operation::Convolution(convolution) = &node.operation else { unreachable!() };
    let (weights, constant) = (&node.operands[1], job.lowering.constant(&node.operands[1])?);
    if job.format == Format::F16 && constant.as_ref().is_some_and(overflows_half) {
        job.format = Format::F32;
    }
    let (shape, chunk, element) = (weights.shape(), job.format.chunk(), job.format.element(1));
    let windows =
        Windows::prepare(job, convolution, &weights.static_shape().expect("it suits"), 1)?;
    let axes = [Axis::over(shape, 2..shape.len()), Axis::over(shape, [0]).padded(chunk)];
    let arrangement = Arrangement::new(shape.len(), axes);
    let weights = match &constant {
        Some(tensor) => arrangement.pack(job, tensor, element)?,
        None => arrangement.copy(job, weights, element, &1.into())?,
    };

    let (rows, columns) = (&job.contraction.rows, &job.contraction.columns);
    let (last, outer) = windows.axes.split_last().expect("convolutions have a spatial axis");
    let lines = &windows.images * Size::product(outer.iter().map(|axis| &axis.result));
    let is_small = (rows * columns).at_most(job.chip.processors * 512 * chunk);
    let pixels = if is_small { 1 } else { MOST_PIXELS / last.stride.min(2) };
    let points = lines * last.result.ceiling_divide(pixels) * (windows.channels / chunk);

    let mut kernel = job.kernel("depthwise", THREADS);
    kernel.define("PIXELS", pixels);
    kernel.define("STRIDE", last.stride);
    kernel.size("POINTS", &points);
    kernel.size("LINE", &last.result);
    kernel.size("COLUMNS", columns);
    kernel.input("WEIGHTS", &weights);
    windows.bind(&mut kernel, rows);
    windows.matrix(1, rows).bind(&mut kernel, "left");
    let shape = [&1.into(), rows, columns];
    epilogue::generate(job, &mut kernel, shape, chunk, |[_, row, column]| [row, column]);
    kernel.include(source!("depthwise.cu"));
    Ok(job.variant(kernel, 1.into(), points.ceiling_divide(THREADS), THREADS))
}
