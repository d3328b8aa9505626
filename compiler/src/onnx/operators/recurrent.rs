//! Recurrent networks. The input's share of every step's gates is one matrix product; only the
//! state's share is computed in the loop.

use super::activation::{elu, hard_sigmoid, leaky_relu, softplus, softsign, thresholded_relu};
use super::code::{counted_loop, with_entry};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    many("GRU", 3, |call| recurrent(call, &GRU, [call.floats(1)?, call.floats(2)?])),
    many("LSTM", 1, |call| recurrent(call, &LSTM, [call.floats(1)?, call.floats(2)?])),
    many("RNN", 1, |call| recurrent(call, &RNN, [call.floats(1)?, call.floats(2)?])),
];

/// The next states, from the input's share of the gates and the last states.
type Transition = fn(&Direction, &Value, &[Value]) -> Result<Vec<Value>>;

pub struct Network {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    step: Transition,
}

const RNN: Network = Network { gates: 1, states: 1, activations: &["Tanh"], step: plain_step };
const GRU: Network =
    Network { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gated_step };
pub const LSTM: Network =
    Network { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: memory_step };

/// The parameters of one direction.
struct Direction<'a> {
    call: &'a Call<'a>,
    hidden: Size,
    /// `[hidden, gates * hidden]`.
    weights: Value,
    /// The state's bias, if it cannot be added to the input's.
    bias: Option<Value>,
    peepholes: Option<Value>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

type Activation = Box<dyn Fn(Scalar) -> Scalar>;

fn activations(call: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names = call.attribute::<Vec<&str>>("activations")?.filter(|names| !names.is_empty());
    let names = names.unwrap_or_else(|| defaults.repeat(directions));
    if names.len() < defaults.len() * directions {
        invalid!("it needs {} activations, but has {}", defaults.len() * directions, names.len());
    }
    // The functions that have parameters use them up in order.
    let mut alphas = call.attribute_or("activation_alpha", Vec::<f64>::new())?.into_iter();
    let mut betas = call.attribute_or("activation_beta", Vec::<f64>::new())?.into_iter();
    let mut with =
        |function: fn(Scalar, f64, f64) -> Scalar, alpha: Option<f64>, beta: Option<f64>| {
            let alpha = alpha.map_or(0.0, |default| alphas.next().unwrap_or(default));
            let beta = beta.map_or(0.0, |default| betas.next().unwrap_or(default));
            Ok(Box::new(move |x| function(x, alpha, beta)) as Activation)
        };
    let functions = names.iter().map(|name| match name.to_lowercase().as_str() {
        "relu" => with(|x, _, _| x.maximum(0.0), None, None),
        "tanh" => with(|x, _, _| x.tanh(), None, None),
        "sigmoid" => with(|x, _, _| x.sigmoid(), None, None),
        "softsign" => with(|x, _, _| softsign(x), None, None),
        "softplus" => with(|x, _, _| softplus(x), None, None),
        "elu" => with(|x, alpha, _| elu(x, alpha), Some(1.0), None),
        "leakyrelu" => with(|x, alpha, _| leaky_relu(x, alpha), Some(0.01), None),
        "thresholdedrelu" => with(|x, alpha, _| thresholded_relu(x, alpha), Some(1.0), None),
        "affine" => with(|x, alpha, beta| x * alpha + beta, Some(1.0), Some(0.0)),
        "scaledtanh" => with(|x, alpha, beta| (x * beta).tanh() * alpha, Some(1.0), Some(1.0)),
        "hardsigmoid" => with(hard_sigmoid, Some(0.2), Some(0.5)),
        _ => invalid!("there is no activation {name:?}"),
    });
    functions.collect()
}

/// `weights` are W and R; the other inputs come from the node.
pub fn recurrent(call: &Call, network: &Network, weights: [Value; 2]) -> Result<Vec<Value>> {
    let orders: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = call.choice("direction", &orders)?;
    let batch_first = call.flag("layout")?;
    let time_first =
        |value: Value| if batch_first { call.transpose(&value, &[1, 0, 2]) } else { Ok(value) };
    let input = time_first(call.floats(0)?)?;
    let [steps, batch, width] = &call.dimensions(&input, "its input")?;
    let [input_weights, state_weights] = weights;
    let [_, _, hidden] = &call.dimensions(&state_weights, "R")?;
    if let Some(declared) = call.attribute::<i64>("hidden_size")? {
        call.require_equal(&declared.into(), hidden, "the hidden_size and the width of R")?;
    }
    let element = input.element();
    let count = directions.len();
    let gates = &(hidden * network.gates);
    let shaped = |value: Value, shape: &[Size], what: &str| {
        call.require_type(&value, element, what)?;
        let what = format!("the shape of {what} and that which the input calls for");
        call.with_shape(&value, shape, &what)
    };
    let optional = |position, shape: &[Size], what| {
        call.optional(position)?.map(|value| shaped(value, shape, what)).transpose()
    };
    let input_weights = shaped(input_weights, &sizes![count, gates, width], "W")?;
    let state_weights = shaped(state_weights, &sizes![count, gates, hidden], "R")?;
    let biases = optional(3, &sizes![count, gates * 2], "B")?;
    let checked = |lengths| checked_lengths(call, &lengths, steps, batch);
    let lengths = call.given(4, Call::integers)?.map(checked).transpose()?;
    let peepholes =
        if network.states == 2 { optional(7, &sizes![count, hidden * 3], "P")? } else { None };
    let initial = (0..network.states).map(|state| match call.optional(5 + state)? {
        Some(given) => {
            shaped(time_first(given)?, &sizes![count, batch, hidden], "an initial state")
        }
        None => call.filled(element, &sizes![count, batch, hidden], 0.0),
    });
    let initial = initial.collect::<Result<Vec<_>>>()?;
    let activations = activations(call, network.activations, count)?;

    let mut results = vec![Vec::new(); network.states + 1];
    for (direction, &is_reversed) in directions.iter().enumerate() {
        let own = |value: &Value| call.pick(value, 0, direction);
        let mut inputs = call.matmul(&input, &call.transpose_matrices(&own(&input_weights)?)?)?;
        let mut state_bias = None;
        if let Some(biases) = &biases {
            let halves = super::slice::pieces(call, &own(biases)?, 0, &sizes![gates, gates])?;
            state_bias = call.flag("linear_before_reset")?.then(|| halves[1].clone());
            let bias = match state_bias {
                Some(_) => halves[0].clone(),
                None => call.add(&halves[0], &halves[1])?,
            };
            inputs = call.add(&inputs, &bias)?;
        }
        let cell = Direction {
            call,
            hidden: hidden.clone(),
            weights: call.transpose_matrices(&own(&state_weights)?)?,
            bias: state_bias,
            peepholes: peepholes.as_ref().map(own).transpose()?,
            activations: &activations[direction * network.activations.len()..],
            clip: call.attribute("clip")?,
        };
        let states = initial.iter().map(own).collect::<Result<Vec<_>>>()?;
        let step = |inputs: &Value, states: &[Value]| (network.step)(&cell, inputs, states);
        let values = run(call, &inputs, states, lengths.as_ref(), is_reversed, step)?;
        for (results, value) in results.iter_mut().zip(values) {
            results.push(call.unsqueezed(&value, value.rank() - 2)?);
        }
    }
    let joined = results.iter().map(|directions| {
        let axis = directions[0].rank() - 3;
        let joined = call.concat(directions, axis)?;
        if batch_first { call.move_axis(&joined, axis + 1, 0) } else { Ok(joined) }
    });
    joined.collect()
}

/// `[batch, 1]`.
fn checked_lengths(call: &Call, lengths: &Value, steps: &Size, batch: &Size) -> Result<Value> {
    let lengths =
        call.with_shape(lengths, &sizes![batch], "the number of lengths and the batch")?;
    call.map(I64, &sizes![batch, 1], &[&lengths], |at, operands| {
        let length = operands[0].at(&at[..1]);
        Scalar::size(length.checked(&(steps + 1), call.fault("a sequence length")))
    })
}

/// The first state after every step, and then the last value of each state.
fn run(
    call: &Call,
    inputs: &Value,
    mut carried: Vec<Value>,
    lengths: Option<&Value>,
    is_reversed: bool,
    step: impl Fn(&Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let steps = &inputs.shape()[0];
    let count = carried.len();
    let zero = call.float(inputs.element(), 0.0);
    let history = call.broadcast(&zero, &[&sizes![steps], carried[0].shape()].concat())?;
    carried.extend(call.wants(0).then(|| history.clone()));
    let mut results = counted_loop(call, steps, carried, |counter, carried| {
        let time = if is_reversed { steps - 1 - counter } else { counter.clone() };
        let mut next = step(&call.pick(inputs, 0, &time)?, &carried[..count])?;
        let mut output = next[0].clone();
        if let Some(lengths) = lengths {
            let is_active = call.binary(Binary::Less, &call.size_value(&time, I64)?, lengths)?;
            output = call.select(&is_active, &output, &zero)?;
            for (new, old) in next.iter_mut().zip(carried) {
                *new = call.select(&is_active, new, old)?;
            }
        }
        if let Some(history) = carried.get(count) {
            next.push(with_entry(call, history, &time, &output)?);
        }
        Ok(next)
    })?;
    let history = results.split_off(count).pop().unwrap_or(history);
    // The specification is silent on a sequence without steps. ONNX Runtime gives it no state.
    if let Some(lengths) = lengths {
        let is_empty = call.binary(Binary::Equal, lengths, &call.integer(I64, 0))?;
        for state in &mut results {
            *state = call.select(&is_empty, &zero, state)?;
        }
    }
    Ok([vec![history], results].concat())
}

impl Direction<'_> {
    /// Some gates' part of the last axis.
    fn part(&self, value: &Value, first: usize, count: usize) -> Result<Value> {
        self.call.narrow(value, value.rank() - 1, &self.hidden * first, &self.hidden * count)
    }

    fn activate(&self, function: usize, x: Scalar) -> Scalar {
        self.activations[function](self.clip.map_or(x.clone(), |clip| x.clamp(-clip, clip)))
    }
}

fn plain_step(cell: &Direction, inputs: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let call = cell.call;
    let sums = call.add(&call.matmul(&states[0], &cell.weights)?, inputs)?;
    Ok(vec![call.formula([&sums], |[sum]| cell.activate(0, sum))?])
}

/// The gates are update, reset and candidate.
fn gated_step(cell: &Direction, inputs: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let call = cell.call;
    let state = &states[0];
    let is_linear = call.flag("linear_before_reset")?;
    let weights = cell.part(&cell.weights, 0, if is_linear { 3 } else { 2 })?;
    let shares = call.biased(&call.matmul(state, &weights)?, cell.bias.as_ref())?;
    let gate = |gate| {
        let first = cell.part(inputs, gate, 1)?;
        let second = cell.part(&shares, gate, 1)?;
        call.formula([&first, &second], |[first, second]| cell.activate(0, first + second))
    };
    let remembered = match is_linear {
        true => call.multiply(&gate(1)?, &cell.part(&shares, 2, 1)?)?,
        false => {
            call.matmul(&call.multiply(&gate(1)?, state)?, &cell.part(&cell.weights, 2, 1)?)?
        }
    };
    let operands = [&gate(0)?, &cell.part(inputs, 2, 1)?, &remembered, state];
    let next = call.formula(operands, |[update, input, remembered, state]| {
        (update.constant(1.0) - &update) * cell.activate(1, input + remembered) + update * state
    });
    Ok(vec![next?])
}

/// The gates are input, output, forget and candidate.
fn memory_step(cell: &Direction, inputs: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let call = cell.call;
    let sums = call.add(&call.matmul(&states[0], &cell.weights)?, inputs)?;
    let sum = |gate: usize, memory: &Value| {
        let peep = |all| call.multiply(&cell.part(all, gate, 1)?, memory);
        let peeped = cell.peepholes.as_ref().map(peep);
        call.biased(&cell.part(&sums, gate, 1)?, peeped.transpose()?.as_ref())
    };
    let old = &states[1];
    let is_coupled = call.flag("input_forget")?;
    let operands = [&sum(0, old)?, &sum(2, old)?, &cell.part(&sums, 3, 1)?, old];
    let memory = call.formula(operands, |[input, forget, candidate, old]| {
        let input = cell.activate(0, input);
        let forget =
            if is_coupled { input.constant(1.0) - &input } else { cell.activate(0, forget) };
        forget * old + input * cell.activate(1, candidate)
    })?;
    let state = call.formula([&sum(1, &memory)?, &memory], |[output, memory]| {
        cell.activate(0, output) * cell.activations[2](memory)
    })?;
    Ok(vec![state, memory])
}
