//! Products with a handful of rows, as in decoding one token.

use super::{Multiplier, Product};
use crate::backend::matrix::dense;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::{Kernel, template};
use crate::graph::{ElementType, Size};
use crate::schedule::{Contraction, Operand, Quantized, View, positions};

pub const MOST_ROWS: usize = 4;

/// The threads that keep a processor's loads busy.
const THREADS_PER_PROCESSOR: usize = 512;
const LIKELY_SIZE: usize = 1024;

template! {
    struct MainLoop for "gpu/few_rows.cu" {
        left: View,
        right: View,
        right_is_weight: bool,
        is_batched: bool,
        rows: Size,
        columns: Size,
        depth: Size,
        most_rows: usize,
        column_threads: usize,
        pieces_at_once: usize,
        /// These are 0 unless the right operand is codes.
        code_bits: usize,
        group_length: usize,
        piece_words: usize,
    }
}

tiling! {
    pub struct Tiling {
        /// Those that share the depth of one column.
        threads,
    }
}

pub struct FewRows {
    product: Product,
    /// The codes that a thread loads at once, if the weights are read without expanding them.
    codes_in_piece: Option<usize>,
}

/// The codes in a piece of quantised weights, if they can be cut into pieces.
pub(super) fn piece_length(multiplier: Multiplier, weights: &Operand) -> Option<usize> {
    let format = &weights.quantized.as_ref()?.format;
    [128, 64, 32].into_iter().map(|bits| bits / format.bits).find(|&piece| {
        piece >= multiplier.chunk()
            && format.block_size % piece == 0
            && weights.shape()[0].is_multiple_of(piece)
    })
}

impl FewRows {
    /// The pieces of a column.
    fn pieces(&self) -> usize {
        let piece = self.codes_in_piece.unwrap_or(self.product.multiplier.chunk());
        (self.product.depth.as_usize().unwrap_or(LIKELY_SIZE) / piece).max(1)
    }

    fn most_pieces_at_once(&self) -> usize {
        if self.codes_in_piece.is_some() { 4 } else { 8 }
    }
}

impl Method for FewRows {
    const NAME: &str = "few_rows";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let Some(product) = Product::prepare(lowering, contraction)? else { return Ok(None) };
        let codes_in_piece = piece_length(product.multiplier, &contraction.operands[1]);
        // With a larger factor there are never so few rows, unless there are none to compute.
        let suits =
            product.scattered_rows().is_none() && product.rows.content() <= MOST_ROWS as i64;
        Ok(suits.then_some(Self { product, codes_in_piece }))
    }

    fn guard(&self) -> Size {
        self.product.rows.less_or_equal(MOST_ROWS)
    }

    fn tilings(&self) -> Vec<Tiling> {
        let Product { multiplier: Multiplier { gpu, .. }, batches, columns, .. } = &self.product;
        let columns = columns.as_usize().unwrap_or(LIKELY_SIZE) * batches.as_usize().unwrap_or(1);
        // Eight threads read a cache line. There are more only if the chip would be idle.
        let wanted = gpu.processors * THREADS_PER_PROCESSOR / columns.max(1);
        let mut likeliest = wanted.min(self.pieces() / 2).clamp(8, 256).next_power_of_two();
        // Going beyond a warp costs a barrier.
        if self.pieces() <= gpu.warp_size() * self.most_pieces_at_once() {
            likeliest = likeliest.min(gpu.warp_size());
        }
        let mut all = [8, 16, 32, 64, 128, 256].map(|threads| Tiling { threads });
        all.sort_by_key(|tiling| tiling.threads.ilog2().abs_diff(likeliest.ilog2()));
        all.into()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Product { batches, rows, columns, .. } = &self.product;
        let column_threads = band.tiling.threads;
        let threads = column_threads.max(128);
        let own_pieces = self.pieces().div_ceil(column_threads);
        let mut kernel =
            self.product.kernel(lowering.chip.kernel("few_rows"), contraction, threads, 1);
        kernel.parameters.loads_weights_early = true;
        let mut main_loop = MainLoop {
            left: self.product.left.clone(),
            right: self.product.right.clone(),
            right_is_weight: self.product.has_packed_weights(),
            is_batched: !batches.is(1),
            rows: rows.clone(),
            columns: columns.clone(),
            depth: self.product.depth.clone(),
            most_rows: rows.as_usize().unwrap_or(MOST_ROWS),
            column_threads,
            pieces_at_once: own_pieces.div_ceil(own_pieces.div_ceil(self.most_pieces_at_once())),
            code_bits: 0,
            group_length: 0,
            piece_words: 0,
        };
        if let Some((piece, weights)) =
            self.codes_in_piece.zip(contraction.operands[1].quantized.as_ref())
        {
            main_loop.read_codes(lowering, &mut kernel, weights, piece)?;
        }
        kernel.add(main_loop);
        let blocks = batches * columns.ceiling_divide(threads / column_threads) * rows.minimum(1);
        Ok(Variant::new(kernel, blocks, threads))
    }
}

impl MainLoop {
    fn read_codes(
        &mut self,
        lowering: &mut Lowering,
        kernel: &mut Kernel,
        weights: &Quantized,
        piece: usize,
    ) -> Result<()> {
        let Quantized { format, codes, scales, zero_points } = weights;
        let buffer = dense(lowering, codes, &[0, 1, 2], ElementType::U8)?.buffer;
        let pitch = Size::product(&codes.shape()[1..]);
        self.right = View::new(buffer, &[1.into(), self.columns.clone()], |at| &at[1] * pitch);
        self.right_is_weight = [codes, scales, zero_points].iter().all(|it| it.value.is_constant());
        self.code_bits = format.bits;
        self.group_length = format.block_size;
        self.piece_words = piece * format.bits / 32;
        for (name, operand) in [("scale_of", scales), ("zero_point_of", zero_points)] {
            let indices = kernel.bindings().indices(operand.shape());
            let element = operand.definition.at(kernel.bindings(), &positions(&indices));
            kernel.function(name, &Vec::from_iter(&indices), &[], &element);
        }
        Ok(())
    }
}
