//! Which operators there are, by domain.

use super::*;
use crate::graph::Result;
use crate::onnx::errors::{malformed, unsupported};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub struct Domain {
    pub name: &'static str,
    pub opsets: RangeInclusive<i64>,
    families: &'static [&'static [Operator]],
}

static DOMAINS: &[Domain] = &[
    Domain {
        name: "",
        opsets: 1..=28,
        families: &[
            activation::OPERATORS,
            arithmetic::OPERATORS,
            attention::OPERATORS,
            cast::OPERATORS,
            constant::OPERATORS,
            control::OPERATORS,
            convolution::OPERATORS,
            cumulative::OPERATORS,
            einsum::OPERATORS,
            gather::OPERATORS,
            integer_product::OPERATORS,
            linear_attention::OPERATORS,
            loss::OPERATORS,
            matmul::OPERATORS,
            ngram::OPERATORS,
            normalization::OPERATORS,
            pool::OPERATORS,
            quantize::OPERATORS,
            random::OPERATORS,
            recurrent::OPERATORS,
            reduce::OPERATORS,
            region::OPERATORS,
            resize::OPERATORS,
            rotary::OPERATORS,
            sample::OPERATORS,
            scatter::OPERATORS,
            sequence::OPERATORS,
            shape::OPERATORS,
            signal::OPERATORS,
            slice::OPERATORS,
            sort::OPERATORS,
            strings::OPERATORS,
            suppression::OPERATORS,
        ],
    },
    Domain { name: "ai.onnx.ml", opsets: 1..=5, families: ml::FAMILIES },
    Domain { name: "ai.onnx.preview", opsets: 1..=1, families: &[attention::PREVIEW_OPERATORS] },
    Domain { name: "com.microsoft", opsets: 1..=1, families: microsoft::FAMILIES },
];

/// Standard operators that are left out, by reason.
pub const ABSENT: &[(&str, &[&str])] = &[
    (
        "it processes text; do that before the model",
        &["RegexFullMatch", "StringNormalizer", "StringSplit", "Tokenizer"],
    ),
    ("it is for training", &["Adagrad", "Adam", "Gradient", "Momentum"]),
    ("it decodes image files; do that before the model", &["ImageDecoder"]),
];

pub fn all() -> impl Iterator<Item = (&'static Domain, &'static Operator)> {
    DOMAINS.iter().flat_map(|domain| {
        domain.families.iter().copied().flatten().map(move |operator| (domain, operator))
    })
}

/// The operator, and the `opset` that the model names for its domain.
pub fn find(domain: &str, name: &str, opset: Option<i64>) -> Result<(&'static Operator, i64)> {
    type Entry = (&'static Domain, &'static Operator);
    static BY_NAME: LazyLock<HashMap<(&str, &str), Entry>> =
        LazyLock::new(|| all().map(|entry| ((entry.0.name, entry.1.name), entry)).collect());
    let Some(&(domain, operator)) = BY_NAME.get(&(domain, name)) else {
        match ABSENT.iter().find(|(_, names)| names.contains(&name)) {
            Some((reason, _)) => unsupported!("{reason}"),
            None => unsupported!("no such operator is known; `migx-aot ops` lists those that are"),
        }
    };
    let Some(opset) = opset else { malformed!("the model names no opset for its domain") };
    let oldest = operator.since;
    let newest = *domain.opsets.end();
    if !(oldest..=newest).contains(&opset) {
        unsupported!(
            "it is known at opsets {oldest} to {newest}; export the model at one of those, or use \
             onnx.version_converter"
        );
    }
    Ok((operator, opset))
}
