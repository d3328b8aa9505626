// Attention for many queries. The warps of a block have different queries, and the same keys. The
// values of those keys arrive while their scores are computed, and the next keys while the values
// are used.

typedef Transfer<KeyLayout, BLOCK_KEYS> KeyTransfer;
#if TRANSPOSES_VALUES
typedef TransposingTransfer<ValueLayout, BLOCK_KEYS, BLOCK_COLUMNS / CHUNK_LENGTH> ValueTransfer;
#else
typedef Transfer<ValueLayout, BLOCK_KEYS> ValueTransfer;
#endif
constexpr int OPERANDS_SIZE = QueryTransfer::SIZE + KeyTransfer::SIZE + ValueTransfer::SIZE;
static_assert(OPERANDS_SIZE * sizeof(Chunk) <= SHARED_BYTES, "the operands must fit");

template <class Transfer> INLINE void await_copy(Transfer &transfer, Chunk *to) {
    transfer.finish(to);
    wait_for_copies<0>();
    barrier();
}

INLINE void normalize(PARAMETERS, WarpSums &sums, const Rows &rows) {
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        int i = n / OWN_ROWS, r = n % OWN_ROWS;
        float factor = normalizer(ARGUMENTS, whole_total(rows, i, r));
        if (ROUNDS_WEIGHTS && factor != 0) factor = 1;
#pragma unroll
        for (int m = 0; m < COLUMN_TILES * OWN_COLUMNS; m++) {
            auto &own = sums.tiles[i][m / OWN_COLUMNS].at[r];
            own[m % OWN_COLUMNS] = normalized(own[m % OWN_COLUMNS], factor);
        }
    }
}

#if ROUNDS_WEIGHTS
// `whole` is of all keys.
INLINE void round_weights(PARAMETERS, Scores &weights, const Rows &whole) {
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        int i = n / OWN_ROWS, r = n % OWN_ROWS;
        float factor = normalizer(ARGUMENTS, whole_total(whole, i, r));
#pragma unroll
        for (int m = 0; m < KEY_TILES * OWN_COLUMNS; m++) {
            auto &own = weights.tiles[i][m / OWN_COLUMNS].at[r];
            own[m % OWN_COLUMNS] = weight_code(ARGUMENTS, normalized(own[m % OWN_COLUMNS], factor));
        }
    }
}
#endif

extern "C" __global__ void LAUNCH_BOUNDS_OF_LARGE(THREADS) KERNEL_NAME(PARAMETERS) {
    constexpr unsigned ACROSS = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    unsigned down = DIVIDE_UP(ROWS, BLOCK_ROWS), place = block_index_x() / ACROSS;
    // Under a causal mask the last queries take longest, so they start first.
    index batch = place / down, first_row = index(down - 1 - place % down) * BLOCK_ROWS;
    int first_column = block_index_x() % ACROSS * BLOCK_COLUMNS;

    const Operand *query = (const Operand *)QUERY + query_offset(ARGUMENTS, batch, 0);
    const Operand *key = (const Operand *)KEY + key_offset(ARGUMENTS, batch, 0);
    const Operand *value =
        (const Operand *)VALUE + value_offset(ARGUMENTS, batch, 0) + first_column;
    Chunk *queries = shared_chunks, *keys = queries + QueryTransfer::SIZE;
    Chunk *values = keys + KeyTransfer::SIZE;
    QueryTransfer query_transfer;
    KeyTransfer key_transfer;
    ValueTransfer value_transfer;

    WarpSums sums = {};
    Rows rows = rows_without_keys();
    auto query_at = [&](int row) {
        return Query{batch, SMALLER(first_row + row, index(ROWS - 1))};
    };

    wait_for_previous_kernel();
    release_next_kernel();
    start_copy(query_transfer, queries, query + first_row * QUERY_PITCH, QUERY_PITCH,
               ROWS - first_row, DEPTH);
    query_transfer.finish(queries);
    KeyRange range = visible_keys<BLOCK_ROWS, BLOCK_KEYS>(ARGUMENTS, query_at);
    start_copy(key_transfer, keys, key + range.first * KEY_PITCH, KEY_PITCH, KEYS - range.first,
               DEPTH);
    await_copy(key_transfer, keys);
    const Queries own_queries = {queries};
    auto scores_from = [&](index first_key) {
        Scores scores = {};
        multiply_keys(scores, own_queries, keys);
        compute_here(scores.tiles);
        if (KEYS % BLOCK_KEYS == 0 || first_key + BLOCK_KEYS <= KEYS) {
            apply_score<true>(ARGUMENTS, scores, query_at, first_key);
        } else {
            apply_score<false>(ARGUMENTS, scores, query_at, first_key);
        }
        return scores;
    };
#if ROUNDS_WEIGHTS
    // A weight can be rounded only once its row's total is known.
#pragma unroll 1
    for (index first_key = range.first; first_key < range.end; first_key += BLOCK_KEYS) {
        Scores scores = scores_from(first_key);
        barrier();
        index next_key = first_key + BLOCK_KEYS < range.end ? first_key + BLOCK_KEYS : range.first;
        start_copy(key_transfer, keys, key + next_key * KEY_PITCH, KEY_PITCH, KEYS - next_key,
                   DEPTH);
        weigh(scores, sums, rows);
        await_copy(key_transfer, keys);
    }
    const Rows whole = rows;
#endif
#pragma unroll 1
    for (index first_key = range.first; first_key < range.end; first_key += BLOCK_KEYS) {
        start_next_copy(value_transfer, values, value + first_key * VALUE_PITCH, VALUE_PITCH,
                        KEYS - first_key, true, WIDTH - first_column);
        Scores scores = scores_from(first_key);
        await_copy(value_transfer, values);

        index next_key = first_key + BLOCK_KEYS;
        start_next_copy(key_transfer, keys, key + next_key * KEY_PITCH, KEY_PITCH, KEYS - next_key,
                        next_key < range.end, DEPTH);
        weigh(scores, sums, rows);
#if ROUNDS_WEIGHTS
        round_weights(ARGUMENTS, scores, whole);
#endif
        multiply_values(sums, scores, values);
        compute_here(sums.tiles);
        await_copy(key_transfer, keys);
    }
    normalize(ARGUMENTS, sums, rows);
    AdjacentRows own_rows = {first_row, part_inside(ROWS, first_row, BLOCK_ROWS)};
    store_results(ARGUMENTS, sums, batch, own_rows, first_column,
                  part_inside(COLUMNS, first_column, BLOCK_COLUMNS));
}
