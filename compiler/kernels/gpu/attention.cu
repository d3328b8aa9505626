// Attention on tiles, with no matrix of scores in memory.
//
// For each batch: query [ROWS, DEPTH], key [KEYS, DEPTH] and value [KEYS, WIDTH], with rows that
// start on a chunk and are whole chunks long. A block computes BLOCK_ROWS x BLOCK_COLUMNS of the
// COLUMNS results, from BLOCK_KEYS keys at a time. The values of those keys arrive while their
// scores are computed, and the next keys while the values are used.
//
// No key is skipped, whatever its score: a mask is data, and a row that it covers entirely is
// computed like any other.
//
// Generated: query_offset(batch, row), key_offset and value_offset, with the rows QUERY_PITCH,
// KEY_PITCH and VALUE_PITCH apart; and score(batch, row, key, product).

constexpr int STEP_DEPTH = STEP_CHUNKS * CHUNK_LENGTH;
constexpr int DEPTH_STEPS = DIVIDE_UP(DEPTH, STEP_DEPTH), KEY_TILES = BLOCK_KEYS / TILE;

typedef Padded<DIVIDE_UP(DEPTH_STEPS *STEP_CHUNKS, 2) * 2> KeyLayout;
typedef Padded<BLOCK_COLUMNS / CHUNK_LENGTH> ValueLayout;
typedef Transfer<KeyLayout, BLOCK_ROWS> QueryTransfer;
typedef Transfer<KeyLayout, BLOCK_KEYS> KeyTransfer;
typedef Transfer<ValueLayout, BLOCK_KEYS> ValueTransfer;
constexpr int OPERANDS_SIZE = QueryTransfer::SIZE + KeyTransfer::SIZE + ValueTransfer::SIZE;
static_assert(OPERANDS_SIZE * sizeof(Chunk) <= SHARED_BYTES, "the operands must fit");

struct Scores {
    Sums tiles[ROW_TILES][KEY_TILES];
};

// `total` covers only the lane's own columns until the end.
struct Rows {
    float largest[ROW_TILES][OWN_ROWS], total[ROW_TILES][OWN_ROWS];
};

// Copies what there is of `rows` x `columns` at `corner`, and zeros for the rest.
template <class Transfer>
INLINE void start_copy(Transfer &transfer, Chunk *to, const Operand *corner, index pitch,
                       index rows, int columns) {
#pragma unroll
    for (int slot = 0; slot < Transfer::SLOTS; slot++) {
        int row = Transfer::row(slot), column = Transfer::chunk(slot) * CHUNK_LENGTH;
        transfer.start(to, slot, corner + (row * pitch + column), row < rows && column < columns);
    }
    commit_copies();
}

template <class Transfer> INLINE void await_copy(Transfer &transfer, Chunk *to) {
    transfer.finish(to);
    wait_for_copies<0>();
    barrier();
}

INLINE void multiply_keys(Scores &scores, const Chunk *queries, const Chunk *keys) {
    // Without matrix instructions, a step is a lot of code.
    constexpr int STEPS_AT_ONCE = STEP_CHUNKS == 1 ? 2 : 8;
#pragma unroll STEPS_AT_ONCE
    for (int step = 0; step < DEPTH_STEPS; step++) {
        Left left[ROW_TILES];
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) {
            left[i] = load_left<KeyLayout>(queries + row_tile(i) * KeyLayout::SIZE, step);
        }
#pragma unroll
        for (int j = 0; j < KEY_TILES; j++) {
            Right right = load_right<KeyLayout>(keys + j * KeyLayout::SIZE, step);
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++) multiply(scores.tiles[i][j], left[i], right);
        }
    }
}

// Turns products into scores. Places past the edge are clamped, which keeps the loads free of
// branches, and so in flight together.
template <bool IS_WHOLE>
INLINE void apply_score(PARAMETERS, Scores &scores, index batch, index first_row, index first_key) {
    int last = SMALLER(KEYS - first_key, BLOCK_KEYS) - 1;
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        int i = n / OWN_ROWS, r = n % OWN_ROWS;
        index row = SMALLER(first_row + row_tile(i) * TILE + own_row(r), index(ROWS - 1));
#pragma unroll
        for (int m = 0; m < KEY_TILES * OWN_COLUMNS; m++) {
            int j = m / OWN_COLUMNS, c = m % OWN_COLUMNS, key = j * TILE + own_column(c);
            bool is_inside = IS_WHOLE || key <= last;
            float product = scores.tiles[i][j].at[r][c];
            float value =
                score(ARGUMENTS, batch, row, first_key + (is_inside ? key : last), product);
            scores.tiles[i][j].at[r][c] = is_inside ? value : -INFINITY_F32;
        }
    }
}

// Turns scores into weights, and brings `sums` and `rows` to the same scale.
INLINE void weigh(Scores &scores, WarpSums &sums, Rows &rows) {
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        int i = n / OWN_ROWS, r = n % OWN_ROWS;
        float largest = rows.largest[i][r];
#pragma unroll
        for (int m = 0; m < KEY_TILES * OWN_COLUMNS; m++) {
            largest =
                larger_score(largest, scores.tiles[i][m / OWN_COLUMNS].at[r][m % OWN_COLUMNS]);
        }
#pragma unroll
        for (int mask = FIRST_ROW_MASK; mask <= LAST_ROW_MASK; mask *= 2) {
            largest = larger_score(largest, shuffle_xor(largest, mask));
        }
        float base = baseline(largest), shrink = weight_of(rows.largest[i][r], base);
        float total = rows.total[i][r] * shrink;
#pragma unroll
        for (int m = 0; m < KEY_TILES * OWN_COLUMNS; m++) {
            auto &own = scores.tiles[i][m / OWN_COLUMNS].at[r];
            total += own[m % OWN_COLUMNS] = weight_of(own[m % OWN_COLUMNS], base);
        }
#pragma unroll
        for (int m = 0; m < COLUMN_TILES * OWN_COLUMNS; m++) {
            sums.tiles[i][m / OWN_COLUMNS].at[r][m % OWN_COLUMNS] *= shrink;
        }
        rows.largest[i][r] = largest;
        rows.total[i][r] = total;
    }
}

INLINE void multiply_values(WarpSums &sums, const Scores &weights, const Chunk *values) {
#pragma unroll
    for (int step = 0; step < BLOCK_KEYS / STEP_DEPTH; step++) {
        Left left[ROW_TILES];
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) left[i] = left_from_sums(weights.tiles[i], step);
#pragma unroll
        for (int j = 0; j < COLUMN_TILES; j++) {
            Right right = load_right_by_columns<ValueLayout>(values, step, j);
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++) multiply(sums.tiles[i][j], left[i], right);
        }
    }
}

INLINE void normalize(PARAMETERS, WarpSums &sums, const Rows &rows) {
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        int i = n / OWN_ROWS, r = n % OWN_ROWS;
        float total = rows.total[i][r];
#pragma unroll
        for (int mask = FIRST_ROW_MASK; mask <= LAST_ROW_MASK; mask *= 2) {
            total += shuffle_xor(total, mask);
        }
        float factor = normalizer(ARGUMENTS, total);
#pragma unroll
        for (int m = 0; m < COLUMN_TILES * OWN_COLUMNS; m++) {
            auto &own = sums.tiles[i][m / OWN_COLUMNS].at[r];
            own[m % OWN_COLUMNS] = normalized(own[m % OWN_COLUMNS], factor);
        }
    }
}

extern "C" __global__ void LAUNCH_BOUNDS_OF_LARGE(THREADS) KERNEL_NAME(PARAMETERS) {
    constexpr unsigned ACROSS = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    unsigned down = DIVIDE_UP(ROWS, BLOCK_ROWS), place = block_index_x() / ACROSS;
    index batch = place / down, first_row = index(place % down) * BLOCK_ROWS;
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
    Rows rows = {};
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        rows.largest[n / OWN_ROWS][n % OWN_ROWS] = -INFINITY_F32;
    }

    wait_for_previous_kernel();
    release_next_kernel();
    start_copy(query_transfer, queries, query + first_row * QUERY_PITCH, QUERY_PITCH,
               ROWS - first_row, DEPTH);
    query_transfer.finish(queries);
    start_copy(key_transfer, keys, key, KEY_PITCH, KEYS, DEPTH);
    await_copy(key_transfer, keys);
#pragma unroll 1
    for (index first_key = 0; first_key < KEYS; first_key += BLOCK_KEYS) {
        start_copy(value_transfer, values, value + first_key * VALUE_PITCH, VALUE_PITCH,
                   KEYS - first_key, WIDTH - first_column);
        Scores scores = {};
        multiply_keys(scores, queries, keys);
        if (KEYS % BLOCK_KEYS == 0 || first_key + BLOCK_KEYS <= KEYS) {
            apply_score<true>(ARGUMENTS, scores, batch, first_row, first_key);
        } else {
            apply_score<false>(ARGUMENTS, scores, batch, first_row, first_key);
        }
        await_copy(value_transfer, values);

        index next_key = first_key + BLOCK_KEYS;
        start_copy(key_transfer, keys, key + next_key * KEY_PITCH, KEY_PITCH, KEYS - next_key,
                   DEPTH);
        weigh(scores, sums, rows);
        multiply_values(sums, scores, values);
        await_copy(key_transfer, keys);
    }
    normalize(ARGUMENTS, sums, rows);
    store_results(ARGUMENTS, sums, batch, first_row, first_column,
                  part_inside(ROWS, first_row, BLOCK_ROWS),
                  part_inside(COLUMNS, first_column, BLOCK_COLUMNS));
}
