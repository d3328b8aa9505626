//! Decides the type that each value is stored in, and that each contraction multiplies in.
//!
//! Under `--fp16` or `--bf16`, large weights are narrow. On a chip that multiplies the narrow type,
//! so are the operands of products and what follows from their results. Spared are values that may
//! be too large (sums, squares, exponentials, masks, coordinates) and those that `sensitivity.rs`
//! finds. Arithmetic stays float32.

use super::placement::source;
use super::sensitivity::Sensitive;
use crate::graph::{
    Binary, Element, ElementType, Function, Node, Operation, Reduction, Unary, Uses, Value,
    interpret,
};
use crate::passes::matching::{before, binary, unary};
use crate::settings::Precision;
use migx_dense::Magnitudes;
use migx_format::{CpuLevel, Target};
use std::collections::{HashMap, HashSet};
use std::fmt::{Display, Formatter};

/// A constant with fewer elements keeps its type, unless a product's method packs it.
const LEAST_NARROWED: usize = 1 << 16;
/// Masks and grids are the constants that make other values large. Weights have more elements.
const MOST_TABLE_ELEMENTS: usize = 1 << 22;
const LEAST_LARGE: f32 = 1e3;
/// A table that reaches this may hold coordinates.
const LEAST_COORDINATE: f32 = 16.0;
/// A table in which rows this long are looked up holds embeddings.
const LEAST_EMBEDDING: usize = 64;
/// A CPU takes groups of up to this many channels as it does single ones.
const MOST_DEPTHWISE: usize = 8;

/// The type that a contraction's operands are multiplied in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    BF16,
    F32,
    Tf32,
    /// The codes of 8-bit floats. A schedule has a wider format, which a chip may replace by this.
    Float8,
    /// The 8-bit types of the left and the right operand.
    Integer([ElementType; 2]),
}

#[derive(Default)]
pub(super) struct Storage {
    narrow: Option<ElementType>,
    narrowed: HashSet<Value>,
    formats: HashMap<Value, Format>,
    magnitudes: HashMap<Value, Magnitudes>,
}

impl Format {
    /// How one of the contraction's operands is stored.
    pub fn element(self, operand: usize) -> ElementType {
        match self {
            Self::F16 => ElementType::F16,
            Self::BF16 => ElementType::BF16,
            Self::F32 | Self::Tf32 => ElementType::F32,
            Self::Float8 => ElementType::U8,
            Self::Integer(elements) => elements[operand],
        }
    }

    fn of(node: &Node, precision: Precision) -> Option<Self> {
        use ElementType::{BF16, F16, F32, I8, U8};
        let elements = [0, 1].map(|operand| node.operands[operand].element());
        match (elements, precision) {
            ([F16, _], _) | ([F32, _], Precision::F16) => Some(Self::F16),
            ([BF16, _], _) | ([F32, _], Precision::BF16) => Some(Self::BF16),
            ([F32, _], Precision::Tf32) => Some(Self::Tf32),
            ([F32, _], Precision::Native) => Some(Self::F32),
            ([I8 | U8, I8 | U8], _) if node.types[0].element == ElementType::I32 => {
                Some(Self::Integer(elements))
            }
            _ => None,
        }
    }
}

impl Display for Format {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tf32 => formatter.write_str("tf32"),
            Self::Float8 => formatter.write_str("float8"),
            Self::Integer([left, right]) => write!(formatter, "{left}*{right}"),
            _ => self.element(0).fmt(formatter),
        }
    }
}

impl Storage {
    pub fn new(uses: &Uses, precision: Precision, target: &Target) -> Self {
        // On a CPU that multiplies only float32, narrowing activations would add work.
        let narrows_activations = match target {
            Target::Cpu(level) => {
                level.includes(CpuLevel::X86V4Bf16) && precision == Precision::BF16
            }
            _ => true,
        };
        let mut wide = HashSet::new();
        let mut this = Self { narrow: precision.narrow(), ..Self::default() };
        let sensitive = Sensitive::new(uses);
        let mut multiplied = HashSet::new();
        for node in uses.nodes.iter().filter(|node| node.operation.is_contraction()) {
            if is_float8_product(node) {
                // Halves hold every such float.
                let format = if target.is_cpu() { Format::F32 } else { Format::F16 };
                this.formats.insert(node.result(0), format);
                continue;
            }
            let factors = node.operands.iter().take(3);
            if is_attention_on_codes(node) && !target.is_cpu() && this.narrow.is_none() {
                this.formats.insert(node.result(0), Format::F16);
                continue;
            }
            let is_spared = sensitive.exact_products.contains(&node.result(0))
                || factors.clone().any(|factor| this.is_unfit_constant(factor));
            let format = Format::of(node, if is_spared { Precision::Native } else { precision });
            this.formats.extend(format.map(|format| (node.result(0), format)));
            if target.is_cpu() && needs_floats_on_a_cpu(node) {
                wide.extend(factors.clone().filter(|it| !it.is_constant()).map(source));
            }
            multiplied.extend(factors.filter(|_| !is_spared).map(source).cloned());
        }
        if this.narrow.is_some() {
            this.narrow_constants(uses);
            if narrows_activations {
                this.narrow_activations(uses, &multiplied, sensitive.positions);
            }
            this.narrowed
                .retain(|value| !sensitive.values.contains(value) && !wide.contains(value));
        }
        this
    }

    pub fn element(&self, value: &Value) -> ElementType {
        self.narrow.filter(|_| self.narrowed.contains(value)).unwrap_or(value.element())
    }

    pub fn format(&self, product: &Value) -> Option<Format> {
        self.formats.get(product).copied()
    }

    fn narrow_constants(&mut self, uses: &Uses) {
        let mut spared = HashSet::new();
        for node in &uses.nodes {
            for operand in &node.operands {
                let value = before(operand, |it| matches!(it.operation(), Operation::Broadcast));
                if !value.is_constant()
                    || value.element() != ElementType::F32
                    || value.float8_codes().is_some()
                    || value.count().at_most(LEAST_NARROWED - 1)
                {
                    continue;
                }
                let is_embedding = matches!(node.operation, Operation::Map(_))
                    && !value.shape()[value.rank() - 1].at_most(LEAST_EMBEDDING - 1);
                let is_large =
                    self.magnitudes(value).is_some_and(|it| it.largest >= LEAST_COORDINATE);
                if is_large && !is_embedding || self.is_unfit_constant(value) {
                    spared.insert(value);
                }
                self.narrowed.insert(value.clone());
            }
        }
        self.narrowed.retain(|value| !spared.contains(value));
    }

    fn narrow_activations(
        &mut self,
        uses: &Uses,
        multiplied: &HashSet<Value>,
        mut large: HashSet<Value>,
    ) {
        let mut follows_product = HashSet::new();
        for node in uses.nodes.iter().filter(|node| node.operation.has_definition()) {
            let value = node.result(0);
            let follows = self.format(&value).is_some_and(|format| format != Format::F32)
                || node.operands.iter().any(|operand| follows_product.contains(operand));
            if large.contains(&value)
                || !multiplied.contains(&value) && self.may_be_large(&value, &large)
            {
                large.insert(value.clone());
            } else if value.element() == ElementType::F32
                && !value.count().is(1)
                && (follows && !is_extreme(&value) || multiplied.contains(&value))
            {
                self.narrowed.insert(value.clone());
            }
            follows_product.extend(follows.then_some(value));
        }
    }

    fn may_be_large(&mut self, value: &Value, large: &HashSet<Value>) -> bool {
        use Operation::Elementwise;
        let operands = &value.node().operands;
        match value.operation() {
            Elementwise(Function::Unary(Unary::Exp | Unary::Expm1))
            | Elementwise(Function::Binary(Binary::Power))
            | Operation::Reduce { reduction: Reduction::Sum | Reduction::Product, .. } => true,
            Elementwise(Function::Unary(
                Unary::Tanh | Unary::Erf | Unary::Sigmoid | Unary::Sin | Unary::Cos | Unary::Atan,
            )) => false,
            Elementwise(Function::Binary(Binary::Multiply))
                if ends_norm(&operands[1]) || is_sum_of_codes(&operands[0]) =>
            {
                false
            }
            Elementwise(Function::Binary(Binary::Multiply)) if operands[0] == operands[1] => true,
            Elementwise(Function::Cast(_)) => operands[0].element().bits() > 16,
            // Its sums are in the units of its codes.
            _ if is_float8_product(value.node()) || is_attention_on_codes(value.node()) => true,
            Operation::Attention(_) => {
                large.contains(&operands[2]) || self.table(&operands[2]).is_some_and(is_grid)
            }
            other if other.is_contraction() && self.format(value) != Some(Format::F32) => {
                operands.iter().any(|it| self.table(it).is_some_and(is_grid))
            }
            // What an index looks up is no larger for that.
            _ => operands.iter().filter(|it| it.element().is_float()).any(|operand| {
                // A bias or a gain changes along one axis only.
                let axes = source(operand).shape().iter().filter(|size| !size.is(1)).count();
                let is_field = axes > 1 && matches!(value.operation(), Elementwise(_));
                let least = if is_field { LEAST_COORDINATE } else { LEAST_LARGE };
                let is_large = |it: Magnitudes| it.largest > least || is_grid(it);
                large.contains(operand) || self.table(operand).is_some_and(is_large)
            }),
        }
    }

    /// Whether the value is a constant that the narrow type would spoil: it overflows, all of it
    /// is subnormal, or it holds coordinates that need more digits.
    fn is_unfit_constant(&mut self, value: &Value) -> bool {
        let (normal, exact_coordinates) = match self.narrow {
            Some(ElementType::F16) => (half::f16::MIN_POSITIVE.to_f32()..65520.0, 1024.0),
            Some(_) => (f32::MIN_POSITIVE..half::bf16::MAX.to_f32(), 128.0),
            None => return false,
        };
        if let Operation::DequantizeBlocks(format) = value.operation() {
            let largest_weight =
                |scales: Magnitudes| scales.largest * f32::from(1u16 << format.bits);
            let largest = self.magnitudes(value.operand(1)).map(largest_weight);
            return largest.is_some_and(|largest| largest > 0.0 && !normal.contains(&largest));
        }
        self.magnitudes(value).is_some_and(|it| {
            it.largest > 0.0 && !normal.contains(&it.largest)
                || is_grid(it) && it.largest > exact_coordinates
        })
    }

    fn table(&mut self, value: &Value) -> Option<Magnitudes> {
        let is_small = source(value).count().at_most(MOST_TABLE_ELEMENTS);
        is_small.then(|| self.magnitudes(value))?
    }

    fn magnitudes(&mut self, value: &Value) -> Option<Magnitudes> {
        let constant = source(value);
        let element = Some(constant.element());
        if !constant.is_constant() || value.element() != ElementType::F32 || element == self.narrow
        {
            return None;
        } else if !self.magnitudes.contains_key(constant) {
            // A constant that cannot be computed is reported where it is stored.
            let tensor = interpret::constant(constant).ok()?;
            self.magnitudes
                .insert(constant.clone(), Magnitudes::of(&tensor.bytes_as(ElementType::F32)));
        }
        Some(self.magnitudes[constant])
    }
}

/// Its instructions for bfloat16 serve attention, and constant weights with columns enough.
fn needs_floats_on_a_cpu(node: &Node) -> bool {
    let weights = &node.operands[1];
    match &node.operation {
        Operation::Attention(_) => false,
        _ if !weights.is_constant() => true,
        Operation::Convolution(it) => it.groups > 1 && weights.shape()[1].at_most(MOST_DEPTHWISE),
        _ => matches!(weights.operation(), Operation::DequantizeBlocks(_)),
    }
}

/// A maximum is compared with the elements that it came from, as in ArgMax, and those may be wide.
fn is_extreme(value: &Value) -> bool {
    use Reduction::{Maximum, Minimum};
    matches!(value.operation(), Operation::Reduce { reduction: Maximum | Minimum, .. })
}

fn is_grid(magnitudes: Magnitudes) -> bool {
    magnitudes.is_grid && magnitudes.largest >= LEAST_COORDINATE
}

fn is_float8_product(node: &Node) -> bool {
    matches!(node.operation, Operation::MatMul | Operation::Convolution(_))
        && node.operands.iter().all(|operand| operand.float8_codes().is_some())
}

/// Halves hold all its operands exactly.
fn is_attention_on_codes(node: &Node) -> bool {
    matches!(&node.operation, Operation::Attention(attention) if attention.weight_code.is_some())
}

/// Whether the value is the result of a product of codes, as floats that have yet to be scaled.
fn is_sum_of_codes(value: &Value) -> bool {
    match value.operation() {
        Operation::Elementwise(Function::Cast(_) | Function::Binary(Binary::Subtract)) => {
            value.operand(0).element() == ElementType::I32 && is_sum_of_codes(value.operand(0))
        }
        operation => {
            operation.is_contraction() && value.element() == ElementType::I32
                || is_float8_product(value.node())
                || is_attention_on_codes(value.node())
        }
    }
}

/// Whether the value is one over a square root, repeated.
fn ends_norm(value: &Value) -> bool {
    let quotient = binary(source(value), Binary::Divide);
    quotient.is_some_and(|(_, divisor)| unary(divisor, Unary::Sqrt).is_some())
}
