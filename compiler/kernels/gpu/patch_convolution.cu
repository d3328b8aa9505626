// A convolution of stride 1 over two axes, whose block keeps a patch of the image in shared memory.
// Every tap reads that patch, where matmul.cu would fetch the pixels again for each.
//
// A block computes LINES lines of 16 pixels, for BLOCK_COLUMNS of one group's COLUMNS. It takes the
// channels in slices of DEPTH_CHUNKS. Both operands lie in shared memory as one plane for each chunk
// of a slice, so that a tile may start at any pixel.
//
// WEIGHTS is [group, tap, chunk of channels, PACKED_COLUMNS] chunks.
// Generated: left_offset(group, row), where a row's window starts.

constexpr int LINES = BLOCK_ROWS / TILE, TAPS = WINDOW_0 * WINDOW_1;
constexpr int PATCH_WIDTH = TILE + WINDOW_1 - 1, PATCH_PIXELS = (LINES + WINDOW_0 - 1) * PATCH_WIDTH;
constexpr int SLICE_LENGTH = DEPTH_CHUNKS * CHUNK_LENGTH, SLICES = DIVIDE_UP(CHANNELS, SLICE_LENGTH);

template <int PLANE> struct Planes {
    static constexpr int ROW_CHUNKS = DEPTH_CHUNKS, SIZE = TILE;
    static METHOD int place(unsigned row, unsigned chunk) { return chunk * PLANE + row; }
};

// Planes start in different banks, as the chunks of a pixel are written together.
constexpr int PIXEL_PLANE = DIVIDE_UP(PATCH_PIXELS, 8) * 8 + 8 / DEPTH_CHUNKS;
typedef Planes<PIXEL_PLANE> PixelLayout;
typedef Planes<BLOCK_COLUMNS> WeightLayout;
typedef Transfer<PixelLayout, PATCH_PIXELS> PixelTransfer;

// Weights are copied plane by plane.
struct WholePlanes {
    static constexpr int ROW_CHUNKS = BLOCK_COLUMNS, SIZE = TILE * ROW_CHUNKS;
    static METHOD int place(unsigned plane, unsigned column) { return plane * ROW_CHUNKS + column; }
};
typedef Transfer<WholePlanes, TAPS * DEPTH_CHUNKS> WeightTransfer;

constexpr int PIXELS_SIZE = DEPTH_CHUNKS * PIXEL_PLANE, TAP_SIZE = DEPTH_CHUNKS * BLOCK_COLUMNS;
constexpr int STAGE_SIZE = PIXELS_SIZE + TAPS * TAP_SIZE;
static_assert(SMALLER(SLICES, 2) * STAGE_SIZE * sizeof(Chunk) <= SHARED_BYTES, "the stages must fit");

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
    unsigned patches_across = DIVIDE_UP(RESULT_WIDTH, TILE), patches_down = DIVIDE_UP(RESULT_HEIGHT, LINES);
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
            bool is_inside = unsigned(top + y) < unsigned(IMAGE_0) && unsigned(left + x) < unsigned(IMAGE_1);
            offsets[slot] = is_inside ? y * PITCHES_0 + x * PITCHES_1 : -1;
        }
    }

    METHOD void start_pixels(int slice, Chunk *stage) {
        int channel = slice * SLICE_LENGTH + PixelTransfer::chunk(0) * CHUNK_LENGTH;
        bool has_channel = CHANNELS % SLICE_LENGTH == 0 || channel < CHANNELS;
#pragma unroll
        for (int slot = 0; slot < PixelTransfer::SLOTS; slot++) {
            pixel_transfer.start(stage, slot, corner + channel + offsets[slot],
                                 has_channel & (offsets[slot] >= 0));
        }
    }

    METHOD void start_weights(int slice, Chunk *stage) {
#pragma unroll
        for (int slot = 0; slot < WeightTransfer::SLOTS; slot++) {
            unsigned own = WeightTransfer::row(slot), column = WeightTransfer::chunk(slot);
            int plane = (own / DEPTH_CHUNKS * SLICES + slice) * DEPTH_CHUNKS + own % DEPTH_CHUNKS;
            const Operand *from = weights + (plane * PACKED_COLUMNS + column) * CHUNK_LENGTH;
            weight_transfer.start(stage + PIXELS_SIZE, slot, from, int(column) < columns);
        }
    }

    METHOD void finish(Chunk *stage) {
        pixel_transfer.finish(stage);
        weight_transfer.finish(stage + PIXELS_SIZE);
    }
};

// Adds one column of the window, for one step of the channels. A line of the patch is loaded once
// for all the taps above each other.
INLINE void add_taps(WarpSums &sums, const Chunk *stage, int x, int step) {
    const Chunk *pixels = stage + row_tile(0) * ROW_TILES * PATCH_WIDTH + x;
    Left lines[ROW_TILES + WINDOW_0 - 1];
#pragma unroll
    for (int y = 0; y < WINDOW_0; y++) {
#pragma unroll
        for (int line = y == 0 ? 0 : y + ROW_TILES - 1; line < y + ROW_TILES; line++) {
            lines[line] = load_left<PixelLayout>(pixels + line * PATCH_WIDTH, step);
        }
        const Chunk *tap = stage + PIXELS_SIZE + (y * WINDOW_1 + x) * TAP_SIZE;
#pragma unroll
        for (int j = 0; j < COLUMN_TILES; j++) {
            Right right = load_right<WeightLayout>(tap + column_tile(j) * TILE, step);
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++) multiply(sums.tiles[i][j], lines[i + y], right);
        }
    }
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
        Chunk *current = shared_chunks + slice % 2 * STAGE_SIZE;
        Chunk *next = shared_chunks + (1 - slice % 2) * STAGE_SIZE;
        wait_for_copies<0>();
        barrier();
        if (slice + 1 < SLICES) {
            sources.start_pixels(slice + 1, next);
            sources.start_weights(slice + 1, next);
        }
        commit_copies();
#pragma unroll
        for (int n = 0; n < WINDOW_1 * DEPTH_CHUNKS / STEP_CHUNKS; n++) {
            add_taps(sums, current, n % WINDOW_1, n / WINDOW_1);
        }
        compute_here(sums.tiles);
        if (slice + 1 < SLICES) sources.finish(next);
    }
    store_results(ARGUMENTS, sums, block.group, block, block.first_column, block.columns);
}
