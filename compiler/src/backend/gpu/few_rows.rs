//! Products with a handful of rows, as in decoding one token.

use super::matrix::Matrix;
use super::{Job, Product, epilogue, source};
use crate::graph::{Dequantize, ElementType, Operation, Size, Value};
use crate::schedule::{Kernel, Result, Variant};

pub const MOST_ROWS: usize = 4;

/// The threads that keep a processor's loads busy.
const THREADS_PER_PROCESSOR: usize = 512;
const LIKELY_SIZE: usize = 1024;

/// Quantised weights that can be read without expanding them first.
pub struct Codes {
    bytes: Matrix,
    /// The result of the `Dequantize` node.
    weights: Value,
    format: Dequantize,
    /// The codes that a thread loads at once.
    piece: usize,
}

impl Codes {
    pub(super) fn of(job: Job, weights: &Value) -> Result<Option<Self>> {
        let Operation::Dequantize(format) = weights.operation() else { return Ok(None) };
        let (bytes, depth) = (weights.operand(0), &weights.shape()[0]);
        let fits = |&piece: &usize| {
            piece >= job.format.chunk()
                && format.block_size % piece == 0
                && depth.is_multiple_of(piece)
        };
        let piece = [128, 64, 32].into_iter().map(|bits| bits / format.bits).find(fits);
        let Some(piece) = piece else { return Ok(None) };
        let buffer = job.lowering.dense(bytes, &[0, 1, 2], ElementType::U8)?.buffer;
        let pitch = Size::product(&bytes.shape()[1..]);
        let mut bytes =
            Matrix::new(buffer, &1.into(), &bytes.shape()[0], |_, column| column * pitch);
        bytes.is_weight = weights.node().operands.iter().all(Value::is_constant);
        Ok(Some(Self { bytes, weights: weights.clone(), format: format.clone(), piece }))
    }

    fn bind(&self, kernel: &mut Kernel) {
        kernel.define("CODE_BITS", self.format.bits);
        kernel.define("GROUP_LENGTH", self.format.block_size);
        kernel.define("PIECE_WORDS", self.piece * self.format.bits / 32);
        for (name, operand) in [("scale_of", 1), ("zero_point_of", 2)] {
            let value = self.weights.operand(operand);
            let [column, group] = [0, 1].map(|axis| kernel.index(&value.shape()[axis]));
            let element = kernel.element(value, &[(&column).into(), (&group).into()]);
            kernel.function(name, &[&column, &group], &[], &element);
        }
    }
}

impl<'j> Product<'j, '_> {
    /// The variant for up to [`MOST_ROWS`] rows, if there may be so few.
    pub fn few_rows_variant(&self) -> Option<Variant<'j>> {
        let guard = self.rows.less_or_equal(MOST_ROWS);
        // With a larger factor there are never so few rows, unless there are none to compute.
        if self.windows.is_some() || guard.is(0) || self.rows.content() > MOST_ROWS as i64 {
            return None;
        }
        let job = self.job;
        let likely = |size: &Size| size.as_usize().unwrap_or(LIKELY_SIZE);
        let piece = self.codes.as_ref().map_or(job.format.chunk(), |codes| codes.piece);
        let pieces = (likely(&self.depth) / piece).max(1);
        let columns = likely(&self.columns) * self.batches.as_usize().unwrap_or(1);
        // Eight lanes read a cache line. Teams are larger only if the chip would be idle.
        let wanted = job.chip.processors * THREADS_PER_PROCESSOR / columns.max(1);
        let team = wanted.min(pieces / 2).clamp(8, 256).next_power_of_two();
        let most_at_once = if self.codes.is_some() { 4 } else { 8 };
        // Going beyond a warp costs a barrier.
        let lanes = job.chip.lanes();
        let team = if pieces <= lanes * most_at_once { team.min(lanes) } else { team };
        let threads = team.max(128);
        let own_pieces = pieces.div_ceil(team);

        let mut kernel = job.kernel("few_rows", threads);
        kernel.write(|writer| writer.parameters.loads_weights_early = true);
        kernel.define("TEAM", team);
        kernel.define("MOST_ROWS", self.rows.as_usize().unwrap_or(MOST_ROWS));
        kernel.define("PIECES_AT_ONCE", own_pieces.div_ceil(own_pieces.div_ceil(most_at_once)));
        self.bind(&mut kernel, self.codes.as_ref().map_or(&self.right, |codes| &codes.bytes));
        self.codes.iter().for_each(|codes| codes.bind(&mut kernel));
        epilogue::generate(job, &mut kernel, self.result_shape(), 1, |at| self.result_place(at));
        kernel.include(source!("few_rows.cu"));
        let blocks =
            &self.batches * self.columns.ceiling_divide(threads / team) * self.rows.minimum(1);
        Some(job.variant(kernel, guard, blocks, threads))
    }
}
