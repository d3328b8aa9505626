//! Completes a model's configuration from its bundle's signature, and checks that the two agree.

use crate::error::{Error, Result};
use crate::port::{Port, position_of, sizes_in};
use migx_loader::{Bundle, Dimension, TensorInfo};
use serde_json::{Value, json};
use std::time::Duration;

/// The largest batch of a bundle that sets no bound.
const DEFAULT_MOST_ROWS: usize = 64;
/// Of one instance. Further sequences wait for one of these to end.
const DEFAULT_MOST_SEQUENCES: usize = 64;
/// Triton's own default is a second, which a person's pause exceeds.
const DEFAULT_IDLE_MICROSECONDS: u64 = 60_000_000;

/// What a checked configuration says.
pub struct Configuration {
    /// In the bundle's order.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Whether the first axis of every tensor holds rows that are independent.
    pub is_batched: bool,
    /// After how long Triton ends a silent sequence.
    pub idle_limit: Duration,
}

/// The dimension along which the signature lets requests be joined, and its largest size.
fn batch_dimension(bundle: &Bundle) -> Option<(&str, usize)> {
    let first = bundle.inputs().first()?.shape.first().filter(|_| !bundle.has_state())?;
    let Dimension::Dynamic { name, maximum, .. } = first else { return None };
    let is_apart = |other: &Dimension| match other {
        Dimension::Fixed(_) | Dimension::Dynamic { .. } => other != first,
        Dimension::Derived(formula) => !formula.contains(name),
        _ => false,
    };
    let has_rows = |info: &TensorInfo| {
        info.shape.first() == Some(first) && info.shape[1..].iter().all(is_apart)
    };
    bundle.inputs().iter().chain(bundle.outputs()).all(has_rows).then_some((name, *maximum))
}

fn items<'json>(json: &'json Value, key: &str) -> &'json [Value] {
    json[key].as_array().map_or(&[], Vec::as_slice)
}

fn most_rows(json: &Value) -> usize {
    json["max_batch_size"].as_u64().unwrap_or(0) as usize
}

pub fn complete(json: &mut Value, bundle: &Bundle, may_batch: bool) -> Result {
    if may_batch && most_rows(json) == 0 {
        json["max_batch_size"] = default_most_rows(json, bundle).into();
    }
    let is_batched = most_rows(json) > 0;
    if json.get("dynamic_batching").or(json.get("sequence_batching")).is_none() {
        if bundle.has_state() {
            json["sequence_batching"] = json!({
                "oldest": {"max_candidate_sequences": DEFAULT_MOST_SEQUENCES},
                "max_sequence_idle_microseconds": DEFAULT_IDLE_MICROSECONDS,
            });
        } else if may_batch && most_rows(json) > 1 {
            json["dynamic_batching"] = json!({});
        }
    }
    for (key, tensors) in [("input", bundle.inputs()), ("output", bundle.outputs())] {
        let mut listed = items(json, key).to_vec();
        // A list of outputs may hide some.
        if key == "input" || listed.is_empty() {
            let mut missing = Vec::from_iter(tensors);
            missing.retain(|info| listed.iter().all(|item| item["name"] != *info.name));
            listed.extend(missing.iter().map(|info| json!({"name": info.name})));
        }
        for item in &mut listed {
            Port::complete(item, &tensors[position_of(item, tensors)?], is_batched)?;
            // Or Triton would end each batch at the first request of another shape.
            if key == "input" && is_batched {
                item["allow_ragged_batch"] = true.into();
            }
        }
        json[key] = listed.into();
    }
    Ok(())
}

/// No signature shows that rows are independent: a first axis may as well hold a sentence's tokens.
/// So this goes by the name that the model's author gave it.
fn default_most_rows(json: &Value, bundle: &Bundle) -> usize {
    let Some((name, maximum)) = batch_dimension(bundle) else { return 0 };
    let spells_out_rows = |key: &str, tensors: &[TensorInfo]| {
        items(json, key).iter().any(|item| {
            position_of(item, tensors)
                .is_ok_and(|it| tensors[it].shape.len() == sizes_in(item).len())
        })
    };
    let is_batch = name == "N" || name.to_lowercase().contains("batch");
    if !is_batch
        || spells_out_rows("input", bundle.inputs())
        || spells_out_rows("output", bundle.outputs())
    {
        return 0;
    }
    if maximum < i32::MAX as usize { maximum } else { DEFAULT_MOST_ROWS }
}

impl Configuration {
    pub fn check(json: &Value, bundle: &Bundle) -> Result<Self> {
        check_scheduling(json, bundle).map_err(Error::argument)?;
        let is_batched = most_rows(json) > 0;
        let ports = |key, tensors| -> Result<Vec<Port>> {
            items(json, key).iter().map(|item| Port::new(item, tensors, is_batched)).collect()
        };
        let mut inputs = ports("input", bundle.inputs())?;
        inputs.sort_by_key(|port| port.position);
        let is_missing = |info: &&TensorInfo| inputs.iter().all(|port| port.info.name != info.name);
        if let Some(info) = bundle.inputs().iter().find(is_missing) {
            return Err(Error::argument(format!("the configuration lacks the input {info}")));
        }
        let idle = json["sequence_batching"]["max_sequence_idle_microseconds"].as_u64();
        let idle_limit = Duration::from_micros(idle.unwrap_or(DEFAULT_IDLE_MICROSECONDS));
        Ok(Self { inputs, outputs: ports("output", bundle.outputs())?, is_batched, idle_limit })
    }
}

fn check_scheduling(json: &Value, bundle: &Bundle) -> std::result::Result<(), String> {
    let rows = most_rows(json);
    if bundle.has_state() && (rows > 0 || json.get("sequence_batching").is_none()) {
        return Err(
            "the bundle has a state, which needs sequence_batching and no max_batch_size".into()
        );
    }
    if !items(&json["sequence_batching"], "state").is_empty() {
        return Err("sequence_batching cannot list a state; build the bundle with `--state`".into());
    }
    match batch_dimension(bundle) {
        None if rows > 0 => Err(format!(
            "max_batch_size is {rows}, which needs one dynamic dimension that is the first axis of \
             every input and output, and on which no other axis may depend"
        )),
        Some((name, maximum)) if rows > maximum => Err(format!(
            "max_batch_size is {rows}, but the bundle was built for a {name:?} of at most {maximum}"
        )),
        _ => Ok(()),
    }
}
