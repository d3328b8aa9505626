//! Recognises `softmax(f(query * key')) * value`, where `f` is any elementwise work, such as a
//! scale, a mask or a cap. One kernel then does it all, and the scores never reach memory.
//!
//! In a quantised model both products are of 8-bit codes, and the softmax is rounded between them.

use super::matching::{binary, number, scaled, softmax, unary, uncast};
use super::rewrite::{remap, rewrite};
use crate::graph::{
    Attention, Binary, Builder, Element, ElementType, Function, Graph, Operation, Result, Scalar,
    Size, Unary, Value,
};

/// The templates keep a row of the result in registers.
const MOST_HEAD_SIZE: usize = 256;
/// The most operations between the first product and the softmax.
const MOST_DEPTH: usize = 12;
/// The factors that are moved from a query or key to the scores. Others may be what keeps the
/// operand, or the dot product, within the range of its type.
const MOVABLE_FACTORS: std::ops::RangeInclusive<f64> = 1.0 / 256.0..=256.0;

/// Scores in terms of their sources. All have the same leading axes.
struct Scores {
    query: Value,
    key: Value,
    /// See [`Attention::score`].
    score: Scalar,
    others: Vec<Value>,
    /// Whether query and key are codes. Their products are scaled in floats, so no rounding that
    /// follows is exact.
    is_of_codes: bool,
}

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| attention(&rewriter.builder, value))
}

fn attention(builder: &Builder, result: &Value) -> Result<Option<Value>> {
    let is_product = matches!(result.operation(), Operation::MatMul)
        && result.element().computed() == ElementType::F32;
    let (operands, unit) = match product_of_codes(result) {
        Some(codes) => (codes, 1.0),
        None if !is_product => return Ok(None),
        // With no bound on the keys, integer sums could overflow, so the product is of floats.
        None => match [0, 1].map(|position| dequantized(result.operand(position))) {
            [Some((weights, first)), Some((values, second))] => ([weights, values], first * second),
            _ => return fused(builder, result, [result.operand(0), result.operand(1)], None),
        },
    };
    let [codes, values] = operands;
    let Some((weights, code)) = before_rounding(codes) else { return Ok(None) };
    let sums = fused(builder, result, [weights, values], Some(code))?;
    sums.map(|sums| builder.formula([&sums], |[sum]| sum * unit)).transpose()
}

/// An operation with the type of `result`, if the weights are a softmax of products.
fn fused(
    builder: &Builder,
    result: &Value,
    [mut weights, values]: [&Value; 2],
    weight_code: Option<Scalar>,
) -> Result<Option<Value>> {
    let mut remaps = Vec::new();
    let mut zeroes_masked_rows = false;
    loop {
        weights = uncast(weights);
        if let Some(inner) = without_nan(weights) {
            weights = inner;
            zeroes_masked_rows = true;
        } else if keeps_rows(weights) && !matches!(weights.operation(), Operation::Broadcast) {
            remaps.push(weights);
            weights = weights.operand(0);
        } else {
            break;
        }
    }
    let Some((input, _)) = softmax(weights).filter(|(input, axes)| *axes == [input.rank() - 1])
    else {
        return Ok(None);
    };
    let Some(mut scores) = scores(builder, input, MOST_DEPTH)? else { return Ok(None) };
    for remap in remaps.into_iter().rev() {
        scores = scores.remapped(builder, remap)?;
    }
    let values = match weight_code {
        Some(_) if scores.is_of_codes => &widened(builder, values)?,
        Some(_) => return Ok(None),
        None => values,
    };
    let fits = |operand: &Value| {
        let head_size = operand.shape()[operand.rank() - 1].as_usize();
        operand.element() == result.element()
            && operand.rank() == result.rank()
            && head_size.is_some_and(|size| size <= MOST_HEAD_SIZE)
    };
    let Scores { query, key, score, others, .. } = scores;
    if score.element() != ElementType::F32 || ![&query, &key, values].into_iter().all(fits) {
        return Ok(None);
    }
    let operands = [vec![query, key, values.clone()], others].concat();
    let operation = Operation::Attention(Attention { score, zeroes_masked_rows, weight_code });
    Ok(builder.push(operation, operands, vec![result.tensor_type().clone()])?.pop())
}

/// The two operands, if the value is their integer product as a float.
fn product_of_codes(value: &Value) -> Option<[&Value; 2]> {
    let Operation::Elementwise(Function::Cast(ElementType::F32)) = value.operation() else {
        return None;
    };
    let product = value.operand(0);
    let is_of_bytes = matches!(product.operation(), Operation::MatMul)
        && product.element() == ElementType::I32
        && product.node().operands.iter().all(|it| it.element().width() == 1)
        && product.operand(1).rank() == product.rank();
    is_of_bytes.then(|| [product.operand(0), product.operand(1)])
}

/// The bytes and their scale, if the value is made of those with one scale and no zero point.
fn dequantized(value: &Value) -> Option<(&Value, f64)> {
    let (whole, scale) = scaled(value).unwrap_or((value, 1.0));
    let is_widened =
        matches!(whole.operation(), Operation::Elementwise(Function::Cast(ElementType::F32)))
            && matches!(whole.operand(0).element(), ElementType::I8 | ElementType::U8);
    is_widened.then(|| (whole.operand(0), scale))
}

/// The real numbers that were quantised with one scale and no zero point, and what gives their codes.
fn before_rounding(codes: &Value) -> Option<(&Value, Scalar)> {
    let Operation::Elementwise(Function::Cast(element)) = *codes.operation() else { return None };
    let whole = codes.operand(0);
    let is_code =
        matches!(whole.operation(), Operation::Elementwise(Function::Code(of)) if *of == element);
    let [steps] = &whole.node().operands[..] else { return None };
    let (real, factor) = scaled(steps).filter(|_| is_code)?;
    let steps = Scalar::load(0, ElementType::F32, Vec::new()) * factor;
    let code = Scalar::apply(Function::Code(element), vec![steps]);
    Some((real, code.cast(element).cast(ElementType::F32)))
}

/// Codes as floats. They become those ahead of their remaps, where their producer can do it.
fn widened(builder: &Builder, codes: &Value) -> Result<Value> {
    match codes.operation().is_remap() {
        true => remap(builder, codes, &widened(builder, codes.operand(0))?, codes.shape().to_vec()),
        false => builder.cast(codes, ElementType::F32),
    }
}

/// `x`, if the value is `x` with zeros in place of NaNs.
fn without_nan(value: &Value) -> Option<&Value> {
    let Operation::Elementwise(Function::Select) = value.operation() else { return None };
    let [test, kept, zero] = match unary(value.operand(0), Unary::Not) {
        Some(opposite) => [opposite, value.operand(2), value.operand(1)],
        None => [0, 1, 2].map(|position| value.operand(position)),
    };
    (binary(test, Binary::Equal)? == (kept, kept) && number(zero)? == 0.0).then_some(kept)
}

/// Whether the value is a remap that could as well be applied to query and key: it regroups the
/// leading axes, repeats, or only renames sizes.
fn keeps_rows(value: &Value) -> bool {
    match value.operation() {
        Operation::Reshape => {
            let matrix = value.shape().last_chunk::<2>();
            matrix.is_some() && matrix == value.operand(0).shape().last_chunk()
        }
        other => matches!(other, Operation::Broadcast | Operation::Rename),
    }
}

fn scores(builder: &Builder, value: &Value, depth: usize) -> Result<Option<Scores>> {
    let Some(depth) = depth.checked_sub(1) else { return Ok(None) };
    match value.operation() {
        _ if let Some([query, keys]) = product_of_codes(value) => Ok(Some(Scores {
            query: widened(builder, query)?,
            key: builder.transpose_matrices(&widened(builder, keys)?)?,
            score: Scalar::load(0, ElementType::F32, Vec::new()),
            others: Vec::new(),
            is_of_codes: true,
        })),
        Operation::MatMul
            if value.element().is_float() && value.operand(1).rank() == value.rank() =>
        {
            let (query, query_scale) = unscaled(builder, value.operand(0))?;
            let (keys, key_scale) = unscaled(builder, value.operand(1))?;
            let score = Scalar::load(0, value.element(), Vec::new()) * (query_scale * key_scale);
            let key = builder.transpose_matrices(&keys)?;
            Ok(Some(Scores { query, key, score, others: Vec::new(), is_of_codes: false }))
        }
        // Factors are merged and quotients become products, which moves a score's last digit.
        Operation::Elementwise(function) => {
            if let Some((rest, factor)) = scaled(value) {
                return Ok(scores(builder, rest, depth)?
                    .map(|scores| Scores { score: &scores.score * factor, ..scores }));
            }
            let operands = &value.node().operands;
            let is_cast = matches!(function, Function::Cast(_));
            for operand in operands.iter().filter(|it| it.element().is_float() || is_cast) {
                let found = scores(builder, operand, depth)?;
                let found = found.filter(|it| it.is_of_codes || !function.has_jumps());
                let Some(mut scores) = found else { continue };
                let arguments = operands.iter().map(|other| match number(other) {
                    _ if other == operand => scores.score.clone(),
                    Some(number) => Scalar::float(other.element(), number),
                    None => {
                        scores.others.push(other.clone());
                        Scalar::load(2 + scores.others.len(), other.element(), Vec::new())
                    }
                });
                scores.score = Scalar::apply(*function, arguments.collect());
                return Ok(Some(scores));
            }
            Ok(None)
        }
        _ if keeps_rows(value) => scores(builder, value.operand(0), depth)?
            .map(|scores| scores.remapped(builder, value))
            .transpose(),
        _ => Ok(None),
    }
}

/// The value without a constant factor that was applied before its last remaps, and that factor.
fn unscaled(builder: &Builder, value: &Value) -> Result<(Value, f64)> {
    if let Some((rest, factor)) = scaled(value)
        && MOVABLE_FACTORS.contains(&factor.abs())
    {
        return Ok((rest.clone(), factor));
    } else if value.operation().is_remap() {
        let (source, factor) = unscaled(builder, value.operand(0))?;
        return Ok((remap(builder, value, &source, value.shape().to_vec())?, factor));
    }
    Ok((value.clone(), 1.0))
}

impl Scores {
    /// The sources of these scores after `like`, for which [`keeps_rows`] holds.
    fn remapped(self, builder: &Builder, like: &Value) -> Result<Self> {
        let [batch @ .., queries, keys] = like.shape() else { unreachable!("scores are matrices") };
        let matrices = |source: &Value, rows: &Size| {
            let width = source.shape()[source.rank() - 1].clone();
            let shape = [batch, &[rows.clone(), width]].concat();
            // Empty scores can take any batch, which the query or the key may not have.
            if matches!(like.operation(), Operation::Reshape) {
                let wanted = Size::product(&shape);
                let found = source.count();
                let message = "an attention without scores needs {} elements of an operand with {}";
                builder.require(wanted.less_or_equal(&found), message, &[&wanted, &found])?;
            }
            remap(builder, like, source, shape)
        };
        let others =
            self.others.iter().map(|other| remap(builder, like, other, like.shape().to_vec()));
        Ok(Self {
            query: matrices(&self.query, queries)?,
            key: matrices(&self.key, keys)?,
            others: others.collect::<Result<_>>()?,
            ..self
        })
    }
}
