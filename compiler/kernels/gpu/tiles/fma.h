// Products of tiles without matrix instructions.
//
// This file, mma.h, mfma.h and wmma.h each give the same names. A warp multiplies a left tile by
// the transpose of a right one, in steps of STEP_CHUNKS along their rows, into 16 x 16 `Sums`.
// A lane holds the sums at `own_row(r)` and `own_column(c)`, whose columns are adjacent in runs of
// RUN. The lanes that share a row differ in the bits from FIRST_ROW_MASK to LAST_ROW_MASK.
//
// For attention, sums become the left operand of a second product (`left_from_sums`), whose
// right operand is not transposed (`load_right_by_columns`). Those two agree on an order of the
// depth within a step, which need not be that of the other loads. Except in mma.h, halves can be
// transposed beforehand instead, with each key at its `place_of_key`, for `load_right` to read.

constexpr int STEP_CHUNKS = 1;
constexpr int OWN_ROWS = 64 / LANES, OWN_COLUMNS = 4, RUN = 4;
constexpr int FIRST_ROW_MASK = 1, LAST_ROW_MASK = 2;

struct Sums {
    Sum at[OWN_ROWS][OWN_COLUMNS];
};

struct Left {
    Chunk rows[OWN_ROWS];
};

struct Right {
    Chunk columns[OWN_COLUMNS];
};

INLINE int own_row(int r) { return lane_index() / 4 + r * 8; }
INLINE int own_column(int c) { return lane_index() % 4 * 4 + c; }

#ifdef __AMDGCN__
INLINE void pin(Sums &sums) {
#pragma unroll
    for (int n = 0; n < OWN_ROWS * OWN_COLUMNS; n++)
        asm volatile("" : "+v"(sums.at[n / OWN_COLUMNS][n % OWN_COLUMNS]));
}
#endif

template <class Layout> INLINE Left load_left(const Chunk *tile, int step) {
    Left left;
#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++) left.rows[r] = tile[Layout::place(own_row(r), step)];
    return left;
}

template <class Layout> INLINE Right load_right(const Chunk *tile, int step) {
    Right right;
#pragma unroll
    for (int c = 0; c < OWN_COLUMNS; c++)
        right.columns[c] = tile[Layout::place(own_column(c), step)];
    return right;
}

INLINE void multiply(Sums &sums, const Left &left, const Right &right) {
#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++) {
#pragma unroll
        for (int c = 0; c < OWN_COLUMNS; c++) {
            sums.at[r][c] = add_products(sums.at[r][c], left.rows[r], right.columns[c]);
        }
    }
}

#if FORMAT_NARROW

// `sums` is a row of tiles, and `step` counts through all of them.
INLINE Left left_from_sums(const Sums *sums, int step) {
    Left left;
#pragma unroll
    for (int n = 0; n < OWN_ROWS * 4; n++) {
        int r = n / 4, word = n % 4, owner = lane_index() / 4 * 4 + step % 2 * 2 + word / 2;
        const Sum *pair = &sums[step / 2].at[r][word % 2 * 2];
        left.rows[r].at[word] = shuffle(narrow_pair(pair[0], pair[1]), owner);
    }
    return left;
}

INLINE unsigned place_of_key(unsigned key) { return key; }

#elif !FORMAT_INTEGER && !FORMAT_FLOAT8

INLINE Left left_from_sums(const Sums *sums, int step) {
    int owner = lane_index() / 4 * 4 + step % 4;
    Left left;
#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++) {
#pragma unroll
        for (int c = 0; c < 4; c++) {
            left.rows[r].at[c] = shuffle(bits_of_f32(sums[step / 4].at[r][c]), owner);
        }
    }
    return left;
}

// The depth runs down the rows of `stack`; the operand is their `tile`-th 16 columns.
template <class Layout> INLINE Right load_right_by_columns(const Chunk *stack, int step, int tile) {
    Right right;
#pragma unroll
    for (int k = 0; k < 4; k++) {
        Chunk row = stack[place_in_stack<Layout>(step * 4 + k, tile * 4 + lane_index() % 4)];
#pragma unroll
        for (int c = 0; c < 4; c++) right.columns[c].at[k] = row.at[c];
    }
    return right;
}

#endif
