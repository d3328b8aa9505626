//! Convolutions in which each channel has a window of its own.

use super::Multiplier;
use super::windows::{MOST_AXES, Windows};
use crate::backend::arrangement::{Arrangement, Dimension};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::Size;
use crate::schedule::{Buffer, Contraction, View};

const THREADS: usize = 128;
const MOST_PIXELS: usize = 4;

template! {
    struct MainLoop for "gpu/depthwise.cu" {
        pixels: usize,
        stride: usize,
        points: Size,
        line: Size,
        columns: Size,
        weights: Buffer,
        left: View,
    }
}

tiling! {
    pub struct Tiling {
        /// Neighbours on the last axis that one thread takes. They share most of their loads.
        pixels,
    }
}

pub struct Depthwise {
    multiplier: Multiplier,
    windows: Windows,
    likeliest_pixels: usize,
}

impl Method for Depthwise {
    const NAME: &str = "depthwise";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let Some((groups, axes)) = contraction.window() else { return Ok(None) };
        let multiplier = Multiplier::of(lowering.chip, contraction);
        let weights = &contraction.operands[1];
        if weights.shape()[..2] != [groups.into(), 1.into()]
            || weights.value.count().is(0)
            || axes.len() > MOST_AXES
            || groups < multiplier.chunk() / 2
            || multiplier.element_bytes() == 1
        {
            return Ok(None);
        }
        let for_idle_chip = multiplier.gpu.processors * 512 * multiplier.chunk();
        let is_small = (&contraction.rows * groups).at_most(for_idle_chip);
        let stride = axes[axes.len() - 1].stride;
        let likeliest_pixels = if is_small { 1 } else { MOST_PIXELS / stride.min(2) };
        let windows = Windows::prepare(lowering, contraction, axes, 1)?;
        Ok(Some(Self { multiplier, windows, likeliest_pixels }))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let mut all = [1, 2, MOST_PIXELS].map(|pixels| Tiling { pixels });
        all.sort_by_key(|tiling| tiling.pixels != self.likeliest_pixels);
        all.into()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Self { multiplier, windows, .. } = self;
        let Contraction { rows, columns, operands, .. } = contraction;
        let chunk = multiplier.chunk();
        let shape = operands[1].shape();
        let dimensions =
            [Dimension::over(shape, 2..shape.len()), Dimension::over(shape, [0]).padded(chunk)];
        let weights = Arrangement::new(shape.len(), dimensions, multiplier.element(1))
            .apply(lowering, &operands[1])?;

        let pixels = band.tiling.pixels;
        let (last, outer) = windows.axes.split_last().expect("convolutions have a spatial axis");
        let lines = &windows.images * Size::product(outer.iter().map(|axis| &axis.output));
        let points = lines * last.output.ceiling_divide(pixels) * (windows.channels / chunk);
        let blocks = points.ceiling_divide(THREADS);

        let mut kernel = lowering.chip.kernel("depthwise");
        let shape = [&1.into(), rows, columns];
        let place = |[_, row, column]: [Size; 3]| [row, column];
        let epilogue = epilogue::generate_vector(&mut kernel, contraction, shape, chunk, place);
        kernel.add(multiplier.common(THREADS, epilogue));
        windows.add_to(&mut kernel, rows);
        kernel.add(MainLoop {
            pixels,
            stride: last.stride,
            points,
            line: last.output.clone(),
            columns: columns.clone(),
            weights,
            left: windows.starts(1, rows),
        });
        Ok(Variant::new(kernel, blocks, THREADS))
    }
}
