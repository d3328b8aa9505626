// A product of at most MOST_ROWS rows with the weights of codes.h, which takes as long as reading
// them does. The left operand is that of matmul.cu.
//
// A block has COLUMN_TILES tiles of columns. Its subgroups of 32 threads, each a warp or half of
// one on CDNA, take turns along the depth, with SLICES_AT_ONCE slices in a turn. They load the first
// weights before the previous kernel ends, straight to registers. Each subgroup has its own part of
// shared memory, which holds the left operand of a turn, and at last the subgroup's sums.
//
// With a sibling, the same tiles of its weights follow a block's own. Their sums go to
// finish_sibling.

constexpr int SUBGROUPS = THREADS / FRAGMENTS, BLOCK_COLUMNS = COLUMN_TILES * CODE_TILE;
constexpr int PRODUCTS = 1 + HAS_SIBLING_CODES, BLOCK_TILES = PRODUCTS * COLUMN_TILES;
constexpr int SLICE_CHUNKS = CODE_SLICE / CHUNK_LENGTH, TURN_CHUNKS = SLICES_AT_ONCE * SLICE_CHUNKS;
constexpr int ROUND = SUBGROUPS * SLICES_AT_ONCE;
static_assert(PRODUCTS * BLOCK_COLUMNS <= TURN_CHUNKS * 4, "a row of sums must fit");
static_assert(SUBGROUPS * MOST_ROWS * TURN_CHUNKS * sizeof(Chunk) <= SHARED_BYTES,
              "the rows must fit");

extern __shared__ Chunk shared_chunks[];

INLINE int own_fragment() { return unsigned(thread_index()) % FRAGMENTS; }

// Swizzling spreads the rows over the banks. With padding instead, the copies would be slower.
INLINE int place_of(int subgroup, unsigned row, unsigned chunk) {
    return (subgroup * MOST_ROWS + row) * TURN_CHUNKS + (chunk ^ row % 8);
}

// Copies a subgroup's part of the left operand, with zeros past its edges.
INLINE void stage_left(PARAMETERS, const Chunk *computed, int subgroup, int first_slice) {
    warp_barrier();
#pragma unroll
    for (int n = 0; n < DIVIDE_UP(MOST_ROWS * TURN_CHUNKS, FRAGMENTS); n++) {
        unsigned place = n * FRAGMENTS + own_fragment();
        int row = place / TURN_CHUNKS, chunk = place % TURN_CHUNKS;
        int depth = first_slice * CODE_SLICE + chunk * CHUNK_LENGTH;
        if ((n + 1) * FRAGMENTS > MOST_ROWS * TURN_CHUNKS && row >= MOST_ROWS) break;
        bool is_inside = (row < int(ROWS)) & (DEPTH % (ROUND * CODE_SLICE) == 0 || depth < DEPTH);
        const Operand *from = (const Operand *)LEFT + left_offset(ARGUMENTS, 0, row) + depth;
        int to = place_of(subgroup, row, chunk);
#if COMPUTES_ROW
        shared_chunks[to] = is_inside ? computed[depth / CHUNK_LENGTH] : Chunk{};
#elif COPIES_BY_ITSELF
        ptx_copy_async(shared_address(shared_chunks) + to * 16, from, is_inside ? 16 : 0);
#else
        shared_chunks[to] = is_inside ? load_chunk(from) : Chunk{};
#endif
    }
#if COPIES_BY_ITSELF
    ptx_commit_copies();
    ptx_wait_for_copies<0>();
#endif
    warp_barrier();
}

#if ON_TENSOR_CORES

// Weights are the instruction's tall operand, so it takes only 8 rows.
constexpr int OWN_ROWS = DIVIDE_UP(MOST_ROWS, 8);
typedef float TileSums[OWN_ROWS][4];

// Of the span that starts at chunk `first`. Rows that are not there repeat the last one.
INLINE Chunk load_left(int subgroup, int r, int first) {
    int row = SMALLER(r * 8 + own_fragment() % 8, MOST_ROWS - 1);
    int place = place_of(subgroup, row, first + own_fragment() / 8);
    Chunk left;
    ptx_load_matrices(left.at, shared_address(shared_chunks) + place * 16);
    return left;
}

INLINE void multiply(TileSums &sums, const Chunk (&left)[OWN_ROWS], const Fragment &fragment,
                     int span) {
    unsigned weights[2][4];
    unpack_for_tensor_cores(weights, fragment, span);
#pragma unroll
    for (int n = 0; n < 2 * OWN_ROWS; n++) {
        int step = n / OWN_ROWS, r = n % OWN_ROWS;
#if FORMAT_F16
        ptx_mma_f16(sums[r], weights[step], left[r].at[step * 2], left[r].at[step * 2 + 1]);
#else
        ptx_mma_bf16(sums[r], weights[step], left[r].at[step * 2], left[r].at[step * 2 + 1]);
#endif
    }
}

// Calls `visit(row, column, sum)` once for each of the subgroup's sums.
template <class Visit> INLINE void for_each_sum(const TileSums &sums, Visit visit) {
#pragma unroll
    for (int n = 0; n < OWN_ROWS * 4; n++) {
        int row = n / 4 * 8 + own_fragment() % 4 * 2 + n % 2;
        visit(row, n / 2 % 2 * 8 + own_fragment() / 4, sums[n / 4][n % 4]);
    }
}

#else

constexpr int OWN_ROWS = MOST_ROWS;
typedef float TileSums[OWN_ROWS][2];

INLINE Chunk load_left(int subgroup, int r, int first) {
    Chunk left;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        unsigned word = word_in_span(own_fragment(), i);
        left.at[i] = shared_chunks[place_of(subgroup, r, first + word / 4)].at[word % 4];
    }
    return left;
}

INLINE void multiply(TileSums &sums, const Chunk (&left)[OWN_ROWS], const Fragment &fragment,
                     int span) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
        Chunk weights = unpack(fragment, side, span);
#pragma unroll
        for (int r = 0; r < OWN_ROWS; r++) {
            sums[r][side] = add_products(sums[r][side], left[r], weights);
        }
    }
}

template <class Visit> INLINE void for_each_sum(const TileSums &sums, Visit visit) {
#pragma unroll
    for (int n = 0; n < OWN_ROWS * 2; n++) {
        float sum = sums[n / 2][n % 2];
        sum += shuffle_xor(sum, 1);
        sum += shuffle_xor(sum, 2);
        if (own_fragment() % 4 == 0) visit(n / 2, n % 2 * 8 + own_fragment() / 4, sum);
    }
}

#endif

INLINE unsigned &subgroup_sum(int subgroup, int row, unsigned column) {
    return shared_chunks[place_of(subgroup, row, column / 4)].at[column % 4];
}

INLINE Fragment load_fragment(const void *codes, const void *scales, int tile, int slice) {
    const FragmentCodes *from = codes_at(codes, tile, slice, own_fragment());
    Fragment fragment;
#if CODE_BITS == 4
    load_streaming(fragment.codes.at, from);
#else
    fragment.codes = *from;
#endif
    fragment.scales = *scales_at(scales, tile, slice, own_fragment());
    return fragment;
}

extern "C" __global__ void LAUNCH_BOUNDS(THREADS) KERNEL_NAME(PARAMETERS) {
    constexpr int TILES = DIVIDE_UP(COLUMNS, CODE_TILE);
    int subgroup = unsigned(thread_index()) / FRAGMENTS;

    // Past an edge, subgroups repeat the last tile or slice, so that no load is conditional.
    Fragment fragments[SLICES_AT_ONCE][BLOCK_TILES];
    auto load_fragments = [&](int first) {
#pragma unroll
        for (int n = 0; n < SLICES_AT_ONCE * COLUMN_TILES; n++) {
            int i = n / COLUMN_TILES, j = n % COLUMN_TILES;
            int tile = block_index_x() * COLUMN_TILES + j, slice = first + i;
            if (TILES % COLUMN_TILES != 0) tile = SMALLER(tile, TILES - 1);
            if (CODE_SLICES % ROUND != 0) slice = SMALLER(slice, CODE_SLICES - 1);
            fragments[i][j] = load_fragment(CODES, SCALES, tile, slice);
#if HAS_SIBLING_CODES
            fragments[i][COLUMN_TILES + j] =
                load_fragment(SIBLING_CODES, SIBLING_SCALES, tile, slice);
#endif
        }
    };
    release_next_kernel();
    load_fragments(subgroup * SLICES_AT_ONCE);
    const Chunk *computed = wait_for_row(ARGUMENTS);

    TileSums sums[BLOCK_TILES] = {};
#pragma unroll 1
    for (int done = 0; done < CODE_SLICES; done += ROUND) {
        if (done > 0) load_fragments(done + subgroup * SLICES_AT_ONCE);
        stage_left(ARGUMENTS, computed, subgroup, done + subgroup * SLICES_AT_ONCE);
#pragma unroll
        for (int span = 0; span < SLICES_AT_ONCE * SLICE_SPANS; span++) {
            Chunk left[OWN_ROWS];
#pragma unroll
            for (int r = 0; r < OWN_ROWS; r++) left[r] = load_left(subgroup, r, span * 4);
#pragma unroll
            for (int j = 0; j < BLOCK_TILES; j++) {
                multiply(sums[j], left, fragments[span / SLICE_SPANS][j], span % SLICE_SPANS);
            }
        }
    }

    warp_barrier();
#pragma unroll
    for (int j = 0; j < BLOCK_TILES; j++) {
        for_each_sum(sums[j], [&](int row, int column, float sum) {
            if (row < MOST_ROWS)
                subgroup_sum(subgroup, row, j * CODE_TILE + column) = bits_of_f32(sum);
        });
    }
    barrier();
#pragma unroll 1
    for (unsigned place = thread_index(); place < ROWS * BLOCK_COLUMNS; place += THREADS) {
        int row = place / BLOCK_COLUMNS, within = place % BLOCK_COLUMNS;
        index column = index(block_index_x()) * BLOCK_COLUMNS + within;
        if (column >= COLUMNS) continue;
        float totals[PRODUCTS] = {};
#pragma unroll
        for (int n = 0; n < PRODUCTS * SUBGROUPS; n++) {
            int product = n / SUBGROUPS, own = product * BLOCK_COLUMNS + within;
            totals[product] += f32_from_bits(subgroup_sum(n % SUBGROUPS, row, own));
        }
#if HAS_SIBLING_CODES
        finish_sibling(ARGUMENTS, row, column, &totals[1]);
#endif
        finish_and_store(ARGUMENTS, 0, row, column, totals);
    }
}
