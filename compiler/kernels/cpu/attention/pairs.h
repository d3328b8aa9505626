// The products of attention in bfloat16, on the loop of blocks/. floats.h describes the functions.
//
// A word holds two places of the depth, or a column's values for two keys. `packed` has room for
// a tile's queries or weights, in rows PACKED_STRIDE apart.

INLINE index steps_for(index count) { return round_up((count + 1) / 2, BLOCK_STEPS); }

// Up to `most` of the elements that are `left` in a row, and zeros for the rest.
INLINE vector load_bfloats(const bfloat *from, index left, const index most) {
    if (left <= 0) return (vector){0};
    KEEP_BRANCH;
    return load_first_bytes(from, least(left, most) * sizeof(bfloat));
}

INLINE void pack_keys(PARAMETERS, index batch, index first, index count, word *restrict to) {
    const index padded = round_up(count, LEAST_PANEL), steps = steps_for(DEPTH);
    ROLLED for (index key = 0; key < padded; key += LANES) {
        const index column = key / PANEL * PANEL, width = least(padded - column, PANEL);
        const bfloat *rows[LANES];
        ROLLED for (int at = 0; at < LANES; at++) {
            const index row = first + least(key + at, count - 1);
            rows[at] = KEY + key_offset(ARGUMENTS, batch, row);
            prefetch_bytes(VALUE + value_offset(ARGUMENTS, batch, row), COLUMNS * sizeof(bfloat));
        }
        ROLLED for (index step = 0; step < steps; step += LANES) {
            vector lines[LANES];
            UNROLLED for (int at = 0; at < LANES; at++)
                lines[at] = load_bfloats(rows[at] + 2 * step, DEPTH - 2 * step, 2 * LANES);
            transpose(lines, to + column * steps + step * width + key - column, width);
        }
    }
}

INLINE void pack_values(PARAMETERS, index batch, index first, index count, word *restrict to) {
    const index steps = steps_for(count);
    ROLLED for (index step = 0; step < steps; step++) {
        const bfloat *rows[2];
        UNROLLED for (int side = 0; side < 2; side++)
            rows[side] =
                VALUE + value_offset(ARGUMENTS, batch, first + least(2 * step + side, count - 1));
        for (index at = 0; at < PADDED_COLUMNS; at += LANES) {
            const index column = at / PANEL * PANEL, width = least(PADDED_COLUMNS - column, PANEL);
            bits pairs = {0};
            UNROLLED for (int side = 0; side < 2; side++) {
                const index left = 2 * step + side < count ? COLUMNS - at : 0;
                pairs |= (bits)widen_halves(load_bfloats(rows[side] + at, left, LANES)) << 16 * side;
            }
            store(to + column * steps + step * width + at - column, (vector)pairs);
        }
    }
}

INLINE void multiply_panels(Block block, const word *panels, index columns, word *sums) {
    ROLLED for (index column = 0; column < columns; column += PANEL) {
        block.right = panels + column * block.steps, block.width = least(columns - column, PANEL);
        block.sums = sums + column;
        multiply_block(&block);
    }
}

INLINE void multiply_keys(PARAMETERS, const Row *rows, index height, const word *keys,
                          index padded, float *scores, word *packed) {
    ROLLED for (index line = 0; line < height; line++) {
        const bfloat *query = QUERY + query_offset(ARGUMENTS, rows[line].batch, rows[line].query);
        copy_run(packed + line * PACKED_STRIDE, query, DEPTH * sizeof(bfloat));
        pad_row(packed + line * PACKED_STRIDE, DEPTH * sizeof(bfloat));
    }
    Block block = {.left = packed, .left_stride = PACKED_STRIDE, .height = height};
    block.steps = steps_for(DEPTH), block.sums_stride = SCORES_STRIDE;
    multiply_panels(block, keys, padded, scores);
}

INLINE void multiply_values(PARAMETERS, float *weights, index height, const word *values,
                            index count, int resumes, float *sums, word *packed) {
    Block block = {.left = packed, .left_stride = PACKED_STRIDE, .height = height};
    block.steps = steps_for(count), block.sums_stride = PADDED_COLUMNS, block.resumes = resumes;
    ROLLED for (index line = 0; line < height; line++) {
        float *from = weights + line * SCORES_STRIDE;
        // The weights are padded to half of the keys in BLOCK_STEPS.
        UNROLLED for (int at = 0; at < LEAST_PANEL; at += LANES)
            store(from + round_up(count, LEAST_PANEL) + at, (vector){0});
        ROLLED for (index step = 0; step < block.steps; step += LANES)
            store(packed + line * PACKED_STRIDE + step,
                  floats_to_bfloats(load(from + 2 * step), load(from + 2 * step + LANES)));
    }
    multiply_panels(block, values, PADDED_COLUMNS, sums);
}
