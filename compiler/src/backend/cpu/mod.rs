//! The methods of CPUs. Their templates are in `kernels/cpu`.

mod attention;
mod block_product;
mod blocks;
mod byte_depthwise;
mod byte_product;
mod convolution;
mod depthwise;
mod gemm;
mod matmul;
mod operands;
mod packing;
mod small_gemm;
mod table;
mod tasks;
mod window;
mod winograd;

pub use attention::Attention;
pub use block_product::BlockProduct;
pub use byte_depthwise::ByteDepthwise;
pub use byte_product::ByteProduct;
pub use depthwise::Depthwise;
pub use gemm::Gemm;
pub use small_gemm::SmallGemm;
pub use table::TablePanels;
pub use winograd::Winograd;

use crate::graph::Size;

/// The rows and columns of one tile, and the multiple that a narrower panel is padded to.
const TILE_ROWS: usize = 6;
const PANEL: usize = 64;
const LEAST_PANEL: usize = 16;
/// Sums are words of this size, as are floats and the integers that one instruction multiplies.
const WORD_BYTES: usize = 4;
const POINTER_BYTES: usize = 8;

/// Lays out a thread's scratch memory. A template is told where each part starts.
struct Scratch {
    bytes: Size,
}

impl Scratch {
    fn new() -> Self {
        Self { bytes: 0.into() }
    }

    /// The offset of a new part, which takes whole cache lines.
    fn take(&mut self, bytes: impl Into<Size>) -> Size {
        let end = &self.bytes + bytes.into().ceiling_divide(64) * 64;
        std::mem::replace(&mut self.bytes, end)
    }
}
