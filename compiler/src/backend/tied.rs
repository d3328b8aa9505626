//! Tables that are looked up and also multiplied, as a tied embedding is.
//!
//! Such a table is stored in the order in which the product packs it. The two are then equal bytes,
//! which a bundle holds once. Each reader still stores what it reads, so a wrong guess here costs
//! room or time, and never changes a result.

use super::cpu::TablePanels;
use super::gpu::{TableFragments, TableRows};
use crate::graph::{Element, ElementType, Graph, Node, Operation, Uses, Value, interpret};
use crate::schedule::{Packing, Packings};
use crate::settings::Precision;
use migx_format::Target;

/// A smaller table is not worth slower look-ups.
const LEAST_ELEMENTS: usize = 1 << 12;
/// Matrices that agree in this many places are taken to be equal.
const SAMPLES: usize = 1021;

/// Those of one graph, each with the bits of a code if the product takes it as codes.
pub struct TiedTables(Vec<(Value, Option<usize>)>);

/// A constant, seen as rows of a table.
struct Matrix {
    value: Value,
    shape: [usize; 2],
    /// Whether those rows are the value's columns.
    is_transposed: bool,
    code_bits: Option<usize>,
}

impl TiedTables {
    /// For each of a bundle's graphs. The table may be in one, and the product in another.
    pub fn find(graphs: &[&Graph]) -> Vec<Self> {
        let nodes = Vec::from_iter(graphs.iter().map(|graph| Uses::new(graph).nodes));
        let weights = Vec::from_iter(nodes.iter().flatten().filter_map(Matrix::multiplied_by));
        let tie = |table: Matrix| {
            let mut alike = weights.iter().filter(|it| it.has_type_of(&table)).peekable();
            let sample = alike.peek().and_then(|_| table.sample())?;
            let equal = alike.find(|weights| weights.sample().as_ref() == Some(&sample))?;
            Some((table.value, equal.code_bits))
        };
        let tables = nodes.iter().map(|nodes| nodes.iter().filter_map(Matrix::looked_up_by));
        tables.map(|tables| Self(tables.filter_map(tie).collect())).collect()
    }

    pub fn packings(&self, target: &Target, precision: Precision) -> Packings {
        let packing = |table: &Value, code_bits: Option<usize>| -> Option<Box<dyn Packing>> {
            let shape: [usize; 2] = table.static_shape()?.try_into().ok()?;
            let element = table.element();
            let narrow = precision.narrow().filter(|_| element == ElementType::F32);
            Some(match code_bits {
                _ if target.is_cpu() => Box::new(TablePanels::new(
                    shape,
                    narrow.unwrap_or(element),
                    code_bits.is_some(),
                )),
                None => Box::new(TableRows::new(shape, narrow.unwrap_or(element))),
                Some(8) => Box::new(TableFragments { rows: shape[0], depth: shape[1] }),
                // Fragments part the codes that share a byte of the table.
                Some(_) => return None,
            })
        };
        let tables = self.0.iter();
        tables.filter_map(|(table, bits)| Some((table.clone(), packing(table, *bits)?))).collect()
    }
}

impl Matrix {
    fn looked_up_by(node: &Node) -> Option<Self> {
        let is_lookup = matches!(node.operation, Operation::Map(_)) && !node.is_constant;
        let table = node.operands.first().filter(|it| is_lookup && it.rank() == 2)?;
        Self::new(table, false, None)
    }

    fn multiplied_by(node: &Node) -> Option<Self> {
        let is_product = matches!(node.operation, Operation::MatMul) && !node.is_constant;
        let weights = node.operands.get(1).filter(|it| is_product && it.rank() == 2)?;
        match weights.operation() {
            Operation::DequantizeBlocks(format) => {
                Self::new(weights.operand(0), false, Some(format.bits))
            }
            _ => Self::new(weights, true, None),
        }
    }

    fn new(value: &Value, is_transposed: bool, code_bits: Option<usize>) -> Option<Self> {
        use ElementType::{BF16, F16, F32, I8, U8};
        let sizes = value.static_shape().filter(|_| value.is_constant())?;
        let count: usize = sizes.iter().product();
        let rows = sizes[usize::from(is_transposed)];
        let suits =
            count >= LEAST_ELEMENTS && matches!(value.element(), F32 | F16 | BF16 | I8 | U8);
        let value = value.clone();
        suits.then(|| Self { value, shape: [rows, count / rows], is_transposed, code_bits })
    }

    fn has_type_of(&self, other: &Self) -> bool {
        self.shape == other.shape && self.value.element() == other.value.element()
    }

    /// Elements from all over it. A constant that cannot be computed is reported where it is stored.
    fn sample(&self) -> Option<Vec<u8>> {
        let (data, layout) = interpret::strided_constant(&self.value).ok()?;
        let mut axes = Vec::from_iter(self.value.static_shape()?.into_iter().zip(layout.strides));
        if !self.is_transposed {
            axes.reverse();
        }
        let [rows, depth] = self.shape;
        let width = self.value.element().width();
        let mut sample = Vec::new();
        for number in 0..SAMPLES {
            let mut position = number * rows / SAMPLES * depth + number % depth;
            let mut offset = layout.offset;
            for &(size, stride) in &axes {
                offset += (position % size) as isize * stride;
                position /= size;
            }
            sample.extend_from_slice(&data[offset as usize * width..][..width]);
        }
        Some(sample)
    }
}
