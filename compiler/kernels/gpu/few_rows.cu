// A product with at most MOST_ROWS rows, which takes as long as reading its right operand does.
// The operands are those of matmul.cu.
//
// COLUMN_THREADS threads, within a warp or of whole warps, share the depth of one column. Each
// thread has PIECES_AT_ONCE loads in flight, the first of them before the previous kernel ends.
//
// With HAS_SIBLING, it also takes the same column of SIBLING, and gives that sum to finish_sibling.

constexpr int BLOCK_COLUMNS = THREADS / COLUMN_THREADS,
              COLUMN_WARPS = DIVIDE_UP(COLUMN_THREADS, LANES);
constexpr int PRODUCTS = 1 + HAS_SIBLING, SUMS = PRODUCTS * MOST_ROWS;

// Gives every thread of a column its sums.
INLINE void sum_over_column(Sum (&sums)[SUMS]) {
#pragma unroll
    for (int n = 0; n < SUMS; n++) {
#pragma unroll
        for (int mask = 1; mask < SMALLER(COLUMN_THREADS, LANES); mask *= 2) {
            sums[n] += shuffle_xor(sums[n], mask);
        }
    }
#if COLUMN_THREADS > LANES
    SHARED Sum parts[THREADS / LANES][SUMS];
#pragma unroll
    for (int n = 0; n < SUMS; n++) {
        if (lane_index() == 0) parts[warp_index()][n] = sums[n];
    }
    barrier();
#pragma unroll
    for (int n = 0; n < SUMS; n++) {
        sums[n] = 0;
#pragma unroll
        for (int i = 0; i < COLUMN_WARPS; i++) {
            sums[n] += parts[warp_index() / COLUMN_WARPS * COLUMN_WARPS + i][n];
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
    // With no rows there are no blocks.
    int rows = MOST_ROWS == 1 ? 1 : ROWS;

    const Operand *rights[PRODUCTS] = {
        (const Operand *)RIGHT + right_offset(ARGUMENTS, batch, column),
#if HAS_SIBLING
        (const Operand *)SIBLING + sibling_offset(ARGUMENTS, batch, column),
#endif
    };
    Chunk pieces[PRODUCTS][PIECES_AT_ONCE];
    auto load_pieces = [&](index first) {
#pragma unroll
        for (int n = 0; n < PRODUCTS * PIECES_AT_ONCE; n++) {
            int product = n / PIECES_AT_ONCE, i = n % PIECES_AT_ONCE;
            index piece = SMALLER(first + i * COLUMN_THREADS + member, count - 1);
            const Operand *from = rights[product] + piece * CHUNK_LENGTH;
            if (RIGHT_IS_WEIGHT) {
                load_streaming(pieces[product][i].at, from);
            } else {
                pieces[product][i] = load_chunk(from);
            }
        }
    };
    if (!RIGHT_IS_WEIGHT) wait_for_previous_kernel();
    release_next_kernel();
    if (count > 0) load_pieces(0);
    const Chunk *computed = wait_for_row(ARGUMENTS);

    Sum sums[SUMS] = {};
#pragma unroll 1
    for (index first = 0; first < count; first += COLUMN_THREADS * PIECES_AT_ONCE) {
        if (first > 0) load_pieces(first);
#pragma unroll
        for (int row = 0; row < MOST_ROWS; row++) {
            if (row >= rows) break;
            index offset = left_offset(ARGUMENTS, batch, row);
#pragma unroll
            for (int i = 0; i < PIECES_AT_ONCE; i++) {
                index piece = first + i * COLUMN_THREADS + member;
                index depth = SMALLER(piece, count - 1) * CHUNK_LENGTH;
                Chunk left = COMPUTES_ROW ? computed[SMALLER(piece, count - 1)]
                                          : load_chunk((const Operand *)LEFT + offset + depth);
#pragma unroll
                for (int product = 0; product < PRODUCTS; product++) {
                    Sum &own = sums[product * MOST_ROWS + row];
                    Sum sum = add_products(own, left, pieces[product][i]);
                    if (piece < count) own = sum;
                }
            }
        }
    }
    sum_over_column(sums);

    Sum sum = sums[0];
#pragma unroll
    for (int row = 1; row < MOST_ROWS; row++) {
        if (member == row) sum = sums[row];
    }
    bool is_inside = member < rows && own_column < COLUMNS;
#if HAS_SIBLING
    static_assert(MOST_ROWS == 1, "the second sum is the sibling's");
    if (!is_inside) return;
    finish_sibling(ARGUMENTS, 0, column, &sums[1]);
#endif
    // Outside a branch, the epilogue's loads can start along with those of the left operand.
    Result result;
    int row = SMALLER(member, rows - 1);
    finish(ARGUMENTS, batch, row, column, &sum, &result);
    if (is_inside) store(ARGUMENTS, batch, row, column, &result);
}
