//! The geometry of sliding windows, which convolutions and pools share.

use super::prelude::*;
use crate::graph::Convolution;

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    /// An odd element of padding goes at the end.
    SameUpper,
    SameLower,
}

/// A window along one axis. Step `i` has its tap `t` at `i * stride + t * dilation - before`.
#[derive(Clone)]
pub struct Window {
    pub taps: Size,
    pub stride: usize,
    pub dilation: usize,
    pub before: Size,
    pub after: Size,
}

impl Window {
    /// From the first tap to the last.
    pub fn span(&self) -> Size {
        (&self.taps - 1) * self.dilation + 1
    }

    pub fn position(&self, step: &Size, tap: impl Into<Size>) -> Size {
        step * self.stride + tap.into() * self.dilation - &self.before
    }

    /// Divides `total` between the two ends.
    pub fn share_padding(&mut self, total: &Size, mode: AutoPad) {
        let half = total.floor_divide(2);
        self.before = if mode == AutoPad::SameUpper { half } else { total - half };
        self.after = total - &self.before;
    }
}

pub fn auto_pad(call: &Call) -> Result<AutoPad> {
    use AutoPad::*;
    let modes = [
        ("NOTSET", Explicit),
        ("VALID", Valid),
        ("SAME_UPPER", SameUpper),
        ("SAME_LOWER", SameLower),
        ("", Explicit),
    ];
    call.choice("auto_pad", &modes)
}

/// An attribute of `count` integers, each at least `least`, which is the default too.
pub fn integers(call: &Call, name: &str, count: usize, least: i32) -> Result<Vec<usize>> {
    let list = call.attribute::<Vec<i64>>(name)?.filter(|list| !list.is_empty());
    let list = list.unwrap_or_else(|| vec![least.into(); count]);
    if list.len() != count || list.iter().any(|&one| one < least.into() || one > i32::MAX.into()) {
        invalid!("the attribute {name} needs {count} numbers of {least} or more, but is {list:?}");
    }
    Ok(list.into_iter().map(|one| one as usize).collect())
}

/// Windows with these taps, and the strides, dilations and pads of the attributes.
pub fn windows(call: &Call, taps: &[Size]) -> Result<Vec<Window>> {
    let rank = taps.len();
    let strides = integers(call, "strides", rank, 1)?;
    let dilations = integers(call, "dilations", rank, 1)?;
    let pads = integers(call, "pads", 2 * rank, 0)?;
    taps.iter().try_for_each(|taps| {
        call.require(Size::from(0).less(taps), "a window cannot be empty", &[])
    })?;
    let window = |axis: usize| Window {
        taps: taps[axis].clone(),
        stride: strides[axis],
        dilation: dilations[axis],
        before: pads[axis].into(),
        after: pads[axis + rank].into(),
    };
    Ok((0..rank).map(window).collect())
}

/// Windows whose taps are the `kernel_shape`, over an input `[N, C, space..]`.
pub fn pool_windows(call: &Call, input: &Value) -> Result<Vec<Window>> {
    call.require_rank(input, 3, "its input")?;
    call.required::<Vec<i64>>("kernel_shape")?;
    let taps = integers(call, "kernel_shape", input.rank() - 2, 1)?;
    windows(call, &Size::list(&taps))
}

/// What becomes of a window that is longer than its padded input.
#[derive(Clone, Copy, PartialEq)]
pub enum Overhang {
    Dropped,
    /// It takes one step if it is longer by less than its stride, as a pool does in ONNX Runtime.
    Kept,
}

/// Applies `auto_pad` and `ceil_mode`, and returns the steps that each window takes over `space`.
pub fn slide(
    call: &Call,
    windows: &mut [Window],
    space: &[Size],
    overhang: Overhang,
) -> Result<Vec<Size>> {
    let mode = auto_pad(call)?;
    let rounds_up = call.flag("ceil_mode")?;
    let steps = windows.iter_mut().zip(space).map(|(window, extent)| {
        match mode {
            AutoPad::Explicit => {}
            AutoPad::Valid => window.share_padding(&0.into(), mode),
            AutoPad::SameUpper | AutoPad::SameLower => {
                let steps = extent.ceiling_divide(window.stride);
                let reach = (&steps - 1) * window.stride + window.span();
                window.share_padding(&(reach - extent).maximum(0), mode);
                return Ok(steps);
            }
        }
        let slack = extent + &window.before + &window.after - window.span();
        let mut steps = slack.floor_divide(window.stride) + 1;
        if rounds_up && mode == AutoPad::Explicit {
            // A last window that would start in the padding after the input is dropped.
            let rounded = slack.ceiling_divide(window.stride) + 1;
            steps = &rounded - window.position(&(&rounded - 1), 0).less(extent).not();
        } else if overhang == Overhang::Kept
            && !(window.span() - 1).at_most(&window.before + &window.after)
            && call.known_truth(&slack.less(0)) != Some(false)
            && window.stride > 1
        {
            let toward_zero = slack.ceiling_divide(window.stride) + 1;
            steps = steps.maximum(toward_zero.minimum(extent.minimum(1)));
        }
        let message = "a dimension of {} is too small for a window of {}";
        call.require(steps.less(0).not(), message, &[extent, &window.span()])?;
        Ok(steps.maximum(0))
    });
    steps.collect()
}

/// Reduces `body(positions)` over the taps of the windows at `steps` that fall within `space`.
pub fn over_taps(
    call: &Call,
    windows: &[Window],
    steps: &[Size],
    space: &[Size],
    reduction: Reduction,
    body: impl FnOnce(&[Size]) -> Scalar,
) -> Scalar {
    let taps: Vec<_> = windows.iter().map(|window| call.index(&window.taps)).collect();
    let positions: Vec<Size> =
        (0..taps.len()).map(|axis| windows[axis].position(&steps[axis], &taps[axis])).collect();
    (0..taps.len()).rev().fold(body(&positions), |inner, axis| {
        let is_inside = Scalar::test(is_inside(&positions[axis], &space[axis]));
        let identity = Scalar::from(reduction.identity(inner.element()));
        inner.only_if(&is_inside, identity).reduce(reduction, &taps[axis])
    })
}

/// The reverse view: sums `body(steps, taps)` over the windows that have a tap at `positions`.
pub fn over_covering_windows(
    call: &Call,
    windows: &[Window],
    positions: &[Size],
    step_counts: &[Size],
    body: impl FnOnce(&[Size], &[Size]) -> Scalar,
) -> Scalar {
    let mut loops = Vec::new();
    let mut steps = Vec::new();
    let mut taps = Vec::new();
    for ((window, position), count) in windows.iter().zip(positions).zip(step_counts) {
        let shifted = position + &window.before;
        let stride = window.stride;
        let (index, step, tap, is_hit);
        if window.dilation == 1 {
            // Only every `stride`-th tap can fall here.
            index = call.index(window.taps.ceiling_divide(stride));
            tap = shifted.remainder(stride) + Size::from(&index) * stride;
            (step, is_hit) = (shifted.floor_divide(stride) - &index, tap.less(&window.taps));
        } else {
            index = call.index(&window.taps);
            tap = Size::from(&index);
            let start = shifted - &tap * window.dilation;
            (step, is_hit) = (start.floor_divide(stride), start.remainder(stride).equal(0));
        }
        loops.push((index, is_hit * is_inside(&step, count)));
        steps.push(step);
        taps.push(tap);
    }
    loops.iter().rev().fold(body(&steps, &taps), |inner, (index, is_hit)| {
        inner.only_if(&Scalar::test(is_hit), 0.0).reduce(Reduction::Sum, index)
    })
}

/// How the attributes lay weights over an input.
#[derive(Clone)]
pub struct ConvolutionWindows {
    pub windows: Vec<Window>,
    /// The spatial shape of the result.
    pub space: Vec<Size>,
    pub groups: usize,
}

/// Windows whose taps are those of the weights.
pub fn weight_windows(call: &Call, input: &Value, weights: &Value) -> Result<Vec<Window>> {
    call.require_rank(input, 3, "its input")?;
    if weights.rank() != input.rank() {
        invalid!("its input has {} axes, and its weights {}", input.rank(), weights.rank());
    }
    let declared: Vec<Size> = call.attribute_or("kernel_shape", Vec::new())?;
    for (declared, taps) in declared.iter().zip(&weights.shape()[2..]) {
        call.require_equal(declared, taps, "the kernel_shape and the shape of the weights")?;
    }
    windows(call, &weights.shape()[2..])
}

impl ConvolutionWindows {
    pub fn of(call: &Call, input: &Value, weights: &Value) -> Result<Self> {
        let mut windows = weight_windows(call, input, weights)?;
        let space = slide(call, &mut windows, &input.shape()[2..], Overhang::Dropped)?;
        Ok(Self { windows, space, groups: call.count("group", Some(1))? })
    }

    pub fn convolve(&self, call: &Call, input: &Value, weights: &Value) -> Result<Value> {
        let convolution = Convolution {
            strides: self.windows.iter().map(|window| window.stride).collect(),
            dilations: self.windows.iter().map(|window| window.dilation).collect(),
            padding: self.windows.iter().map(|window| window.before.clone()).collect(),
            groups: self.groups,
        };
        call.convolution(input, weights, convolution, &self.space)
    }
}
