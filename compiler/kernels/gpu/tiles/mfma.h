// Products of tiles on the matrix cores of CDNA. fma.h describes the names.
//
// The instruction gives a lane part of a column. Passing the operands the other way round gives
// it part of a row, which is also what it takes as an operand.

constexpr int STEP_CHUNKS = 4;
constexpr int OWN_ROWS = 1, OWN_COLUMNS = 4, RUN = 4;
constexpr int FIRST_ROW_MASK = 16, LAST_ROW_MASK = 32;

typedef Sum OwnSums __attribute__((ext_vector_type(4)));
typedef unsigned Left __attribute__((ext_vector_type(4)));
typedef Left Right;

struct Sums {
    OwnSums at[OWN_ROWS];
};

INLINE int own_row(int) { return lane_index() % 16; }
INLINE int own_column(int c) { return lane_index() / 16 * 4 + c; }

// Compilers leave these instructions in their place.
INLINE void pin(Sums &) {}

// The instructions for bytes are signed, so 128 is taken from an unsigned left operand. gfx942's
// 8-bit floats are half as large as those of the same codes, and have NaN for minus zero.
#define LOWERS_LEFT (FORMAT_INTEGER && !LEFT_IS_SIGNED)
#if FORMAT_FLOAT8 && defined(__gfx942__)
#define HALVES_OPERANDS
#endif

template <class Layout> INLINE Right load_right(const Chunk *tile, int step) {
    Right own = *(const Right *)(tile + Layout::place(own_row(0), step * 4 + lane_index() / 16));
#ifdef HALVES_OPERANDS
    own &= ((own & 0x7f7f7f7f) + 0x7f7f7f7f) | 0x7f7f7f7f;
#endif
    return own;
}

template <class Layout> INLINE Left load_left(const Chunk *tile, int step) {
    return load_right<Layout>(tile, step) ^ (LOWERS_LEFT ? 0x80808080u : 0u);
}

#if FORMAT_FLOAT8
typedef long Factor;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8
#elif FORMAT_INTEGER && (defined(__gfx908__) || defined(__gfx90a__))
typedef int Factor;
#define MFMA __builtin_amdgcn_mfma_i32_16x16x16i8
#elif FORMAT_INTEGER
typedef long Factor;
#define MFMA __builtin_amdgcn_mfma_i32_16x16x32_i8
#elif FORMAT_TF32 && defined(__gfx942__)
typedef float Factor __attribute__((ext_vector_type(2)));
#define MFMA __builtin_amdgcn_mfma_f32_16x16x8_xf32
#elif !FORMAT_NARROW
// For TF32 too: later chips, which may finish these sources, have only the full precision.
typedef float Factor;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x4f32
#elif defined(__gfx950__) && FORMAT_F16
typedef _Float16 Factor __attribute__((ext_vector_type(8)));
#define MFMA __builtin_amdgcn_mfma_f32_16x16x32_f16
#elif defined(__gfx950__)
typedef __bf16 Factor __attribute__((ext_vector_type(8)));
#define MFMA __builtin_amdgcn_mfma_f32_16x16x32_bf16
#elif FORMAT_F16
typedef _Float16 Factor __attribute__((ext_vector_type(4)));
#define MFMA __builtin_amdgcn_mfma_f32_16x16x16f16
#else
typedef short Factor __attribute__((ext_vector_type(4)));
#define MFMA __builtin_amdgcn_mfma_f32_16x16x16bf16_1k
#endif

INLINE void multiply(Sums &sums, const Left &left, const Right &right) {
    constexpr int PARTS = sizeof(Left) / sizeof(Factor);
    auto lefts = __builtin_bit_cast(Packet<Factor, PARTS>, left);
    auto rights = __builtin_bit_cast(Packet<Factor, PARTS>, right);
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        sums.at[0] = MFMA(rights.at[part], lefts.at[part], sums.at[0], 0, 0, 0);
    }
}

#if !FORMAT_INTEGER && !FORMAT_FLOAT8

// A step takes a lane's own columns from one tile, or from two if they are narrow.
INLINE Left left_from_sums(const Sums *sums, int step) {
#if !FORMAT_NARROW
    return __builtin_bit_cast(Left, sums[step].at[0]);
#else
    Left left;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        OwnSums own = sums[step * 2 + i / 2].at[0];
        left[i] = narrow_pair(own[i % 2 * 2], own[i % 2 * 2 + 1]);
    }
    return left;
#endif
}

INLINE unsigned place_of_key(unsigned key) {
    return key / 32 * 32 + key % 16 / 4 * 8 + key % 32 / 16 * 4 + key % 4;
}

template <class Layout> INLINE Right load_right_by_columns(const Chunk *stack, int step, int tile) {
    typedef Operand Column __attribute__((ext_vector_type(CHUNK_LENGTH)));
    Column column;
#pragma unroll
    for (int k = 0; k < CHUNK_LENGTH; k++) {
        const Chunk *rows = stack + ((step * CHUNK_LENGTH + k) / 4) * Layout::SIZE;
        column[k] = element_at<Layout>(rows, own_column(k % 4), tile * TILE + own_row(0));
    }
    return __builtin_bit_cast(Right, column);
}

#endif
