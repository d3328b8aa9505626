//! From a schedule to a program for one chip, with the source of its kernels.
//!
//! A chip is a list of methods, which compute contractions with the templates in `kernels/`.
//! Everything else, and what no method serves, runs in generated loops.

mod arrangement;
mod bands;
mod chip;
mod cpu;
mod epilogue;
mod expressions;
mod generic;
mod gpu;
mod hopper;
mod lifetime;
mod lowering;
mod matrix;
mod method;
mod sharing;
mod signature;
mod steps;
mod tied;

pub use lowering::{LowerError, Lowered, lower};
pub use signature::{roles, signature};
pub use tied::TiedTables;

use chip::Chip;
use lowering::{Lowering, Result, Variant};
use method::{Entry, variants};

/// How the names of kernels start that round an operand to bytes.
#[cfg(feature = "command")]
pub const BYTE_PRODUCT: &str = <cpu::ByteProduct as method::Method>::NAME;

/// Those that can do a contraction's leader too. Only GPUs have leaders.
const METHODS_FOR_LEADERS: [Entry; 3] = [
    variants::<gpu::DecodeAttention>,
    variants::<gpu::FewRows<1>>,
    variants::<gpu::QuantizedRows<0>>,
];

/// The methods of a chip. The first that serves a dispatch gets it, for the sizes of its guard.
fn methods(chip: Chip) -> Vec<Entry> {
    let Chip::Gpu(gpu) = chip else {
        return vec![
            variants::<cpu::Attention>,
            variants::<cpu::ByteDepthwise>,
            variants::<cpu::Depthwise>,
            variants::<cpu::Winograd>,
            variants::<cpu::ByteProduct>,
            variants::<cpu::BlockProduct>,
            variants::<cpu::SmallGemm>,
            variants::<cpu::Gemm>,
        ];
    };
    let for_special_shapes: [Entry; _] = [
        variants::<gpu::DecodeAttention>,
        variants::<gpu::RowAttention<true>>,
        variants::<gpu::RowAttention<false>>,
        variants::<gpu::Depthwise>,
        variants::<gpu::PatchConvolution>,
        variants::<gpu::FewRows<1>>,
        variants::<gpu::FewRows<4>>,
        variants::<gpu::QuantizedRows<0>>,
        variants::<gpu::QuantizedRows<1>>,
        variants::<gpu::QuantizedRows<2>>,
    ];
    let hopper: [Entry; _] = [
        variants::<hopper::Attention>,
        variants::<hopper::Product>,
        variants::<hopper::QuantizedProduct>,
    ];
    let portable: [Entry; _] = [variants::<gpu::TiledAttention>, variants::<gpu::TiledProduct>];
    [&for_special_shapes[..], if gpu.is_hopper { &hopper } else { &[] }, &portable].concat()
}
