// Matrix products, and convolutions as products whose left rows are windows of an image.
//
// For each of the batches, left [ROWS, DEPTH] times the transpose of right [COLUMNS, DEPTH].
// Rows of both start on a chunk, and DEPTH is whole chunks. A block computes BLOCK_ROWS x
// BLOCK_COLUMNS sums, over one of SPLITS parts of the depth, through STAGES buffers that each
// hold DEPTH_CHUNKS of every row.
//
// The right operand is that of a file in right/.
// Generated: left_offset(batch, row). With HAS_WINDOWS, the left rows are those of windows.h.
// With HAS_PROLOGUE, each chunk of them goes through prologue(row, depth, values).

typedef Swizzled<DEPTH_CHUNKS> Layout;
typedef Transfer<Layout, BLOCK_ROWS> LeftTransfer;

constexpr int BLOCK_DEPTH = DEPTH_CHUNKS * CHUNK_LENGTH;
constexpr int STEPS = DEPTH_CHUNKS / STEP_CHUNKS;
#ifdef __CUDA_ARCH__
constexpr int MOST_STEPS_AT_ONCE = STEPS;
#else
// Unrolled, the compiler loads the operands of all steps first, and runs out of registers.
constexpr int MOST_STEPS_AT_ONCE = STEP_CHUNKS == 1 ? 1 : 4;
#endif
constexpr int STAGE_SIZE = LeftTransfer::SIZE + RightOperand::SIZE;
static_assert(STAGES * STAGE_SIZE * sizeof(Chunk) <= SHARED_BYTES, "the stages must fit");

struct Block {
    index batch, first_row, first_column;
    // Those that are inside the result.
    int rows, columns;
    // Among all blocks of the result.
    unsigned number, split;
};

// Chiplets take the grid's blocks in turn. Each gets one stretch of the work, so that its blocks
// meet in its own cache.
INLINE unsigned place_in_work(PARAMETERS) {
#if HAS_BLOCKS
    unsigned chiplet = block_index_x() % CHIPLETS, longer = unsigned(BLOCKS) % CHIPLETS;
    unsigned first = chiplet * (unsigned(BLOCKS) / CHIPLETS) + SMALLER(chiplet, longer);
    return first + block_index_x() / CHIPLETS;
#else
    return block_index_x();
#endif
}

// Blocks that run together cover a patch of the result, and so share operands in the cache.
INLINE Block own_block(PARAMETERS) {
    constexpr unsigned BAND = 8;
    unsigned down = DIVIDE_UP(ROWS, BLOCK_ROWS), across = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    unsigned number = place_in_work(ARGUMENTS) / SPLITS;
    unsigned batch = IS_BATCHED ? number / (down * across) : 0;
    unsigned place = number - batch * down * across;
    unsigned top = place / (BAND * across) * BAND, height = SMALLER(down - top, BAND);
    place -= top * across;
    index first_row = index(top + place % height) * BLOCK_ROWS;
    index first_column = index(place / height) * BLOCK_COLUMNS;
    int rows = part_inside(ROWS, first_row, BLOCK_ROWS);
    int columns = part_inside(COLUMNS, first_column, BLOCK_COLUMNS);
    unsigned split = place_in_work(ARGUMENTS) % SPLITS;
    return {index(batch), first_row, first_column, rows, columns, number, split};
}

// Where a thread's chunks come from.
struct Sources {
    index first_row;
    int rows;
    SlotRows<LeftTransfer::SLOTS> left;
#if HAS_WINDOWS
    int window_start[LeftTransfer::SLOTS][3];
#endif
    LeftTransfer left_transfer;
    RightOperand right;
};

INLINE void find_sources(PARAMETERS, Sources &sources, const Block &block) {
    sources.first_row = block.first_row;
    sources.rows = block.rows;
    sources.left.find(LEFT, [&](int slot) {
        return left_offset(ARGUMENTS, block.batch, block.first_row + LeftTransfer::row(slot));
    });
#if HAS_WINDOWS
#pragma unroll
    for (int slot = 0; slot < LeftTransfer::SLOTS; slot++) {
        index row = block.first_row + LeftTransfer::row(slot);
        sources.window_start[slot][0] = window_start_0(ARGUMENTS, row);
        sources.window_start[slot][1] = window_start_1(ARGUMENTS, row);
        sources.window_start[slot][2] = window_start_2(ARGUMENTS, row);
    }
#endif
    sources.right.find(ARGUMENTS, block.batch, block.first_column, block.columns);
}

INLINE index own_depth(index slice) {
    return slice * BLOCK_DEPTH + LeftTransfer::chunk(0) * CHUNK_LENGTH;
}

INLINE bool is_within_depth(PARAMETERS, index depth) {
    return DEPTH % BLOCK_DEPTH == 0 || depth < DEPTH;
}

INLINE void start_left(PARAMETERS, Sources &sources, index slice, Chunk *stage) {
    index depth = own_depth(slice), offset = depth;
#if HAS_WINDOWS
    constexpr unsigned window[] = {WINDOW}, dilations[] = {DILATIONS};
    const index image[] = {IMAGE}, pitches[] = {PITCHES};
    unsigned tap = unsigned(depth) / CHANNELS, reach[AXES];
    offset = unsigned(depth) % CHANNELS;
#pragma unroll
    for (int axis = AXES - 1; axis >= 0; axis--) {
        reach[axis] = (axis == 0 ? tap : tap % window[axis]) * dilations[axis];
        tap /= window[axis];
        offset += index(reach[axis]) * pitches[axis];
    }
#endif
#pragma unroll
    for (int slot = 0; slot < LeftTransfer::SLOTS; slot++) {
        bool is_inside =
            LeftTransfer::is_among(slot, sources.rows) & is_within_depth(ARGUMENTS, depth);
#if HAS_WINDOWS
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) {
            is_inside &= sources.window_start[slot][axis] + reach[axis] < unsigned(image[axis]);
        }
#endif
        sources.left_transfer.start(stage, slot, sources.left.at(slot, offset), is_inside);
    }
}

INLINE void start_right(PARAMETERS, Sources &sources, index slice, Chunk *stage) {
    sources.right.start(ARGUMENTS, slice, stage + LeftTransfer::SIZE);
}

INLINE void finish_right(Sources &sources, Chunk *stage) {
    sources.right.finish(stage + LeftTransfer::SIZE);
}

INLINE void finish_copies(Sources &sources, Chunk *stage) {
    sources.left_transfer.finish(stage);
    finish_right(sources, stage);
}

// A thread changes the chunks that it has copied itself, which it can see without a barrier.
INLINE void apply_prologue(PARAMETERS, const Sources &sources, index slice, Chunk *stage) {
#if HAS_PROLOGUE
    if (!is_within_depth(ARGUMENTS, own_depth(slice))) return;
#pragma unroll
    for (int slot = 0; slot < LeftTransfer::SLOTS; slot++) {
        if (!LeftTransfer::has(slot)) continue;
        Chunk chunk = stage[LeftTransfer::place(slot)];
        float values[CHUNK_LENGTH];
#pragma unroll
        for (int i = 0; i < CHUNK_LENGTH; i++) values[i] = element_of(chunk, i);
        index row = sources.first_row + SMALLER(LeftTransfer::row(slot), sources.rows - 1);
        prologue(ARGUMENTS, row, own_depth(slice), values);
        stage[LeftTransfer::place(slot)] = narrow_chunk(values);
    }
#endif
}

// A warp's operands for one step.
struct Factors {
    Left left[ROW_TILES];
    Right right[COLUMN_TILES];
};

INLINE Factors load_factors(Sources &sources, const Chunk *stage, int step) {
    Factors factors;
#pragma unroll
    for (int i = 0; i < ROW_TILES; i++) factors.left[i] = load_row_tile<Layout>(stage, i, step);
#pragma unroll
    for (int j = 0; j < COLUMN_TILES; j++) {
        factors.right[j] = sources.right.load(stage + LeftTransfer::SIZE, j, step);
    }
    return factors;
}

#ifdef LOADS_AHEAD
// Going down and up in turn, each instruction has an operand of the one before, which it then need
// not read from the registers.
INLINE void multiply_all(WarpSums &sums, const Factors &factors) {
#pragma unroll
    for (int n = 0; n < COLUMN_TILES * 2 * ROW_TILES; n++) {
        int j = n / ROW_TILES / 2, side = n / ROW_TILES % 2;
        int i = side == 0 ? n % ROW_TILES : ROW_TILES - 1 - n % ROW_TILES;
        multiply_half(sums.tiles[i][j], factors.left[i], factors.right[j], side);
    }
}
#else
INLINE void multiply_all(WarpSums &sums, const Factors &factors) {
#pragma unroll
    for (int j = 0; j < COLUMN_TILES; j++) {
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) {
            multiply(sums.tiles[i][j], factors.left[i], factors.right[j]);
        }
#if LOWERS_LEFT
        multiply(sums.totals[j], Left(0x01010101), factors.right[j]);
#endif
    }
}
#endif

// Starts the copies of all stages but one. Weights need not wait for the previous kernel.
INLINE void fill_stages(PARAMETERS, Sources &sources, index first, index end) {
    if (!RIGHT_IS_WEIGHT) wait_for_previous_kernel();
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; stage++) {
        if (first + stage >= end) break;
        if (stage > 0) finish_right(sources, shared_chunks + (stage - 1) * STAGE_SIZE);
        start_right(ARGUMENTS, sources, first + stage, shared_chunks + stage * STAGE_SIZE);
    }
    if (RIGHT_IS_WEIGHT) wait_for_previous_kernel();
    release_next_kernel();
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; stage++) {
        if (first + stage < end) {
            start_left(ARGUMENTS, sources, first + stage, shared_chunks + stage * STAGE_SIZE);
            sources.left_transfer.finish(shared_chunks + stage * STAGE_SIZE);
            bool is_latest = stage == STAGES - 2 || first + stage + 1 == end;
            if (is_latest) finish_right(sources, shared_chunks + stage * STAGE_SIZE);
        }
        commit_copies();
    }
    wait_for_copies<STAGES - 2>();
    if (first < end) apply_prologue(ARGUMENTS, sources, first, shared_chunks);
    barrier();
}

// The ring of stages, by where they start.
struct Stages {
    index end;
    int current = 0, vacant = (STAGES - 1) * STAGE_SIZE;

    // Goes on to the slice after this one.
    METHOD void turn(PARAMETERS, Sources &sources, index slice, bool has_copied) {
        if (has_copied) finish_copies(sources, shared_chunks + vacant);
        wait_for_copies<STAGES - 2>();
        vacant = current;
        current = current == (STAGES - 1) * STAGE_SIZE ? 0 : current + STAGE_SIZE;
        if (has_copied || slice + 1 < end) {
            apply_prologue(ARGUMENTS, sources, slice + 1, shared_chunks + current);
        }
        barrier();
    }
};

#ifdef LOADS_AHEAD
// With no branch in it, the compiler spreads the copies among the products.
template <bool COPIES>
INLINE void multiply_slice(PARAMETERS, WarpSums &sums, Sources &sources, Stages &stages,
                           Factors &ahead, index slice) {
    Chunk *vacant = shared_chunks + stages.vacant;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        Factors factors = ahead;
        if (step == STEPS - 1) stages.turn(ARGUMENTS, sources, slice, COPIES);
        ahead = load_factors(sources, shared_chunks + stages.current, (step + 1) % STEPS);
        if (step == 0) {
            if (COPIES) start_left(ARGUMENTS, sources, slice + STAGES - 1, vacant);
        }
        if (step == (STEPS - 1) / 2) {
            if (COPIES) start_right(ARGUMENTS, sources, slice + STAGES - 1, vacant);
            commit_copies();
        }
        multiply_all(sums, factors);
    }
}

INLINE void multiply_slices(PARAMETERS, WarpSums &sums, Sources &sources, index slice, index end) {
    Stages stages = {end};
    Factors ahead = load_factors(sources, shared_chunks, 0);
    // Windows and prologues have no registers to spare for a second slice.
    constexpr int SLICES_AT_ONCE = HAS_WINDOWS || HAS_PROLOGUE ? 1 : 2;
#pragma unroll SLICES_AT_ONCE
    for (; slice + STAGES - 1 < end; slice++) {
        multiply_slice<true>(ARGUMENTS, sums, sources, stages, ahead, slice);
    }
#pragma unroll 1
    for (; slice < end; slice++)
        multiply_slice<false>(ARGUMENTS, sums, sources, stages, ahead, slice);
}
#else
INLINE void multiply_slices(PARAMETERS, WarpSums &sums, Sources &sources, index slice, index end) {
    Stages stages = {end};
#pragma unroll 1
    for (; slice < end; slice++) {
        bool has_more = slice + STAGES - 1 < end;
        if (has_more) {
            start_left(ARGUMENTS, sources, slice + STAGES - 1, shared_chunks + stages.vacant);
            start_right(ARGUMENTS, sources, slice + STAGES - 1, shared_chunks + stages.vacant);
        }
        commit_copies();
#pragma unroll MOST_STEPS_AT_ONCE
        for (int step = 0; step < STEPS; step++) {
            multiply_all(sums, load_factors(sources, shared_chunks + stages.current, step));
        }
        compute_here(sums.tiles);
        stages.turn(ARGUMENTS, sources, slice, has_more);
    }
}
#endif

INLINE void accumulate(PARAMETERS, WarpSums &sums, const Block &block) {
    index slices = DIVIDE_UP(DEPTH, BLOCK_DEPTH);
    index first = slices * block.split / SPLITS, end = slices * (block.split + 1) / SPLITS;
    Sources sources;
    find_sources(ARGUMENTS, sources, block);
    fill_stages(ARGUMENTS, sources, first, end);
    multiply_slices(ARGUMENTS, sums, sources, first, end);
    restore_sums(sums);
}

#if SPLITS > 1
// Visits a lane's sums four at a time, with their place among those of the block.
template <class Visit> INLINE void for_each_four(WarpSums &sums, Visit visit) {
    constexpr int PER_ROW = OWN_COLUMNS / 4, PER_TILE = OWN_ROWS * PER_ROW;
#pragma unroll
    for (int n = 0; n < ROW_TILES * COLUMN_TILES * PER_TILE; n++) {
        Sums &tile = sums.tiles[n / PER_TILE / COLUMN_TILES][n / PER_TILE % COLUMN_TILES];
        visit(tile, n % PER_TILE / PER_ROW, n % PER_ROW * 4, n * THREADS + thread_index());
    }
}

// Whether this block now holds the sums over the whole depth.
INLINE bool join_splits(PARAMETERS, WarpSums &sums, const Block &block) {
    typedef Packet<Sum, 4> Four;
    constexpr int BLOCK_SIZE = BLOCK_ROWS * BLOCK_COLUMNS / 4;
    Four *parts = (Four *)PARTS + index(block.number) * SPLITS * BLOCK_SIZE;
    for_each_four(sums, [&](Sums &tile, int r, int c, int place) {
        auto &own = tile.at[r];
        parts[block.split * BLOCK_SIZE + place] = {{own[c], own[c + 1], own[c + 2], own[c + 3]}};
    });
    if (!is_last_block((unsigned *)COUNTERS + block.number, SPLITS, shared_chunks->at))
        return false;
    sums = {};
    // The parts that are under way must fit in the registers.
    constexpr int SPLITS_AT_ONCE = ROW_TILES * COLUMN_TILES <= 4 ? 2 : 1;
#pragma unroll SPLITS_AT_ONCE
    for (int split = 0; split < SPLITS; split++) {
        for_each_four(sums, [&](Sums &tile, int r, int c, int place) {
            Chunk part;
            load_coherent(part.at, parts + split * BLOCK_SIZE + place);
#pragma unroll
            for (int i = 0; i < 4; i++) tile.at[r][c + i] += sum_from_bits(part.at[i]);
        });
    }
    return true;
}
#endif

extern "C" __global__ void LAUNCH_BOUNDS_OF_LARGE(THREADS) KERNEL_NAME(PARAMETERS) {
    Block block = own_block(ARGUMENTS);
    WarpSums sums = {};
    accumulate(ARGUMENTS, sums, block);
#if SPLITS > 1
    if (!join_splits(ARGUMENTS, sums, block)) return;
#endif
    store_results(ARGUMENTS, sums, block.batch, AdjacentRows{block.first_row, block.rows},
                  block.first_column, block.columns);
}
