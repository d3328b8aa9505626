//! When two tensors count as equal.

use super::inputs::widen;
use super::session::BundleFile;
use super::text::element_at;
use crate::failure::Result;
use crate::graph::{Element, ElementType, Number, Tensor};
use crate::onnx::{Data, Literal, StringTensor};

/// Values this large are masks, and say nothing about the scale of the rest.
const MASK_MAGNITUDE: f64 = 1e30;

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Tolerance")]
pub(super) struct Tolerance {
    /// The absolute error allowed in each element [default: the largest expected value times
    /// 1e-4; times 1e-2 in float16 and TensorFloat-32, and 5e-2 in bfloat16]
    #[arg(long, value_name = "ERROR", value_parser = amount)]
    atol: Option<f64>,
    /// The relative error allowed in each element, on top of --atol [default: 1e-3]
    #[arg(long, value_name = "ERROR", value_parser = amount)]
    rtol: Option<f64>,
    /// The root-mean-square error allowed, over the largest expected value. Given alone, it
    /// replaces the other two
    #[arg(long, value_name = "ERROR", value_parser = amount)]
    rms_tol: Option<f64>,
}

fn amount(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|value| *value >= 0.0).ok_or("expected a number such as 1e-3")
}

/// How one output compares.
#[derive(Default, serde::Serialize)]
pub(super) struct Comparison {
    pub(super) name: String,
    /// `None` if it is close enough.
    pub(super) mismatch: Option<String>,
    pub(super) max_error: f64,
    pub(super) rms_error: f64,
}

impl Comparison {
    fn of(mismatch: Option<String>) -> Self {
        Self { mismatch, ..Self::default() }
    }
}

impl Tolerance {
    /// Compares each output of a bundle, whose program for `target` has run.
    pub(super) fn compare(
        &self,
        file: &BundleFile,
        target: &str,
        found: &[Tensor],
        expected: &[Tensor],
    ) -> Result<Vec<Comparison>> {
        let interface = file.interface();
        let narrowest = match interface.option("precision") {
            // A byte has as many digits as a bfloat16.
            _ if file.rounds_to_bytes(target) || interface.option("quantize").is_some() => {
                ElementType::BF16
            }
            Some("fp16" | "tf32") => ElementType::F16,
            Some("bf16") => ElementType::BF16,
            _ => ElementType::F32,
        };
        let are_widened = interface.option("convert-io").is_some();
        let widened = |(found, expected): (&Tensor, &Tensor)| {
            widen(found, if are_widened { expected.element() } else { found.element() })
        };
        let found: Vec<Tensor> = found.iter().zip(expected).map(widened).collect();
        let comparer = Comparer { tolerance: *self, narrowest };
        let mut comparisons = Vec::new();
        for output in interface.outputs() {
            let comparison = comparer.data(&output.data(&found)?, &output.data(expected)?);
            comparisons.push(Comparison { name: output.name.into(), ..comparison });
        }
        Ok(comparisons)
    }
}

struct Comparer {
    tolerance: Tolerance,
    /// The least precise type that the bundle computes in.
    narrowest: ElementType,
}

impl Comparer {
    fn data(&self, found: &Data, expected: &Data) -> Comparison {
        if found.description() != expected.description() {
            let mismatch =
                format!("found {}, expected {}", found.description(), expected.description());
            return Comparison::of(Some(mismatch));
        }
        match (found, expected) {
            (Data::Tensor(Literal::Numbers(found)), Data::Tensor(Literal::Numbers(expected))) => {
                self.tensors(found, expected)
            }
            (Data::Tensor(Literal::Strings(found)), Data::Tensor(Literal::Strings(expected))) => {
                Comparison::of(differing_strings(found, expected))
            }
            (Data::Sequence(found), Data::Sequence(expected)) => self.items(found, expected),
            (Data::Map(found), Data::Map(expected)) if found.keys == expected.keys => {
                self.items(&found.values, &expected.values)
            }
            (Data::Map(_), _) => Comparison::of(Some("the keys differ".into())),
            _ => Comparison::of(None),
        }
    }

    /// The first mismatch, and the largest errors of any item.
    fn items(&self, found: &[Literal], expected: &[Literal]) -> Comparison {
        let mut all = Comparison::of(None);
        for (position, pair) in found.iter().zip(expected).enumerate() {
            let [found, expected] = [pair.0, pair.1].map(|item| Data::Tensor(item.clone()));
            let one = self.data(&found, &expected);
            all.mismatch = all.mismatch.or(one.mismatch.map(|it| format!("item {position}: {it}")));
            all.max_error = all.max_error.max(one.max_error);
            all.rms_error = all.rms_error.max(one.rms_error);
        }
        all
    }

    /// For tensors of the same type and shape.
    fn tensors(&self, found: &Tensor, expected: &Tensor) -> Comparison {
        let Tolerance { atol, rtol, rms_tol } = self.tolerance;
        let wanted = Vec::from_iter(expected.numbers().map(Number::to_f64));
        let ordinary = wanted.iter().map(|value| value.abs()).filter(|&size| size < MASK_MAGNITUDE);
        let scale = ordinary.fold(0.0, f64::max);
        let pairs = found.numbers().zip(&wanted);
        let errors = Vec::from_iter(pairs.map(|(found, &wanted)| error(found.to_f64(), wanted)));
        let mean_square =
            errors.iter().map(|error| error * error).sum::<f64>() / errors.len().max(1) as f64;
        let rms_error = mean_square.sqrt() / if scale > 0.0 { scale } else { 1.0 };

        let is_float = expected.element().is_float();
        let absolute =
            atol.unwrap_or(scale * noise_of(self.narrowest).max(noise_of(expected.element())));
        let only_rms = rms_tol.is_some() && atol.is_none() && rtol.is_none();
        let is_wrong = |&position: &usize| match errors[position] {
            // A float64 cannot tell large integers apart.
            _ if !is_float => found.get(position) != expected.get(position),
            error if error.is_infinite() => true,
            error => !only_rms && error > absolute + rtol.unwrap_or(1e-3) * wanted[position].abs(),
        };
        let wrong: Vec<usize> = (0..errors.len()).filter(is_wrong).collect();
        let worst = wrong.iter().rev().max_by(|&&a, &&b| errors[a].total_cmp(&errors[b]));
        let mismatch = match (worst, rms_tol) {
            (Some(&worst), _) => Some(format!(
                "{} of {} elements differ; the worst is at {:?}: found {}, expected {}",
                wrong.len(),
                errors.len(),
                index_of(worst, expected.shape()),
                element_at(found, worst),
                element_at(expected, worst),
            )),
            (None, Some(limit)) if rms_error > limit => {
                Some(format!("the root-mean-square error is {rms_error:.2e}, over {limit:e}"))
            }
            _ => None,
        };
        let max_error = errors.into_iter().fold(0.0, f64::max);
        Comparison { mismatch, max_error, rms_error, ..Comparison::default() }
    }
}

fn differing_strings(found: &StringTensor, expected: &StringTensor) -> Option<String> {
    let count = expected.strings.len();
    let mut wrong = (0..count).filter(|&at| found.strings[at] != expected.strings[at]);
    let first = wrong.next()?;
    Some(format!(
        "{} of {count} strings differ; the first is at {:?}: found {:?}, expected {:?}",
        wrong.count() + 1,
        index_of(first, &expected.shape),
        found.strings[first],
        expected.strings[first],
    ))
}

/// Infinite where only one side is a number.
fn error(found: f64, wanted: f64) -> f64 {
    if found == wanted || (found.is_nan() && wanted.is_nan()) {
        0.0
    } else if found.is_finite() && wanted.is_finite() {
        (found - wanted).abs()
    } else {
        f64::INFINITY
    }
}

/// The error that a deep model gathers in this type, as a share of its largest output.
fn noise_of(element: ElementType) -> f64 {
    match element {
        ElementType::F16 => 1e-2,
        ElementType::BF16 => 5e-2,
        _ => 1e-4,
    }
}

fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (axis, &size) in shape.iter().enumerate().rev() {
        index[axis] = position % size;
        position /= size;
    }
    index
}
