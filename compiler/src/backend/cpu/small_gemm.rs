//! Products of bytes with few weights, whose sums are finished in their registers.

use super::TILE_ROWS;
use super::gemm::{CACHED_WORDS, FEW_ROWS, Gemm};
use super::operands::Arithmetic;
use super::tasks::Tasks;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::template;
use crate::graph::Size;
use crate::schedule::{Buffer, Contraction, Format};
use migx_format::CpuLevel;

/// With no more words in the inner index, the epilogue is much of the work.
const SHALLOW_WORDS: usize = 64;
/// A deeper product needs this many rows, to make up for the wait for its weights.
const MANY_ROWS: usize = 512;

template! {
    struct MainLoop for "cpu/small_gemm.c" {
        /// In words.
        run: Size,
        segments: usize,
        /// How far the results of one batch are from those of the next.
        batch_rows: Size,
        batch_columns: Size,
        first_sums: Option<Buffer>,
    }
}

tiling! {
    pub struct Tiling {
        /// The most tiles in a task.
        tiles,
    }
}

pub struct SmallGemm {
    product: Gemm,
    is_shallow: bool,
    is_cached: bool,
}

impl Method for SmallGemm {
    const NAME: &str = "small_gemm";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let weights = &contraction.operands[1].value;
        let arithmetic = Arithmetic::of(lowering.chip, contraction);
        let words = weights.count().floor_divide(arithmetic.in_word());
        let is_shallow = words.less_or_equal(&contraction.columns * SHALLOW_WORDS).is(1);
        let is_cached = words.at_most(CACHED_WORDS);
        let suits = lowering.chip.has_level(CpuLevel::X86V4Vnni)
            && matches!(contraction.format, Some(Format::Integer(_)))
            && weights.is_constant()
            && !words.is(0)
            && (is_shallow || is_cached);
        if !suits {
            return Ok(None);
        }
        let product = Gemm::reading(lowering, contraction, arithmetic)?;
        Ok(product.map(|product| Self { product, is_shallow, is_cached }))
    }

    fn guard(&self) -> Size {
        Size::from(if self.is_shallow { FEW_ROWS } else { MANY_ROWS }).less(&self.product.rows)
    }

    fn tilings(&self) -> Vec<Tiling> {
        [16, 8, 32].map(|tiles| Tiling { tiles }).into()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Gemm { arithmetic, batches, rows, columns, segments, run, left, right, .. } =
            &self.product;
        let mut kernel = lowering.chip.kernel(Self::NAME);
        kernel.add(arithmetic.vectors());
        let tasks = Tasks {
            batches,
            rows,
            columns,
            // As there are more than a few rows.
            least_height: TILE_ROWS - 2,
            fetches_to_first_level: false,
            block_tiles: [5, band.tiling.tiles],
            group_tiles: if self.is_cached { 1 } else { 48 }.into(),
        };
        let tasks = tasks.add_to(&mut kernel, contraction);
        left.add_to(&mut kernel);
        let first_sums = right.add_to(&mut kernel);
        let [batch_rows, batch_columns] = self.product.batch_strides();
        kernel.add(MainLoop {
            run: run.floor_divide(arithmetic.in_word()),
            segments: *segments,
            batch_rows,
            batch_columns,
            first_sums,
        });
        Ok(Variant::new(kernel, tasks, 1))
    }
}
