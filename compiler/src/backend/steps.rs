//! The steps of a schedule as those of a program.

use super::chip::Chip;
use super::{Lowering, Result, Variant, generic, hopper, method};
use crate::graph::{Size, Symbol};
use crate::schedule::{Body, Contraction, Dispatch, Format, Recurrence, Step, Work};
use migx_format as format;

pub fn lower_body(lowering: &mut Lowering, body: &Body) -> Result<Vec<format::Step>> {
    let lower_all = |steps: &[Step], lowering: &mut Lowering| {
        steps.iter().try_for_each(|step| lower_step(lowering, step))
    };
    let steps = lowering.body(&body.owned, |lowering| lower_all(&body.steps, lowering))?;
    let ending = lowering.body(&[].into(), |lowering| lower_all(&body.ending, lowering))?;
    Ok([steps, ending].concat())
}

fn lower_step(lowering: &mut Lowering, step: &Step) -> Result<()> {
    let step = match step {
        Step::Dispatch(dispatch) => return lower_dispatch(lowering, dispatch, &0.into()),
        Step::Allocate(buffer) => return lowering.allocate(buffer),
        Step::Move { from, to } => {
            format::Step::Move { from: lowering.id_of(from)?, to: lowering.id_of(to)? }
        }
        Step::Require(requirement) => {
            format::Step::Require(lowering.expressions.requirement(requirement))
        }
        Step::ReadSizes { buffer, symbols } => format::Step::ReadSizes {
            buffer: lowering.id_of(buffer)?,
            variables: symbols.iter().map(|&symbol| lowering.expressions.symbol(symbol)).collect(),
        },
        Step::Assign(sizes) => {
            let table = &mut lowering.expressions;
            let entry = |(symbol, size): &(Symbol, Size)| (table.symbol(*symbol), table.size(size));
            format::Step::Assign(sizes.iter().map(entry).collect())
        }
        Step::If { condition, then, otherwise } => format::Step::If {
            then: lower_body(lowering, then)?,
            otherwise: lower_body(lowering, otherwise)?,
            condition: lowering.expressions.size(condition),
        },
        Step::Loop { recurrence: Some(recurrence), .. } if launches(lowering, recurrence)? => {
            let steps = recurrence.step.extent().maximum(0);
            return lower_step(lowering, &Step::Assign(vec![(recurrence.counter, steps)]));
        }
        Step::Loop { condition, body, .. } => format::Step::Loop {
            body: lower_body(lowering, body)?,
            condition: lowering.expressions.size(condition),
        },
    };
    lowering.push(step);
    Ok(())
}

/// Runs the whole loop in one launch, if the chip has a kernel for it.
fn launches(lowering: &mut Lowering, recurrence: &Recurrence) -> Result<bool> {
    if !matches!(lowering.chip, Chip::Gpu(gpu) if gpu.is_hopper) {
        return Ok(false);
    }
    lowering.origin = recurrence.origin.clone();
    let Some(variant) = hopper::recurrence(lowering, recurrence)? else { return Ok(false) };
    lowering.launch(vec![variant]).map(|()| true)
}

/// Launches nothing at the sizes where it is `done`.
fn lower_dispatch(lowering: &mut Lowering, dispatch: &Dispatch, done: &Size) -> Result<()> {
    lowering.origin = dispatch.origin.clone();
    let mut variants = match &dispatch.work {
        _ if done.is(1) => return Ok(()),
        Work::Fills(fills) => vec![generic::fills(lowering.chip, "map", fills)],
        Work::Statements(statements) => vec![generic::statements(lowering.chip, statements)],
        // One launch takes both at the sizes where a method can. At the others, each has its own.
        Work::Contraction(contraction) if let Some(leader) = &contraction.leader => {
            let done = method::launch_with_leader(lowering, contraction)?;
            let alone = Contraction { leader: None, ..Contraction::clone(contraction) };
            let alone =
                Dispatch { origin: dispatch.origin.clone(), work: Work::Contraction(alone.into()) };
            lower_dispatch(lowering, leader, &done)?;
            return lower_dispatch(lowering, &alone, &done);
        }
        Work::Contraction(contraction) => variants_of(lowering, contraction)?,
    };
    variants.retain(|variant| variant.guard != *done);
    variants.iter_mut().for_each(|variant| variant.guard = &variant.guard * done.not());
    lowering.launch(variants)
}

fn variants_of(lowering: &mut Lowering, contraction: &Contraction) -> Result<Vec<Variant>> {
    let has_float8 = matches!(lowering.chip, Chip::Gpu(gpu) if gpu.multiplies(Format::Float8));
    let on_codes = contraction.on_float8_codes().filter(|_| has_float8);
    let mut variants = method::for_all_sizes(lowering, on_codes.as_ref().unwrap_or(contraction))?;
    if variants.is_empty() {
        lowering.missed("no tuned kernel takes this product, so it runs as plain loops");
        variants.push(generic::fills(lowering.chip, "map", &[contraction.as_loops()]));
    }
    Ok(variants)
}
