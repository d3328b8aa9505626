//! The probabilities of classes from those of their pairs, by the second method of Wu, Lin and Weng.
//!
//! It minimises `p' Q p` over the `p` that sum to 1, one coordinate at a time. It stops early, and
//! where it does shows in the third digit, so the steps and the tolerance are those of LIBSVM.

use crate::onnx::operators::code::{Code, Variable, fresh};
use crate::onnx::operators::prelude::*;

const MOST_ROUNDS: f64 = 100.0;
/// Divided by the number of classes.
const TOLERANCE: f64 = 0.005;

/// The positions of the routine's results: `p`, and `Q p`.
const PROBABILITIES: usize = 0;
const GRADIENT: usize = 1;

/// `wins[row, i, j]` is the probability of class `i`, given that it is `i` or `j`, and 0 if `i = j`.
pub fn class_probabilities(call: &Call, wins: &Value) -> Result<Value> {
    let [rows, classes, _] = call.dimensions(wins, "the pairs")?;
    let form = call.map(F32, wins.shape(), &[wins], |at, operands| {
        let win = |winner: &Size, loser: &Size| operands[0].at(sizes![&at[0], winner, loser]);
        let diagonal = call.sum_over(&classes, |other| win(other, &at[1]).squared());
        let elsewhere = (win(&at[1], &at[2]) * win(&at[2], &at[1])).negated();
        diagonal.only_if(&Scalar::test(at[1].equal(&at[2])), elsewhere)
    })?;
    let results = [(); 2].map(|()| fresh(F32, sizes![&rows, &classes]));
    let [probabilities, _] =
        call.routine_results(&sizes![&rows], &[&form], results, |code, at, operands| {
            Solver { call, classes: &classes, row: &at[0], form: operands[0] }.solve(code)
        })?;
    Ok(probabilities)
}

/// The problem of one row.
struct Solver<'a> {
    call: &'a Call<'a>,
    classes: &'a Size,
    row: &'a Size,
    form: Operand,
}

impl Solver<'_> {
    fn solve(&self, code: &mut Code) {
        let even_share = Scalar::size(self.classes).cast(F32).reciprocal();
        code.for_each(self.classes, |code, class| {
            self.store(code, PROBABILITIES, &class, even_share.clone())
        });
        let round = code.counter(0);
        code.as_long_as(round.get().less(MOST_ROUNDS), |code| {
            code.for_each(self.classes, |code, class| {
                let term =
                    |other: &Size| self.form(&class, other) * self.load(PROBABILITIES, other);
                self.store(code, GRADIENT, &class, self.call.sum_over(self.classes, term));
            });
            let term = |class: &Size| self.load(PROBABILITIES, class) * self.load(GRADIENT, class);
            let objective = code.variable(self.call.sum_over(self.classes, term));
            let class = self.call.index(self.classes);
            let error = (self.load(GRADIENT, &Size::from(&class)) - objective.get()).abs();
            code.either(
                error.reduce(Reduction::Maximum, &class).less(&even_share * TOLERANCE),
                |code| code.set(round, round.get().constant(MOST_ROUNDS)),
                |code| {
                    code.for_each(self.classes, |code, class| {
                        self.improve(code, &class, objective)
                    });
                    code.increment(round);
                },
            );
        });
    }

    /// Moves the probability of one class to its best value, and makes all sum to 1 again.
    fn improve(&self, code: &mut Code, class: &Size, objective: Variable) {
        let slope = self.load(GRADIENT, class);
        let curvature = self.form(class, class);
        let step = code.variable((objective.get() - &slope) / &curvature).get();
        let total = &step + 1.0;
        let change = &step * (&step * curvature + slope * 2.0);
        code.set(objective, (objective.get() + change) / total.squared());
        self.store(code, PROBABILITIES, class, self.load(PROBABILITIES, class) + &step);
        code.for_each(self.classes, |code, other| {
            let slope = self.load(GRADIENT, &other) + &step * self.form(class, &other);
            self.store(code, GRADIENT, &other, slope / &total);
            self.store(code, PROBABILITIES, &other, self.load(PROBABILITIES, &other) / &total);
        });
    }

    fn form(&self, first: &Size, second: &Size) -> Scalar {
        self.form.at(sizes![self.row, first, second])
    }

    fn load(&self, result: usize, class: &Size) -> Scalar {
        Scalar::load_result(result, F32, sizes![self.row, class].into())
    }

    fn store(&self, code: &mut Code, result: usize, class: &Size, value: Scalar) {
        code.store(result, sizes![self.row, class], value);
    }
}
