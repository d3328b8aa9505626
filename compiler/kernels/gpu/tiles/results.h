// How the warps of a block share its sums, and how the sums reach the epilogue.
//
// Defined: BLOCK_ROWS, BLOCK_COLUMNS, WARPS_DOWN, WARPS_ACROSS; PASS_ROWS, the rows that fit in
// shared memory; EPILOGUE_LANES and EPILOGUE_BATCH.
// Generated: epilogue(row, column, values).

constexpr int ROW_TILES = BLOCK_ROWS / TILE / WARPS_DOWN;
constexpr int COLUMN_TILES = BLOCK_COLUMNS / TILE / WARPS_ACROSS;

struct WarpSums {
    Sums tiles[ROW_TILES][COLUMN_TILES];
};

// Warps take turns going down, so that all of them have a part in each pass.
INLINE int row_tile(int i) { return i * WARPS_DOWN + warp_index() / WARPS_ACROSS % WARPS_DOWN; }
INLINE int column_tile(int j) { return warp_index() % WARPS_ACROSS * COLUMN_TILES + j; }

// The padding spreads the rows that are written together over the banks.
constexpr int RESULT_PITCH = BLOCK_COLUMNS + (RUN == 2 ? 8 : 4);

INLINE void stage_tile(const Sums &sums, Sum *corner) {
#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++) {
#pragma unroll
        for (int c = 0; c < OWN_COLUMNS; c += RUN) {
            Vector<Sum, RUN> run;
#pragma unroll
            for (int i = 0; i < RUN; i++) run.at[i] = sums.at[r][c + i];
            *(Vector<Sum, RUN> *)(corner + own_row(r) * RESULT_PITCH + own_column(c)) = run;
        }
    }
}

INLINE void run_epilogue(PARAMETERS, index row, index column, const Sum *staged) {
    constexpr int WIDTH = SMALLER(EPILOGUE_LANES, 4);
    Sum values[EPILOGUE_LANES];
#pragma unroll
    for (int first = 0; first < EPILOGUE_LANES; first += WIDTH) {
        Vector<Sum, WIDTH> part = *(const Vector<Sum, WIDTH> *)(staged + first);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) values[first + i] = part.at[i];
    }
    epilogue(ARGUMENTS, row, column, values);
}

// Going through shared memory lets adjacent lanes load and store adjacent addresses. The block's
// corner is at `first_row` and `first_column`; `rows` and `columns` of it are inside the result.
INLINE void store_results(PARAMETERS, const WarpSums &sums, index first_row, index first_column,
                          int rows, int columns) {
    constexpr int PASS_TILES = PASS_ROWS / TILE / WARPS_DOWN;
    constexpr int THREADS_ACROSS = SMALLER(BLOCK_COLUMNS / EPILOGUE_LANES, THREADS);
    constexpr int THREADS_DOWN = THREADS / THREADS_ACROSS;
    static_assert(THREADS_ACROSS * EPILOGUE_LANES == BLOCK_COLUMNS, "too few threads for a row");
    constexpr int BATCH = SMALLER(EPILOGUE_BATCH, PASS_ROWS / THREADS_DOWN);

    Sum *staged = (Sum *)shared_chunks;
    int top = unsigned(thread_index()) / THREADS_ACROSS;
    int column = unsigned(thread_index()) % THREADS_ACROSS * EPILOGUE_LANES;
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
        int row = top, end = SMALLER(rows - pass * PASS_ROWS, PASS_ROWS);
        auto finish_row = [&] {
            run_epilogue(ARGUMENTS, first_row + pass * PASS_ROWS + row, first_column + column,
                         staged + row * RESULT_PITCH + column);
            row += THREADS_DOWN;
        };
        // With no test between them, the loads of several rows are in flight together.
#pragma unroll 1
        while (BATCH > 1 && row + (BATCH - 1) * THREADS_DOWN < end) {
#pragma unroll
            for (int i = 0; i < BATCH; i++) finish_row();
        }
#pragma unroll 1
        while (row < end) finish_row();
    }
}
