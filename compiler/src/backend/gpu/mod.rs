//! The methods of every GPU. Their templates, in `kernels/gpu`, are shared between CUDA and HIP;
//! a family of chips differs only in its prelude, its tiles and the figures that choose them.

mod append;
mod attention;
mod codes;
mod computed_row;
mod decode_attention;
mod depthwise;
mod few_rows;
mod key_range;
mod mask;
mod matmul;
mod multiplier;
mod operands;
mod patch_convolution;
mod product;
mod prologue;
mod quantized_rows;
mod row_attention;
mod table;
mod tiling;
mod windows;

pub use attention::{Heads, TiledAttention};
pub use codes::Codes;
pub use decode_attention::DecodeAttention;
pub use depthwise::Depthwise;
pub use few_rows::FewRows;
pub use key_range::KeyRanges;
pub use mask::generate_masked_score;
pub use matmul::{Joining, TiledProduct};
pub use multiplier::{CHUNK_BYTES, Multiplier};
pub use patch_convolution::PatchConvolution;
pub use product::{Product, Right};
pub use quantized_rows::QuantizedRows;
pub use row_attention::RowAttention;
pub use table::{TableFragments, TableRows};
pub use windows::Windows;
