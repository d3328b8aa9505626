//! The products that a calibration has a range for.

use super::{Product, float_constant};
use crate::calibration::Coding;
use crate::failure::{self, fail};
use crate::graph::ElementType::F32;
use crate::graph::{Builder, MOST_EXACT_TERMS, Node, Result, Size, Value};
use std::cell::RefCell;
use std::collections::HashMap;

pub(super) struct Calibrated<'a> {
    /// With the depth of each.
    pub products: HashMap<Node, (&'a Coding, usize)>,
    /// The factors of each coding, by its first node. Products that share them also share their codes.
    factors: RefCell<HashMap<&'a str, Value>>,
}

impl<'a> Calibrated<'a> {
    pub fn new(
        all: &[Product],
        codings: &'a [Coding],
        warn: &dyn Fn(&str),
    ) -> failure::Result<Self> {
        let named = codings.iter().flat_map(|it| it.nodes.iter().map(move |name| (name, it)));
        let by_name: HashMap<&String, &Coding> = named.collect();
        let mut products = HashMap::new();
        let mut uncalibrated = Vec::new();
        for product @ Product { name, node, depth, .. } in all {
            let Some(&coding) = by_name.get(name).filter(|_| *depth <= MOST_EXACT_TERMS) else {
                uncalibrated.push(name);
                continue;
            };
            let channels = if product.is_convolution() { 0 } else { *depth };
            if let Some(channel) = coding.outliers.keys().find(|&&channel| channel >= channels) {
                fail!("{name:?} cannot have the outlier {channel} that the calibration gives it");
            }
            products.insert(node.clone(), (coding, *depth));
        }
        if let [first, ..] = uncalibrated[..] {
            warn(&format!(
                "{} of {} products stay in floats, such as {first:?}: they are not in the \
                 calibration, as those in a branch or a loop never are, or their sums are too long",
                uncalibrated.len(),
                all.len()
            ));
        }
        Ok(Self { products, factors: RefCell::default() })
    }

    /// The value in units of `scale`, with its outliers made smaller. It multiplies, which is faster
    /// than the division in a quantisation.
    pub fn in_units(
        &self,
        builder: &Builder,
        value: &Value,
        coding: &'a Coding,
        scale: f32,
    ) -> Result<Value> {
        let factors = || match value.shape().last().and_then(Size::as_usize) {
            Some(channels) if !coding.outliers.is_empty() => {
                let factors = coding.factors(channels).into_iter().map(|it| 1.0 / (it * scale));
                float_constant(builder, vec![channels], &Vec::from_iter(factors))
            }
            _ => builder.float(F32, (1.0 / scale).into()),
        };
        let factors =
            self.factors.borrow_mut().entry(&coding.nodes[0]).or_insert_with(factors).clone();
        builder.multiply(&builder.cast(value, F32)?, &factors)
    }
}
