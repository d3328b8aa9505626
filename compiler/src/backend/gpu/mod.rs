//! The methods of every GPU. Their templates, in `kernels/gpu`, are shared between CUDA and HIP;
//! a family of chips differs only in its prelude, its tiles and the figures that choose them.

mod attention;
mod depthwise;
mod few_rows;
mod matmul;
mod multiplier;
mod operands;
mod product;
mod row_attention;
mod tiling;
mod windows;

pub use attention::{Heads, TiledAttention};
pub use depthwise::Depthwise;
pub use few_rows::FewRows;
pub use matmul::TiledProduct;
pub use multiplier::{CHUNK_BYTES, Multiplier};
pub use product::Product;
pub use row_attention::RowAttention;
pub use windows::Windows;
