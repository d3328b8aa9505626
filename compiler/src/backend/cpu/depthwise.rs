//! Launching `depthwise.c`, for convolutions with one input channel in each group.

use super::VECTOR;
use super::convolution::{Axis, Window, filters_last};
use super::operands::Arithmetic;
use super::packing::{Matrices, converted};
use crate::graph::{Element, ElementType};
use crate::schedule::{Contraction, Lowering, Result, Variant, channels_last};

const DEPTHWISE: &str = include_str!("../../../kernels/cpu/depthwise.c");

/// The outputs that are computed together.
const PIXELS: usize = 4;
/// The multiplications in one task.
const TASK_COST: usize = 1 << 17;

pub fn lower(
    lowering: &Lowering,
    job: &Contraction,
    arithmetic: Arithmetic,
    axes: Vec<Axis>,
    channels: usize,
) -> Result<()> {
    let (input, weights) = (&job.node.operands[0], &job.node.operands[1]);
    let (element, order) = (input.element().computed(), filters_last(weights));
    let right = if weights.is_constant() {
        let weights = Matrices::of(weights)?.transposed(&order);
        let bytes = weights.padded(&weights.shape);
        match element {
            ElementType::F32 => {
                lowering.weight(element, &converted(weights.element, &bytes, element))?
            }
            _ => lowering.weight(weights.element, &bytes)?,
        }
    } else {
        lowering.dense(weights, &order, weights.element().computed())?.buffer
    };
    let buffer = lowering.dense(input, &channels_last(input.rank()), element)?.buffer;
    let padding = Arithmetic { left: element, flips_sign: false }.zeros(lowering, channels)?;
    let taps: usize = axes.iter().map(|axis| axis.taps).product();

    let mut kernel = lowering.kernel("depthwise");
    if element.is_integer() {
        // The instruction for four bytes would need operands of opposite signs.
        kernel.define("INTEGERS", arithmetic.in_word().min(2));
        kernel.define("LEFT_IS_SIGNED", u8::from(element.is_signed()));
    }
    let task_rows = TASK_COST.div_ceil(taps * channels).next_multiple_of(PIXELS);
    kernel.define("PIXELS", PIXELS);
    kernel.define("TASK_ROWS", task_rows);
    kernel.define("COLUMNS", channels);
    kernel.size("ROWS", &job.rows);
    kernel.input("RIGHT", &right);
    kernel.header(VECTOR);
    job.epilogue(&mut kernel, "epilogue", 1);
    Window { buffer, axes, pixel_stride: channels, group_stride: 0, padding }.define(&mut kernel);
    kernel.include(DEPTHWISE);

    // The sums, the address of each tap, and integer weights as words.
    let staged = if element.is_integer() { 4 * taps * channels } else { 0 };
    let scratch_bytes = (PIXELS * (4 * channels + 8 * taps) + staged + 128).into();
    let variant = Variant::new(kernel, job.rows.ceiling_divide(task_rows), 1);
    lowering.launch(vec![Variant { scratch_bytes, ..variant }])
}
