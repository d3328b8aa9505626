//! Resize, and Upsample before it.
//!
//! Each axis is resampled in turn. Where each output reads, and with what weights, is worked out
//! once in a table, in double precision; for fixed shapes that happens at build time.

use super::code::{code, fresh};
use super::constant::vector;
use super::helpers::{is_inside, normalize_axes, replaced, sizes};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Resize", 10, |call| resize(call, call.opset < 11)),
    one("Upsample", 7, |call| resize(call, true)),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TensorflowHalfPixel,
    CropAndResize,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    PreferFloor,
    PreferCeiling,
    Floor,
    Ceiling,
    /// Before opset 11: up when shrinking, else down.
    Early,
}

enum Scale {
    /// A numerator and a denominator. Coordinates that should be whole then come out exactly so.
    Ratio(Size, Size),
    /// Known only at run time.
    Value(Value),
}

struct Axis {
    axis: usize,
    scale: Scale,
    input: Size,
    output: Size,
    /// The start and the end of the region, for [`Transform::CropAndResize`].
    region: Value,
}

/// The early form has no region, and no choice of coordinates or of rounding.
fn resize(call: &Call, is_early: bool) -> Result<Value> {
    use Transform::*;
    let input = call.input(0)?;
    let modes = [
        ("nearest", Mode::Nearest),
        ("linear", Mode::Linear),
        ("bilinear", Mode::Linear),
        ("cubic", Mode::Cubic),
    ];
    let transforms = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", TensorflowHalfPixel),
        ("tf_crop_and_resize", CropAndResize),
    ];
    let mode = call.choice("mode", &modes)?;
    let transform = if is_early {
        Asymmetric
    } else {
        call.choice("coordinate_transformation_mode", &transforms)?
    };
    let is_identity = |axis: &Axis| {
        matches!(&axis.scale, Scale::Ratio(up, down) if up == down)
            && !matches!(transform, CropAndResize | TensorflowHalfPixel)
    };
    let (element, mut value) = (input.element(), input.clone());
    if mode != Mode::Nearest && !call.numbers(0)?.element().is_float() {
        value = call.cast(&value, if element.bits() > 16 { F64 } else { F32 })?;
    }
    let mut beyond = Vec::new();
    for axis in axes(call, &input, transform, is_early)?.iter().filter(|axis| !is_identity(axis)) {
        let is_possible = Size::from(0).less(&axis.input).or(axis.output.equal(0));
        call.require(is_possible, "an empty axis cannot be resized", &[])?;
        value = match mode {
            Mode::Nearest => nearest(call, &value, axis, transform, is_early)?,
            _ => interpolated(call, &value, axis, transform, mode)?,
        };
        if transform == CropAndResize {
            let shape = replaced(&vec![Size::from(1); input.rank()], axis.axis, &axis.output);
            beyond.push(call.map(Bool, &shape, &[&axis.parameters(call)?], |at, operands| {
                let place = axis.coordinate(transform, operands[0], &at[axis.axis]);
                place.less(0.0) | place.greater(real(&axis.input - 1))
            })?);
        }
    }
    let filler = call.float(value.element(), call.attribute_or("extrapolation_value", 0.0)?);
    let value =
        beyond.iter().try_fold(value, |value, beyond| call.select(beyond, &filler, &value))?;
    if value.element() == element {
        return Ok(value);
    }
    let (lowest, highest) = super::narrow::integer_range(element).unwrap_or((f64::MIN, f64::MAX));
    call.formula_to(element, [&value], |[x]| x.round().clamp(lowest, highest))
}

fn axes(call: &Call, input: &Value, transform: Transform, is_early: bool) -> Result<Vec<Axis>> {
    let given = |position| Ok(call.optional(position)?.filter(|value| !value.count().is(0)));
    let axes =
        call.attribute("axes")?.unwrap_or_else(|| (0..input.rank() as i64).collect::<Vec<_>>());
    let axes = normalize_axes(&axes, input.rank())?;
    let extents: Vec<Size> = axes.iter().map(|&axis| input.shape()[axis].clone()).collect();
    let (region, scales) = match call.attribute::<Vec<f64>>("scales")? {
        Some(scales) => (None, Some(vector(call, F32, &scales))),
        None if is_early => (None, given(1)?),
        None => (given(1)?, given(2)?),
    };
    let resized = match (given(3)?, scales) {
        (Some(_), _) => to_sizes(call, &extents, &call.shape_input(3)?)?,
        (None, Some(scales)) => by_scales(call, &extents, &scales)?,
        (None, None) => invalid!("it needs scales or sizes"),
    };
    let region = match region.filter(|_| transform == Transform::CropAndResize) {
        Some(region) => call.reshape(&call.cast(&region, F64)?, &sizes![2, axes.len()])?,
        None => call.broadcast(
            &call.unsqueezed(&vector(call, F64, &[0.0, 1.0]), 1)?,
            &sizes![2, axes.len()],
        )?,
    };
    let entries = resized.into_iter().zip(extents).enumerate();
    let entries = entries.map(|(entry, ((scale, output), input))| {
        Ok(Axis { axis: axes[entry], scale, input, output, region: call.pick(&region, 1, entry)? })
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
    Ok(extents
        .iter()
        .map(|extent| (Scale::Ratio(up.clone(), down.clone()), resized(extent)))
        .collect())
}

fn by_scales(call: &Call, extents: &[Size], scales: &Value) -> Result<Vec<(Scale, Size)>> {
    let scales = call.with_shape(
        &call.cast(scales, F32)?,
        &sizes![extents.len()],
        "the numbers of scales and axes",
    )?;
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
    let (mut last, mut current, mut rest) = ((0, 1), (1i64, 0i64), scale);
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

fn real(size: impl Into<Size>) -> Scalar {
    Scalar::size(size).cast(F64)
}

impl Axis {
    /// What tables read: the region's start and end, and then the scale if it is a value.
    fn parameters(&self, call: &Call) -> Result<Value> {
        match &self.scale {
            Scale::Ratio(..) => Ok(self.region.clone()),
            Scale::Value(scale) => {
                call.concat(&[self.region.clone(), call.flat(&call.cast(scale, F64)?)?], 0)
            }
        }
    }

    fn ratio(&self, parameters: crate::graph::Operand) -> (Scalar, Scalar) {
        match &self.scale {
            Scale::Ratio(up, down) => (real(up), real(down)),
            Scale::Value(_) => (parameters.at(sizes![2]), real(1)),
        }
    }

    /// Where in the input an output position lies.
    fn coordinate(
        &self,
        transform: Transform,
        parameters: crate::graph::Operand,
        position: &Size,
    ) -> Scalar {
        let ((up, down), position, input) =
            (self.ratio(parameters), real(position), real(&self.input));
        let center = (&position + 0.5) * &down;
        let half_pixel = (&center - &up * 0.5) / &up;
        // The length before it is rounded down counts, as it does in ONNX's reference.
        let gaps = &input * &up - &down;
        let has_gaps = gaps.greater(0.0);
        let aligned = &position * (&input - 1.0) * &down / gaps;
        match transform {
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
                let (start, end, last) =
                    (parameters.at(sizes![0]), parameters.at(sizes![1]), input - 1.0);
                aligned.when(&has_gaps, &last * 0.5) * (end - &start) + start * last
            }
        }
    }

    /// A whole coordinate as a position in the input.
    fn clamped(&self, coordinate: &Scalar) -> Scalar {
        coordinate.cast(I64).clamp(0.0, Scalar::size(&self.input - 1))
    }
}

fn nearest(
    call: &Call,
    value: &Value,
    axis: &Axis,
    transform: Transform,
    is_early: bool,
) -> Result<Value> {
    use Rounding::*;
    let roundings = [
        ("round_prefer_floor", PreferFloor),
        ("round_prefer_ceil", PreferCeiling),
        ("floor", Floor),
        ("ceil", Ceiling),
    ];
    let rounding = if is_early { Early } else { call.choice("nearest_mode", &roundings)? };
    let repeats = matches!(
        (transform, rounding),
        (Transform::Asymmetric, Floor | Early)
            | (Transform::HalfPixel | Transform::PytorchHalfPixel, PreferFloor | PreferCeiling)
    );
    if let Scale::Ratio(up, down) = &axis.scale
        && repeats
        && up.floor_divide(down) * down == *up
    {
        let repeated =
            super::shape::repeated(call, value, axis.axis, &up.floor_divide(down), true)?;
        return call.with_shape(
            &repeated,
            &replaced(value.shape(), axis.axis, &axis.output),
            "the resized shapes",
        );
    }
    let domain = sizes![&axis.output];
    let table = call.program(
        &domain,
        &[&axis.parameters(call)?],
        vec![fresh(I64, domain.clone())],
        |at, operands| {
            let (place, (up, down)) =
                (axis.coordinate(transform, operands[0], &at[0]), axis.ratio(operands[0]));
            let rounded = match rounding {
                PreferFloor => (place - 0.5).unary(Unary::Ceiling),
                PreferCeiling => (place + 0.5).floor(),
                Floor => place.floor(),
                Ceiling => place.unary(Unary::Ceiling),
                Early => place.unary(Unary::Ceiling).when(&up.less(down), place.floor()),
            };
            code(call, |code| code.store(0, at, axis.clamped(&rounded)))
        },
    )?;
    let shape = replaced(value.shape(), axis.axis, &axis.output);
    call.map(value.element(), &shape, &[value, &table[0]], |at, operands| {
        operands[0].at(replaced(at, axis.axis, Size::data(&operands[1].at(sizes![&at[axis.axis]]))))
    })
}

/// The weight of a sample at some distance, which is not negative.
pub fn cubic_weight(distance: &Scalar, a: f64) -> Scalar {
    let near = (distance * (a + 2.0) - (a + 3.0)) * distance.squared() + 1.0;
    let far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a;
    near.when(&distance.less_or_equal(1.0), far.when(&distance.less(2.0), 0.0))
}

fn interpolated(
    call: &Call,
    value: &Value,
    axis: &Axis,
    transform: Transform,
    mode: Mode,
) -> Result<Value> {
    let (antialias, excludes) = (call.flag("antialias")?, call.flag("exclude_outside")?);
    let (a, radius) =
        (call.attribute_or("cubic_coeff_a", -0.75)?, if mode == Mode::Cubic { 2 } else { 1 });
    // Against aliasing, the filter is stretched by as much as the axis shrinks.
    let reach = match &axis.scale {
        _ if !antialias => Size::from(radius),
        Scale::Ratio(up, down) => (down * radius).ceiling_divide(up.maximum(1)).maximum(radius),
        Scale::Value(_) => {
            (&axis.input * radius).ceiling_divide(axis.output.maximum(1)).maximum(radius)
        }
    };
    let (taps, element) = (&reach * 2, value.element().computed());
    let results =
        vec![fresh(I64, sizes![&axis.output, &taps]), fresh(element, sizes![&axis.output, &taps])];
    let tables = call.program(
        &sizes![&axis.output],
        &[&axis.parameters(call)?],
        results,
        |at, operands| {
            code(call, |code| {
                let place = code.variable(axis.coordinate(transform, operands[0], &at[0])).get();
                let (up, down) = axis.ratio(operands[0]);
                let sample = |tap: &Size| place.floor() + real(tap + 1 - &reach);
                let weight = |tap: &Size| {
                    let distance = (sample(tap) - &place).abs();
                    let distance =
                        if antialias { distance * (&up / &down).minimum(1.0) } else { distance };
                    let weight = match mode {
                        Mode::Cubic => cubic_weight(&distance, a),
                        _ => (real(1) - distance).maximum(0.0),
                    };
                    let counts = if excludes {
                        is_inside(&Size::data(&sample(tap)), &axis.input)
                    } else {
                        1.into()
                    };
                    weight.when(&Scalar::test(counts), 0.0)
                };
                let index = call.index(&taps);
                let total =
                    code.variable(weight(&Size::from(&index)).reduce(Reduction::Sum, &index)).get();
                code.for_each(&taps, |code, tap| {
                    code.store(0, sizes![&at[0], &tap], axis.clamped(&sample(&tap)));
                    let share = weight(&tap) / total.when(&total.equal(0.0).not(), 1.0);
                    code.store(1, sizes![&at[0], &tap], share.cast(element));
                });
            })
        },
    )?;
    let shape = replaced(value.shape(), axis.axis, &axis.output);
    call.map(value.element(), &shape, &[value, &tables[0], &tables[1]], |at, operands| {
        call.sum_over(&taps, |tap| {
            let entry = sizes![&at[axis.axis], tap];
            operands[0].at(replaced(at, axis.axis, Size::data(&operands[1].at(entry.clone()))))
                * operands[2].at(entry)
        })
    })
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
