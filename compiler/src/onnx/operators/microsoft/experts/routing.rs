//! Which tokens go to which expert, and with what weight.

use crate::onnx::operators::code::fresh;
use crate::onnx::operators::prelude::*;

pub struct Routing {
    /// `[tokens, experts]`: the weight of an expert's result, where the token has chosen it.
    pub gates: Value,
    /// `[experts, tokens]`: each row starts with the tokens that have chosen that expert.
    pub lists: Value,
    /// Starts with a [`Visit`] for each expert that has tokens.
    visits: Value,
}

pub struct Visit {
    pub expert: Size,
    /// How many have chosen it.
    pub tokens: Size,
    /// 1 or 0.
    pub has_next: Size,
}

impl Routing {
    pub fn new(call: &Call, tokens: &Size, experts: usize, shares: Option<Value>) -> Result<Self> {
        let choices = call.count("k", Some(1))?;
        if choices > experts {
            invalid!("each token chooses {choices} experts, but there are only {experts}");
        }
        let element = call.floats(0)?.element().computed();
        let table = |value: &Value| {
            let what = "the shapes of the routing table and of [tokens, experts]";
            call.cast(&call.with_shape(value, &sizes![tokens, experts], what)?, element)
        };
        let scores = table(&call.floats(1)?)?;
        let chosen = largest(call, &scores, choices)?;
        let where_chosen =
            |value, otherwise| call.select(&chosen, value, &call.float(element, otherwise));
        let shares = shares.as_ref().map(table).transpose()?;
        let gates = match (&shares, call.flag("normalize_routing_weights")?) {
            (None, false) => call.softmax(&scores, &[1])?,
            (None, true) => call.softmax(&where_chosen(&scores, f64::NEG_INFINITY)?, &[1])?,
            (Some(shares), false) => shares.clone(),
            (Some(shares), true) => {
                let total = call.reduce(Reduction::Sum, &where_chosen(shares, 0.0)?, &[1])?;
                call.formula([shares, &total], |[share, total]| {
                    (share / &total).when(&total.equal(0.0).not(), 0.0)
                })?
            }
        };
        let [lists, counts] = tokens_by_expert(call, &chosen)?;
        Ok(Self { gates, lists, visits: visits(call, &counts, tokens * choices)? })
    }

    /// Reads one round's sizes from the device.
    pub fn visit(&self, call: &Call, round: &Size) -> Result<Visit> {
        let sizes = call.counts(&call.pick(&self.visits, 0, round)?)?;
        let [expert, tokens, has_next] = [0, 1, 2].map(|field| sizes[field].clone());
        Ok(Visit { expert, tokens, has_next })
    }
}

/// Marks exactly `count` scores in each row, whatever they are. Among equal ones the last wins, as
/// in ONNX Runtime on a CPU.
fn largest(call: &Call, scores: &Value, count: usize) -> Result<Value> {
    let [tokens, experts] = call.dimensions(scores, "the routing table")?;
    call.routine_result(&[tokens], &[scores], fresh(Bool, scores.shape()), |code, at, operands| {
        let place = |expert: Size| sizes![&at[0], expert].to_vec();
        code.for_each(&experts, |code, expert| code.store(0, place(expert), Scalar::test(0)));
        code.for_each(count, |code, _| {
            let best = code.counter(0);
            let best_score = code.variable(Scalar::float(scores.element(), f64::NEG_INFINITY));
            code.for_each(&experts, |code, expert| {
                let score = operands[0].at(place(expert.clone()));
                let is_free = Scalar::load_result(0, Bool, place(expert.clone())).not();
                code.when(is_free & score.less(best_score.get()).not(), |code| {
                    code.set(best, Scalar::size(expert));
                    code.set(best_score, score);
                });
            });
            code.store(0, place(best.size()), Scalar::test(1));
        });
    })
}

/// The lists, and their lengths.
fn tokens_by_expert(call: &Call, chosen: &Value) -> Result<[Value; 2]> {
    let [tokens, experts] = call.dimensions(chosen, "the routing table")?;
    let results = [fresh(I64, sizes![&experts, &tokens]), fresh(I64, sizes![&experts])];
    call.routine_results(&[experts], &[chosen], results, |code, at, operands| {
        let length = code.counter(0);
        code.for_each(tokens, |code, token| {
            code.when(operands[0].at(sizes![&token, &at[0]]), |code| {
                code.store(0, sizes![&at[0], length.size()], Scalar::size(token));
                code.increment(length);
            });
        });
        code.store(1, at, length.get());
    })
}

/// A row of three for each of the `counts` that is not zero. They add up to `total`.
fn visits(call: &Call, counts: &Value, total: Size) -> Result<Value> {
    let experts = &counts.shape()[0];
    call.routine_result(&[], &[counts], fresh(I64, sizes![experts, 3]), |code, _, operands| {
        let round = code.counter(0);
        let left = code.counter(total);
        code.for_each(experts, |code, expert| {
            let count = operands[0].at(sizes![&expert]);
            code.when(count.greater(0.0), |code| {
                code.set(left, left.get() - &count);
                let fields = [Scalar::size(expert), count, left.get().greater(0.0).cast(I64)];
                for (field, value) in fields.into_iter().enumerate() {
                    code.store(0, sizes![round.size(), field], value);
                }
                code.increment(round);
            });
        });
    })
}
