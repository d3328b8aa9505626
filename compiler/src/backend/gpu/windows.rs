//! Convolutions as products, whose left rows are windows of a channels-last image.

use super::Multiplier;
use crate::backend::arrangement::{Arrangement, Dimension, Walk};
use crate::backend::{Lowering, Result};
use crate::emit::{Kernel, template};
use crate::graph::Size;
use crate::schedule::{Contraction, View, WindowAxis, channels_last};

/// Templates take up to this many spatial axes.
pub const MOST_AXES: usize = 3;

template! {
    struct Geometry for "gpu/windows.h" {
        axes: usize,
        channels: usize,
        window: Vec<usize>,
        dilations: Vec<usize>,
        image: Vec<Size>,
        pitches: Vec<Size>,
    }
}

pub struct Windows {
    /// `[N, groups * channels, space..]`, with a constant stride on each spatial axis.
    pub image: View,
    pub images: Size,
    /// Of one group, in whole chunks.
    pub channels: usize,
    pub axes: Vec<WindowAxis>,
    /// On each axis, this many neighbours in the model's image became the channels of one place.
    folds: Vec<usize>,
    /// This many taps of the last axis, whose places are adjacent, make up the channels of one.
    joined_taps: usize,
}

impl Windows {
    /// Reads the image where it is, or copies it. With one group, this suits a depthwise
    /// convolution too.
    pub(super) fn prepare(
        lowering: &mut Lowering,
        contraction: &Contraction,
        mut axes: Vec<WindowAxis>,
        groups: usize,
    ) -> Result<Self> {
        let multiplier = Multiplier::of(lowering.chip, contraction);
        let chunk = multiplier.chunk();
        let input = &contraction.operands[0];
        let images = input.shape()[0].clone();
        let own_channels = contraction.operands[1].shape()[1].as_usize().expect("they are fixed");
        let (all_groups, _) = contraction.window().expect("this is a convolution");
        let channels = own_channels * all_groups / groups;
        let rank = axes.len() + 2;
        let mut folds = vec![1; axes.len()];
        let has_strides = |view: &View| (2..rank).all(|axis| view.stride(axis).is_some());
        if channels.is_multiple_of(chunk)
            && let Some(image) = multiplier.chunked_view(input, 0, 1).filter(has_strides)
        {
            return Ok(Self { image, images, channels, axes, folds, joined_taps: 1 });
        }

        let mut origin = vec![Size::from(0); rank];
        let (folded, factors): (Vec<_>, Vec<_>) = axes.iter().map(fold).unzip();
        let depth = |axes: &[WindowAxis], folds: &[usize]| {
            let taps = axes.iter().zip(folds).map(|(axis, fold)| axis.taps * fold);
            taps.product::<usize>() * padded_channels(folds, channels, chunk)
        };
        if all_groups == 1 && depth(&folded, &factors) < depth(&axes, &folds) {
            origin.splice(2.., axes.iter().map(|axis| -&axis.padding));
            axes = folded;
            folds = factors;
        }
        let mut dimensions = vec![Dimension::over(input.shape(), [0])];
        for ((at, axis), &fold) in (2..).zip(&axes).zip(&folds) {
            dimensions.push(Dimension::new([Walk::new(at, &axis.input).by(fold)]));
        }
        dimensions.push(Dimension::new([Walk::new(1, groups).by(channels)]));
        let own = if groups == 1 { padded_channels(&folds, channels, chunk) } else { channels };
        let within = (2..).zip(&folds).map(|(at, &fold)| Walk::new(at, fold));
        dimensions.push(Dimension::new(within.chain([Walk::new(1, own)])).padded(chunk));
        let arrangement = Arrangement::new(rank, dimensions, multiplier.element(0));
        let buffer = Arrangement { origin, ..arrangement }.copy(lowering, input)?;

        let channels = (own * folds.iter().product::<usize>()).next_multiple_of(chunk);
        let mut shape = vec![images.clone(), (groups * channels).into()];
        shape.extend(axes.iter().map(|axis| axis.input.clone()));
        let image = View::dense(buffer, &shape, &channels_last(rank));
        let mut this = Self { image, images, channels, axes, folds, joined_taps: 1 };
        if channels == chunk && all_groups == 1 {
            this.join_taps();
        }
        Ok(this)
    }

    /// A tap of one chunk would fill only half of a matrix instruction's depth.
    fn join_taps(&mut self) {
        let line = self.axes.last_mut().expect("there is an axis");
        if line.dilation == 1 && !line.overhangs() {
            self.joined_taps = std::mem::replace(&mut line.taps, 1);
            self.channels *= self.joined_taps;
            line.input = line.reach();
        }
    }

    /// For one group, whose channels are whole chunks.
    pub(super) fn in_place(image: View, axes: Vec<WindowAxis>) -> Self {
        let shape = image.shape();
        let channels = shape[1].as_usize().expect("they are fixed");
        Self {
            image,
            images: shape[0].clone(),
            channels,
            folds: vec![1; axes.len()],
            axes,
            joined_taps: 1,
        }
    }

    /// How a row of the product walks over the weights.
    pub(super) fn depth(&self) -> Dimension {
        Dimension::new(self.taps_and_channels().into_iter().flat_map(|part| part.walks))
    }

    pub(super) fn taps_and_channels(&self) -> [Dimension; 2] {
        let axes = (2..).zip(&self.axes).zip(&self.folds);
        let taps = axes.map(|((at, axis), &fold)| Walk::new(at, axis.taps).by(fold));
        let folded = (2..).zip(&self.folds).map(|(at, &fold)| Walk::new(at, fold));
        let last = self.axes.len() - 1;
        let joined = Walk::new(last + 2, self.joined_taps).by(self.folds[last]);
        let places = self.joined_taps * self.folds.iter().product::<usize>();
        let channels = Walk::new(1, self.channels / places);
        [Dimension::new(taps), Dimension::new([joined].into_iter().chain(folded).chain([channels]))]
    }

    pub(super) fn weights(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        groups: usize,
    ) -> Result<View> {
        let weights = &contraction.operands[1];
        let columns = weights.shape()[0].as_usize().expect("the weights are fixed") / groups;
        let [batch, row] = [Walk::new(0, groups).by(columns), Walk::new(0, columns)];
        let dimensions = [Dimension::new([batch]), Dimension::new([row]), self.depth()];
        let multiplier = Multiplier::of(lowering.chip, contraction);
        multiplier.arranged(lowering, weights, 1, dimensions)
    }

    /// Whether each window is one place within the image.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| {
            let last = (&axis.output - 1) * axis.stride;
            axis.taps == 1 && axis.padding.is(0) && (last + 1).at_most(&axis.input)
        })
    }

    /// The image and the first place of the window for a row of the result.
    fn start(&self, row: &Size) -> (Size, Vec<Size>) {
        let mut shape = vec![self.images.clone()];
        shape.extend(self.axes.iter().map(|axis| axis.output.clone()));
        let at = row.unflatten(&shape);
        let starts = self.axes.iter().zip(&at[1..]).map(|(it, at)| at * it.stride - &it.padding);
        (at[0].clone(), starts.collect())
    }

    /// The distance in memory between neighbours on a spatial axis.
    pub fn pitch(&self, axis: usize) -> Size {
        self.image.stride(axis + 2).expect("images have constant strides")
    }

    /// A view `[group, row]` of each window's first place, even where that lies outside the image.
    pub(super) fn starts(&self, groups: usize, rows: &Size) -> View {
        View::new(self.image.buffer.clone(), &[groups.into(), rows.clone()], |at| {
            let (image, starts) = self.start(&at[1]);
            let mut corner = vec![image, &at[0] * self.channels];
            corner.resize(starts.len() + 2, 0.into());
            let steps = starts.iter().enumerate().map(|(axis, start)| start * self.pitch(axis));
            steps.fold(self.image.offset_at(&corner), |sum, step| sum + step)
        })
    }

    pub(super) fn add_to(&self, kernel: &mut Kernel, rows: &Size) {
        let row = kernel.index(rows);
        let (_, mut starts) = self.start(&(&row).into());
        starts.resize(MOST_AXES, 0.into());
        for (axis, start) in starts.iter().enumerate() {
            kernel.size_function(&format!("window_start_{axis}"), &[&row], start);
        }
        kernel.add(Geometry {
            axes: self.axes.len(),
            channels: self.channels,
            window: self.axes.iter().map(|axis| axis.taps).collect(),
            dilations: self.axes.iter().map(|axis| axis.dilation).collect(),
            image: self.axes.iter().map(|axis| axis.input.clone()).collect(),
            pitches: (0..self.axes.len()).map(|axis| self.pitch(axis)).collect(),
        });
    }
}

/// The same axis on an image that holds its padding, and in which the places of one stride are
/// channels; and how many those are. This fills chunks when channels are few, as in a photo.
fn fold(axis: &WindowAxis) -> (WindowAxis, usize) {
    let factor = if axis.dilation == 1 && axis.stride <= axis.taps { axis.stride } else { 1 };
    let taps = axis.taps.div_ceil(factor);
    let folded =
        WindowAxis { taps, stride: axis.stride / factor, padding: 0.into(), ..axis.clone() };
    (WindowAxis { input: folded.reach(), ..folded }, factor)
}

/// The least channels that make whole chunks with those of their folded neighbours.
fn padded_channels(folds: &[usize], channels: usize, chunk: usize) -> usize {
    let folded: usize = folds.iter().product();
    channels.next_multiple_of(chunk >> folded.trailing_zeros().min(chunk.ilog2()))
}
