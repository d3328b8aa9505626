//! Convolutions with one input channel in each group.

use super::convolution::{Geometry, Window};
use super::operands::{Arithmetic, Vectors};
use super::{POINTER_BYTES, Scratch, WORD_BYTES};
use crate::backend::arrangement::Arrangement;
use crate::backend::matrix::dense;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::{Element, Size};
use crate::schedule::{Buffer, Contraction, channels_last};

/// The multiplications in one task.
const TASK_COST: usize = 1 << 17;

template! {
    struct MainLoop for "cpu/depthwise.c" {
        pixels: usize,
        task_rows: usize,
        rows: Size,
        columns: usize,
        right: Buffer,
        sums_at: Size,
        pointers_at: Size,
        /// Integer weights, as a word each.
        weights_at: Size,
    }
}

tiling! {
    pub struct Tiling {
        /// The outputs that are computed together.
        pixels,
    }
}

pub struct Depthwise(Geometry);

impl Method for Depthwise {
    const NAME: &str = "depthwise";
    type Tiling = Tiling;

    fn prepare(_: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let suits = |it: &Geometry| it.channels == 1 && it.filters == 1 && it.groups > 1;
        Ok(Geometry::of(contraction).filter(suits).map(Self))
    }

    fn tilings(&self) -> Vec<Tiling> {
        [4, 2, 6].map(|pixels| Tiling { pixels }).into()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Geometry { groups: channels, ref axes, .. } = self.0;
        let [input, weights] = &contraction.operands[..] else { unreachable!() };
        let element = input.value.element().computed();
        let stored = weights.value.element().computed();
        let right = Arrangement::transposed(weights.shape(), &self.0.filters_last(), stored)
            .apply(lowering, weights)?;
        let image = dense(lowering, input, &channels_last(axes.len() + 2), element)?.buffer;
        let padding = Arithmetic::reading(element).zeros(lowering, channels)?;

        let pixels = band.tiling.pixels;
        let taps: usize = axes.iter().map(|axis| axis.taps).product();
        let task_rows = TASK_COST.div_ceil(taps * channels).next_multiple_of(pixels);
        let mut kernel = lowering.chip.kernel("depthwise");
        let integers = if element.is_integer() {
            Arithmetic::widened_bytes(lowering.chip).in_word()
        } else {
            0
        };
        kernel.add(Vectors { integers, left_is_signed: element.is_signed() });
        epilogue::generate_scalar(&mut kernel, contraction);
        kernel.add(Window::new(image, axes, channels, padding));
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            pixels,
            task_rows,
            rows: contraction.rows.clone(),
            columns: channels,
            right,
            sums_at: scratch.take(pixels * channels * WORD_BYTES),
            pointers_at: scratch.take(pixels * taps * POINTER_BYTES),
            weights_at: scratch.take(if integers > 0 { taps * channels * WORD_BYTES } else { 0 }),
        });
        let tasks = contraction.rows.ceiling_divide(task_rows);
        Ok(Variant::new(kernel, tasks, 1).with_scratch(scratch.bytes))
    }
}
