// Attention with an online softmax, so that the scores never leave the nearest cache.
//
// A task has queries that share their keys and values: those of SHARERS heads,
// one head after the other. It packs KEY_BLOCK keys and values at a time into panels, and takes
// each tile of queries through scores, softmax and weighted sum.

typedef i32 lane_numbers __attribute__((vector_size(4 * LANES)));
#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (lane_numbers){__VA_ARGS__})
#endif
#define ZIP_2(at) at, at + LANES, at + 1, at + 1 + LANES
#if LANES == 16
#define ZIP(at) ZIP_2(at), ZIP_2(at + 2), ZIP_2(at + 4), ZIP_2(at + 6)
#elif LANES == 8
#define ZIP(at) ZIP_2(at), ZIP_2(at + 2)
#else
#define ZIP(at) ZIP_2(at)
#endif
// The lanes of the lower or the upper halves of two vectors, in turns.
INLINE vector zip_lower(vector x, vector y) { return SHUFFLE(x, y, ZIP(0)); }
INLINE vector zip_upper(vector x, vector y) { return SHUFFLE(x, y, ZIP(LANES / 2)); }

// Transposes LANES elements from each of LANES rows.
INLINE void transpose(const float *const *rows, index first, float *to, index stride) {
    vector lines[LANES], zipped[LANES];
    UNROLLED for (int at = 0; at < LANES; at++)
        lines[at] = load(rows[at] + first);
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int at = 0; at < LANES / 2; at++) {
            zipped[2 * at] = zip_lower(lines[at], lines[at + LANES / 2]);
            zipped[2 * at + 1] = zip_upper(lines[at], lines[at + LANES / 2]);
        }
        UNROLLED for (int at = 0; at < LANES; at++)
            lines[at] = zipped[at];
    }
    UNROLLED for (int at = 0; at < LANES; at++)
        store(to + at * stride, lines[at]);
}

// The second operand, if either is NaN.
INLINE vector larger(vector x, vector y) {
#ifdef __AVX__
    __asm__("vmaxps %2, %1, %0" : "=v"(x) : "v"(x), "v"(y));
    return x;
#elif defined(__wasm__)
    return __builtin_wasm_pmax_f32x4(y, x);
#else
    lane_numbers is_larger = x > y;
    return (vector)((is_larger & (lane_numbers)x) | (~is_larger & (lane_numbers)y));
#endif
}

// e^x for x up to zero, in the way of `quick_exp2_f32`.
INLINE vector exp_of_lanes(vector x) {
    x = larger(broadcast(-127.0f), x * LOG2_E_F32);
    const vector rounded = x + (ROUNDER_F32 + 127.0f),
                 rest = x - (rounded - (ROUNDER_F32 + 127.0f));
    const float coefficients[] = {EXP2_COEFFICIENTS};
    vector sum = broadcast(coefficients[0]);
    UNROLLED for (int at = 1; at < 6; at++)
        sum = multiply_add(sum, rest, broadcast(coefficients[at]));
    return sum * (vector)((lane_numbers)rounded << 23);
}

INLINE float largest_lane(vector x) {
    UNROLLED for (int round = 1; round < LANES; round *= 2)
        x = larger(zip_lower(x, x), zip_upper(x, x));
    return x[0];
}

INLINE float sum_of_lanes(vector x) {
    UNROLLED for (int round = 1; round < LANES; round *= 2)
        x = zip_lower(x, x) + zip_upper(x, x);
    return x[0];
}

// Rows of one head lie too far apart for the processor to foresee them.
INLINE void prefetch_words(const float *from, index count) {
    for (index at = 0; at < count; at += 16) prefetch(from + at);
}

// Gives panels of DEPTH rows, with a column for each key. The last key fills the padding.
INLINE void pack_keys(PARAMETERS, index batch, index first, index count, float *restrict to) {
    const index padded = round_up(count, LEAST_PANEL);
    ROLLED for (index key = 0; key < padded; key += LANES) {
        const index column = key / PANEL * PANEL, width = least(padded - column, PANEL);
        float *place = to + column * DEPTH + key - column;
        const float *rows[LANES];
        ROLLED for (int at = 0; at < LANES; at++) {
            const index row = first + least(key + at, count - 1);
            rows[at] = KEY + key_offset(ARGUMENTS, batch, row);
            prefetch_words(VALUE + value_offset(ARGUMENTS, batch, row), COLUMNS);
        }
        index step = 0;
        ROLLED for (; step + LANES <= DEPTH; step += LANES)
            transpose(rows, step, place + step * width, width);
        ROLLED for (; step < DEPTH; step++)
            for (int at = 0; at < LANES; at++) place[step * width + at] = rows[at][step];
    }
}

// Gives panels with a row for each key.
INLINE void pack_values(PARAMETERS, index batch, index first, index count, float *restrict to) {
    ROLLED for (index key = 0; key < count; key++) {
        const float *from = VALUE + value_offset(ARGUMENTS, batch, first + key);
        for (index at = 0; at < PADDED_COLUMNS; at += LANES) {
            const index column = at / PANEL * PANEL, width = least(PADDED_COLUMNS - column, PANEL);
            vector part = {0};
            if (at + LANES <= COLUMNS) part = load(from + at);
            else
                for (int lane = 0; at + lane < COLUMNS; lane++) part[lane] = from[at + lane];
            store(to + column * count + key * width + at - column, part);
        }
    }
}

typedef struct {
    index batch, query;
    // Of the scores so far: the largest, and the sum of their powers once that is subtracted.
    float largest, total;
} Row;
_Static_assert(sizeof(Row) <= ROW_BYTES, "rows must fit their part of the scratch memory");

// Turns a tile's scores into powers, and brings its earlier sums to the same scale. Each stage
// takes all rows, whose chains of dependent instructions then overlap.
static __attribute__((noinline)) void weigh(Row *rows, index height, index padded, int resumes,
                                            float *restrict scores, float *restrict sums,
                                            index columns) {
    float shifts[TILE_ROWS], scales[TILE_ROWS];
    ROLLED for (index row = 0; row < height; row++) {
        vector tops = broadcast(rows[row].largest);
        ROLLED for (index at = 0; at < padded; at += LANES)
            tops = larger(load(scores + row * SCORES_STRIDE + at), tops);
        // This passes over a NaN, which then shows in the total.
        float largest = largest_lane(tops);
        // While every score is masked, the powers must be zeros rather than NaN.
        shifts[row] = largest == -INFINITY_F32 ? 0.0f : largest;
        scales[row] =
            resumes ? quick_exp2_f32((rows[row].largest - shifts[row]) * LOG2_E_F32) : 0.0f;
        rows[row].largest = largest;
    }
    ROLLED for (index row = 0; row < height; row++) {
        float *line = scores + row * SCORES_STRIDE;
        vector totals = {0};
        ROLLED for (index at = 0; at < padded; at += LANES) {
            vector powers = exp_of_lanes(load(line + at) - shifts[row]);
            store(line + at, powers);
            totals += powers;
        }
        rows[row].total = fma_f32(rows[row].total, scales[row], sum_of_lanes(totals));
        ROLLED for (index at = 0; resumes && at < columns; at += LANES)
            store(sums + row * columns + at, load(sums + row * columns + at) * scales[row]);
    }
}

INLINE void score_row(PARAMETERS, const Row *row, index first, index count,
                      float *restrict scores) {
    const index batch = row->batch, query = row->query;
    INDEPENDENT for (index at = 0; at < count; at++)
        scores[at] = score(ARGUMENTS, batch, query, first + at, scores[at]);
    if (count % LEAST_PANEL) {
        UNROLLED for (int at = 0; at < LEAST_PANEL; at += LANES)
            store(scores + count + at, broadcast(-INFINITY_F32));
    }
}

INLINE void finish_query(PARAMETERS, const Row *row, const float *restrict sums) {
    const index result = result_row(ARGUMENTS, row->batch, row->query);
    const int is_zero = KEYS == 0 || (ZEROES_MASKED_ROWS && !(row->total > 0.0f));
    const float scale = 1.0f / row->total;
    INDEPENDENT for (index column = 0; column < COLUMNS; column++) {
        float value = sums[column] * scale;
        value = is_zero ? 0.0f : value;
        epilogue(ARGUMENTS, result, column, &value);
    }
}

INLINE void run_task(PARAMETERS, i64 task, void *scratch) {
    const u64 batch = (u64)task / BLOCKS * SHARERS, block = (u64)task % BLOCKS;
    const u64 start = block * SHARERS * QUERIES / BLOCKS;
    const index queries = (block + 1) * SHARERS * QUERIES / BLOCKS - start;
    const Split split = split_rows(queries);
    Row *rows = part_at(scratch, ROWS_AT);
    float *sums = part_at(scratch, SUMS_AT), *scores = part_at(scratch, SCORES_AT);
    float *keys = part_at(scratch, KEYS_AT), *values = part_at(scratch, VALUES_AT);
    ROLLED for (index at = 0; at < queries; at++) {
        index head = SHARERS > 1 ? (start + at) / QUERIES : 0;
        rows[at] = (Row){batch + head, start + at - head * QUERIES, -INFINITY_F32, 0.0f};
    }

    const float *lines[TILE_ROWS];
    Tile tile = {.rows = lines, .segments = 1};
    index first = 0;
    do {
        const index count = least(KEYS - first, KEY_BLOCK), padded = round_up(count, LEAST_PANEL);
        pack_keys(ARGUMENTS, batch, first, count, keys);
        pack_values(ARGUMENTS, batch, first, count, values);
        ROLLED for (index at = 0; at < split.tiles; at++) {
            Row *own = rows + first_row(split, at);
            const index height = tile_height(split, at);
            float *own_sums = sums + at * TILE_ROWS * PADDED_COLUMNS;

            ROLLED for (int line = 0; line < TILE_ROWS; line++) {
                const Row *row = own + least(line, height - 1);
                lines[line] = QUERY + query_offset(ARGUMENTS, row->batch, row->query);
                // The next tile's queries.
                row = rows + least(own - rows + height + line, queries - 1);
                prefetch_words(QUERY + query_offset(ARGUMENTS, row->batch, row->query), DEPTH);
            }
            tile.steps = DEPTH, tile.sums_stride = SCORES_STRIDE, tile.resumes = 0;
            ROLLED for (index column = 0; column < padded; column += PANEL) {
                tile.right = keys + column * DEPTH, tile.width = least(padded - column, PANEL);
                tile.sums = scores + column;
                multiply_tile(&tile, height);
            }

            ROLLED for (index line = 0; line < height; line++)
                score_row(ARGUMENTS, own + line, first, count, scores + line * SCORES_STRIDE);
            weigh(own, height, padded, first > 0, scores, own_sums, PADDED_COLUMNS);

            UNROLLED for (int line = 0; line < TILE_ROWS; line++)
                lines[line] = scores + least(line, height - 1) * SCORES_STRIDE;
            tile.steps = count, tile.sums_stride = PADDED_COLUMNS, tile.resumes = first > 0;
            ROLLED for (index column = 0; column < PADDED_COLUMNS; column += PANEL) {
                tile.right = values + column * count,
                tile.width = least(PADDED_COLUMNS - column, PANEL);
                tile.sums = own_sums + column;
                multiply_tile(&tile, height);
            }

            if (first + count < KEYS) continue;
            ROLLED for (index line = 0; line < height; line++)
                finish_query(ARGUMENTS, own + line, own_sums + line * PADDED_COLUMNS);
        }
        first += KEY_BLOCK;
    } while (first < KEYS);
}
