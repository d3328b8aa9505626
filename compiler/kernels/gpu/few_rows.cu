// A product with at most MOST_ROWS rows, which takes as long as reading its right operand does.
// The operands are those of matmul.cu.
//
// COLUMN_THREADS threads, within a warp or of whole warps, share the depth of one column. Each
// thread has PIECES_AT_ONCE loads in flight, the first of them before the previous kernel ends.
//
// With CODE_BITS, the right operand is unsigned codes, which are read PIECE_WORDS at a time. Each
// GROUP_LENGTH of them have a generated scale_of(column, group) and zero_point_of(column, group).

#if CODE_BITS

constexpr int CODES_PER_WORD = 32 / CODE_BITS, PIECE_LENGTH = PIECE_WORDS * CODES_PER_WORD;

struct Piece {
    Packet<unsigned, PIECE_WORDS> codes;
    float scale, zero_point;
};

INLINE Piece load_piece(PARAMETERS, index batch, index column, index piece) {
    const u8 *codes = (const u8 *)RIGHT + right_offset(ARGUMENTS, batch, column);
    index group = piece / (GROUP_LENGTH / PIECE_LENGTH);
    return {((const Packet<unsigned, PIECE_WORDS> *)codes)[piece],
            scale_of(ARGUMENTS, column, group), zero_point_of(ARGUMENTS, column, group)};
}

// Puts the code under a float's leading bit, which is much faster than converting an integer.
INLINE float code_of(const Piece &piece, int position) {
    int bit = position % CODES_PER_WORD * CODE_BITS, shift = bit % 16;
    unsigned word = piece.codes.at[position / CODES_PER_WORD] >> (bit - shift);
    unsigned leading = unsigned(127 + 23 - shift) << 23, mask = ((1u << CODE_BITS) - 1) << shift;
    return f32_from_bits(leading | (word & mask)) - f32_from_bits(leading);
}

INLINE Sum add_piece(Sum sum, const Operand *left, const Piece &piece) {
    float unscaled = 0;
#pragma unroll
    for (int first = 0; first < PIECE_LENGTH; first += CHUNK_LENGTH) {
        Chunk chunk = load_chunk(left + first);
#pragma unroll
        for (int i = 0; i < CHUNK_LENGTH; i++) {
            float weight = code_of(piece, first + i) - piece.zero_point;
            unscaled = fma_f32(element_of(chunk, i), weight, unscaled);
        }
    }
    return fma_f32(unscaled, piece.scale, sum);
}

#else

constexpr int PIECE_LENGTH = CHUNK_LENGTH;
typedef Chunk Piece;

INLINE Piece load_piece(PARAMETERS, index batch, index column, index piece) {
    const Operand *right = (const Operand *)RIGHT + right_offset(ARGUMENTS, batch, column);
    return load_chunk(right + piece * PIECE_LENGTH);
}

INLINE Sum add_piece(Sum sum, const Operand *left, const Piece &piece) {
    return add_products(sum, load_chunk(left), piece);
}

#endif

constexpr int BLOCK_COLUMNS = THREADS / COLUMN_THREADS, COLUMN_WARPS = DIVIDE_UP(COLUMN_THREADS, LANES);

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
    index own_column =
        index(block_index_x() - batch * across) * BLOCK_COLUMNS + unsigned(thread_index()) / COLUMN_THREADS;
    // Past an edge, threads repeat the last column or piece, so that no load is conditional.
    index column = SMALLER(own_column, index(COLUMNS - 1)), count = DEPTH / PIECE_LENGTH;

    Piece pieces[PIECES_AT_ONCE];
    auto load_pieces = [&](index first) {
#pragma unroll
        for (int i = 0; i < PIECES_AT_ONCE; i++) {
            index piece = SMALLER(first + i * COLUMN_THREADS + member, count - 1);
            pieces[i] = load_piece(ARGUMENTS, batch, column, piece);
        }
    };
    if (!RIGHT_IS_WEIGHT) wait_for_previous_kernel();
    release_next_kernel();
    if (count > 0) load_pieces(0);
    if (RIGHT_IS_WEIGHT) wait_for_previous_kernel();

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
                index depth = SMALLER(piece, count - 1) * PIECE_LENGTH;
                Sum sum = add_piece(sums[row], (const Operand *)LEFT + offset + depth, pieces[i]);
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
