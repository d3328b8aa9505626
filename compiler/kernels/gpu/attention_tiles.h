// The steps of attention on tiles, with no matrix of scores in memory.
//
// For each batch: query [ROWS, DEPTH], key [KEYS, DEPTH] and value [KEYS, WIDTH], with rows that
// start on a chunk and are whole chunks long. A block computes BLOCK_ROWS x BLOCK_COLUMNS of the
// COLUMNS results, from BLOCK_KEYS keys at a time, of which a warp takes WARP_KEYS.
//
// Generated: query_offset(batch, row), key_offset and value_offset, with the rows QUERY_PITCH,
// KEY_PITCH and VALUE_PITCH apart; and score(batch, row, key, product).

constexpr int STEP_DEPTH = STEP_CHUNKS * CHUNK_LENGTH;
constexpr int DEPTH_STEPS = DIVIDE_UP(DEPTH, STEP_DEPTH), KEY_TILES = WARP_KEYS / TILE;
constexpr int KEY_CHUNKS = DIVIDE_UP(DEPTH_STEPS * STEP_CHUNKS, 2) * 2;

#if SWIZZLES_KEYS
typedef Swizzled<KEY_CHUNKS> KeyLayout;
#else
typedef Padded<KEY_CHUNKS> KeyLayout;
#endif
#if TRANSPOSES_VALUES
typedef Padded<WARP_KEYS / CHUNK_LENGTH> ValueLayout;
#elif SWIZZLES_VALUES
typedef Swizzled<BLOCK_COLUMNS / CHUNK_LENGTH> ValueLayout;
#else
typedef Padded<BLOCK_COLUMNS / CHUNK_LENGTH> ValueLayout;
#endif
typedef Transfer<KeyLayout, BLOCK_ROWS> QueryTransfer;

struct Scores {
    Sums tiles[ROW_TILES][KEY_TILES];
};

// `total` covers only the lane's own columns.
struct Rows {
    float largest[ROW_TILES][OWN_ROWS], total[ROW_TILES][OWN_ROWS];
};

INLINE Rows rows_without_keys() {
    Rows rows = {};
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        rows.largest[n / OWN_ROWS][n % OWN_ROWS] = -INFINITY_F32;
    }
    return rows;
}

INLINE float whole_total(const Rows &rows, int i, int r) {
    float total = rows.total[i][r];
#pragma unroll
    for (int mask = FIRST_ROW_MASK; mask <= LAST_ROW_MASK; mask *= 2) {
        total += shuffle_xor(total, mask);
    }
    return total;
}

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

// The same for keys and values, of which there is at least one, in or before these `rows`. A load
// into registers that may be skipped would make every later wait one for all loads, so the last row
// is repeated instead. It then has no weight.
template <class Transfer>
INLINE void start_next_copy(Transfer &transfer, Chunk *to, const Operand *corner, index pitch,
                            index rows, bool is_needed, int columns) {
    if (COPIES_BY_ITSELF)
        return start_copy(transfer, to, corner, pitch, is_needed ? rows : 0, columns);
#pragma unroll
    for (int slot = 0; slot < Transfer::SLOTS; slot++) {
        int row = SMALLER(index(Transfer::row(slot)), rows - 1);
        int column = Transfer::chunk(slot) * CHUNK_LENGTH;
        transfer.start(to, slot, corner + (row * pitch + column), column < columns);
    }
    commit_copies();
}

// A warp's queries, which are the same for all keys.
struct Queries {
#if KEEPS_QUERIES
    Left held[ROW_TILES][DEPTH_STEPS];

    METHOD Queries(const Chunk *stack) {
#pragma unroll
        for (int n = 0; n < ROW_TILES * DEPTH_STEPS; n++) {
            int i = n / DEPTH_STEPS, step = n % DEPTH_STEPS;
            held[i][step] = load_left<KeyLayout>(stack + row_tile(i) * KeyLayout::SIZE, step);
        }
    }

    METHOD Left at(int i, int step) const { return held[i][step]; }
#else
    const Chunk *stack;

    METHOD Left at(int i, int step) const {
        return load_left<KeyLayout>(stack + row_tile(i) * KeyLayout::SIZE, step);
    }
#endif
};

INLINE void multiply_keys(Scores &scores, const Queries &queries, const Chunk *keys) {
    // Without matrix instructions, a step is a lot of code.
    constexpr int STEPS_AT_ONCE = STEP_CHUNKS == 1 ? 2 : 8;
#pragma unroll STEPS_AT_ONCE
    for (int step = 0; step < DEPTH_STEPS; step++) {
        Left left[ROW_TILES];
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) left[i] = queries.at(i, step);
#pragma unroll
        for (int j = 0; j < KEY_TILES; j++) {
            Right right = load_right<KeyLayout>(keys + j * KeyLayout::SIZE, step);
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++) multiply(scores.tiles[i][j], left[i], right);
        }
    }
}

// Turns products into scores. `query_at` gives the query of each of the block's rows. Places past
// the edge are clamped, which keeps the loads free of branches, and so in flight together.
template <bool IS_WHOLE, class QueryAt>
INLINE void apply_score(PARAMETERS, Scores &scores, QueryAt query_at, index first_key) {
    int last = SMALLER(KEYS - first_key, WARP_KEYS) - 1;
#pragma unroll
    for (int n = 0; n < ROW_TILES * OWN_ROWS; n++) {
        int i = n / OWN_ROWS, r = n % OWN_ROWS;
        Query query = query_at(row_tile(i) * TILE + own_row(r));
#if PACKS_MASK
        unsigned words[DIVIDE_UP(WARP_KEYS, 32)];
#pragma unroll
        for (int word = 0; word < DIVIDE_UP(WARP_KEYS, 32); word++) {
            index place = first_key + SMALLER(word * 32, last);
            words[word] = mask_word(ARGUMENTS, query.batch, query.row, place >> 5);
            words[word] >>= (WARP_KEYS < 32 ? first_key & 31 : 0) + own_column(0);
        }
#endif
#pragma unroll
        for (int m = 0; m < KEY_TILES * OWN_COLUMNS; m++) {
            int j = m / OWN_COLUMNS, c = m % OWN_COLUMNS, key = j * TILE + own_column(c);
            bool is_inside = IS_WHOLE || key <= last;
            float product = scores.tiles[i][j].at[r][c];
            index place = first_key + (is_inside ? key : last);
#if PACKS_MASK
            bool bit = words[j / 2] >> (j % 2 * TILE + own_column(c) - own_column(0)) & 1;
            float value = score(ARGUMENTS, query.batch, query.row, place, product, bit);
#else
            float value = score(ARGUMENTS, query.batch, query.row, place, product);
#endif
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
    for (int step = 0; step < WARP_KEYS / STEP_DEPTH; step++) {
        Left left[ROW_TILES];
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) left[i] = left_from_sums(weights.tiles[i], step);
#pragma unroll
        for (int j = 0; j < COLUMN_TILES; j++) {
#if TRANSPOSES_VALUES
            Right right = load_right<ValueLayout>(values + j * ValueLayout::SIZE, step);
#else
            Right right = load_right_by_columns<ValueLayout>(values, step, j);
#endif
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++) multiply(sums.tiles[i][j], left[i], right);
        }
    }
}
