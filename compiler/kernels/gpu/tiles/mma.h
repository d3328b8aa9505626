// Products of tiles on NVIDIA's tensor cores. fma.h describes the names.

constexpr int STEP_CHUNKS = 2;
constexpr int OWN_ROWS = 2, OWN_COLUMNS = 4, RUN = 2;
constexpr int FIRST_ROW_MASK = 1, LAST_ROW_MASK = 2;

// Operands take few enough registers to load those of the next step during this one.
#define LOADS_AHEAD

#if FORMAT_F16 && SHALLOW_INSTRUCTIONS
// Turing's instruction takes half the depth.
INLINE void multiply_in_halves(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    ptx_mma_f16_shallow(sums, a[0], a[1], b0);
    ptx_mma_f16_shallow(sums, a[2], a[3], b1);
}
#define MMA multiply_in_halves
#elif FORMAT_F16
#define MMA ptx_mma_f16
#elif FORMAT_BF16
#define MMA ptx_mma_bf16
#elif FORMAT_TF32
#define MMA ptx_mma_tf32
#elif FORMAT_FLOAT8
#define MMA ptx_mma_float8
#elif LEFT_IS_SIGNED && RIGHT_IS_SIGNED
#define MMA ptx_mma_i8_i8
#elif LEFT_IS_SIGNED
#define MMA ptx_mma_i8_u8
#elif RIGHT_IS_SIGNED
#define MMA ptx_mma_u8_i8
#else
#define MMA ptx_mma_u8_u8
#endif

struct Sums {
    Sum at[OWN_ROWS][OWN_COLUMNS];
};

typedef Chunk Left;
// Two words for the first eight columns, then two for the others.
typedef Chunk Right;

INLINE int own_row(int r) { return lane_index() / 4 + r * 8; }
INLINE int own_column(int c) { return c / 2 * 8 + lane_index() % 4 * 2 + c % 2; }

// The instruction would cut off the low bits, which biases a sum.
INLINE Chunk rounded(Chunk words) {
#if FORMAT_TF32
#pragma unroll
    for (int i = 0; i < 4; i++) words.at[i] = ptx_float_to_tf32(f32_from_bits(words.at[i]));
#endif
    return words;
}

INLINE Chunk load_matrices(unsigned address) {
    Chunk words;
    ptx_load_matrices(words.at, address);
    return rounded(words);
}

INLINE int left_row() { return lane_index() % 16; }
INLINE int left_chunk(int step) { return step * 2 + lane_index() / 16; }
INLINE int right_row() { return lane_index() / 16 * 8 + lane_index() % 8; }
INLINE int right_chunk(int step) { return step * 2 + lane_index() / 8 % 2; }

// A place some tiles later. All of those share one register, and the instruction adds the rest.
template <class Layout> INLINE unsigned later_address(const Chunk *tile, int place, int tiles) {
    return ptx_opaque(address_of(tile, place)) + tiles * Layout::SIZE * sizeof(Chunk);
}

template <class Layout> INLINE Left load_left(const Chunk *tile, int step) {
    return load_matrices(address_of(tile, Layout::place(left_row(), left_chunk(step))));
}

template <class Layout> INLINE Left load_left(const Chunk *tile, int step, int tiles) {
    int place = Layout::place(left_row(), left_chunk(step));
    return load_matrices(later_address<Layout>(tile, place, tiles));
}

template <class Layout> INLINE Right load_right(const Chunk *tile, int step) {
    return load_matrices(address_of(tile, Layout::place(right_row(), right_chunk(step))));
}

template <class Layout> INLINE Right load_right(const Chunk *tile, int step, int tiles) {
    int place = Layout::place(right_row(), right_chunk(step));
    return load_matrices(later_address<Layout>(tile, place, tiles));
}

// One instruction, for the first or the second eight columns.
INLINE void multiply_half(Sums &sums, const Left &left, const Right &right, int side) {
    int c = side * 2;
    Sum part[4] = {sums.at[0][c], sums.at[0][c + 1], sums.at[1][c], sums.at[1][c + 1]};
    MMA(part, left.at, right.at[c], right.at[c + 1]);
#pragma unroll
    for (int i = 0; i < 4; i++) sums.at[i / 2][c + i % 2] = part[i];
}

INLINE void multiply(Sums &sums, const Left &left, const Right &right) {
    multiply_half(sums, left, right, 0);
    multiply_half(sums, left, right, 1);
}

#if FORMAT_NARROW

INLINE Left left_from_sums(const Sums *sums, int step) {
    Left left;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const Sum *pair = &sums[step].at[i % 2][i / 2 * 2];
        left.at[i] = narrow_pair(pair[0], pair[1]);
    }
    return left;
}

template <class Layout> INLINE Right load_right_by_columns(const Chunk *stack, int step, int tile) {
    int lane = lane_index();
    int place = step * Layout::SIZE + Layout::place(lane % 16, tile * 2 + lane / 16);
    Right right;
    ptx_load_matrices_transposed(right.at, address_of(stack, place));
    return right;
}

#elif FORMAT_TF32

// A lane's two places in the depth are the adjacent columns whose sums it already holds.
INLINE Left left_from_sums(const Sums *sums, int step) {
    Left left;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        left.at[i] = bits_of_f32(sums[step / 2].at[i % 2][step % 2 * 2 + i / 2]);
    }
    return rounded(left);
}

template <class Layout> INLINE Right load_right_by_columns(const Chunk *stack, int step, int tile) {
    const Chunk *rows = stack + step / 2 * Layout::SIZE;
    Right right;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int row = own_column(step % 2 * 2 + i % 2), column = tile * TILE + own_row(i / 2);
        right.at[i] = bits_of_f32(element_at<Layout>(rows, row, column));
    }
    return rounded(right);
}

#endif
