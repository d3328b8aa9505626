//! Folds per-channel factors after a convolution, such as batch norm's, into its weights.

use super::matching::{binary, broadcast};
use super::rewrite::{Rewriter, rewrite};
use crate::graph::{Binary, ElementType, Graph, Operation, Result, Size, Uses, Value, interpret};
use crate::settings::Precision;

/// Batch norm spelled out after a bias takes five.
const MOST_STEPS: usize = 6;
/// Adding a larger number and taking it away again is a way to round, which folding would undo.
const LARGEST_SHIFT: f64 = 1e6;

pub(super) fn run(graph: &Graph, precision: Precision) -> Result<Graph> {
    let uses = Uses::new(graph);
    rewrite(graph, &|rewriter, old, _| {
        let (mut steps, mut value) = (Vec::new(), old);
        while let Some((rest, function, constant)) =
            step(value).filter(|(rest, ..)| uses.count(rest) == 1)
            && steps.len() < MOST_STEPS
        {
            steps.push((function, constant));
            value = rest;
        }
        let is_foldable = matches!(value.operation(), Operation::Convolution(_))
            && value.element() == ElementType::F32
            && value.operand(1).is_constant();
        match steps[..] {
            [] | [(Binary::Add, _)] => Ok(None),
            _ if is_foldable && stays_in_range(value.operand(1), &steps, precision)? => {
                fold(rewriter, value, &steps).map(Some)
            }
            _ => Ok(None),
        }
    })
}

/// The value as `function(rest, constant)`, for a constant that varies by channel at most.
fn step(value: &Value) -> Option<(&Value, Binary, &Value)> {
    [Binary::Add, Binary::Subtract, Binary::Multiply, Binary::Divide].into_iter().find_map(
        |function| {
            let (x, y) = binary(value, function)?;
            let commutes = matches!(function, Binary::Add | Binary::Multiply);
            [(x, y), (y, x)].into_iter().take(1 + usize::from(commutes)).find_map(
                |(rest, repeated)| {
                    let constant = broadcast(repeated).filter(|constant| constant.is_constant())?;
                    let mut sizes = constant.shape().iter().enumerate();
                    sizes
                        .all(|(axis, size)| axis == 1 || size.is(1))
                        .then_some((rest, function, constant))
                },
            )
        },
    )
}

/// Whether no filter overflows as it is scaled, or becomes so small that storing it loses its
/// digits. Otherwise the steps stay in the epilogue. They are listed last first.
fn stays_in_range(
    weights: &Value,
    steps: &[(Binary, &Value)],
    precision: Precision,
) -> Result<bool> {
    let (least, most) = match precision {
        // Down to here, a float16 has one more digit than a bfloat16.
        Precision::F16 => (half::f16::MIN_POSITIVE.to_f64() / 4.0, half::f16::MAX.to_f64()),
        _ => (half::bf16::MIN_POSITIVE.to_f64(), half::bf16::MAX.to_f64()),
    };
    let weights = interpret::constant(weights)?;
    if weights.count() == 0 {
        return Ok(false);
    }
    let constants = steps.iter().map(|(_, constant)| interpret::constant(constant));
    let constants = constants.collect::<Result<Vec<_>>>()?;
    let filters = weights.data().chunks(weights.data().len() / weights.shape()[0]);
    Ok(filters.enumerate().all(|(channel, filter)| {
        let original = f64::from(migx_dense::Magnitudes::of(filter).largest);
        // Training leaves some filters so small that they are stored as zeros anyway.
        let is_lost = original < least / 512.0;
        let mut scaled = original;
        let mut shift = 0.0;
        steps.iter().zip(&constants).rev().all(|((function, _), constant)| {
            let number = constant.get(channel % constant.count()).to_f64();
            shift = function.on_floats(shift, number);
            if matches!(function, Binary::Multiply | Binary::Divide) {
                scaled = function.on_floats(scaled, number.abs());
            }
            let keeps_digits = is_lost || scaled == 0.0 || scaled >= least.min(original);
            keeps_digits && scaled <= most && shift.abs() <= LARGEST_SHIFT
        })
    }))
}

/// `steps` are listed last first.
fn fold(rewriter: &Rewriter, product: &Value, steps: &[(Binary, &Value)]) -> Result<Value> {
    let builder = &rewriter.builder;
    let (mut weights, mut shift) =
        (product.operand(1).clone(), builder.float(ElementType::F32, 0.0));
    for &(function, constant) in steps.iter().rev() {
        shift = builder.binary(function, &shift, constant)?;
        if matches!(function, Binary::Multiply | Binary::Divide) {
            let mut by_filter = vec![Size::from(1); weights.rank()];
            by_filter[0] = constant.count();
            weights =
                builder.binary(function, &weights, &builder.reshape(constant, &by_filter)?)?;
        }
    }
    let (node, origin) = (product.node(), builder.origin());
    builder.set_origin(node.origin.clone());
    let operands = vec![rewriter.current(product.operand(0)), weights];
    let scaled = builder.push(node.operation.clone(), operands, node.types.clone())?;
    builder.set_origin(origin);
    builder.add(&scaled[0], &shift)
}
