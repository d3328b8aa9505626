//! Depthwise convolutions of bytes, four taps to an instruction.

use super::convolution::Geometry;
use super::operands::Arithmetic;
use super::packing::{Matrices, Right};
use super::tasks::Shapes;
use super::window::{Image, Window};
use super::{PANEL, WORD_BYTES};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::Size;
use crate::schedule::{Buffer, Contraction, Format};
use migx_format::CpuLevel;

/// The results in one task.
const TASK_RESULTS: usize = 1 << 13;
/// With more taps above each other, or a longer way between windows or taps, the quads of a stretch
/// would outgrow the first-level cache.
const MOST_STACKED_TAPS: usize = 12;
const LONGEST_STEP: usize = 4;

template! {
    struct MainLoop for "cpu/byte_depthwise.c" {
        columns: usize,
        stretch: usize,
        /// In the whole output, and in a task.
        stretches: Size,
        task_stretches: usize,
        flips_sign: bool,
        first_sums: Option<Buffer>,
    }
}

tiling! {
    pub struct Tiling {
        /// The most outputs of a line whose inputs are interleaved together.
        stretch,
    }
}

pub struct ByteDepthwise(Geometry);

impl ByteDepthwise {
    /// The taps of a window that lie above each other, and those along a line.
    fn taps(&self) -> [usize; 2] {
        let (line, others) = self.0.axes.split_last().expect("there is an axis");
        [others.iter().map(|axis| axis.taps).product(), line.taps]
    }
}

impl Method for ByteDepthwise {
    const NAME: &str = "byte_depthwise";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let suits = |method: &Self| {
            let Geometry { groups, filters, channels, axes } = &method.0;
            let line = &axes[axes.len() - 1];
            lowering.chip.has_level(CpuLevel::X86V4Vnni)
                && matches!(contraction.format, Some(Format::Integer(_)))
                && contraction.operands[1].value.is_constant()
                && (*groups > 1 && *filters == 1 && *channels == 1)
                && method.taps()[0] <= MOST_STACKED_TAPS
                && line.stride.max(line.dilation) <= LONGEST_STEP
        };
        Ok(Geometry::of(contraction).map(Self).filter(suits))
    }

    fn tilings(&self) -> Vec<Tiling> {
        [28, 14, 56].map(|stretch| Tiling { stretch }).into()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Geometry { groups: channels, ref axes, .. } = self.0;
        let [input, weights] = &contraction.operands[..] else { unreachable!() };
        let arithmetic = Arithmetic::of(lowering.chip, contraction);
        let [stacked, along] = self.taps();
        let weights = Matrices::of(&weights.value)?.reshaped(vec![1, channels, stacked, along]);
        let right = weights.transposed(&[0, 3, 2, 1]).pack(lowering, contraction, arithmetic)?;
        let Right::Panels(right, first_sums) = right else { unreachable!("weights are constant") };
        let element = input.value.element();
        let image = Image::whole(lowering, input, element)?;
        let padding = Arithmetic::reading(element).zeros(lowering, PANEL)?;

        let line = &axes[axes.len() - 1];
        let stretch = band.tiling.stretch.min(line.output.as_usize().unwrap_or(usize::MAX)).max(1);
        let image_axes = axes[..axes.len() - 1].iter().map(|axis| &axis.output);
        let lines = Size::product(image_axes) * &contraction.shape()[0];
        let stretches = lines * line.output.ceiling_divide(stretch);
        let task_stretches = TASK_RESULTS.div_ceil(stretch * channels);
        let tasks = stretches.ceiling_divide(task_stretches);

        let mut kernel = lowering.chip.kernel(Self::NAME);
        kernel.add(arithmetic.vectors());
        kernel.add(Shapes::with_rows(1));
        let finish = epilogue::generate_scalar(&mut kernel, contraction);
        kernel.add(finish);
        kernel.add(Window::new(&image, axes, padding));
        kernel.add(right);
        kernel.add(MainLoop {
            columns: channels,
            stretch,
            stretches,
            task_stretches,
            flips_sign: arithmetic.flips_sign,
            first_sums,
        });
        let places = (stretch - 1) * line.stride + (along - 1) * line.dilation + 1;
        let quads = places * stacked.div_ceil(WORD_BYTES) * PANEL;
        Ok(Variant::new(kernel, tasks, 1).with_scratch(quads * WORD_BYTES))
    }
}
