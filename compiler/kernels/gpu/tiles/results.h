// How the warps of a block share its sums, and how the sums reach the epilogue.

constexpr int ROW_TILES = BLOCK_ROWS / TILE / WARPS_DOWN;
constexpr int COLUMN_TILES = BLOCK_COLUMNS / TILE / WARPS_ACROSS;

struct WarpSums {
    Sums tiles[ROW_TILES][COLUMN_TILES];
};

// Keeps AMD's compilers from putting off the products until after the next wait for loads, which
// would then overlap with nothing.
template <int DOWN, int ACROSS> INLINE void compute_here(Sums (&tiles)[DOWN][ACROSS]) {
#ifdef __AMDGCN__
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS; n++) pin(tiles[n / ACROSS][n % ACROSS]);
    constexpr int ONLY_LOADS_MAY_CROSS = 0x20;
    __builtin_amdgcn_sched_barrier(ONLY_LOADS_MAY_CROSS);
#endif
}

// Warps take turns going down, so that all of them have a part in each pass.
INLINE int row_tile(int i) { return i * WARPS_DOWN + warp_index() / WARPS_ACROSS % WARPS_DOWN; }
INLINE int column_tile(int j) { return warp_index() % WARPS_ACROSS * COLUMN_TILES + j; }

// How many of `count` places from `first` on are below `extent`. The first test often folds.
INLINE int part_inside(index extent, index first, int count) {
    return extent % count == 0 ? count : SMALLER(extent - first, count);
}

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

// The rows of a block that has `count` of them, one after the other.
struct AdjacentRows {
    index first;
    int count;

    METHOD bool has(int row) const { return row < count; }
    METHOD index at(int row) const { return first + row; }
};

// Finishes COUNT rows that are APART from each other, with all their loads in flight together.
// One that is not among the first `staged_rows`, or not in the result, repeats the block's first.
template <int COUNT, int APART, class BlockRows>
INLINE void finish_rows(PARAMETERS, index batch, const BlockRows &rows, int first, int staged_rows,
                        index column, const Sum *staged) {
    auto is_there = [&](int i) { return i * APART < staged_rows && rows.has(first + i * APART); };
    if (COUNT == 1 && !is_there(0)) return;
    Result results[COUNT][EPILOGUE_COLUMNS];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const Sum *own = staged + (i * APART < staged_rows ? i * APART * RESULT_PITCH : 0);
        auto sums = *(const Packet<Sum, EPILOGUE_COLUMNS> *)own;
        index row = rows.at(COUNT == 1 || is_there(i) ? first + i * APART : 0);
        finish(ARGUMENTS, batch, row, column, sums.at, results[i]);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (is_there(i)) store(ARGUMENTS, batch, rows.at(first + i * APART), column, results[i]);
    }
}

// Going through shared memory lets adjacent lanes load and store adjacent addresses. Of the block's
// columns, which start at `first_column`, `columns` are inside the result.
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
