//! NonMaxSuppression.
//!
//! The greedy choice is serial, but the comparisons of boxes are not. Candidates are taken in
//! blocks, best first. One kernel compares a block with the boxes kept so far and with itself, and
//! a second, which only looks at the resulting bits, makes the choice.

use super::code::{Code, counted_loop, fresh, updated};
use super::cumulative::{running, true_positions};
use super::gather::gather_elements;
use super::prelude::*;
use super::sort::sorted_positions;

pub const OPERATORS: &[Operator] = &[one("NonMaxSuppression", 10, non_max_suppression)];

/// A block has a bit for each candidate in this many words. As many threads share the comparisons
/// of one candidate.
const WORDS: usize = 8;
const WORD_BITS: usize = 32;
const BLOCK: usize = WORDS * WORD_BITS;

/// For each row, which is one class of one image, the boxes that may be chosen, best first.
struct Candidates {
    /// `[rows, most]`; a row's entries past its count mean nothing.
    boxes: Value,
    /// `[rows]`.
    counts: Value,
}

fn non_max_suppression(call: &Call) -> Result<Value> {
    let (boxes, scores) = (call.floats(0)?, call.floats(1)?);
    let [images, classes, count] = &call.dimensions(&scores, "the scores")?;
    let boxes =
        call.with_shape(&boxes, &sizes![images, count, 4], "the shapes of boxes and scores")?;
    let optional = |position| -> Result<_> {
        let given = call.given(position, Call::numbers)?.filter(|value| !value.count().is(0));
        given.map(|value| call.single(&value)).transpose()
    };
    let limit = optional(2)?.map_or(Ok(Size::from(0)), |_| call.size(2))?;
    let threshold = call.cast(&optional(3)?.unwrap_or_else(|| call.float(F32, 0.0)), F32)?;

    let scores = call.reshape(&scores, &sizes![images * classes, count])?;
    let candidates = candidates(call, &scores, optional(4)?)?;
    let corners = corners(call, &call.cast(&boxes, F32)?, &candidates.boxes, classes)?;
    let capacity = limit.maximum(0).minimum(&candidates.boxes.shape()[1]);
    let (kept, kept_counts) = choose(call, &corners, &candidates.counts, &threshold, &capacity)?;

    let places = call.positions(&capacity, 1, 2)?;
    let is_used = call.binary(Binary::Less, &places, &call.unsqueezed(&kept_counts, 1)?)?;
    let slots = true_positions(call, &call.flat(&is_used)?)?;
    let shape = sizes![&slots.shape()[0], 3];
    call.map(I64, &shape, &[&slots, &kept, &candidates.boxes], |at, operands| {
        let slot = Size::data(&operands[0].at(sizes![&at[0]]));
        let row = slot.floor_divide(&capacity);
        let candidate = Size::data(&operands[1].at(sizes![&row, slot.remainder(&capacity)]));
        let source = at[1].equal(0).select(row.floor_divide(classes), row.remainder(classes));
        let chosen = operands[2].at(sizes![row, candidate]);
        chosen.when(&Scalar::test(at[1].equal(2)), Scalar::size(source))
    })
}

fn candidates(call: &Call, scores: &Value, threshold: Option<Value>) -> Result<Candidates> {
    let [rows, count] = &call.dimensions(scores, "the scores")?;
    let Some(threshold) = threshold else {
        let counts = call.broadcast(&call.size_value(count, I64)?, &sizes![rows])?;
        return Ok(Candidates { boxes: sorted_positions(call, scores, count, true)?, counts });
    };
    // Few boxes pass the threshold as a rule, so they are gathered before they are sorted.
    let passes =
        call.binary(Binary::Less, &call.cast(&threshold, F32)?, &call.cast(scores, F32)?)?;
    let ones = call.cast(&passes, I64)?;
    let counts = call.flat(&call.reduce(Reduction::Sum, &ones, &[1])?)?;
    let most = call
        .formula([&call.reduce(Reduction::Maximum, &counts, &[0])?], |[most]| most.maximum(0.0))?;
    let shape = sizes![rows, &call.counts(&most)?[0]];
    let places = running(call, Reduction::Sum, &ones, 1, true)?;
    let no_boxes = call.filled(I64, &shape, 0.0)?;
    let no_scores = call.filled(scores.element(), &shape, f64::NEG_INFINITY)?;
    let results = [updated(&no_boxes, 0), updated(&no_scores, 1)];
    let operands = [&no_boxes, &no_scores, &passes, &places, scores];
    let [boxes, scores] =
        call.routine_results(scores.shape(), &operands, results, |code, at, operands| {
            code.when(operands[2].at(at), |code| {
                let place = sizes![&at[0], Size::data(&operands[3].at(at))];
                code.store(0, place.clone(), Scalar::size(&at[1]));
                code.store(1, place, operands[4].at(at));
            });
        })?;
    let order = sorted_positions(call, &scores, &shape[1], true)?;
    Ok(Candidates { boxes: gather_elements(call, &boxes, &order, 1)?, counts })
}

/// `[rows, most, 4]`: the lower bounds of each candidate on both axes, then the upper ones.
fn corners(call: &Call, boxes: &Value, candidates: &Value, classes: &Size) -> Result<Value> {
    let is_centered = call.flag("center_point_box")?;
    let result = fresh(F32, [candidates.shape(), &sizes![4]].concat());
    call.routine_result(candidates.shape(), &[boxes, candidates], result, |code, at, operands| {
        let image = at[0].floor_divide(classes);
        let index = Size::data(&operands[1].at(at));
        for axis in 0..2 {
            let [first, second] =
                [axis, axis + 2].map(|entry| operands[0].at(sizes![&image, &index, entry]));
            let (lower, upper) = match is_centered {
                true => (&first - &second * 0.5, &first + &second * 0.5),
                false => (first.minimum(&second), first.maximum(&second)),
            };
            code.store(0, sizes![&at[0], &at[1], axis], lower);
            code.store(0, sizes![&at[0], &at[1], axis + 2], upper);
        }
    })
}

fn overlaps(first: &[Scalar; 4], second: &[Scalar; 4], threshold: &Scalar) -> Scalar {
    let shared = |axis: usize| {
        first[axis + 2].minimum(&second[axis + 2]) - first[axis].maximum(&second[axis])
    };
    let area = |corners: &[Scalar; 4]| (&corners[2] - &corners[0]) * (&corners[3] - &corners[1]);
    let common = shared(0) * shared(1);
    let ratio = &common / (area(first) + area(second) - &common);
    shared(0).greater(0.0) & shared(1).greater(0.0) & ratio.greater(threshold)
}

/// The candidates that are kept, `[rows, capacity]`, and how many each row has.
fn choose(
    call: &Call,
    corners: &Value,
    counts: &Value,
    threshold: &Value,
    capacity: &Size,
) -> Result<(Value, Value)> {
    let [rows, most, _] = &call.dimensions(corners, "the corners")?;
    let nothing = vec![
        call.filled(I64, &sizes![rows, capacity], 0.0)?,
        call.filled(I64, &sizes![rows], 0.0)?,
    ];
    let chosen = counted_loop(call, &most.ceiling_divide(BLOCK), nothing, |block, state| {
        let kept = &state[0];
        let kept_counts = &state[1];
        let first = block * BLOCK;
        let domain = sizes![rows, most.minimum(BLOCK), WORDS];
        let results = [fresh(Bool, domain.clone()), fresh(U32, domain.clone())];
        let operands = [corners, counts, threshold, kept, kept_counts];
        let [suppressed, rivals] =
            call.routine_results(&domain, &operands, results, |code, at, operands| {
                compare(code, at, operands, &first, capacity)
            })?;
        let results = [updated(kept, 0), updated(kept_counts, 1)];
        let operands = [kept, kept_counts, counts, &suppressed, &rivals];
        let next = call.routine_results(&sizes![rows], &operands, results, |code, at, operands| {
            settle(code, &at[0], operands, &first, capacity)
        });
        next.map(Vec::from)
    })?;
    Ok((chosen[0].clone(), chosen[1].clone()))
}

/// Stores whether a share of the kept boxes suppresses a candidate, and one word of the earlier
/// candidates of its block that would.
fn compare(code: &mut Code, at: &[Size], operands: &[Operand], first: &Size, capacity: &Size) {
    let ([row, member, word], &[corners, counts, threshold, kept, kept_counts]) = (at, operands)
    else {
        unreachable!("the caller lists them");
    };
    let corners_of =
        |candidate: Size| [0, 1, 2, 3].map(|entry| corners.at(sizes![row, &candidate, entry]));
    let kept_count = kept_counts.at(sizes![row]);
    let is_open = Scalar::size(first + member).less(counts.at(sizes![row]))
        & kept_count.less(Scalar::size(capacity));
    code.when(is_open, |code| {
        let own = corners_of(first + member).map(|corner| code.variable(corner).get());
        let is_suppressed = code.variable(Scalar::test(0));
        let next = code.counter(word);
        code.as_long_as(next.get().less(&kept_count) & is_suppressed.get().not(), |code| {
            let other = corners_of(Size::data(&kept.at(sizes![row, next.size()])));
            code.set(is_suppressed, overlaps(&own, &other, &threshold.at([])));
            code.set(next, next.get() + WORDS as f64);
        });
        let rivals = code.variable(Scalar::integer(U32, 0));
        code.for_each((member - word * WORD_BITS).clamp(0, WORD_BITS), |code, bit| {
            let rival = corners_of(first + word * WORD_BITS + &bit);
            let is_rival = overlaps(&own, &rival, &threshold.at([])).cast(U32);
            code.set(rivals, rivals.get() | is_rival.shifted_left(Scalar::size(bit).cast(U32)));
        });
        code.store(0, at, is_suppressed.get());
        code.store(1, at, rivals.get());
    });
}

/// Keeps each candidate of a block that no kept box suppresses.
fn settle(code: &mut Code, row: &Size, operands: &[Operand], first: &Size, capacity: &Size) {
    let &[_, _, counts, suppressed, rivals] = operands else {
        unreachable!("the caller lists them")
    };
    let kept_count = code.variable(Scalar::load_result(1, I64, vec![row.clone()]));
    let kept_bits = [(); WORDS].map(|()| code.variable(Scalar::integer(U32, 0)));
    let members = code.remember((Size::data(&counts.at(sizes![row])) - first).minimum(BLOCK));
    let member = code.counter(0);
    let goes_on =
        member.get().less(Scalar::size(members)) & kept_count.get().less(Scalar::size(capacity));
    code.as_long_as(goes_on, |code| {
        let is_free = (0..WORDS).fold(Scalar::test(1), |is_free, word| {
            let place = sizes![row, member.size(), word];
            is_free
                & suppressed.at(place.clone()).not()
                & (rivals.at(place) & kept_bits[word].get()).equal(0.0)
        });
        code.when(is_free, |code| {
            code.store(0, sizes![row, kept_count.size()], Scalar::size(first) + member.get());
            code.increment(kept_count);
            for (word, bits) in kept_bits.into_iter().enumerate() {
                // A shift out of range gives zero, so only the member's own word changes.
                let bit = (member.get() - (word * WORD_BITS) as f64).cast(U32);
                code.set(bits, bits.get() | Scalar::integer(U32, 1).shifted_left(bit));
            }
        });
        code.increment(member);
    });
    code.store(1, sizes![row], kept_count.get());
}
