//! `migx-aot perf --generate`: a prompt, then one token after another, as an application runs them.

use super::inputs::InputSet;
use super::session::{Loaded, Packed, SessionFlags, unpack};
use super::text::{Page, milliseconds, print_json};
use crate::failure::{Explain, Result, fail};
use crate::graph::{Element, ElementType, Number, Tensor};
use migx_format::{Dimension, Input, Signature, StateLayout};
use serde_json::json;
use std::time::{Duration, Instant};

/// What an input is to a decoder.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Tokens,
    /// As long as all the tokens so far.
    Mask,
    Positions,
    /// Whether this is a later run, as merged decoders ask.
    IsLater,
    Unchanging,
}

struct Decoder<'a> {
    roles: Vec<Role>,
    prompt: &'a [Tensor],
    /// Which input has the tokens.
    tokens: usize,
    signature: &'a Signature,
}

struct Round {
    prompt: Duration,
    steps: Vec<Duration>,
}

pub(super) fn report(
    loaded: &mut Loaded,
    signature: &Signature,
    layout: &StateLayout,
    set: &InputSet,
    count: u32,
    flags: &SessionFlags,
) -> Result<()> {
    let decoder = Decoder::new(signature, layout, &set.tensors)?;
    let first = set.blame(decoder.round(loaded, count))?;
    loaded.finish_shapes_so_far(flags.finish);
    // Two runs of each shape plan it with the finished kernels, and record its graph.
    for _ in 0..2 {
        set.blame(decoder.round(loaded, 1))?;
    }
    let Round { prompt, mut steps } = set.blame(decoder.round(loaded, count))?;
    steps.sort_unstable();
    let step = steps.iter().sum::<Duration>() / count;
    let shape = set.tensors[decoder.tokens].shape();
    let rate = shape[0] as f64 / step.as_secs_f64();
    let times = [
        ("load", loaded.load_time),
        ("first_run", first.prompt),
        ("prompt", prompt),
        ("step", step),
        ("p90", steps[steps.len() * 9 / 10]),
    ];
    let device = loaded.session.device().to_string();
    let target = loaded.session.target();
    if flags.json {
        let mut report = json!({
            "device": device,
            "target": target,
            "batch": shape[0],
            "prompt_tokens": shape[1],
            "generated": count,
            "tokens_per_second": rate,
        });
        for (name, time) in times {
            report[format!("{name}_ms")] = json!(milliseconds(time));
        }
        return print_json(&report);
    }
    let mut page = Page::default();
    let title =
        format!("{count} steps after a prompt of {}x{}, {target} on {device}", shape[0], shape[1]);
    let times = times
        .map(|(name, time)| [name.replace('_', " "), format!("{:9.3} ms", milliseconds(time))]);
    let rate = ["tokens a second".into(), format!("{rate:9.1}")];
    page.section(&title, times.into_iter().chain([rate]));
    page.print()
}

impl<'a> Decoder<'a> {
    fn new(signature: &'a Signature, layout: &StateLayout, prompt: &'a [Tensor]) -> Result<Self> {
        if layout.tensors.iter().all(|tensor| tensor.length_axis.is_none()) {
            fail!("--generate needs a decoder whose cache is a state; build it with --state auto");
        }
        let role = |input: &Input| {
            let is_integer = matches!(input.element, ElementType::I64 | ElementType::I32);
            let grows = |size: &Dimension| matches!(size, Dimension::Symbol(id) if layout.lengths.contains(id));
            match &input.shape[..] {
                _ if input.name == "use_cache_branch" => Role::IsLater,
                [_] | [_, _] if input.name.contains("position") => Role::Positions,
                [_, _] if input.name.contains("encoder") => Role::Unchanging,
                [_, length] if grows(length) => Role::Mask,
                [_, _] if is_integer && input.name != "token_type_ids" => Role::Tokens,
                _ => Role::Unchanging,
            }
        };
        let roles: Vec<Role> = signature.inputs.iter().map(role).collect();
        let Some(tokens) = roles.iter().position(|&role| role == Role::Tokens) else {
            fail!("--generate needs an input of tokens: integers of the shape [batch, sequence]");
        };
        Ok(Self { roles, prompt, tokens, signature })
    }

    fn round(&self, loaded: &mut Loaded, count: u32) -> Result<Round> {
        loaded.reset_state();
        let mut tokens = self.prompt[self.tokens].clone();
        let mut seen = 0;
        let mut times = Vec::new();
        for _ in 0..=count {
            let start = Instant::now();
            let inputs = self.inputs(&tokens, seen);
            seen += tokens.shape()[1];
            let outputs = loaded.runner().run(&Packed::new(&inputs).views()).plainly()?;
            times.push(start.elapsed());
            tokens = self.choose(&unpack(&outputs)?, &tokens)?;
        }
        Ok(Round { prompt: times.remove(0), steps: times })
    }

    fn inputs(&self, tokens: &Tensor, seen: usize) -> Vec<Tensor> {
        let [batch, steps] = [0, 1].map(|axis| tokens.shape()[axis]);
        let input = |(role, given): (&Role, &Tensor)| match role {
            Role::Tokens => tokens.clone(),
            Role::Mask => {
                let one = integers(given.element(), vec![1], |_| 1);
                let length = seen + steps;
                Tensor::new(given.element(), vec![batch, length], one.data().repeat(batch * length))
            }
            Role::Positions => {
                let shape = [batch, steps][2 - given.shape().len()..].to_vec();
                integers(given.element(), shape, |place| seen + place % steps)
            }
            Role::IsLater => integers(given.element(), given.shape().to_vec(), |_| seen.min(1)),
            Role::Unchanging => given.clone(),
        };
        self.roles.iter().zip(self.prompt).map(input).collect()
    }

    /// The tokens that the model chose, or else the likeliest by its first scores.
    fn choose(&self, outputs: &[Tensor], last: &Tensor) -> Result<Tensor> {
        let batch = last.shape()[0];
        let is_choice = |output: &&Tensor| !output.element().is_float() && output.count() == batch;
        let is_scores = |output: &&Tensor| {
            output.element().is_float() && output.shape().len() > 1 && output.count() > 0
        };
        if let Some(chosen) = outputs.iter().find(is_choice) {
            return Ok(integers(last.element(), vec![batch, 1], |row| {
                chosen.get(row).to_i64() as usize
            }));
        }
        let Some(scores) = outputs.iter().find(is_scores) else {
            let names: Vec<_> = self.signature.outputs.iter().map(|output| &output.name).collect();
            fail!("--generate needs an output of logits or of tokens; found {names:?}");
        };
        let vocabulary = scores.shape()[scores.shape().len() - 1];
        Ok(integers(last.element(), vec![batch, 1], |row| {
            let first = ((row + 1) * (scores.count() / batch)).saturating_sub(vocabulary);
            let scored = (0..vocabulary).map(|token| (scores.get(first + token).to_f64(), token));
            scored.max_by(|one, other| one.0.total_cmp(&other.0)).map_or(0, |best| best.1)
        }))
    }
}

fn integers(element: ElementType, shape: Vec<usize>, at: impl Fn(usize) -> usize) -> Tensor {
    let numbers = (0..shape.iter().product()).map(|it| Number::from_i64(element, at(it) as i64));
    Tensor::from_numbers(element, shape, numbers)
}
