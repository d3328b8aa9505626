//! The geometry of Resize: how long each axis becomes, and where its positions lie in the input.

use super::constant::vector;
use super::prelude::*;
use super::scalar::real;

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TensorflowHalfPixel,
    CropAndResize,
}

pub enum Scale {
    /// A numerator and a denominator. Coordinates that should be whole then come out exactly so.
    Ratio(Size, Size),
    /// Known only at run time.
    Value(Value),
}

pub struct ResizedAxis {
    pub axis: usize,
    pub scale: Scale,
    pub transform: Transform,
    pub input: Size,
    pub output: Size,
    /// The start and the end of the region, for [`Transform::CropAndResize`].
    region: Value,
}

/// The early form has no region, and no choice of coordinates or of rounding.
pub fn axes(
    call: &Call,
    input: &Value,
    transform: Transform,
    is_early: bool,
) -> Result<Vec<ResizedAxis>> {
    let given = |position| Ok(call.optional(position)?.filter(|value| !value.count().is(0)));
    let axes = call.attribute_or("axes", Vec::from_iter(0..input.rank() as i64))?;
    let axes = normalize_axes(&axes, input.rank())?;
    let extents: Vec<Size> = axes.iter().map(|&axis| input.shape()[axis].clone()).collect();
    let (region, scales) = match call.attribute::<Vec<f64>>("scales")? {
        Some(scales) => (None, Some(vector(call, F32, &scales))),
        None if is_early => (None, given(1)?),
        None => (given(1)?, given(2)?),
    };
    let resized = match (given(3)?, scales) {
        (Some(_), _) => to_sizes(call, &extents, &call.shape_input(3, Some(extents.len()))?)?,
        (None, Some(scales)) => by_scales(call, &extents, &scales)?,
        (None, None) => invalid!("it needs scales or sizes"),
    };
    let region = match region.filter(|_| transform == Transform::CropAndResize) {
        Some(region) => call.reshape(&call.cast(&region, F64)?, &sizes![2, axes.len()])?,
        None => {
            let whole = call.unsqueezed(&vector(call, F64, &[0.0, 1.0]), 1)?;
            call.broadcast(&whole, &sizes![2, axes.len()])?
        }
    };
    let entries = resized.into_iter().zip(extents).enumerate();
    let entries = entries.map(|(entry, ((scale, output), input))| {
        Ok(ResizedAxis {
            axis: axes[entry],
            scale,
            transform,
            input,
            output,
            region: call.pick(&region, 1, entry)?,
        })
    });
    entries.collect()
}

fn to_sizes(call: &Call, extents: &[Size], sizes: &[Size]) -> Result<Vec<(Scale, Size)>> {
    if sizes.len() != extents.len() {
        invalid!("it has {} sizes for {} axes", sizes.len(), extents.len());
    }
    let ratios = sizes.iter().cloned().zip(extents.iter().cloned());
    let policies = [("stretch", None), ("not_larger", Some(true)), ("not_smaller", Some(false))];
    let Some(takes_least) = call.choice("keep_aspect_ratio_policy", &policies)? else {
        return Ok(ratios.map(|(up, down)| (Scale::Ratio(up.clone(), down), up)).collect());
    };
    let common = ratios.reduce(|(up, down), (other_up, other_down)| {
        let is_less = (&up * &other_down).less(&other_up * &down);
        let stays = if takes_least { is_less } else { is_less.not() };
        (stays.select(up, other_up), stays.select(down, other_down))
    });
    let (up, down) = common.unwrap_or((1.into(), 1.into()));
    let resized = |extent: &Size| (extent * &up * 2 + &down).floor_divide((&down * 2).maximum(1));
    let scale = || Scale::Ratio(up.clone(), down.clone());
    Ok(extents.iter().map(|extent| (scale(), resized(extent))).collect())
}

fn by_scales(call: &Call, extents: &[Size], scales: &Value) -> Result<Vec<(Scale, Size)>> {
    let what = "the numbers of scales and axes";
    let scales = call.with_shape(&call.cast(scales, F32)?, &sizes![extents.len()], what)?;
    let resized = extents.iter().enumerate().map(|(entry, extent)| {
        let scale = call.element_of(&scales, entry)?;
        if let Some(known) = call.known_number(&scale)? {
            let Some((up, down)) = fraction(known) else { invalid!("a scale cannot be {known}") };
            return Ok((Scale::Ratio(up.into(), down.into()), (extent * up).floor_divide(down)));
        }
        let output = call.formula_to(I64, [&scale], |[scale]| {
            (scale * Scalar::size(extent).cast(F32)).floor()
        })?;
        Ok((Scale::Value(scale), call.dimension(&call.sizes(&output)?[0], "a resized dimension")?))
    });
    resized.collect()
}

/// The simplest fraction that rounds to a positive float, so that 0.7 of 10 is 7 and not 6.
fn fraction(scale: f64) -> Option<(i64, i64)> {
    let mut last = (0, 1);
    let mut current = (1i64, 0i64);
    let mut rest = scale;
    while (1e-9..1e9).contains(&scale) && rest < 1e12 {
        let whole = rest as i64;
        let next = |current: i64, last: i64| whole.checked_mul(current)?.checked_add(last);
        (last, current) = (current, (next(current.0, last.0)?, next(current.1, last.1)?));
        if (current.0 as f64 / current.1 as f64) as f32 == scale as f32 {
            return Some(current);
        }
        rest = 1.0 / rest.fract();
    }
    None
}

impl ResizedAxis {
    /// What tables read: the region's start and end, and then the scale if it is a value.
    pub fn parameters(&self, call: &Call) -> Result<Value> {
        match &self.scale {
            Scale::Ratio(..) => Ok(self.region.clone()),
            Scale::Value(scale) => {
                call.concat(&[self.region.clone(), call.flat(&call.cast(scale, F64)?)?], 0)
            }
        }
    }

    pub fn ratio(&self, parameters: Operand) -> (Scalar, Scalar) {
        match &self.scale {
            Scale::Ratio(up, down) => (real(up), real(down)),
            Scale::Value(_) => (parameters.at(sizes![2]), real(1)),
        }
    }

    /// Where in the input an output position lies.
    pub fn coordinate(&self, parameters: Operand, position: &Size) -> Scalar {
        let (up, down) = self.ratio(parameters);
        let position = real(position);
        let input = real(&self.input);
        let center = (&position + 0.5) * &down;
        let half_pixel = (&center - &up * 0.5) / &up;
        // The length before it is rounded down counts, as it does in ONNX's reference.
        let gaps = &input * &up - &down;
        let has_gaps = gaps.greater(0.0);
        let aligned = &position * (&input - 1.0) * &down / gaps;
        match self.transform {
            Transform::HalfPixel => half_pixel,
            Transform::HalfPixelSymmetric => {
                half_pixel + (input - real(&self.output) * down / up) * 0.5
            }
            Transform::PytorchHalfPixel => {
                half_pixel.when(&Scalar::test(Size::from(1).less(&self.output)), 0.0)
            }
            Transform::AlignCorners => aligned.when(&has_gaps, 0.0),
            Transform::Asymmetric => position * down / up,
            Transform::TensorflowHalfPixel => center / up,
            Transform::CropAndResize => {
                let start = parameters.at(sizes![0]);
                let end = parameters.at(sizes![1]);
                let last = input - 1.0;
                aligned.when(&has_gaps, &last * 0.5) * (end - &start) + start * last
            }
        }
    }

    /// A whole coordinate as a position in the input.
    pub fn clamped(&self, coordinate: &Scalar) -> Scalar {
        coordinate.cast(I64).clamp(0.0, Scalar::size(&self.input - 1))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn scales_become_the_fractions_that_were_meant() {
        let fraction = |scale: f32| super::fraction(scale.into());
        assert_eq!(fraction(2.0), Some((2, 1)));
        assert_eq!(fraction(0.7), Some((7, 10)));
        assert_eq!(fraction(1.0 / 3.0), Some((1, 3)));
        assert_eq!(fraction(37.0 / 16.0), Some((37, 16)));
        for absurd in [0.0, -1.0, f32::NAN, f32::INFINITY] {
            assert_eq!(fraction(absurd), None);
        }
        for step in 1..10_000 {
            assert!(fraction((step as f32).sqrt() / 50.0).is_some(), "{step}");
        }
    }
}
