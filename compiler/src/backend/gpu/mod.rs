//! The backend of every GPU. Its templates are shared between CUDA and HIP; a family of chips
//! differs only in its prelude, its tile primitives and the figures that tiles are chosen by.

mod arrangement;
mod attention;
mod chip;
mod depthwise;
mod epilogue;
mod few_rows;
mod format;
mod matmul;
mod matrix;
mod product;
mod tiling;
mod windows;

pub use attention::Heads;
pub use chip::Chip;
pub use product::Product;
pub use windows::{WindowAxis, Windows};

use super::{Backend, Gpu, hopper};
use crate::graph::{Operation, Size};
use crate::schedule::{Contraction, Kernel, Lowering, Result, Variant};
use format::Format;
use migx_format::Attribute;

/// The text of a file in `kernels/gpu`.
macro_rules! source {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/gpu/", $name))
    };
}
use source;

impl Backend for Chip {
    fn preludes(&self) -> Vec<&'static str> {
        match self.is_nvidia() {
            true => vec![source!("ptx.h"), source!("cuda.h")],
            false => vec![source!("hip.h")],
        }
    }

    fn gpu(&self) -> Option<Gpu> {
        Some(Gpu { lanes: self.lanes(), has_dependent_launch: self.has_dependent_launch })
    }

    fn contract(&self, lowering: &Lowering, contraction: &Contraction) -> Result<bool> {
        if contraction.output.count.is(0) {
            return Ok(true);
        }
        let Some(format) = Format::of(&contraction.node, lowering.settings.precision, self) else {
            return Ok(false);
        };
        let job = Job { chip: self, lowering, contraction, format };
        let variants = match &contraction.node.operation {
            Operation::Attention(_) => Heads::prepare(job)?.map(attention_variants).transpose()?,
            _ if depthwise::suits(job) => Some(vec![depthwise::variant(job)?]),
            _ => Product::prepare(job)?.map(product_variants).transpose()?,
        };
        let Some(variants) = variants else { return Ok(false) };
        lowering.launch(variants)?;
        Ok(true)
    }
}

fn attention_variants<'j>(heads: Heads<'j, '_>) -> Result<Vec<Variant<'j>>> {
    let mut variants = heads.one_row_variants();
    if !variants.iter().any(|variant| variant.guard.is(1)) {
        variants
            .extend(hopper::attention_variants(&heads)?.unwrap_or_else(|| heads.tile_variants()));
    }
    Ok(variants)
}

fn product_variants<'j>(product: Product<'j, '_>) -> Result<Vec<Variant<'j>>> {
    let mut variants = Vec::from_iter(product.few_rows_variant());
    if !variants.iter().any(|variant| variant.guard.is(1)) {
        variants
            .extend(hopper::product_variants(&product)?.unwrap_or_else(|| product.tile_variants()));
    }
    Ok(variants)
}

/// One contraction, and all that its kernels are made with.
#[derive(Clone, Copy)]
pub struct Job<'j, 'l> {
    pub chip: &'j Chip,
    pub lowering: &'j Lowering<'l>,
    pub contraction: &'j Contraction,
    pub format: Format,
}

impl<'j> Job<'j, '_> {
    /// Starts a kernel of `threads` threads that reads operands of this job's format.
    fn kernel(self, kind: &'static str, threads: usize) -> Kernel<'j> {
        let mut kernel = self.lowering.kernel(kind);
        kernel.define("THREADS", threads);
        self.format.define(&mut kernel);
        kernel.include(source!("operand.h"));
        kernel
    }

    /// Every template waits for the previous kernel by itself.
    pub fn variant(
        self,
        kernel: Kernel<'j>,
        guard: Size,
        blocks: Size,
        threads: usize,
    ) -> Variant<'j> {
        let attributes = self.chip.has_dependent_launch.then_some(Attribute::DependentLaunch);
        let attributes = attributes.into_iter().collect();
        Variant { guard, attributes, ..Variant::new(kernel, blocks, threads) }
    }
}
