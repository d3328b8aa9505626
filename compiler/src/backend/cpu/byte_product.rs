//! Products with quantised weights that may round their other operand to bytes.

use super::gemm::{Gemm, Left};
use super::operands::Arithmetic;
use super::packing::Right;
use super::tasks::Tasks;
use super::{PANEL, TILE_ROWS, WORD_BYTES, matmul};
use crate::backend::chip::Chip;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::{Written, template};
use crate::graph::{ElementType, Size};
use crate::schedule::{Buffer, Contraction, View};
use migx_format::Architecture;

/// Longer runs would overflow sums of 16 bits.
const LONGEST_RUN: usize = 32;
/// About how many elements a task rounds.
const TASK_ELEMENTS: usize = 1 << 14;

template! {
    #[derive(Hash)]
    struct Runs for "cpu/rounded.h" {
        code_bits: usize,
        run_length: usize,
        /// In a row.
        runs: usize,
        run_words: usize,
    }
}

template! {
    struct Rounding for "cpu/round.c" {
        left: View,
        rounded: Written,
        rows: Size,
        depth: usize,
        task_rows: usize,
    }
}

template! {
    struct MainLoop for "cpu/byte_product.c" { rounded: Buffer }
}

tiling! {
    pub struct Tiling {
        /// The most tiles in a task.
        tiles,
    }
}

pub struct ByteProduct {
    /// The product in floats, whose weights this one reads.
    floats: Gemm,
    runs: Runs,
    rounded: Buffer,
}

impl Method for ByteProduct {
    const NAME: &str = "byte_matmul";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let format = contraction.operands[1].constant_quantized();
        // The template is written in x86's instructions for bytes.
        if !format.is_some_and(|it| it.allows_rounding)
            || !matches!(lowering.chip, Chip::Cpu(level) if level.architecture() == Architecture::X86)
        {
            return Ok(None);
        }
        let floats = matmul::prepare(lowering, contraction, Arithmetic::FLOATS)?;
        let (Left::Rows(rows), Right::Codes(stored, codes), Some(depth @ 1..)) =
            (&floats.left, &floats.right, floats.run.as_usize())
        else {
            return Ok(None);
        };
        if !codes.whole_zero_points {
            return Ok(None);
        }
        let run_length = codes.block_size.min(LONGEST_RUN);
        let runs = Runs {
            code_bits: stored.stored_bits,
            run_length,
            runs: depth.div_ceil(run_length),
            // The scale and the totals take a word each.
            run_words: run_length / WORD_BYTES + 2,
        };
        let rounded = lowering.shared(&(&contraction.operands[0].value, &runs), |lowering| {
            let words = &floats.rows * (runs.runs * runs.run_words);
            let rounded = lowering.temporary(ElementType::U32, words)?;
            let task_rows = TASK_ELEMENTS.div_ceil(depth);
            let mut kernel = lowering.chip.kernel("round");
            kernel.add(floats.arithmetic.vectors());
            kernel.add(runs.clone());
            kernel.add(Rounding {
                left: rows.left.clone(),
                rounded: Written(rounded.clone()),
                rows: floats.rows.clone(),
                depth,
                task_rows,
            });
            let tasks = floats.rows.ceiling_divide(task_rows);
            lowering.launch(vec![Variant::new(kernel, tasks, 1)]).map(|()| rounded)
        })?;
        Ok(Some(Self { floats, runs, rounded }))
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
        let Gemm { arithmetic, batches, rows, columns, right, .. } = &self.floats;
        let mut kernel = lowering.chip.kernel(Self::NAME);
        kernel.add(arithmetic.vectors());
        let tasks = Tasks {
            batches,
            rows,
            columns,
            least_height: if rows.content() > TILE_ROWS as i64 { TILE_ROWS - 1 } else { 1 },
            fetches_to_first_level: true,
            block_tiles: [5, band.tiling.tiles],
            group_tiles: band.tiling.tiles.into(),
        };
        let tasks = tasks.add_to(&mut kernel, contraction);
        right.add_to(&mut kernel);
        kernel.add(self.runs.clone());
        kernel.add(MainLoop { rounded: self.rounded.clone() });
        Ok(Variant::new(kernel, tasks, 1).with_scratch(TILE_ROWS * PANEL * WORD_BYTES))
    }
}
