// A convolution of stride 1 over two axes, whose block keeps a patch of the image in shared memory.
// Every tap reads that patch, where matmul.cu would fetch the pixels again for each.
//
// A block computes LINES lines of 16 pixels, for BLOCK_COLUMNS of one group's COLUMNS. It takes the
// channels in slices of DEPTH_CHUNKS, through STAGES buffers.
//
// WEIGHTS is [group, slice, tap, chunk of the slice, PACKED_COLUMNS] chunks.
// Generated: left_offset(group, row), where a row's window starts.

constexpr int LINES = BLOCK_ROWS / TILE, TAPS = WINDOW_0 * WINDOW_1;
constexpr int PATCH_WIDTH = TILE + WINDOW_1 - 1;
constexpr int PATCH_PIXELS = (LINES + WINDOW_0 - 1) * PATCH_WIDTH;
constexpr int SLICE_LENGTH = DEPTH_CHUNKS * CHUNK_LENGTH;
constexpr int SLICES = DIVIDE_UP(CHANNELS, SLICE_LENGTH);

// A pixel's chunks are shuffled by its place in its line, so any 8 neighbours differ in bank.
INLINE unsigned twist(unsigned x) { return x / (8 / DEPTH_CHUNKS) % DEPTH_CHUNKS; }

// The tile that starts at pixel X of a line.
template <int X> struct PixelLayout {
    static METHOD int place(unsigned row, unsigned chunk) {
        return (X + row) * DEPTH_CHUNKS + (chunk ^ twist(X + row));
    }
};

// A tap's weights have a plane for each chunk.
struct WeightLayout {
    static METHOD int place(unsigned row, unsigned chunk) { return chunk * BLOCK_COLUMNS + row; }
};

// Copies fill shared memory in its order, which is fastest, and pick their sources to suit.
template <int CHUNKS> struct InOrder {
    static constexpr int ROW_CHUNKS = CHUNKS, SIZE = TILE * ROW_CHUNKS;
    static METHOD int place(unsigned row, unsigned chunk) { return row * ROW_CHUNKS + chunk; }
};
typedef Transfer<InOrder<DEPTH_CHUNKS>, PATCH_PIXELS> PixelTransfer;
typedef Transfer<InOrder<BLOCK_COLUMNS>, TAPS * DEPTH_CHUNKS> WeightTransfer;

constexpr int PIXELS_SIZE = DEPTH_CHUNKS * DIVIDE_UP(PATCH_PIXELS, 8) * 8;
constexpr int TAP_SIZE = DEPTH_CHUNKS * BLOCK_COLUMNS, STAGE_SIZE = PIXELS_SIZE + TAPS * TAP_SIZE;
static_assert(STAGES * STAGE_SIZE * sizeof(Chunk) <= SHARED_BYTES, "the stages must fit");

// The place of a block's first result, and how much of the block is inside the result.
struct Block {
    index group, first_row, first_column, width;
    int lines, pixels, columns;

    // A warp has neighbouring lines, which share most of their taps' pixels.
    static METHOD int line_of(int row) {
        return row / TILE % WARPS_DOWN * ROW_TILES + row / TILE / WARPS_DOWN;
    }

    METHOD bool has(int row) const { return line_of(row) < lines && row % TILE < pixels; }
    METHOD index at(int row) const { return first_row + line_of(row) * width + row % TILE; }
};

INLINE Block own_block(PARAMETERS) {
    constexpr unsigned ACROSS = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    unsigned patches_across = DIVIDE_UP(RESULT_WIDTH, TILE);
    unsigned patches_down = DIVIDE_UP(RESULT_HEIGHT, LINES);
    unsigned patch = block_index_x() / (ACROSS * GROUPS), strip = patch / patches_across;
    index x = patch % patches_across * TILE, y = strip % patches_down * LINES;
    index first_row = (index(strip / patches_down) * RESULT_HEIGHT + y) * RESULT_WIDTH + x;
    index first_column = block_index_x() % ACROSS * BLOCK_COLUMNS;
    return {index(block_index_x() / ACROSS % GROUPS), first_row, first_column, RESULT_WIDTH,
            part_inside(RESULT_HEIGHT, y, LINES), part_inside(RESULT_WIDTH, x, TILE),
            part_inside(COLUMNS, first_column, BLOCK_COLUMNS)};
}

struct Sources {
    const Operand *corner, *weights;
    // From the corner. It is negative for what is outside the image.
    index offsets[PixelTransfer::SLOTS];
    int columns;
    PixelTransfer pixel_transfer;
    WeightTransfer weight_transfer;

    // Within a slice.
    static METHOD int own_channel(int slot) {
        unsigned x = unsigned(PixelTransfer::row(slot)) % PATCH_WIDTH;
        return (PixelTransfer::chunk(slot) ^ twist(x)) * CHUNK_LENGTH;
    }

    METHOD Sources(PARAMETERS, const Block &block) {
        constexpr int GROUP_PLANES = TAPS * SLICES * DEPTH_CHUNKS;
        corner = (const Operand *)LEFT + left_offset(ARGUMENTS, block.group, block.first_row);
        weights = (const Operand *)WEIGHTS +
                  (block.group * GROUP_PLANES * PACKED_COLUMNS + block.first_column) * CHUNK_LENGTH;
        columns = part_inside(PACKED_COLUMNS, block.first_column, BLOCK_COLUMNS);
        int top = window_start_0(ARGUMENTS, block.first_row);
        int left = window_start_1(ARGUMENTS, block.first_row);
#pragma unroll
        for (int slot = 0; slot < PixelTransfer::SLOTS; slot++) {
            int y = unsigned(PixelTransfer::row(slot)) / PATCH_WIDTH;
            int x = PixelTransfer::row(slot) - y * PATCH_WIDTH;
            bool is_inside =
                unsigned(top + y) < unsigned(IMAGE_0) && unsigned(left + x) < unsigned(IMAGE_1);
            offsets[slot] = is_inside ? y * PITCHES_0 + x * PITCHES_1 + own_channel(slot) : -1;
        }
    }

    METHOD void start_pixels(int slice, Chunk *stage) {
        int first = slice * SLICE_LENGTH;
#pragma unroll
        for (int slot = 0; slot < PixelTransfer::SLOTS; slot++) {
            bool has_channel = CHANNELS % SLICE_LENGTH == 0 || first + own_channel(slot) < CHANNELS;
            pixel_transfer.start(stage, slot, corner + first + offsets[slot],
                                 has_channel & (offsets[slot] >= 0));
        }
    }

    METHOD void start_weights(int slice, Chunk *stage) {
        const Operand *first = weights + slice * (TAPS * SLICE_LENGTH * PACKED_COLUMNS);
#pragma unroll
        for (int slot = 0; slot < WeightTransfer::SLOTS; slot++) {
            int plane = WeightTransfer::row(slot);
            int column = column_of_row(WeightTransfer::chunk(slot));
            const Operand *from = first + (plane * PACKED_COLUMNS + column) * CHUNK_LENGTH;
            bool is_inside = columns == BLOCK_COLUMNS || column < columns;
            weight_transfer.start(stage + PIXELS_SIZE, slot, from, is_inside);
        }
    }

    METHOD void finish(Chunk *stage) {
        pixel_transfer.finish(stage);
        weight_transfer.finish(stage + PIXELS_SIZE);
    }
};

// Adds the window from its column X on, for one step of the channels. A line of the patch is loaded
// once for all the taps above each other.
template <int X> INLINE void add_taps(WarpSums &sums, const Chunk *stage, int step) {
    constexpr int LINE_SIZE = PATCH_WIDTH * DEPTH_CHUNKS;
    const Chunk *pixels = stage + row_tile(0) * ROW_TILES * LINE_SIZE;
    Left lines[ROW_TILES + WINDOW_0 - 1];
#pragma unroll
    for (int y = 0; y < WINDOW_0; y++) {
#pragma unroll
        for (int line = y == 0 ? 0 : y + ROW_TILES - 1; line < y + ROW_TILES; line++) {
            lines[line] = load_left<PixelLayout<X>>(pixels + line * LINE_SIZE, step);
        }
        const Chunk *tap = stage + PIXELS_SIZE + (y * WINDOW_1 + X) * TAP_SIZE;
#pragma unroll
        for (int j = 0; j < COLUMN_TILES; j++) {
            Right right = load_right<WeightLayout>(tap + column_tile(j) * TILE, step);
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++) multiply(sums.tiles[i][j], lines[i + y], right);
        }
    }
    if constexpr (X + 1 < WINDOW_1) add_taps<X + 1>(sums, stage, step);
}

extern "C" __global__ void LAUNCH_BOUNDS_OF_LARGE(THREADS) KERNEL_NAME(PARAMETERS) {
    Block block = own_block(ARGUMENTS);
    Sources sources(ARGUMENTS, block);
    sources.start_weights(0, shared_chunks);
    wait_for_previous_kernel();
    release_next_kernel();
    sources.start_pixels(0, shared_chunks);
    commit_copies();
    sources.finish(shared_chunks);

    WarpSums sums = {};
#pragma unroll 1
    for (int slice = 0; slice < SLICES; slice++) {
        Chunk *current = shared_chunks + slice % STAGES * STAGE_SIZE;
        Chunk *next = shared_chunks + (slice + 1) % STAGES * STAGE_SIZE;
        bool has_more = slice + 1 < SLICES;
        auto start_next = [&] {
            sources.start_pixels(slice + 1, next);
            sources.start_weights(slice + 1, next);
            commit_copies();
        };
        wait_for_copies<0>();
        barrier();
        if (STAGES > 1 && has_more) start_next();
#pragma unroll
        for (int step = 0; step < DEPTH_CHUNKS / STEP_CHUNKS; step++)
            add_taps<0>(sums, current, step);
        compute_here(sums.tiles);
        // With one stage, other blocks compute while this one waits.
        if (STAGES == 1 && has_more) {
            barrier();
            start_next();
        }
        if (has_more) sources.finish(next);
    }
    store_results(ARGUMENTS, sums, block.group, block, block.first_column, block.columns);
}
