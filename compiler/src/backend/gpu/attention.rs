//! Attention, on tiles and for one row at a time.

use super::chip::{Family, Unit};
use super::format::CHUNK_BYTES;
use super::matrix::{Axes, Matrix};
use super::tiling::{Block, TILE};
use super::{Job, epilogue, source};
use crate::graph::{ElementType, Operation, Size};
use crate::schedule::{Kernel, Result, Variant};

const MOST_HEAD_SIZE: usize = 256;
/// Up to this many queries, each reads the keys by itself.
const MOST_SINGLE_ROWS: usize = 2;
const ROW_THREADS: usize = 256;
/// Blocks share a row of more keys than this, if there are few rows in all batches.
const MOST_UNSPLIT_KEYS: usize = 512;
const MOST_SPLIT_ROWS: usize = 64;
const SPLITS: usize = 8;

/// For each of the batches, `query` [rows, depth], `key` [keys, depth] and `value` [keys, width].
/// Each has a pitch.
pub struct Heads<'j, 'l> {
    pub job: Job<'j, 'l>,
    pub batches: Size,
    pub rows: Size,
    pub keys: Size,
    /// In whole chunks, as is `width`.
    pub depth: usize,
    pub width: usize,
    pub query: Matrix,
    pub key: Matrix,
    pub value: Matrix,
}

impl<'j, 'l> Heads<'j, 'l> {
    /// Copies the operands that templates cannot read where they are. Returns `None`, having done
    /// nothing, for heads whose size is dynamic or too large.
    pub fn prepare(job: Job<'j, 'l>) -> Result<Option<Self>> {
        let operands = &job.contraction.node.operands;
        let (row_axis, element) = (operands[0].rank() - 2, job.format.element(0));
        let head_size = |operand: usize| {
            let size = operands[operand].shape()[row_axis + 1].as_usize();
            let size = size.filter(|size| (1..=MOST_HEAD_SIZE).contains(size))?;
            Some(size.next_multiple_of(job.format.chunk()))
        };
        let Some((depth, width)) = head_size(0).zip(head_size(2)) else { return Ok(None) };
        let axes =
            Axes { batch: (0..row_axis).collect(), row: vec![row_axis], depth: row_axis + 1 };
        let matrix = |operand: usize| {
            let value = &operands[operand];
            match Matrix::in_place(job, value, element, &axes)? {
                Some(matrix) if matrix.pitch().is_some() => Ok(matrix),
                _ => {
                    let (constant, walks) =
                        (job.lowering.constant(value)?, axes.walks(value.shape()));
                    Matrix::arranged(job, (value, constant.as_ref()), element, walks, &1.into())
                }
            }
        };
        let (query, key, value) = (matrix(0)?, matrix(1)?, matrix(2)?);
        let batches = Size::product(&operands[0].shape()[..row_axis]);
        let [rows, keys] = [0, 1].map(|operand| operands[operand].shape()[row_axis].clone());
        Ok(Some(Self { job, batches, rows, keys, depth, width, query, key, value }))
    }

    /// The variants for decoding, if there may be so few rows.
    pub fn one_row_variants(&self) -> Vec<Variant<'j>> {
        let has_few_rows = self.rows.less_or_equal(MOST_SINGLE_ROWS);
        // In an encoder, so few rows also mean so few keys, and any kernel is quick.
        if self.rows == self.keys && self.rows.as_usize().is_none() {
            return Vec::new();
        }
        let is_long = Size::from(MOST_UNSPLIT_KEYS).less(&self.keys)
            * (&self.batches * &self.rows).less_or_equal(MOST_SPLIT_ROWS);
        let guards = [(&has_few_rows * is_long, SPLITS), (has_few_rows, 1)].into_iter();
        let possible = guards.filter(|(guard, _)| !guard.is(0));
        possible.map(|(guard, splits)| self.one_row_variant(guard, splits)).collect()
    }

    fn one_row_variant(&self, guard: Size, splits: usize) -> Variant<'j> {
        let job = self.job;
        let chunks = self.depth.max(self.width) / job.format.chunk();
        let team = chunks.next_power_of_two().clamp(4, 32);
        let blocks = &self.batches * &self.rows * splits;
        let mut kernel = job.kernel("attention_row", ROW_THREADS);
        kernel.define("TEAM", team);
        kernel.define("KEYS_AT_ONCE", 4 / chunks.div_ceil(team));
        kernel.define("SPLITS", splits);
        self.bind(&mut kernel, 1);
        if splits > 1 {
            // A summary has two more numbers, and is whole chunks.
            let floats = &blocks * (self.width + 4) * &guard;
            kernel.output("PARTS", &job.lowering.scratch(ElementType::F32, floats));
            kernel.output("COUNTERS", &job.lowering.counters(MOST_SPLIT_ROWS));
            kernel.include(source!("last_block.h"));
        }
        kernel.include(source!("attention_row.cu"));
        job.variant(kernel, guard, blocks, ROW_THREADS)
    }

    /// Variants of which one takes any size.
    pub fn tile_variants(&self) -> Vec<Variant<'j>> {
        if self.rows.at_most(MOST_SINGLE_ROWS) && self.rows.as_usize().is_some() {
            return Vec::new();
        }
        let (job, (block, block_keys)) = (self.job, self.tiling());
        let threads = block.warps() * job.chip.lanes();
        let mut kernel = job.kernel("attention", threads);
        kernel.define("BLOCK_KEYS", block_keys);
        let shared_bytes = block.bind(job, &mut kernel, self.shared_bytes(&block, block_keys));
        self.bind(&mut kernel, 8);
        kernel.include(source!("attention.cu"));
        let across = job.contraction.columns.ceiling_divide(block.columns);
        let blocks = &self.batches * self.rows.ceiling_divide(block.rows) * across;
        let variant = job.variant(kernel, 1.into(), blocks, threads);
        vec![Variant { scratch_bytes: shared_bytes.into(), ..variant }]
    }

    /// The block, and the keys that it takes at a time. Wide heads are shared among blocks, each
    /// of which computes the scores again, so that their sums fit in registers.
    fn tiling(&self) -> (Block, usize) {
        let (chip, format) = (self.job.chip, self.job.format);
        let unit = chip.unit(format);
        let most_columns = if (chip.family, unit) == (Family::Rdna, Unit::Fma) { 64 } else { 128 };
        let columns = self.width.div_ceil(self.width.div_ceil(most_columns)).next_multiple_of(TILE);
        let is_wide = self.depth.max(columns) > 64;
        let most_keys = match unit {
            Unit::Mma | Unit::Mfma if format.width() == 2 && self.depth <= 128 => 64,
            Unit::Fma | Unit::Wmma if is_wide => 16,
            _ => 32,
        };
        let least_keys = (unit.step_chunks() * format.chunk()).max(TILE);
        let shapes = [(4, most_keys), (4, least_keys), (2, least_keys)].map(|(warps, keys)| {
            (Block { rows: warps * TILE, columns, warps_down: warps, warps_across: 1 }, keys)
        });
        let fits = |(block, keys): &_| self.shared_bytes(block, *keys) <= chip.shared_bytes;
        shapes.into_iter().find(fits).expect("the smallest block takes the largest head")
    }

    /// The size of the three `Padded` operands in `attention.cu`.
    fn shared_bytes(&self, block: &Block, keys: usize) -> usize {
        let (chunk, step) =
            (self.job.format.chunk(), self.job.chip.unit(self.job.format).step_chunks());
        let stack =
            |rows: usize, chunks: usize| rows / TILE * (TILE * (chunks + 1) + 2) * CHUNK_BYTES;
        let depth_chunks = (self.depth / chunk).next_multiple_of(step.max(2));
        stack(block.rows + keys, depth_chunks) + stack(keys, block.columns / chunk)
    }

    /// Defines what both templates take.
    fn bind(&self, kernel: &mut Kernel, most_lanes: usize) {
        let contraction = self.job.contraction;
        let Operation::Attention(attention) = &contraction.node.operation else { unreachable!() };
        kernel.define("ZEROES_MASKED_ROWS", u8::from(attention.zeroes_masked_rows));
        kernel.define("DEPTH", self.depth);
        kernel.define("WIDTH", self.width);
        kernel.size("ROWS", &self.rows);
        kernel.size("KEYS", &self.keys);
        kernel.size("COLUMNS", &contraction.columns);
        for (name, matrix) in [("query", &self.query), ("key", &self.key), ("value", &self.value)] {
            matrix.bind(kernel, name);
            let pitch = matrix.pitch().expect("others were copied");
            kernel.size(&format!("{}_PITCH", name.to_uppercase()), &pitch);
        }
        contraction.score(kernel, "score");
        let result = &contraction.node.types[0].shape;
        let shape = [&self.batches, &self.rows, &contraction.columns];
        epilogue::generate(self.job, kernel, shape, most_lanes, |[batch, row, column]| {
            let at = [batch.unflatten(&result[..result.len() - 2]), vec![row, column.clone()]];
            [contraction.row(&at.concat()), column]
        });
        kernel.include(source!("softmax.h"));
    }
}
