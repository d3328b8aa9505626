// Attention with an online softmax, so that the scores never leave the nearest cache.
//
// A task has queries that share their keys and values: those of SHARERS heads,
// one head after the other. It packs KEY_BLOCK keys and values at a time into panels, and takes
// each tile of queries through scores, softmax and weighted sum.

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

#if ROUNDS_WEIGHTS
INLINE void round_weights(PARAMETERS, const Row *row, index count, float *restrict weights) {
    const float scale = 1.0f / row->whole_total;
    INDEPENDENT for (index at = 0; at < count; at++)
        weights[at] = weight_code(ARGUMENTS, weights[at] * scale);
}
#endif

INLINE void finish_query(PARAMETERS, const Row *row, const float *restrict sums) {
    const index result = result_row(ARGUMENTS, row->batch, row->query);
    const int is_zero = KEYS == 0 || (ZEROES_MASKED_ROWS && !(row->total > 0.0f));
    const float scale = ROUNDS_WEIGHTS ? 1.0f : 1.0f / row->total;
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
    word *packed = part_at(scratch, PACKED_AT);
    ROLLED for (index at = 0; at < queries; at++) {
        index head = SHARERS > 1 ? (start + at) / QUERIES : 0;
        rows[at] = (Row){batch + head, start + at - head * QUERIES, -INFINITY_F32, 0.0f, 0.0f};
    }

    begin_blocks();
    // A weight can be rounded only once its row's total is known, which may take a pass.
    int only_totals = ROUNDS_WEIGHTS && KEYS > KEY_BLOCK;
    index first = 0;
    do {
        const index count = least(KEYS - first, KEY_BLOCK), padded = round_up(count, LEAST_PANEL);
        pack_keys(ARGUMENTS, batch, first, count, keys);
        if (!only_totals) pack_values(ARGUMENTS, batch, first, count, values);
        ROLLED for (index at = 0; at < split.tiles; at++) {
            Row *own = rows + first_row(split, at);
            const index height = tile_height(split, at);
            float *own_sums = sums + at * TILE_ROWS * PADDED_COLUMNS;

            ROLLED for (index line = 0; line < TILE_ROWS; line++) {
                const Row *next = rows + least(own - rows + height + line, queries - 1);
                prefetch_bytes(QUERY + query_offset(ARGUMENTS, next->batch, next->query),
                               DEPTH * sizeof(*QUERY));
            }
            multiply_keys(ARGUMENTS, own, height, keys, padded, scores, packed);
            ROLLED for (index line = 0; line < height; line++)
                score_row(ARGUMENTS, own + line, first, count, scores + line * SCORES_STRIDE);
            const index summed_columns = only_totals ? 0 : PADDED_COLUMNS;
            weigh(own, height, padded, first > 0, scores, own_sums, summed_columns);
#if ROUNDS_WEIGHTS
            ROLLED for (index line = 0; line < height; line++) {
                if (only_totals || KEYS <= KEY_BLOCK) own[line].whole_total = own[line].total;
                if (!only_totals)
                    round_weights(ARGUMENTS, own + line, count, scores + line * SCORES_STRIDE);
            }
            if (only_totals) continue;
#endif
            multiply_values(ARGUMENTS, scores, height, values, count, first > 0, own_sums, packed);

            if (first + count < KEYS) continue;
            ROLLED for (index line = 0; line < height; line++)
                finish_query(ARGUMENTS, own + line, own_sums + line * PADDED_COLUMNS);
        }
        first += KEY_BLOCK;
        if (only_totals && first >= KEYS) only_totals = first = 0;
    } while (first < KEYS);
    end_blocks();
}
