//! Launches kernels/hopper/attention.cu.

use super::epilogue::find_unguarded;
use super::{BARRIER_BYTES, MULTIPROCESSORS, RUN, SLICE, SLICE_BYTES, tiled_map};
use crate::backend::gpu::{Heads, Job};
use crate::emit::Writer;
use crate::graph::{
    Binary, ElementType, Index, Operation, Reduction, Scalar, ScalarKind, Size, Substitution,
};
use crate::schedule::{Buffer, Contraction, Kernel, Lowering, Result, Variant};
use std::fmt;

/// Beyond this, the results do not fit in a thread's registers.
const MOST_DEPTH: usize = 128;
const WORD_BITS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
struct Tiling {
    /// Warpgroups in a block, of 64 queries each.
    groups: usize,
    keys: usize,
    resident_blocks: usize,
}

/// The text of tuning files.
impl fmt::Display for Tiling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{} blocks={}", 64 * self.groups, self.keys, self.resident_blocks)
    }
}

/// A place among the scores, and the score there.
struct Place {
    batch_axes: Vec<Index>,
    query: Index,
    key: Index,
    product: Scalar,
    score: Scalar,
}

/// A Boolean part of the score, evaluated once for all layers and heads, 32 keys to a word.
struct Mask {
    condition: Scalar,
    words: Buffer,
    /// The axes that it changes along, other than the keys.
    axes: Vec<Index>,
}

pub fn attention_variants<'j>(heads: &Heads<'j, '_>) -> Result<Option<Vec<Variant<'j>>>> {
    let Heads { job, batches, rows, keys, depth, width, .. } = heads;
    let Job { lowering, contraction, .. } = *job;
    let Operation::Attention(attention) = &contraction.node.operation else { return Ok(None) };
    let pitches = [(&heads.query, rows), (&heads.key, keys), (&heads.value, keys)]
        .map(|(matrix, rows)| super::pitch_of(matrix.pitch(), rows));
    let [Some(query_pitch), Some(key_pitch), Some(value_pitch)] = pitches else { return Ok(None) };
    if !super::supports(*job)
        || *depth.max(width) > MOST_DEPTH
        || contraction.columns != (*width).into()
    {
        return Ok(None);
    }
    let (mask, tiling) = (Mask::pack(lowering, contraction)?, choose_tiling(heads)?);

    let mut kernel = lowering.kernel("wgmma_attention");
    let place = Place::new(&mut kernel, contraction);
    super::prepare(&mut kernel, *job);
    kernel.include(source!("attention.cu"));
    let mut most_starts = Size::from(0);
    for (name, matrix, depth, rows) in [
        ("QUERY", &heads.query, depth, (rows.clone(), query_pitch, tiling.queries())),
        ("KEY", &heads.key, depth, (keys.clone(), key_pitch, tiling.keys)),
        ("VALUE", &heads.value, width, (keys.clone(), value_pitch, tiling.keys)),
    ] {
        let starts = matrix.buffer.count.ceiling_divide(RUN);
        most_starts = most_starts.maximum(&starts);
        let axes = [rows, (starts, RUN.into(), 1)];
        kernel.tensor_map(name, tiled_map(&matrix.buffer, &0.into(), (*depth).into(), &axes));
        let batch = kernel.index(batches);
        let start = matrix.offset(&(&batch).into(), &0.into()).floor_divide(RUN);
        kernel.size_function(&format!("{}_start", name.to_lowercase()), &[&batch], &start);
    }
    place.write_score(&mut kernel, mask.as_ref());
    place.write_output(&mut kernel, contraction);

    let (stages, shared_bytes) = tiling.stages_and_bytes(heads);
    kernel.size("QUERIES", rows);
    kernel.size("KEYS", keys);
    for (name, value) in [
        ("KEY_DEPTH", *depth),
        ("VALUE_DEPTH", *width),
        ("GROUPS", tiling.groups),
        ("KEY_BLOCK", tiling.keys),
        ("STAGES", stages),
        ("RESIDENT_BLOCKS", tiling.resident_blocks),
        ("WHOLE_KEYS", keys.is_multiple_of(tiling.keys).into()),
        ("ZEROES_MASKED_ROWS", attention.zeroes_masked_rows.into()),
    ] {
        kernel.define(name, value);
    }
    let blocks =
        super::within_coordinates(batches * rows.ceiling_divide(tiling.queries()), &most_starts);
    let variant = job.variant(kernel, 1.into(), blocks, 128 * tiling.groups);
    Ok(Some(vec![Variant { scratch_bytes: shared_bytes.into(), ..variant }]))
}

fn choose_tiling(heads: &Heads) -> Result<Tiling> {
    let Heads { job, batches, rows, keys, depth, width, .. } = heads;
    let tiling = |(groups, keys, resident_blocks)| Tiling { groups, keys, resident_blocks };
    let mut ranked = if *depth.max(width) <= SLICE {
        [(1, 128, 3), (2, 128, 2), (2, 64, 2), (1, 64, 4)].map(tiling).to_vec()
    } else {
        [(1, 64, 2), (2, 64, 1), (2, 128, 1)].map(tiling).to_vec()
    };
    let [Some(batches), Some(queries), Some(keys)] = [batches, rows, keys].map(Size::as_usize)
    else {
        return Ok(ranked[0]);
    };
    // Two warpgroups fetch long runs of keys half as often, if there is work to fill the chip.
    let groups = if keys > 512 && batches * queries / 128 >= 2 * MULTIPROCESSORS { 2 } else { 1 };
    ranked.sort_by_key(|tiling| (tiling.groups != groups, tiling.keys >= 2 * keys));
    let problem = format!("sm_90 attention {batches}x{queries}x{keys} depth={depth},{width}");
    Ok(job.lowering.settings.tuning.choose(&problem, &ranked)?)
}

impl Tiling {
    fn queries(&self) -> usize {
        64 * self.groups
    }

    /// The stages of the ring, and all of a block's shared memory.
    fn stages_and_bytes(&self, heads: &Heads) -> (usize, usize) {
        let [depth, width] =
            [heads.depth, heads.width].map(|size| size.div_ceil(SLICE) * SLICE_BYTES);
        let (fixed, stage) = (depth * self.queries() + BARRIER_BYTES, (depth + width) * self.keys);
        // The system keeps a kibibyte of each block's share.
        let share = (228 << 10) / self.resident_blocks - (1 << 10);
        let most = ((share - fixed) / stage).clamp(2, 4);
        let stages =
            heads.keys.as_usize().map_or(most, |keys| keys.div_ceil(self.keys).clamp(1, most));
        (stages, fixed + stages * stage)
    }
}

impl Place {
    /// Equal steps on any fresh kernel give equal indices and expressions.
    fn new(kernel: &mut Kernel, contraction: &Contraction) -> Self {
        let [queries, keys] = [0, 1].map(|at| contraction.node.operands[at].shape());
        let axis = queries.len() - 2;
        let batch_axes: Vec<Index> =
            queries[..axis].iter().map(|size| kernel.index(size)).collect();
        let (query, key) = (kernel.index(&queries[axis]), kernel.index(&keys[axis]));
        let axes: Vec<&Index> = batch_axes.iter().chain([&query, &key]).collect();
        let product = kernel.placeholder(ElementType::F32, &axes);
        let score = contraction.score_at(
            kernel,
            axes.into_iter().map(Size::from).collect(),
            product.clone(),
        );
        Self { batch_axes, query, key, product, score }
    }

    /// Generates `RESULT name(PARAMETERS, index batch, index .., EXTRA ..)`, in which the batch
    /// axes have their values, and which returns what `value` evaluates.
    fn function(
        &self,
        kernel: &mut Kernel,
        (result, name): (&str, &str),
        indices: &[&Index],
        extra: &[&str],
        value: impl FnOnce(&mut Writer) -> String,
    ) {
        let shape: Vec<Size> = self.batch_axes.iter().map(|axis| axis.extent().clone()).collect();
        let batch = kernel.index(Size::product(&shape));
        kernel.procedure(result, name, &[&[&batch], indices].concat(), extra, |writer| {
            for (axis, at) in self.batch_axes.iter().zip(Size::from(&batch).unflatten(&shape)) {
                let at = writer.size(&at);
                writer.set_index(axis, at);
            }
            let value = value(writer);
            writer.line(format!("return {value};"));
        });
    }

    fn write_score(&self, kernel: &mut Kernel, mask: Option<&Mask>) {
        let word = kernel.index(self.key.extent().ceiling_divide(WORD_BITS));
        let bits = match mask {
            Some(mask) => kernel.load(&mask.words, mask.offset(&word)),
            None => Scalar::integer(ElementType::U32, 0),
        };
        self.function(kernel, ("u32", "mask_word"), &[&self.query, &word], &[], |writer| {
            writer.scalar(&bits)
        });
        let extra = ["float product", "bool bit"];
        self.function(kernel, ("float", "score"), &[&self.query, &self.key], &extra, |writer| {
            writer.bind(&self.product, "product");
            mask.iter().for_each(|mask| writer.bind(&mask.condition, "bit"));
            writer.scalar(&self.score)
        });
    }

    fn write_output(&self, kernel: &mut Kernel, contraction: &Contraction) {
        let at = self.batch_axes.iter().chain([&self.query]).map(Size::from).chain([0.into()]);
        let stored_row = contraction.row(&at.collect::<Vec<_>>());
        self.function(kernel, ("index", "output_row"), &[&self.query], &[], |writer| {
            writer.size(&stored_row)
        });
        let (row, column) = (kernel.index(&contraction.rows), kernel.index(&contraction.columns));
        let result = kernel.placeholder(ElementType::F32, &[&row, &column]);
        let epilogue =
            contraction.epilogue_at(kernel, &(&row).into(), &(&column).into(), result.clone());
        kernel.function("finish", &[&row, &column], &[&result], &epilogue.store.value);
    }
}

impl Mask {
    /// Launches the kernel that packs the mask, unless an earlier node has, or there is no mask.
    fn pack(lowering: &Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let mut kernel = lowering.kernel("mask");
        let place = Place::new(&mut kernel, contraction);
        let loaded = |part: &Scalar| -> Vec<u32> {
            let slots = part.walk().into_iter().filter_map(|inner| match inner.kind() {
                ScalarKind::Load { operand, .. } => Some(*operand),
                _ => None,
            });
            slots.map(|slot| kernel.buffer(slot).id).collect()
        };
        let Some(condition) = find_unguarded(&place.score, |part| {
            part.element() == ElementType::Bool
                && part.depends_on(&place.key)
                && !part.walk().contains(&&place.product)
                && !loaded(part).is_empty()
        }) else {
            return Ok(None);
        };
        let axes = place.batch_axes.iter().chain([&place.query]);
        let axes: Vec<Index> = axes.filter(|axis| condition.depends_on(axis)).cloned().collect();
        let (keys, buffers) = (place.key.extent(), loaded(&condition));
        let words = lowering.shared(&("mask", &condition, buffers, keys), || {
            let (word, bit) =
                (kernel.index(keys.ceiling_divide(WORD_BITS)), kernel.index(WORD_BITS));
            let domain: Vec<Index> = axes.iter().chain([&word]).cloned().collect();
            let words =
                lowering.scratch(ElementType::U32, Size::product(domain.iter().map(Index::extent)));
            let key = (Size::from(&word) * WORD_BITS + &bit).minimum(keys - 1);
            let is_set = Substitution::of_indices(std::slice::from_ref(&place.key), &[key])
                .scalar(&condition);
            let shift = Scalar::size(&bit).cast(ElementType::U32);
            let bits = is_set.cast(ElementType::U32).binary(Binary::ShiftLeft, &shift);
            let store =
                kernel.store(&words, flat_offset(&domain), bits.reduce(Reduction::Sum, &bit));
            lowering.launch_map(kernel, domain, store).map(|()| words)
        })?;
        Ok(Some(Self { condition, words, axes }))
    }

    fn offset(&self, word: &Index) -> Size {
        flat_offset(&[&self.axes[..], std::slice::from_ref(word)].concat())
    }
}

fn flat_offset(axes: &[Index]) -> Size {
    axes.iter().fold(Size::from(0), |offset, axis| offset * axis.extent() + axis)
}
