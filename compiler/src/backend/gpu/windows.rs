//! Convolutions as products, whose left rows are windows of a channels-last image.

use super::arrangement::{Arrangement, Axis, Walk};
use super::matrix::{Matrix, chunked_view};
use super::{Job, Product};
use crate::graph::{Convolution, Size, Tensor};
use crate::schedule::{Kernel, Result, View, channels_last};

/// Templates take up to this many spatial axes.
pub const MOST_AXES: usize = 3;

#[derive(Clone)]
pub struct Windows {
    /// `[N, groups * channels, space..]`, with a constant stride on each spatial axis.
    pub image: View,
    pub images: Size,
    /// Of one group, in whole chunks.
    pub channels: usize,
    pub axes: Vec<WindowAxis>,
}

/// One spatial axis.
#[derive(Clone)]
pub struct WindowAxis {
    pub image: Size,
    pub result: Size,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: Size,
    /// This many neighbours in the model's image became the channels of one place in this one.
    folded: usize,
}

impl<'j, 'l> Product<'j, 'l> {
    pub(super) fn convolution(
        job: Job<'j, 'l>,
        convolution: &Convolution,
        constant: Option<&Tensor>,
    ) -> Result<Option<Self>> {
        let (weights, groups) = (&job.contraction.node.operands[1], convolution.groups);
        let Some(shape) = weights.static_shape().filter(|shape| shape.len() <= MOST_AXES + 2)
        else {
            return Ok(None);
        };
        let windows = Windows::prepare(job, convolution, &shape, groups)?;

        let (columns, axes) = (shape[0] / groups, windows.axes.iter().zip(2..));
        let taps = axes.clone().map(|(own, axis)| Walk::new(axis, own.taps).by(own.folded));
        let folded = axes.map(|(own, axis)| Walk::new(axis, own.folded));
        let channels = Walk::new(1, windows.channels / folded_count(&windows.axes));
        let depth = Axis::new(taps.chain(folded).chain([channels]));
        let walks = [
            Axis::new([Walk::new(0, groups).by(columns)]),
            Axis::new([Walk::new(0, columns)]),
            depth.clone(),
        ];
        let element = job.format.element(1);
        let right = Matrix::arranged(job, (weights, constant), element, walks, &1.into())?;

        let (batches, rows) = (Size::from(groups), job.contraction.rows.clone());
        let left = windows.matrix(groups, &rows);
        let is_one_run = windows.axes.iter().all(WindowAxis::is_pointwise);
        let (windows, pointwise) =
            if is_one_run { (None, Some(windows)) } else { (Some(windows), None) };
        let (columns, depth) = (columns.into(), depth.extent);
        Ok(Some(Self {
            job,
            batches,
            rows,
            columns,
            depth,
            left,
            right,
            windows,
            pointwise,
            codes: None,
        }))
    }
}

impl Windows {
    /// Reads the image where it is, or copies it. `weights` is their shape. With one group, this
    /// suits a depthwise convolution too.
    pub(super) fn prepare(
        job: Job,
        convolution: &Convolution,
        weights: &[usize],
        groups: usize,
    ) -> Result<Self> {
        let node = &job.contraction.node;
        let (value, element, chunk) =
            (&node.operands[0], job.format.element(0), job.format.chunk());
        let (shape, channels) = (value.shape(), weights[1] * convolution.groups / groups);
        let axes = (0..shape.len() - 2).map(|axis| WindowAxis {
            image: shape[axis + 2].clone(),
            result: node.types[0].shape[axis + 2].clone(),
            taps: weights[axis + 2],
            stride: convolution.strides[axis],
            dilation: convolution.dilations[axis],
            padding: convolution.padding[axis].clone(),
            folded: 1,
        });
        let (mut axes, images): (Vec<_>, _) = (axes.collect(), shape[0].clone());
        let has_strides = |view: &View| (2..shape.len()).all(|axis| view.stride(axis).is_some());
        if channels % chunk == 0
            && let Some(image) = chunked_view(job, value, element, 1)?.filter(has_strides)
        {
            return Ok(Self { image, images, channels, axes });
        }

        let mut origin = vec![Size::from(0); shape.len()];
        let folded: Vec<WindowAxis> = axes.iter().map(WindowAxis::fold).collect();
        if convolution.groups == 1
            && depth(&folded, channels, chunk) < depth(&axes, channels, chunk)
        {
            origin.splice(2.., axes.iter().map(|axis| -&axis.padding));
            axes = folded;
        }
        let spatial = axes.iter().zip(2..);
        let mut walks = vec![Axis::over(shape, [0])];
        walks.extend(
            spatial
                .clone()
                .map(|(own, axis)| Axis::new([Walk::new(axis, &own.image).by(own.folded)])),
        );
        walks.push(Axis::new([Walk::new(1, groups).by(channels)]));
        let own = if groups == 1 { padded_channels(&axes, channels, chunk) } else { channels };
        let within = spatial.map(|(own, axis)| Walk::new(axis, own.folded));
        walks.push(Axis::new(within.chain([Walk::new(1, own)])).padded(chunk));
        let buffer = Arrangement { axes: walks, origin }.copy(job, value, element, &1.into())?;

        let channels = (own * folded_count(&axes)).next_multiple_of(chunk);
        let mut shape = vec![images.clone(), (groups * channels).into()];
        shape.extend(axes.iter().map(|axis| axis.image.clone()));
        let order = channels_last(shape.len());
        Ok(Self { image: View::dense(buffer, &shape, &order), images, channels, axes })
    }

    /// The image and the first place of the window for a row of the result.
    fn start(&self, row: &Size) -> (Size, Vec<Size>) {
        let results = self.axes.iter().map(|axis| axis.result.clone());
        let mut at =
            row.unflatten(&[self.images.clone()].into_iter().chain(results).collect::<Vec<_>>());
        let image = at.remove(0);
        (
            image,
            self.axes.iter().zip(at).map(|(axis, at)| at * axis.stride - &axis.padding).collect(),
        )
    }

    /// The distance in memory between neighbours on a spatial axis.
    pub fn pitch(&self, axis: usize) -> Size {
        self.image.stride(axis + 2).expect("images have constant strides")
    }

    /// Has the first place of each window as a row, even where that lies outside the image.
    pub(super) fn matrix(&self, groups: usize, rows: &Size) -> Matrix {
        Matrix::new(self.image.buffer.clone(), &groups.into(), rows, |group, row| {
            let (image, starts) = self.start(&row);
            let corner =
                [vec![image, group * self.channels], vec![0.into(); starts.len()]].concat();
            let steps = starts.iter().enumerate().map(|(axis, start)| start * self.pitch(axis));
            steps.fold(self.image.offset(&corner), |sum, step| sum + step)
        })
    }

    /// Defines what templates take, and generates `window_start_N(row)`.
    pub(super) fn bind(&self, kernel: &mut Kernel, rows: &Size) {
        let list = |figure: fn(&WindowAxis) -> usize| {
            self.axes.iter().map(|axis| figure(axis).to_string()).collect::<Vec<_>>().join(", ")
        };
        kernel.define("AXES", self.axes.len());
        kernel.define("CHANNELS", self.channels);
        kernel.define("WINDOW", list(|axis| axis.taps));
        kernel.define("DILATIONS", list(|axis| axis.dilation));
        let row = kernel.index(rows);
        let starts = self.start(&(&row).into()).1;
        for axis in 0..MOST_AXES {
            let [start, image, pitch] = match self.axes.get(axis).zip(starts.get(axis)) {
                Some((own, start)) => [start.clone(), own.image.clone(), self.pitch(axis)],
                None => [0, 1, 0].map(Size::from),
            };
            kernel.size_function(&format!("window_start_{axis}"), &[&row], &start);
            kernel.size(&format!("IMAGE_{axis}"), &image);
            kernel.size(&format!("PITCH_{axis}"), &pitch);
        }
    }
}

impl WindowAxis {
    /// Whether each window is one place within the image.
    fn is_pointwise(&self) -> bool {
        let last = (&self.result - 1) * self.stride;
        self.taps == 1 && self.padding.is(0) && (last + 1).at_most(&self.image)
    }

    /// The same axis on an image that holds its padding, and in which the places of one stride
    /// are channels. This fills chunks when there are few channels, as in the colours of a photo.
    fn fold(&self) -> Self {
        let folded = if self.dilation == 1 && self.stride <= self.taps { self.stride } else { 1 };
        let (taps, stride) = (self.taps.div_ceil(folded), self.stride / folded);
        let image = ((&self.result - 1) * stride + (taps - 1) * self.dilation + 1).maximum(0);
        Self { image, taps, stride, padding: 0.into(), folded, ..self.clone() }
    }
}

fn folded_count(axes: &[WindowAxis]) -> usize {
    axes.iter().map(|axis| axis.folded).product()
}

/// The least channels that make whole chunks with those of their folded neighbours.
fn padded_channels(axes: &[WindowAxis], channels: usize, chunk: usize) -> usize {
    channels.next_multiple_of(chunk >> folded_count(axes).trailing_zeros().min(chunk.ilog2()))
}

fn depth(axes: &[WindowAxis], channels: usize, chunk: usize) -> usize {
    let taps: usize = axes.iter().map(|axis| axis.taps).product();
    taps * folded_count(axes) * padded_channels(axes, channels, chunk)
}
