// A product with at most MOST_ROWS rows, which takes as long as reading its right operand does.
// The operands are those of matmul.cu.
//
// COLUMN_THREADS threads, within a warp or of whole warps, share the depth of one column. Each
// thread has PIECES_AT_ONCE loads in flight, the first of them before the previous kernel ends.

constexpr int BLOCK_COLUMNS = THREADS / COLUMN_THREADS,
              COLUMN_WARPS = DIVIDE_UP(COLUMN_THREADS, LANES);

// Gives every thread of a column its sums.
INLINE void sum_over_column(Sum (&sums)[MOST_ROWS]) {
#pragma unroll
    for (int row = 0; row < MOST_ROWS; row++) {
#pragma unroll
        for (int mask = 1; mask < SMALLER(COLUMN_THREADS, LANES); mask *= 2) {
            sums[row] += shuffle_xor(sums[row], mask);
        }
    }
#if COLUMN_THREADS > LANES
    SHARED Sum parts[THREADS / LANES][MOST_ROWS];
#pragma unroll
    for (int row = 0; row < MOST_ROWS; row++) {
        if (lane_index() == 0) parts[warp_index()][row] = sums[row];
    }
    barrier();
#pragma unroll
    for (int row = 0; row < MOST_ROWS; row++) {
        sums[row] = 0;
#pragma unroll
        for (int i = 0; i < COLUMN_WARPS; i++) {
            sums[row] += parts[warp_index() / COLUMN_WARPS * COLUMN_WARPS + i][row];
        }
    }
#endif
}

extern "C" __global__ void LAUNCH_BOUNDS(THREADS) KERNEL_NAME(PARAMETERS) {
    static_assert(MOST_ROWS <= COLUMN_THREADS, "a member finishes one row");
    unsigned across = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    unsigned batch = IS_BATCHED ? block_index_x() / across : 0;
    int member = unsigned(thread_index()) % COLUMN_THREADS;
    index own_column = index(block_index_x() - batch * across) * BLOCK_COLUMNS +
                       unsigned(thread_index()) / COLUMN_THREADS;
    // Past an edge, threads repeat the last column or piece, so that no load is conditional.
    index column = SMALLER(own_column, index(COLUMNS - 1)), count = DEPTH / CHUNK_LENGTH;

    const Operand *right = (const Operand *)RIGHT + right_offset(ARGUMENTS, batch, column);
    Chunk pieces[PIECES_AT_ONCE];
    auto load_pieces = [&](index first) {
#pragma unroll
        for (int i = 0; i < PIECES_AT_ONCE; i++) {
            index piece = SMALLER(first + i * COLUMN_THREADS + member, count - 1);
            pieces[i] = load_chunk(right + piece * CHUNK_LENGTH);
        }
    };
    if (!RIGHT_IS_WEIGHT) wait_for_previous_kernel();
    release_next_kernel();
    if (count > 0) load_pieces(0);
#if PREFETCHED_PIECES
    // Memory would stand idle during the small kernels before this one.
    constexpr int LINE = 8, LOADED = COLUMN_THREADS * PIECES_AT_ONCE;
    index end = SMALLER(count, LOADED + PREFETCHED_PIECES / LINE * LINE);
    for (index piece = LOADED + member * LINE; piece < end; piece += COLUMN_THREADS * LINE) {
        ptx_prefetch(right + piece * CHUNK_LENGTH);
    }
#endif
    const Chunk *computed = wait_for_row(ARGUMENTS);

    Sum sums[MOST_ROWS] = {};
#pragma unroll 1
    for (index first = 0; first < count; first += COLUMN_THREADS * PIECES_AT_ONCE) {
        if (first > 0) load_pieces(first);
#pragma unroll
        for (int row = 0; row < MOST_ROWS; row++) {
            if (row >= ROWS) break;
            index offset = left_offset(ARGUMENTS, batch, row);
#pragma unroll
            for (int i = 0; i < PIECES_AT_ONCE; i++) {
                index piece = first + i * COLUMN_THREADS + member;
                index depth = SMALLER(piece, count - 1) * CHUNK_LENGTH;
                Chunk left = COMPUTES_ROW ? computed[SMALLER(piece, count - 1)]
                                          : load_chunk((const Operand *)LEFT + offset + depth);
                Sum sum = add_products(sums[row], left, pieces[i]);
                if (piece < count) sums[row] = sum;
            }
        }
    }
    sum_over_column(sums);

    Sum result = sums[0];
#pragma unroll
    for (int row = 1; row < MOST_ROWS; row++) {
        if (member == row) result = sums[row];
    }
    if (member < ROWS && own_column < COLUMNS) {
        finish_and_store(ARGUMENTS, batch, member, column, &result);
    }
}
