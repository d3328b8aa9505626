//! Normalizations. Each is computed in `F32` or wider, whatever its `stash_type` allows.

use super::prelude::*;
use super::shape::repeated;

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 1, batch_normalization),
    one("GroupNormalization", 18, group_normalization),
    one("InstanceNormalization", 1, instance_normalization),
    one("LRN", 1, local_response_normalization),
    // ONNX Runtime's optimiser writes this one and the next into models of any opset.
    many("LayerNormalization", 1, layer_normalization),
    many("SimplifiedLayerNormalization", 1, root_mean_square_normalization)
        .note("ONNX Runtime's name for RMSNormalization."),
    one("LpNormalization", 1, lp_normalization),
    one("MeanVarianceNormalization", 9, mean_variance_normalization),
    many("RMSNormalization", 23, root_mean_square_normalization),
];

/// A value with zero mean and unit variance over some axes, and what was done to it.
pub struct Standardized {
    pub value: Value,
    pub mean: Value,
    pub inverse_deviation: Value,
}

pub fn standardized(
    call: &Call,
    value: &Value,
    axes: &[usize],
    epsilon: f64,
) -> Result<Standardized> {
    let mean = call.mean(value, axes)?;
    let centered = call.subtract(&call.widened(value)?, &mean)?;
    let (value, inverse_deviation) = unit_mean_square(call, &centered, axes, epsilon)?;
    Ok(Standardized { value, mean, inverse_deviation })
}

/// The value over its root mean square, and the factor that made it so.
pub fn unit_mean_square(
    call: &Call,
    value: &Value,
    axes: &[usize],
    epsilon: f64,
) -> Result<(Value, Value)> {
    let value = call.widened(value)?;
    let mean_square = call.mean(&call.multiply(&value, &value)?, axes)?;
    let factor = call.formula([&mean_square], |[x]| (x + epsilon).sqrt().reciprocal())?;
    Ok((call.multiply(&value, &factor)?, factor))
}

/// `value * scale + bias`, in the value's type and shape, then converted to `element`.
pub fn affine(
    call: &Call,
    value: &Value,
    scale: &Value,
    bias: Option<&Value>,
    element: ElementType,
) -> Result<Value> {
    let converted = |factor: &Value| call.cast(factor, value.element());
    let scaled = call.multiply(value, &call.broadcast(&converted(scale)?, value.shape())?)?;
    call.cast(&call.biased(&scaled, bias.map(converted).transpose()?.as_ref())?, element)
}

fn epsilon(call: &Call) -> Result<f64> {
    call.attribute_or("epsilon", 1e-5)
}

fn trailing_axes(call: &Call, value: &Value) -> Result<Vec<usize>> {
    Ok((call.axis(-1, value.rank())?..value.rank()).collect())
}

fn layer_normalization(call: &Call) -> Result<Vec<Value>> {
    let input = call.floats(0)?;
    let stash = call.attribute_or("stash_type", F32)?;
    let Standardized { value, mean, inverse_deviation } =
        standardized(call, &input, &trailing_axes(call, &input)?, epsilon(call)?)?;
    let result =
        affine(call, &value, &call.floats(1)?, call.optional(2)?.as_ref(), input.element())?;
    Ok(vec![result, call.cast(&mean, stash)?, call.cast(&inverse_deviation, stash)?])
}

fn root_mean_square_normalization(call: &Call) -> Result<Vec<Value>> {
    let (input, scale) = (call.floats(0)?, call.floats(1)?);
    let (value, factor) =
        unit_mean_square(call, &input, &trailing_axes(call, &input)?, epsilon(call)?)?;
    let factor = call.cast(&factor, call.attribute_or("stash_type", F32)?)?;
    Ok(vec![affine(call, &value, &scale, None, scale.element())?, factor])
}

fn instance_normalization(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    call.require_rank(&input, 2, "its input")?;
    let (image, members) = grouped_image(&input).unwrap_or((&input, 1));
    let grouping = [&input.shape()[1], &members.into()];
    let value = standardized_channels(call, image, grouping, epsilon(call)?)?;
    let per_channel = |position| {
        let vector = call.flat(&call.along(&call.floats(position)?, 1, &input)?)?;
        let vector = call.broadcast(&vector, &input.shape()[1..2])?;
        call.along(&repeated(call, &vector, 0, &members.into(), true)?, 1, &value)
    };
    let result = affine(call, &value, &per_channel(1)?, Some(&per_channel(2)?), input.element())?;
    call.reshape(&result, input.shape())
}

/// Exporters spell a group norm as an instance norm of the image reshaped to `[N, groups, -1]`.
/// This gives that image, whose layout can then stay as it is, and the channels in a group.
fn grouped_image(value: &Value) -> Option<(&Value, usize)> {
    let image = matches!(value.operation(), Operation::Reshape).then(|| value.operand(0))?;
    let ([batch, groups, _], [images, channels, _, _, ..]) = (value.shape(), image.shape()) else {
        return None;
    };
    let groups = groups.as_usize()?;
    let channels = channels.as_usize()?;
    let is_grouped = batch == images && channels > 0 && channels.is_multiple_of(groups);
    is_grouped.then(|| (image, channels / groups))
}

fn group_normalization(call: &Call) -> Result<Value> {
    let (input, scale, bias) = (call.floats(0)?, call.floats(1)?, call.floats(2)?);
    call.require_rank(&input, 2, "its input")?;
    let groups = call.count("num_groups", None)?;
    let value = standardized_groups(call, &input, groups)?;
    // Before opset 21 there is a scale for each group, not for each channel.
    let per_channel = |vector: &Value| match call.opset < 21 && vector.count().is(groups as i64) {
        true => {
            let members = input.shape()[1].floor_divide(groups);
            call.along(&repeated(call, &call.flat(vector)?, 0, &members, true)?, 1, &value)
        }
        false => call.along(vector, 1, &value),
    };
    affine(call, &value, &per_channel(&scale)?, Some(&per_channel(&bias)?), input.element())
}

/// Standardizes each group of channels of an input `[N, C, ..]`.
pub fn standardized_groups(call: &Call, input: &Value, groups: usize) -> Result<Value> {
    let epsilon = epsilon(call)?;
    let members = call.divide_evenly(&input.shape()[1], groups, "the number of channels")?;
    standardized_channels(call, input, [&groups.into(), &members], epsilon)
}

/// As [`standardized_groups`], given the number of groups and of channels in each.
fn standardized_channels(
    call: &Call,
    input: &Value,
    [groups, members]: [&Size; 2],
    epsilon: f64,
) -> Result<Value> {
    let [batch, _, space @ ..] = input.shape() else { unreachable!("the rank was checked") };
    if space.len() < 2 {
        let grouped =
            call.reshape(input, &sizes![batch, groups, members * Size::product(space)])?;
        return call.reshape(&standardized(call, &grouped, &[2], epsilon)?.value, input.shape());
    }
    // Each channel of an image is summed apart, which suits the layout of convolutions.
    let input = call.widened(input)?;
    let first_axis = if members.is(1) { 2 } else { input.rank() - 1 };
    let axes = Vec::from_iter(first_axis..input.rank());
    let means = call.mean(&input, &axes)?;
    // The two differences have opposite signs, since one value with two readers would be stored.
    let squares = call.formula([&input, &means], |[x, mean]| (mean - x).squared())?;
    let variances = call.mean(&squares, &axes)?;
    let [mean, factor] = match members.is(1) {
        true => [means, call.formula([&variances], |[x]| (x + epsilon).sqrt().reciprocal())?],
        false => group_statistics(call, [&means, &variances], [groups, members], epsilon)?,
    };
    call.formula([&input, &mean, &factor], |[x, mean, factor]| (x - mean) * factor)
}

/// The mean of each group, and one over its deviation, from the means and variances of its lines.
/// Both are one tensor, and so one kernel. A copy for each channel spares the image's kernels a
/// division in every lane.
fn group_statistics(
    call: &Call,
    lines @ [means, _]: [&Value; 2],
    [groups, members]: [&Size; 2],
    epsilon: f64,
) -> Result<[Value; 2]> {
    let [batch, channels, space @ ..] = means.shape() else { unreachable!("it is an image") };
    let count = members * Size::product(space);
    let rows = sizes![2, batch, groups];
    let both =
        call.map(means.element(), &sizes![Size::product(&rows), members], &lines, |at, lines| {
            let at = at[0].unflatten(&rows);
            let average = |term: &dyn Fn(Vec<Size>) -> Scalar| {
                let index = call.index(&count);
                let line = Size::from(&index);
                let channel = &at[2] * members + line.remainder(members);
                let place =
                    [vec![at[1].clone(), channel], line.floor_divide(members).unflatten(space)];
                let total = term(place.concat()).reduce(Reduction::Sum, &index);
                total / Scalar::size(&count).cast(means.element())
            };
            let mean = average(&|line| lines[0].at(line));
            let variance =
                average(&|line| lines[1].at(&line[..]) + (lines[0].at(line) - &mean).squared());
            (variance + epsilon).sqrt().reciprocal().when(&Scalar::test(&at[0]), mean)
        })?;
    let both = call.reshape(&both, &sizes![2, batch, channels])?;
    let mut shape = sizes![batch, channels].to_vec();
    shape.resize(means.rank(), 1.into());
    let part = |start: usize| call.reshape(&call.narrow(&both, 0, start.into(), 1.into())?, &shape);
    Ok([part(0)?, part(1)?])
}

fn batch_normalization(call: &Call) -> Result<Vec<Value>> {
    let original = call.floats(0)?;
    call.require_rank(&original, 1, "its input")?;
    let input =
        if original.rank() == 1 { call.unsqueezed(&original, 1)? } else { original.clone() };
    let element = input.element().computed();
    let is_spatial = call.attribute_or("spatial", true)?;
    let parameter = |position: usize| {
        let given = call.cast(&call.floats(position)?, element)?;
        match is_spatial || given.rank() == 1 {
            true => call.along(&given, 1, &input),
            false => call.reshape(&given, &replaced(input.shape(), 0, 1)),
        }
    };
    let mut mean = parameter(3)?;
    let mut variance = parameter(4)?;
    let mut running = Vec::new();
    if call.flag("training_mode")? || (call.opset < 14 && call.wants(1)) {
        let axes: Vec<usize> = (0..input.rank()).filter(|&axis| axis != 1).collect();
        let current_mean = call.mean(&input, &axes)?;
        let squares = call
            .formula([&call.widened(&input)?, &current_mean], |[x, mean]| (x - mean).squared())?;
        let current_variance = call.mean(&squares, &axes)?;
        let momentum = call.attribute_or("momentum", 0.9)?;
        for (position, old, new) in [(3, &mean, &current_mean), (4, &variance, &current_variance)] {
            let to = call.input(position)?.element();
            let blend = call
                .formula_to(to, [old, new], |[old, new]| old * momentum + new * (1.0 - momentum))?;
            running.push(call.flat(&blend)?);
        }
        (mean, variance) = (current_mean, current_variance);
    }
    // With constant statistics, these two fold, and what is left is one multiply and add.
    let epsilon = epsilon(call)?;
    let scale = call.formula([&parameter(1)?, &variance], |[scale, variance]| {
        scale / (variance + epsilon).sqrt()
    })?;
    let bias =
        call.formula([&parameter(2)?, &mean, &scale], |[bias, mean, scale]| bias - mean * scale)?;
    let result = affine(call, &call.widened(&input)?, &scale, Some(&bias), input.element())?;
    Ok([vec![call.reshape(&result, original.shape())?], running].concat())
}

fn lp_normalization(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let axis = call.axis(-1, input.rank())?;
    let norm = super::reduce::norm(call, &input, &[axis], call.count("p", Some(2))?)?;
    call.formula_to(input.element(), [&input, &norm], |[x, norm]| {
        x.constant(0.0).when(&norm.equal(0.0), &x / &norm)
    })
}

fn mean_variance_normalization(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let axes = normalize_axes(&call.attribute_or("axes", vec![0, 2, 3])?, input.rank())?;
    let centered = call.subtract(&call.widened(&input)?, &call.mean(&input, &axes)?)?;
    let variance = call.mean(&call.multiply(&centered, &centered)?, &axes)?;
    call.formula_to(input.element(), [&centered, &variance], |[x, variance]| {
        x / (variance.sqrt() + 1e-9)
    })
}

fn local_response_normalization(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let size = call.count("size", None)?;
    call.require_rank(&input, 2, "its input")?;
    let alpha = call.attribute_or("alpha", 1e-4)?;
    let beta = call.attribute_or("beta", 0.75)?;
    let bias = call.attribute_or("bias", 1.0)?;
    call.map(input.element(), input.shape(), &[&input], |at, operands| {
        let tap = call.index(size);
        let channel = &at[1] + &tap - (size - 1) / 2;
        let is_inside = Scalar::test(is_inside(&channel, &input.shape()[1]));
        let square = operands[0].at(replaced(at, 1, channel)).squared().only_if(&is_inside, 0.0);
        operands[0].at(at)
            / (square.reduce(Reduction::Sum, &tap) * (alpha / size as f64) + bias).power(beta)
    })
}
