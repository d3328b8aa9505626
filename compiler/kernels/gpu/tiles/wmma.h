// Products of tiles on the matrix cores of RDNA 3 and 4. fma.h describes the names, and mfma.h
// says why the operands change places.

constexpr int STEP_CHUNKS = 2;
constexpr int OWN_ROWS = 1, OWN_COLUMNS = 8, RUN = 4;
constexpr int FIRST_ROW_MASK = 16, LAST_ROW_MASK = 16;

typedef Sum OwnSums __attribute__((ext_vector_type(8)));
typedef unsigned Words __attribute__((ext_vector_type(4)));

struct Sums {
    OwnSums at[OWN_ROWS];
};

INLINE int own_row(int) { return lane_index() % 16; }
INLINE int own_column(int c) { return lane_index() / 16 * 8 + c; }

#ifdef __AMDGCN__
INLINE void pin(Sums &sums) { asm volatile("" : "+v"(sums.at[0])); }
#endif

#ifdef __GFX11__
// Each half of the wave holds all of an operand, and gets every other sum. Shuffling the rows of
// the right operand makes those sums adjacent.
constexpr int OWN_CHUNKS = 2;
INLINE int first_own_chunk() { return 0; }
INLINE int own_right_row() { return own_row(0) % 2 * 8 + own_row(0) / 2; }
#define WMMA(sums, format) __builtin_amdgcn_wmma_##sums##_16x16x16_##format##_w32
#else
constexpr int OWN_CHUNKS = 1;
INLINE int first_own_chunk() { return lane_index() / 16; }
INLINE int own_right_row() { return own_row(0); }
#define WMMA(sums, format) __builtin_amdgcn_wmma_##sums##_16x16x16_##format##_w32_gfx12
#endif

typedef Packet<Words, OWN_CHUNKS> Left;
typedef Left Right;

template <class Layout> INLINE Left load_row(const Chunk *tile, int row, int step) {
    Left own;
#pragma unroll
    for (int i = 0; i < OWN_CHUNKS; i++) {
        own.at[i] = *(const Words *)(tile + Layout::place(row, step * 2 + first_own_chunk() + i));
    }
    return own;
}

template <class Layout> INLINE Left load_left(const Chunk *tile, int step) {
    return load_row<Layout>(tile, own_row(0), step);
}

template <class Layout> INLINE Right load_right(const Chunk *tile, int step) {
    return load_row<Layout>(tile, own_right_row(), step);
}

#if !FORMAT_NARROW

// An instruction takes half of a step of bytes.
INLINE void multiply(Sums &sums, const Left &left, const Right &right) {
    typedef int Factor __attribute__((ext_vector_type(OWN_CHUNKS * 2)));
    auto lefts = __builtin_bit_cast(Packet<Factor, 2>, left);
    auto rights = __builtin_bit_cast(Packet<Factor, 2>, right);
#pragma unroll
    for (int part = 0; part < 2; part++) {
#if FORMAT_FLOAT8
        sums.at[0] = WMMA(f32, fp8_fp8)(rights.at[part], lefts.at[part], sums.at[0]);
#else
        sums.at[0] = WMMA(i32, iu8)(RIGHT_IS_SIGNED, rights.at[part], LEFT_IS_SIGNED,
                                    lefts.at[part], sums.at[0], false);
#endif
    }
}

#else

INLINE void multiply(Sums &sums, const Left &left, const Right &right) {
#if FORMAT_F16
    typedef _Float16 Factor __attribute__((ext_vector_type(OWN_CHUNKS * 8)));
#define MULTIPLY WMMA(f32, f16)
#else
    typedef short Factor __attribute__((ext_vector_type(OWN_CHUNKS * 8)));
#define MULTIPLY WMMA(f32, bf16)
#endif
    Factor first = __builtin_bit_cast(Factor, right), second = __builtin_bit_cast(Factor, left);
    sums.at[0] = MULTIPLY(first, second, sums.at[0]);
}

INLINE Left left_from_sums(const Sums *sums, int step) {
    Left left;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        unsigned own = narrow_pair(sums[step].at[0][i * 2], sums[step].at[0][i * 2 + 1]);
#ifdef __GFX11__
        unsigned other = shuffle_xor(own, 16);
        left.at[0][i] = lane_index() < 16 ? own : other;
        left.at[1][i] = lane_index() < 16 ? other : own;
#else
        left.at[0][i] = own;
#endif
    }
    return left;
}

INLINE unsigned place_of_key(unsigned key) { return key; }

#endif
