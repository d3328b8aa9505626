//! What Loop and Scan share: carrying items from one iteration to the next, and stacking outputs.

use super::code::with_entry;
use super::prelude::*;
use crate::graph::{Iteration, OpenLoop, Symbol};
use crate::onnx::lowering::{Fallback, ItemLayout, LoopFindings, Question};

/// Iterations that change a rank are written out before the loop.
const MOST_PEELED: usize = 8;

/// What one iteration of the body of an ONNX loop gives, or all of them together.
pub struct BodyResults {
    /// Whether the body asks for another.
    pub goes_on: Size,
    pub carried: Vec<Item>,
    /// These are stacked over all iterations.
    pub outputs: Vec<Value>,
}

/// A loop that runs `body(counter, carried)` while that asks for more, `limit` times at most.
pub struct Repetition<'a> {
    pub call: &'a Call<'a>,
    pub limit: Option<Size>,
    pub body: &'a dyn Fn(&Size, Vec<Item>) -> Result<BodyResults>,
}

impl Repetition<'_> {
    /// The last carried items, and then the stacked outputs.
    pub fn run(&self, starts: &Size, initial: Vec<Item>) -> Result<Vec<Item>> {
        let BodyResults { mut carried, outputs, .. } = self.run_from(0, starts, initial)?;
        carried.extend(outputs.into_iter().map(Item::Tensor));
        Ok(carried)
    }

    fn round(&self, counter: &Size, carried: Vec<Item>) -> Result<BodyResults> {
        self.call.place().in_round(counter, || (self.body)(counter, carried))
    }

    fn allows(&self, counter: Size) -> Size {
        self.limit.as_ref().map_or(1.into(), |limit| counter.less(limit))
    }

    /// The iterations after the first `done`. The body is imported until it shows nothing new.
    fn run_from(&self, done: usize, starts: &Size, initial: Vec<Item>) -> Result<BodyResults> {
        let call = self.call;
        let mut layout = ItemLayout::of(&initial)?;
        let own = layout.flatten(call, &initial)?;
        let LoopFindings { mut varying, layout: earlier } = call.loop_findings(&own).clone();
        if let Some(Ok(Some(wider))) = earlier.map(|earlier| layout.joined(&earlier)) {
            layout = wider;
        }
        loop {
            let first = layout.flatten(call, &initial)?;
            let mut open = call.open_loop(&first, &varying)?;
            let counter = Size::from(open.counter) + done;
            let results = call.within(&mut open.body, || {
                self.round(&counter, layout.restore(call, &open.parameters)?)
            })?;
            let Some(wider) = layout.joined(&ItemLayout::of(&results.carried)?)? else {
                return self.peel(done, starts, initial, &results.outputs, open.counter);
            };
            let next = call.within(&mut open.body, || wider.flatten(call, &results.carried))?;
            if next.len() != first.len() {
                // A value has become an optional, which moves those after it.
                varying.clear();
            } else if !open.finds_varying(&next, &mut varying) && wider == layout {
                *call.loop_findings(&own) = LoopFindings { varying, layout: Some(wider) };
                return self.close(done, starts, open, next, results, &layout);
            }
            layout = wider;
        }
    }

    /// Adds a stack for each output, and ends the loop.
    fn close(
        &self,
        done: usize,
        starts: &Size,
        mut open: OpenLoop,
        mut next: Vec<Value>,
        results: BodyResults,
        layout: &ItemLayout,
    ) -> Result<BodyResults> {
        let call = self.call;
        let never_stops = starts.is(1) && results.goes_on.is(1);
        if never_stops && self.limit.is_none() {
            invalid!("it never ends, as it has no trip count and its condition is always true");
        }
        let count = self.limit.as_ref().filter(|_| never_stops).map(|all| (all - done).maximum(0));
        let counter = Size::from(open.counter);
        let carried_count = next.len();
        for output in &results.outputs {
            let empty = empty_stack(call, output, open.counter, count.as_ref())?;
            let is_sized = !empty.shape()[0].is(0);
            let varies = |axis: usize| axis == 0 || empty.shape()[axis] != output.shape()[axis - 1];
            let stack = call.carry(&mut open, &empty, |axis| !is_sized && varies(axis))?;
            next.push(call.within(&mut open.body, || {
                let stack =
                    if is_sized { stack } else { with_room(call, &stack, &counter, output)? };
                with_entry(call, &stack, &counter, output)
            })?);
        }
        let condition = results.goes_on * self.allows(&counter + done + 1);
        let runs = starts * self.allows(done.into());
        let values = call.close_loop(open, &runs, Iteration { values: next, condition })?;
        let count = count.unwrap_or(counter);
        let filled = |stack| call.narrow(stack, 0, 0.into(), count.clone());
        let outputs = values[carried_count..].iter().map(filled).collect::<Result<_>>()?;
        Ok(BodyResults { goes_on: 0.into(), carried: layout.restore(call, &values)?, outputs })
    }

    /// Writes out an iteration that changes a rank, as when a sum starts as a scalar zero.
    /// `samples` are the outputs of the loop with `counter` that showed this.
    fn peel(
        &self,
        done: usize,
        starts: &Size,
        initial: Vec<Item>,
        samples: &[Value],
        counter: Symbol,
    ) -> Result<BodyResults> {
        let call = self.call;
        let condition = starts * self.allows(done.into());
        // What an iteration has read from data has another name when the node is imported again.
        if done > 0 && starts.has_variables() {
            call.require(condition.clone(), "the loop ended before its ranks had settled", &[])?;
        }
        let runs = call.decide(Question {
            condition,
            subject: "the number of iterations",
            fallback: Fallback::Usual(true),
        })?;
        if !runs {
            let empty = samples.iter().map(|sample| empty_stack(call, sample, counter, None));
            let outputs = empty.collect::<Result<_>>()?;
            return Ok(BodyResults { goes_on: 0.into(), carried: initial, outputs });
        } else if done == MOST_PEELED {
            unsupported!("a carried value whose rank changes after {MOST_PEELED} iterations");
        }
        let first = self.round(&done.into(), initial)?;
        let mut rest = self.run_from(done + 1, &first.goes_on, first.carried)?;
        for (output, stack) in first.outputs.iter().zip(&mut rest.outputs) {
            if stack.rank() != output.rank() + 1 {
                unsupported!("an output whose rank changes");
            }
            require_same_shape(call, stack, &stack.shape()[0], output)?;
            let later = call.reshape(stack, &[&stack.shape()[..1], output.shape()].concat())?;
            *stack = call.concat(&[call.unsqueezed(output, 0)?, later], 0)?;
        }
        Ok(rest)
    }
}

/// The stack for an output: of its final size if that is known before the loop, else of none.
fn empty_stack(
    call: &Call,
    output: &Value,
    counter: Symbol,
    count: Option<&Size>,
) -> Result<Value> {
    // The counter is the first symbol that a loop makes.
    let is_outer = |size: &Size| size.symbols().into_iter().all(|symbol| symbol < counter);
    let length = count.filter(|_| output.shape().iter().all(is_outer)).cloned().unwrap_or(0.into());
    // The body checks that its sizes are not negative, but it may never run.
    let shape =
        output.shape().iter().map(|size| if is_outer(size) { size.maximum(0) } else { 0.into() });
    call.filled(output.element(), &[length].into_iter().chain(shape).collect::<Vec<_>>(), 0.0)
}

/// Requires `output` to have the shape of the `count` entries of a stack.
fn require_same_shape(call: &Call, stack: &Value, count: &Size, output: &Value) -> Result<()> {
    let message = "an output of a loop must keep its shape, but has the dimensions {} and {}";
    let mut pairs = stack.shape()[1..].iter().zip(output.shape());
    pairs.try_for_each(|(old, new)| {
        call.require(count.equal(0).or(old.equal(new)), message, &[old, new])
    })
}

/// The stack, grown if it has no entry at `position`. Doubling keeps the copying linear.
fn with_room(call: &Call, stack: &Value, position: &Size, output: &Value) -> Result<Value> {
    require_same_shape(call, stack, position, output)?;
    let grown = call.branch(&position.less(&stack.shape()[0]), |has_room| {
        let shape = [&sizes![position * 2 + 4], output.shape()].concat();
        Ok(vec![if has_room { stack.clone() } else { call.extended(stack, &shape, 0.0)? }])
    });
    Ok(grown?.remove(0))
}
