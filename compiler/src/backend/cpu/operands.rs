//! How a level multiplies a pair of types, and bringing the left operand into that form.

use super::row_major;
use crate::graph::{Element, ElementType, Node, Scalar, Size, Value};
use crate::schedule::{Buffer, Kernel, Lowering, Result, View};
use migx_format::CpuLevel;

/// Runs of bytes are padded to whole words on every level, so that all share their weights.
pub const BYTES_IN_WORD: usize = 4;

#[derive(Clone, Copy, Hash)]
pub struct Arithmetic {
    /// The type in which the kernel reads the left operand.
    pub left: ElementType,
    /// Byte instructions take one operand of each sign. Where both have the same, the left one
    /// has 128 added or taken away, and the sums start from a correction.
    pub flips_sign: bool,
}

impl Arithmetic {
    pub const FLOATS: Self = Self { left: ElementType::F32, flips_sign: false };

    pub fn of(level: CpuLevel, node: &Node) -> Option<Self> {
        use ElementType::{F32, I8, I16, I32, U8};
        let (left, right) = (node.operands[0].element(), &node.operands[1]);
        if left.computed() == F32 {
            return Some(Self::FLOATS);
        } else if node.types[0].element != I32 || !matches!(left, I8 | U8) {
            return None;
        }
        let is_same = left == right.element();
        Some(match level {
            CpuLevel::X86V3Vnni | CpuLevel::X86V4Vnni if !is_same || right.is_constant() => {
                Self { left: if right.element() == I8 { U8 } else { I8 }, flips_sign: is_same }
            }
            CpuLevel::Aarch64 => Self { left: I32, flips_sign: false },
            // The instruction for pairs of bytes saturates; the one for 16 bits is exact.
            _ => Self { left: I16, flips_sign: false },
        })
    }

    pub fn is_integer(self) -> bool {
        self.left.is_integer()
    }

    /// The elements in one word.
    pub fn in_word(self) -> usize {
        4 / self.left.width()
    }

    /// A run of the inner index, with its padding.
    pub fn padded(self, run: &Size) -> Size {
        if self.is_integer() {
            run.ceiling_divide(BYTES_IN_WORD) * BYTES_IN_WORD
        } else {
            run.clone()
        }
    }

    pub fn define(self, kernel: &mut Kernel) {
        if self.is_integer() {
            kernel.define("INTEGERS", self.in_word());
            kernel.define("LEFT_IS_SIGNED", u8::from(self.left.is_signed()));
        }
    }

    /// An element of the left operand as the kernel reads it.
    pub fn converted(self, element: &Scalar) -> Scalar {
        let element = element.cast(self.left);
        if self.flips_sign { &element + Scalar::integer(self.left, 128) } else { element }
    }

    /// What a run of zeros is read as.
    pub fn zeros(self, lowering: &Lowering, count: usize) -> Result<Buffer> {
        let byte = if self.flips_sign { 128 } else { 0 };
        lowering.weight(self.left, &vec![byte; count * self.left.width()])
    }
}

/// A view with adjacent elements along the last axis: the value's own if it can be, else a copy.
pub fn with_runs(lowering: &Lowering, value: &Value, element: ElementType) -> Result<View> {
    let last = value.rank() - 1;
    let has_runs = |view: &View| {
        value.shape()[last].is(1) || view.stride(last).is_some_and(|stride| stride.is(1))
    };
    match lowering.view(value)? {
        Some(view) if view.buffer.element == element && has_runs(&view) => Ok(view),
        _ => lowering.dense(value, &row_major(value.rank()), element),
    }
}

/// A row-major copy with any `shape`. For each place in it, `source` gives the indices in the
/// value, and whether they are within it; outside, the value counts as zero. Copies of
/// one value with the same `shape` and `key` are shared.
pub fn padded_copy(
    lowering: &Lowering,
    value: &Value,
    arithmetic: Arithmetic,
    (shape, key): (&[Size], &[Size]),
    source: impl FnOnce(&[Size]) -> (Vec<Size>, Size),
) -> Result<Buffer> {
    lowering.shared(&(value, arithmetic, shape, key), || {
        let buffer = lowering.scratch(arithmetic.left, Size::product(shape));
        let mut kernel = lowering.kernel("map");
        let domain: Vec<_> = shape.iter().map(|size| kernel.index(size)).collect();
        let at: Vec<Size> = domain.iter().map(Size::from).collect();
        let (indices, is_inside) = source(&at);
        let zero = Scalar::integer(value.element(), 0);
        let element = Scalar::test(is_inside).guard(&kernel.element(value, &indices), &zero);
        let store =
            kernel.store(&buffer, Size::flatten(&at, shape), arithmetic.converted(&element));
        lowering.launch_map(kernel, domain, store)?;
        Ok(buffer)
    })
}
