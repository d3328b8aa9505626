// How the warps of a block share its sums.

constexpr int ROW_TILES = BLOCK_ROWS / TILE / WARPS_DOWN;
constexpr int COLUMN_TILES = BLOCK_COLUMNS / TILE / WARPS_ACROSS;

#ifndef LOWERS_LEFT
#define LOWERS_LEFT 0
#endif

struct WarpSums {
    Sums tiles[ROW_TILES][COLUMN_TILES];
#if LOWERS_LEFT
    // Of the right operand, for each column.
    Sums totals[COLUMN_TILES];
#endif
};

// Makes up for what mfma.h does to operands that its instructions would misread.
INLINE void restore_sums(WarpSums &sums) {
#pragma unroll
    for (int n = 0; n < ROW_TILES * COLUMN_TILES; n++) {
#if LOWERS_LEFT
        sums.tiles[n / COLUMN_TILES][n % COLUMN_TILES].at[0] +=
            sums.totals[n % COLUMN_TILES].at[0] << 7;
#elif defined(HALVES_OPERANDS)
        sums.tiles[n / COLUMN_TILES][n % COLUMN_TILES].at[0] *= 4.0f;
#endif
    }
}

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

// A warp's operands, from a stack that has the tiles of the whole block.
template <class Layout> INLINE Left load_row_tile(const Chunk *stack, int i, int step) {
#ifdef LOADS_AHEAD
    return load_left<Layout>(stack + row_tile(0) * Layout::SIZE, step, i * WARPS_DOWN);
#else
    return load_left<Layout>(stack + row_tile(i) * Layout::SIZE, step);
#endif
}

template <class Layout> INLINE Right load_column_tile(const Chunk *stack, int j, int step) {
#ifdef LOADS_AHEAD
    return load_right<Layout>(stack + column_tile(0) * Layout::SIZE, step, j);
#else
    return load_right<Layout>(stack + column_tile(j) * Layout::SIZE, step);
#endif
}

// How many of `count` places from `first` on are below `extent`. The first test often folds.
INLINE int part_inside(index extent, index first, int count) {
    return extent % count == 0 ? count : SMALLER(extent - first, count);
}

// The rows of a block that has `count` of them, one after the other.
struct AdjacentRows {
    index first;
    int count;

    METHOD bool has(int row) const { return count == BLOCK_ROWS || row < count; }
    METHOD index at(int row) const { return first + row; }
};
