// Sums reach the epilogue straight from the registers of NVIDIA's tensor cores.
//
// Those give a lane two columns of every eight. So the right operand is permuted on its way into
// shared memory, within strips, and a lane's columns of a strip are EPILOGUE_COLUMNS adjacent ones.

constexpr int STRIP = 4 * EPILOGUE_COLUMNS, STRIP_TILES = STRIP / TILE;
static_assert(COLUMN_TILES % STRIP_TILES == 0, "a warp has whole strips");

// The column of the result whose right operand is this row of a block's.
INLINE int column_of_row(unsigned row) {
    return row / STRIP * STRIP + row % 8 / 2 * EPILOGUE_COLUMNS + row % STRIP / 8 * 2 + row % 2;
}

// Of the block's columns, which start at `first_column`, `columns` are inside the result.
template <class BlockRows>
INLINE void store_results(PARAMETERS, const WarpSums &sums, index batch, const BlockRows &rows,
                          index first_column, int columns) {
    constexpr int LANE_ROWS = ROW_TILES * OWN_ROWS;
    auto own = [](int n) { return row_tile(n / OWN_ROWS) * TILE + own_row(n % OWN_ROWS); };
#pragma unroll
    for (int j = 0; j < COLUMN_TILES; j += STRIP_TILES) {
        int column = column_tile(j) * TILE + lane_index() % 4 * EPILOGUE_COLUMNS;
        if (column >= columns) continue;
        // A row outside the result repeats the first, so that all loads are in flight together.
        Result results[LANE_ROWS][EPILOGUE_COLUMNS];
#pragma unroll
        for (int n = 0; n < LANE_ROWS; n++) {
            Sum run[EPILOGUE_COLUMNS];
#pragma unroll
            for (int i = 0; i < EPILOGUE_COLUMNS; i++) {
                run[i] =
                    sums.tiles[n / OWN_ROWS][j + i / OWN_COLUMNS].at[n % OWN_ROWS][i % OWN_COLUMNS];
            }
            index row = rows.at(rows.has(own(n)) ? own(n) : 0);
            finish(ARGUMENTS, batch, row, first_column + column, run, results[n]);
        }
#pragma unroll
        for (int n = 0; n < LANE_ROWS; n++) {
            if (!rows.has(own(n))) continue;
            store(ARGUMENTS, batch, rows.at(own(n)), first_column + column, results[n]);
        }
    }
}
