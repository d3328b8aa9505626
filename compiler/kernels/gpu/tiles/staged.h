// Sums reach the epilogue through shared memory, so that adjacent lanes load and store adjacent
// addresses. direct.h gives the same names.

// The column of the result whose right operand is this row of a block's.
INLINE int column_of_row(int row) { return row; }

// The padding spreads the rows that are written together over the banks.
constexpr int RESULT_PITCH = BLOCK_COLUMNS + (RUN == 2 ? 8 : 4);
static_assert(PASS_ROWS * RESULT_PITCH * sizeof(Sum) <= SHARED_BYTES, "a pass must fit");

INLINE void stage_tile(const Sums &sums, Sum *corner) {
#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++) {
#pragma unroll
        for (int c = 0; c < OWN_COLUMNS; c += RUN) {
            Packet<Sum, RUN> run;
#pragma unroll
            for (int i = 0; i < RUN; i++) run.at[i] = sums.at[r][c + i];
            *(Packet<Sum, RUN> *)(corner + own_row(r) * RESULT_PITCH + own_column(c)) = run;
        }
    }
}

// Finishes COUNT rows that are APART from each other, with all their loads in flight together.
// One that is not among the first `staged_rows`, or not in the result, repeats the block's first.
template <int COUNT, int APART, class BlockRows>
INLINE void finish_rows(PARAMETERS, index batch, const BlockRows &rows, int first, int staged_rows,
                        index column, const Sum *staged) {
    auto is_there = [&](int i) { return i * APART < staged_rows && rows.has(first + i * APART); };
    Result results[COUNT][EPILOGUE_COLUMNS];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const Sum *own = staged + (i * APART < staged_rows ? i * APART * RESULT_PITCH : 0);
        auto sums = *(const Packet<Sum, EPILOGUE_COLUMNS> *)own;
        index row = rows.at(is_there(i) ? first + i * APART : 0);
        finish(ARGUMENTS, batch, row, column, sums.at, results[i]);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (is_there(i)) store(ARGUMENTS, batch, rows.at(first + i * APART), column, results[i]);
    }
}

// Of the block's columns, which start at `first_column`, `columns` are inside the result.
template <class BlockRows>
INLINE void store_results(PARAMETERS, const WarpSums &sums, index batch, const BlockRows &rows,
                          index first_column, int columns) {
    constexpr int PASS_TILES = PASS_ROWS / TILE / WARPS_DOWN;
    constexpr int THREADS_ACROSS = BLOCK_COLUMNS / EPILOGUE_COLUMNS;
    constexpr int THREADS_DOWN = THREADS / THREADS_ACROSS;
    static_assert(THREADS_DOWN > 0, "too few threads for a row");
    constexpr int AT_ONCE = SMALLER(EPILOGUE_ROWS, DIVIDE_UP(PASS_ROWS, THREADS_DOWN));

    Sum *staged = (Sum *)shared_chunks;
    int top = unsigned(thread_index()) / THREADS_ACROSS;
    int column = unsigned(thread_index()) % THREADS_ACROSS * EPILOGUE_COLUMNS;
#pragma unroll 1
    for (int pass = 0; pass < BLOCK_ROWS / PASS_ROWS; pass++) {
        barrier();
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) {
            if (i / PASS_TILES != pass) continue;
            Sum *strip = staged + row_tile(i % PASS_TILES) * TILE * RESULT_PITCH;
#pragma unroll
            for (int j = 0; j < COLUMN_TILES; j++) {
                stage_tile(sums.tiles[i][j], strip + column_tile(j) * TILE);
            }
        }
        barrier();

        if (top >= THREADS_DOWN || column >= columns) continue;
#pragma unroll 1
        for (int row = top; row < PASS_ROWS; row += AT_ONCE * THREADS_DOWN) {
            constexpr int ROUND = AT_ONCE * THREADS_DOWN;
            int staged_rows = PASS_ROWS % ROUND == 0 ? ROUND : PASS_ROWS - row;
            finish_rows<AT_ONCE, THREADS_DOWN>(ARGUMENTS, batch, rows, pass * PASS_ROWS + row,
                                               staged_rows, first_column + column,
                                               staged + row * RESULT_PITCH + column);
        }
    }
}
