//! A matrix product, convolution or attention, with the work that is fused into it.

use super::{
    Bindings, Definition, Dispatch, Fill, Format, Work, dense_offset, permuted, unpermuted,
};
use crate::graph::{
    Attention, DequantizeBlocks, Element, ElementType, Index, Node, Operands, Operation, Scalar,
    Size, Value,
};

/// The sums are a row-major matrix. Its columns are the last axis, or a convolution's channels,
/// and its rows are all other axes.
#[derive(Clone)]
pub struct Contraction {
    pub node: Node,
    pub operands: Vec<Operand>,
    /// `None` for the types that only plain loops multiply.
    pub format: Option<Format>,
    pub rows: Size,
    pub columns: Size,
    /// The axes of the sums in memory, outermost first.
    pub order: Vec<usize>,
    /// The elementwise work that follows.
    pub epilogue: Fill,
    /// A dispatch that comes first, and that some methods do in the same launch.
    pub leader: Option<Box<Dispatch>>,
}

#[derive(Clone)]
pub struct Operand {
    pub value: Value,
    /// A plain load if the value lies in a buffer. Anything more is a prologue.
    pub definition: Definition,
    /// The codes, if the value is made from 8-bit floats.
    pub float8_codes: Option<Box<Operand>>,
    /// The parts of a concatenation of channels, which a method may read where they are.
    pub parts: Vec<Operand>,
    /// Whether the definition has reductions over its rows, of which there may be only one.
    pub is_norm: bool,
}

/// One spatial axis of a convolution.
#[derive(Clone)]
pub struct WindowAxis {
    pub input: Size,
    pub output: Size,
    /// Before the input.
    pub padding: Size,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
}

impl Contraction {
    pub fn kind(&self) -> &'static str {
        match self.node.operation {
            Operation::Convolution(_) => "convolution",
            Operation::Attention(_) => "attention",
            _ => "matmul",
        }
    }

    pub fn shape(&self) -> &[Size] {
        &self.node.types[0].shape
    }

    /// `F32` for halves too.
    pub fn sum_type(&self) -> ElementType {
        self.node.types[0].element.computed()
    }

    pub fn attention(&self) -> Option<&Attention> {
        let Operation::Attention(attention) = &self.node.operation else { return None };
        Some(attention)
    }

    /// The leader of a product: another of the same left operand, with as many columns. The epilogue
    /// may read its result at the same place.
    pub fn sibling(&self) -> Option<&Contraction> {
        let Work::Contraction(sibling) = &self.leader.as_ref()?.work else { return None };
        Some(sibling)
    }

    /// The groups and the spatial axes, if this is a convolution whose weights have a fixed shape.
    pub fn window(&self) -> Option<(usize, Vec<WindowAxis>)> {
        let Operation::Convolution(convolution) = &self.node.operation else { return None };
        let weights = self.operands[1].value.static_shape()?;
        let axes = (0..weights.len() - 2).map(|axis| WindowAxis {
            input: self.operands[0].shape()[axis + 2].clone(),
            output: self.shape()[axis + 2].clone(),
            padding: convolution.padding[axis].clone(),
            taps: weights[axis + 2],
            stride: convolution.strides[axis],
            dilation: convolution.dilations[axis],
        });
        Some((convolution.groups, axes.collect()))
    }

    /// For attention: the row of the sums for a query of a batch, which counts row-major over all
    /// leading axes.
    pub fn row_of_query(&self, batch: &Size, query: &Size) -> Size {
        let outer = &self.order[..self.order.len() - 1];
        let mut at = batch.unflatten(&self.shape()[..outer.len() - 1]);
        at.push(query.clone());
        dense_offset(self.shape(), outer, &at)
    }

    /// What is stored for the `sum` at one place.
    pub fn result_at(&self, bindings: &mut Bindings, place: [&Size; 2], sum: &Scalar) -> Scalar {
        self.epilogue.definition.with_sums(bindings, &self.indices_at(place), &|_, _| sum.clone())
    }

    /// Where it is stored.
    pub fn offset_at(&self, place @ [row, column]: [&Size; 2]) -> Size {
        match self.epilogue.is_dense() {
            true => row * &self.columns + column,
            false => self.epilogue.destination.offset_at(&self.indices_at(place)),
        }
    }

    fn indices_at(&self, [row, column]: [&Size; 2]) -> Vec<Size> {
        let Fill { definition, order, .. } = &self.epilogue;
        let shape = permuted(&definition.shape(), order);
        // Rows and columns are split apart where possible, which needs no proof of their ranges.
        let split = (0..=shape.len()).find(|&axis| Size::product(&shape[axis..]) == self.columns);
        let at = match split {
            Some(axis) => {
                [row.unflatten(&shape[..axis]), column.unflatten(&shape[axis..])].concat()
            }
            None => (row * &self.columns + column).unflatten(&shape),
        };
        unpermuted(&at, order)
    }

    /// For attention: the scores `[batch.., query, key]`, whose sums are the dot products.
    pub fn scores(&self) -> Definition {
        let attention = self.attention().expect("only attention has scores");
        let mut shape = self.operands[0].shape().to_vec();
        let last = shape.len() - 1;
        shape[last] = self.operands[1].shape()[last - 1].clone();
        Definition::new(&shape, |bindings, at| {
            let product = Scalar::load_result(0, self.sum_type(), at.to_vec());
            attention.score_at(product, at.to_vec(), &mut Reader(bindings, &self.operands))
        })
    }

    /// The same product for a chip that multiplies 8-bit floats, if both operands are those.
    pub fn on_float8_codes(&self) -> Option<Self> {
        let codes = self.operands.iter().map(|operand| operand.float8_codes.as_deref().cloned());
        let operands = codes.collect::<Option<_>>().filter(|_| self.attention().is_none())?;
        Some(Self { operands, format: Some(Format::Float8), ..self.clone() })
    }

    /// The whole dispatch as one expression, with loops for the sums.
    pub fn as_loops(&self) -> Fill {
        let sums = |bindings: &mut Bindings, at: Vec<Size>| {
            self.node.element(&at, &mut Reader(bindings, &self.operands))
        };
        let Fill { definition, destination, order, .. } = &self.epilogue;
        let element =
            |bindings: &mut Bindings, at: &[Size]| definition.with_sums(bindings, at, &sums);
        let definition = Definition::new(&definition.shape(), element);
        Fill { definition, destination: destination.clone(), order: order.clone(), follower: None }
    }
}

impl Operand {
    pub fn shape(&self) -> &[Size] {
        self.value.shape()
    }

    /// For weights that can be multiplied without expanding them first. The value's operands are
    /// then the codes, the scales and the zero points.
    pub fn quantized(&self) -> Option<&DequantizeBlocks> {
        let Operation::DequantizeBlocks(format) = self.value.operation() else { return None };
        Some(format)
    }

    /// The same, if the weights can be packed when they are built.
    pub fn constant_quantized(&self) -> Option<&DequantizeBlocks> {
        let mut parts = self.value.node().operands.iter();
        self.quantized().filter(|_| parts.all(|part| part.is_constant() && !part.count().is(0)))
    }
}

impl WindowAxis {
    /// An axis that an image does not have.
    pub fn unit() -> Self {
        let one = Size::from(1);
        Self { input: one.clone(), output: one, padding: 0.into(), taps: 1, stride: 1, dilation: 1 }
    }

    /// From the first tap of the first window to past the last tap of the last.
    pub fn reach(&self) -> Size {
        ((&self.output - 1) * self.stride + (self.taps - 1) * self.dilation + 1).maximum(0)
    }

    /// Whether each output reads just the input at its own place.
    pub fn is_pointwise(&self) -> bool {
        self.taps == 1 && self.stride == 1 && self.padding.is(0) && self.input == self.output
    }

    /// Whether a window may reach outside the input.
    pub fn overhangs(&self) -> bool {
        !(self.padding.is(0) && self.reach().at_most(&self.input))
    }
}

/// Serves an operation's definition with the elements of a dispatch's operands.
struct Reader<'a>(&'a mut Bindings, &'a [Operand]);

impl Operands for Reader<'_> {
    fn load(&mut self, operand: usize, at: Vec<Size>) -> Scalar {
        self.1[operand].definition.at(self.0, &at)
    }

    fn index(&mut self, extent: Size) -> Index {
        self.0.index(extent)
    }
}
