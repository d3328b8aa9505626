//! Convolutions with one channel in each group, or a few.

use super::convolution::Geometry;
use super::operands::{Arithmetic, Vectors};
use super::window::{Image, Window};
use super::{LEAST_PANEL, POINTER_BYTES, Scratch, WORD_BYTES};
use crate::backend::arrangement::Arrangement;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::{Element, Size};
use crate::schedule::{Buffer, Contraction, Format};

/// The multiplications in one task.
const TASK_COST: usize = 1 << 17;

template! {
    struct MainLoop for "cpu/depthwise.c" {
        pixels: usize,
        task_rows: usize,
        rows: Size,
        columns: usize,
        group_channels: usize,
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
        let has_floats = !matches!(contraction.format, Some(Format::Integer(_)));
        // Such groups would leave most of a product's narrowest panel empty.
        let has_small_groups = |it: &Geometry| {
            has_floats && matches!(it.channels, 2 | 4 | 8) && it.groups * it.channels >= LEAST_PANEL
        };
        let suits = |it: &Geometry| {
            it.groups > 1 && it.filters == it.channels && (it.channels == 1 || has_small_groups(it))
        };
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
        let Geometry { groups, channels: group_channels, ref axes, .. } = self.0;
        let channels = groups * group_channels;
        let [input, weights] = &contraction.operands[..] else { unreachable!() };
        let element = input.value.element().computed();
        let stored = weights.value.element().computed();
        let right = Arrangement::transposed(weights.shape(), &self.0.filters_last(), stored)
            .apply(lowering, weights)?;
        let image = Image::whole(lowering, input, element)?;
        let padding = Arithmetic::reading(element).zeros(lowering, channels)?;

        let pixels = band.tiling.pixels;
        let taps: usize = axes.iter().map(|axis| axis.taps).product();
        let task_rows =
            TASK_COST.div_ceil(taps * group_channels * channels).next_multiple_of(pixels);
        let mut kernel = lowering.chip.kernel("depthwise");
        let is_integer = element.is_integer();
        let arithmetic =
            if is_integer { Arithmetic::widened_bytes(lowering.chip) } else { Arithmetic::FLOATS };
        kernel.add(Vectors { left_is_signed: element.is_signed(), ..arithmetic.vectors() });
        let finish = epilogue::generate_scalar(&mut kernel, contraction);
        kernel.add(finish);
        kernel.add(Window::new(&image, axes, padding));
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            pixels,
            task_rows,
            rows: contraction.rows.clone(),
            columns: channels,
            group_channels,
            right,
            sums_at: scratch.take(pixels * channels * WORD_BYTES),
            pointers_at: scratch.take(pixels * taps * POINTER_BYTES),
            weights_at: scratch.take(if is_integer { taps * channels * WORD_BYTES } else { 0 }),
        });
        let tasks = contraction.rows.ceiling_divide(task_rows);
        Ok(Variant::new(kernel, tasks, 1).with_scratch(scratch.bytes))
    }
}
