//! The ONNX operators, one file for each family.
//!
//! To add an operator, write its lowering and list it in its file's `OPERATORS`. Then write
//! `docs/operators.md` again with `migx-aot ops --markdown`.

mod activation;
mod arithmetic;
mod attention;
mod axes;
mod carried;
mod cast;
mod code;
mod constant;
mod control;
mod convolution;
mod cumulative;
mod einsum;
mod gather;
mod integer_product;
mod iteration;
mod linear_attention;
mod listing;
mod loss;
mod matmul;
mod microsoft;
mod narrow;
mod ngram;
mod normalization;
mod packed_sequence;
mod pool;
mod quantize;
mod recurrent;
mod reduce;
mod region;
mod requirements;
mod resize;
mod resize_axis;
mod rotary;
mod sample;
mod scalar;
mod scatter;
mod sequence;
mod shape;
mod signal;
mod slice;
mod sort;
mod steps;
mod suppression;
mod taps;
mod window;

pub(super) use carried::Layout;
pub(super) use iteration::LoopFindings;
pub use listing::{OperatorSummary, operators, operators_markdown};
pub(super) use narrow::{packed, unpacked};
pub(super) use quantize::Quantized;
pub(super) use sequence::Sequence;

use super::import::{Call, Item};
use super::unsupported;
use crate::graph::{Result, Value};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// What nearly every family needs.
mod prelude {
    pub(super) use super::scalar::Arithmetic;
    pub(super) use super::{Operator, many, one};
    pub(super) use crate::graph::ElementType::{self, *};
    pub(super) use crate::graph::{
        Binary, Element, Reduction, Result, Scalar, Size, Statement, TensorType, Unary, Value,
    };
    pub(super) use crate::onnx::import::Call;
    pub(super) use crate::onnx::{invalid, malformed, unsupported};
}

struct Domain {
    name: &'static str,
    opsets: RangeInclusive<i64>,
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
            suppression::OPERATORS,
        ],
    },
    Domain { name: "ai.onnx.preview", opsets: 1..=1, families: &[attention::PREVIEW_OPERATORS] },
    Domain { name: "com.microsoft", opsets: 1..=1, families: microsoft::FAMILIES },
];

pub(super) struct Operator {
    name: &'static str,
    /// The first opset at which it has the form that is known here.
    since: i64,
    /// Its limits, for the docs.
    note: &'static str,
    lowering: Lowering,
}

enum Lowering {
    One(fn(&Call) -> Result<Value>),
    Many(fn(&Call) -> Result<Vec<Value>>),
    Items(fn(&Call) -> Result<Vec<Item>>),
}

/// An operator that gives one tensor.
const fn one(name: &'static str, since: i64, lower: fn(&Call) -> Result<Value>) -> Operator {
    Operator { name, since, note: "", lowering: Lowering::One(lower) }
}

/// An operator that gives several tensors. Those that nothing reads cost nothing.
const fn many(name: &'static str, since: i64, lower: fn(&Call) -> Result<Vec<Value>>) -> Operator {
    Operator { name, since, note: "", lowering: Lowering::Many(lower) }
}

/// An operator that may give sequences or optionals.
const fn items(name: &'static str, since: i64, lower: fn(&Call) -> Result<Vec<Item>>) -> Operator {
    Operator { name, since, note: "", lowering: Lowering::Items(lower) }
}

impl Operator {
    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub(super) fn lower(&self, call: &Call) -> Result<Vec<Item>> {
        match self.lowering {
            Lowering::One(lower) => Ok(vec![Item::Tensor(lower(call)?)]),
            Lowering::Many(lower) => Ok(lower(call)?.into_iter().map(Item::Tensor).collect()),
            Lowering::Items(lower) => lower(call),
        }
    }

    pub(super) fn check_opset(&self, domain: &str, opset: i64) -> Result<()> {
        let domain = DOMAINS.iter().find(|known| known.name == domain);
        let opsets = &domain.expect("the operator was found in its domain").opsets;
        let (oldest, newest) = (self.since, *opsets.end());
        if !(oldest..=newest).contains(&opset) {
            unsupported!(
                "it is known at opsets {oldest} to {newest}; export the model at one of those, or \
                 use onnx.version_converter"
            );
        }
        Ok(())
    }
}

fn all() -> impl Iterator<Item = (&'static Domain, &'static Operator)> {
    DOMAINS.iter().flat_map(|domain| {
        domain.families.iter().copied().flatten().map(move |operator| (domain, operator))
    })
}

pub(super) fn find(domain: &str, name: &str) -> Result<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, HashMap<&str, &Operator>>> = LazyLock::new(|| {
        let mut table = HashMap::<_, HashMap<_, _>>::new();
        for (domain, operator) in all() {
            table.entry(domain.name).or_default().insert(operator.name, operator);
        }
        table
    });
    match BY_NAME.get(domain).and_then(|operators| operators.get(name)) {
        Some(operator) => Ok(operator),
        None => unsupported!("{}", listing::why_absent(name)),
    }
}
