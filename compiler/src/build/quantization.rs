//! What `--int8`, `--fp8`, `--int4-weights` and their files mean for one model.

use super::SizeOptions;
use super::generated_inputs::generate;
use crate::calibration::{Calibration, Coding, Method, calibrate};
use crate::failure::{Explain, Result, fail};
use crate::graph::interpret::{self, Draw, PortTensor};
use crate::graph::{Graph, Tensor};
use crate::passes::quantize::{self, Probe, Scheme};
use crate::{backend, files, onnx};
use migx_format::Digest;
use serde_json::json;
use std::path::PathBuf;

/// The flags, as given.
#[derive(Clone, Default)]
pub(crate) struct QuantizeOptions {
    pub(crate) int8: bool,
    pub(crate) fp8: bool,
    pub(crate) int4_weights: bool,
    pub(crate) calibration: Option<PathBuf>,
    /// Patterns for the names of products that stay in floats.
    pub(crate) kept: Vec<String>,
    pub(crate) probe: Option<Probe>,
}

pub(super) struct Quantization {
    options: QuantizeOptions,
    calibration: Option<Calibration>,
}

impl Quantization {
    /// It warns here, since a build that comes from the cache goes no further.
    pub(super) fn read(options: &QuantizeOptions, warn: &dyn Fn(String)) -> Result<Self> {
        if (options.int8 || options.fp8) && options.calibration.is_none() {
            let flag = if options.fp8 { "--fp8" } else { "--int8" };
            warn(format!(
                "without --calibration, {flag} takes its ranges from random inputs, which is good \
                 for timing only; run `calibrate` on real samples",
            ));
        }
        let read =
            |path: &PathBuf| Calibration::parse(&files::read(path)?).explain(|| path.display());
        let calibration = options.calibration.as_ref().map(read).transpose()?;
        Ok(Self { options: options.clone(), calibration })
    }

    /// The options as the key and the bundle hold them.
    pub(super) fn recorded(&self) -> Vec<(&'static str, String)> {
        let QuantizeOptions { int8, fp8, int4_weights, calibration: _, kept, probe } =
            &self.options;
        let hash = |file: &Calibration| Digest::of(json!(file.activations).to_string().as_bytes());
        let patterns = std::collections::BTreeSet::from_iter(kept);
        let options = [
            ("quantize", int8.then(|| "int8".into())),
            ("quantize", fp8.then(|| "fp8".into())),
            ("quantize", int4_weights.then(|| "int4-weights".into())),
            ("calibration", self.calibration.as_ref().map(|file| hash(file).to_string())),
            ("keep-float", (!kept.is_empty()).then(|| json!(patterns).to_string())),
            ("probe", probe.map(|probe| format!("{probe:?}"))),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Refuses a calibration that was not made for the model of this name and digest.
    pub(super) fn check_model(&self, name: &str, digest: Digest) -> Result<()> {
        match self.options.calibration.as_ref().zip(self.calibration.as_ref()) {
            Some((path, file)) if file.model.digest != digest.to_string() => fail!(
                "{} was made for another model, {:?} with the digest {:.12}, and {name} has the \
                 digest {:.12}; run `calibrate` on this one",
                path.display(),
                file.model.name,
                file.model.digest,
                digest.to_string()
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn apply(&self, graph: Graph, warn: &dyn Fn(&str)) -> Result<Graph> {
        let QuantizeOptions { int8, fp8, int4_weights, kept, probe, .. } = &self.options;
        let run = |scheme: Scheme| quantize::run(&graph, scheme, kept, *probe, warn);
        let calibrated = |codings: &[Coding]| {
            run(if *fp8 { Scheme::Float8(codings) } else { Scheme::Int8(codings) })
        };
        match &self.calibration {
            _ if *probe == Some(Probe::Activations) => quantize::with_observed_outputs(&graph),
            _ if *int4_weights => run(Scheme::Int4Weights),
            Some(file) => calibrated(&file.activations),
            None if *int8 || *fp8 => {
                let codings = calibrate_on_random_inputs(&graph)
                    .explain(|| "cannot calibrate on random inputs; give --calibration")?;
                calibrated(&codings)
            }
            None => Ok(graph),
        }
    }
}

/// As MIGraphX's driver does. The interpreter gives the same ranges on every machine.
fn calibrate_on_random_inputs(graph: &Graph) -> Result<Vec<Coding>> {
    let (signature, roles) = (backend::signature(graph), backend::roles(graph));
    let fills = vec![None; graph.inputs.len()];
    let given = vec![None; graph.inputs.len()];
    let inputs = generate(&signature, &roles, given, &fills, &SizeOptions::default())?;
    let activations =
        interpret_tensors(&quantize::with_observed_outputs(graph)?, &inputs, Draw::default())
            .plainly()?;
    calibrate(quantize::observed(graph).plainly()?, Method::MinMax, |visit| visit(&activations))
}

/// Runs the reference interpreter.
pub(crate) fn interpret_tensors(
    graph: &Graph,
    inputs: &[Tensor],
    draw: Draw,
) -> crate::graph::Result<Vec<Tensor>> {
    let ports = inputs.iter().map(|tensor| PortTensor {
        element: tensor.element(),
        shape: tensor.shape().to_vec(),
        data: onnx::pack(tensor),
    });
    let outputs = interpret::run(graph, &Vec::from_iter(ports), draw)?;
    Ok(outputs.into_iter().map(|port| onnx::unpack(port.element, port.shape, port.data)).collect())
}
