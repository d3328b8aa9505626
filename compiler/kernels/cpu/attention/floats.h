// The products of attention in float32, on the loop of tile.h.

INLINE void begin_blocks(void) {}
INLINE void end_blocks(void) {}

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
            prefetch_bytes(VALUE + value_offset(ARGUMENTS, batch, row), COLUMNS * sizeof(float));
        }
        index step = 0;
        ROLLED for (; step + LANES <= DEPTH; step += LANES) {
            vector lines[LANES];
            UNROLLED for (int at = 0; at < LANES; at++) lines[at] = load(rows[at] + step);
            transpose(lines, place + step * width, width);
        }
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

// Gives `padded` scores for each of the rows.
INLINE void multiply_keys(PARAMETERS, const Row *rows, index height, const float *keys,
                          index padded, float *scores, word *packed) {
    const float *lines[TILE_ROWS];
    ROLLED for (int line = 0; line < TILE_ROWS; line++) {
        const Row *row = rows + least(line, height - 1);
        lines[line] = QUERY + query_offset(ARGUMENTS, row->batch, row->query);
    }
    Tile tile = {.rows = lines, .segments = 1, .steps = DEPTH, .sums_stride = SCORES_STRIDE};
    ROLLED for (index column = 0; column < padded; column += PANEL) {
        tile.right = keys + column * DEPTH, tile.width = least(padded - column, PANEL);
        tile.sums = scores + column;
        multiply_tile(&tile, height);
    }
}

INLINE void multiply_values(PARAMETERS, float *weights, index height, const float *values,
                            index count, int resumes, float *sums, word *packed) {
    const float *lines[TILE_ROWS];
    UNROLLED for (int line = 0; line < TILE_ROWS; line++)
        lines[line] = weights + least(line, height - 1) * SCORES_STRIDE;
    Tile tile = {.rows = lines, .segments = 1, .steps = count, .sums_stride = PADDED_COLUMNS};
    tile.resumes = resumes;
    ROLLED for (index column = 0; column < PADDED_COLUMNS; column += PANEL) {
        tile.right = values + column * count, tile.width = least(PADDED_COLUMNS - column, PANEL);
        tile.sums = sums + column;
        multiply_tile(&tile, height);
    }
}
