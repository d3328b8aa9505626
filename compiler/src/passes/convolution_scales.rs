//! Folds per-channel factors after a convolution, such as batch norm's, into its weights.

use super::matching::broadcast;
use super::rewrite::{Rewriter, rewrite};
use crate::graph::{
    Binary, ElementType, Function, Graph, Operation, Result, Size, Uses, Value, interpret,
};
use crate::settings::Precision;

/// Batch norm spelled out after a bias takes five.
const MOST_STEPS: usize = 6;
/// Adding a larger number and taking it away again is a way to round, which folding would undo.
const LARGEST_SHIFT: f64 = 1e6;

/// Arithmetic with a constant that varies by channel at most.
struct ChannelStep<'a> {
    function: Binary,
    constant: &'a Value,
}

pub(super) fn run(graph: &Graph, precision: Precision) -> Result<Graph> {
    let uses = Uses::new(graph);
    rewrite(graph, &|rewriter, old, _| {
        let mut steps = Vec::new();
        let mut value = old;
        while let Some((rest, step)) = last_step(value)
            && uses.count(rest) == 1
            && steps.len() < MOST_STEPS
        {
            steps.insert(0, step);
            value = rest;
        }
        let is_foldable = matches!(value.operation(), Operation::Convolution(_))
            && value.element() == ElementType::F32
            && value.operand(1).is_constant()
            && value.operand(1).float8_codes().is_none();
        match steps[..] {
            [] | [ChannelStep { function: Binary::Add, .. }] => Ok(None),
            _ if is_foldable && stays_in_range(value.operand(1), &steps, precision)? => {
                fold(rewriter, value, &steps).map(Some)
            }
            _ => Ok(None),
        }
    })
}

/// The value as a step after another value.
fn last_step(value: &Value) -> Option<(&Value, ChannelStep<'_>)> {
    let &Operation::Elementwise(Function::Binary(function)) = value.operation() else {
        return None;
    };
    let places: &[usize] = match function {
        Binary::Add | Binary::Multiply => &[1, 0],
        Binary::Subtract | Binary::Divide => &[1],
        _ => &[],
    };
    places.iter().find_map(|&place| {
        let constant = broadcast(value.operand(place)).filter(|source| source.is_constant())?;
        let mut sizes = constant.shape().iter().enumerate();
        let is_by_channel = sizes.all(|(axis, size)| axis == 1 || size.is(1));
        is_by_channel.then_some((value.operand(1 - place), ChannelStep { function, constant }))
    })
}

/// Whether no filter overflows as it is scaled, or becomes so small that storing it loses its
/// digits. Otherwise the steps stay in the epilogue.
fn stays_in_range(weights: &Value, steps: &[ChannelStep], precision: Precision) -> Result<bool> {
    let [least, most] = match precision {
        // Down to here, a float16 has one more digit than a bfloat16.
        Precision::F16 => [half::f16::MIN_POSITIVE.to_f64() / 4.0, half::f16::MAX.to_f64()],
        _ => [half::bf16::MIN_POSITIVE, half::bf16::MAX].map(f64::from),
    };
    let weights = interpret::constant(weights)?;
    if weights.count() == 0 {
        return Ok(false);
    }
    let constants = steps.iter().map(|step| interpret::constant(step.constant));
    let constants = constants.collect::<Result<Vec<_>>>()?;
    let filters = weights.data().chunks(weights.data().len() / weights.shape()[0]);
    Ok(filters.enumerate().all(|(channel, filter)| {
        let original = f64::from(migx_dense::Magnitudes::of(filter).largest);
        // Training leaves some filters so small that they are stored as zeros anyway.
        let is_lost = original < least / 512.0;
        let mut scaled = original;
        let mut shift = 0.0;
        steps.iter().zip(&constants).all(|(ChannelStep { function, .. }, constant)| {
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

fn fold(rewriter: &Rewriter, product: &Value, steps: &[ChannelStep]) -> Result<Value> {
    let builder = &rewriter.builder;
    let mut weights = product.operand(1).clone();
    let mut shift = builder.float(ElementType::F32, 0.0);
    for &ChannelStep { function, constant } in steps {
        shift = builder.binary(function, &shift, constant)?;
        if matches!(function, Binary::Multiply | Binary::Divide) {
            let mut by_filter = vec![Size::from(1); weights.rank()];
            by_filter[0] = constant.count();
            weights =
                builder.binary(function, &weights, &builder.reshape(constant, &by_filter)?)?;
        }
    }
    let node = product.node();
    let origin = builder.origin();
    builder.set_origin(node.origin.clone());
    let operands = vec![rewriter.current(product.operand(0)), weights];
    let scaled = builder.push(node.operation.clone(), operands, node.types.clone())?;
    builder.set_origin(origin);
    builder.add(&scaled[0], &shift)
}
