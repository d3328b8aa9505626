// How a product of ROWS x COLUMNS is cut into tiles, and who computes which.
//
// TILE_GROUPS warpgroups compute a tile together, each ROW_BLOCKS blocks of 64 rows. A block has
// TURNS such sets, which take turns at the tensor cores, so that one's epilogue overlaps another's
// products. The blocks of a cluster do one of two things: CLUSTER_ROWS of them share the right
// operand, or SPLIT of them share one tile's depth.

constexpr int TILE_ROWS = 64 * ROW_BLOCKS * TILE_GROUPS;
constexpr int STRIPS = TILE_COLUMNS / STRIP;
constexpr int CLUSTER = CLUSTER_ROWS * SPLIT;
constexpr int CONSUMERS = TURNS * TILE_GROUPS;
constexpr int TILE_WARPS = 4 * TILE_GROUPS;

constexpr int LEFT_BYTES = TILE_ROWS * SLICE_BYTES;
constexpr int RIGHT_BYTES = STAGE_BYTES - LEFT_BYTES;
constexpr int ALL_BARRIER_BYTES = Ring::BYTES + (1 + TURNS) * BARRIER_BYTES;
static_assert(STAGES * STAGE_BYTES + PARTIAL_BYTES + ALL_BARRIER_BYTES <= SHARED_BYTES, "all must fit");

// The depth is the TAPS of a window, or one tap, each with its CHANNELS in whole slices.
constexpr int TAP_SLICES = (CHANNELS + SLICE - 1) / SLICE;
constexpr int SLICES = TAPS * TAP_SLICES;

struct SharedMemory {
    unsigned start = ptx_dynamic_shared();

    METHOD unsigned left(unsigned stage) const { return start + stage * STAGE_BYTES; }
    METHOD unsigned right(unsigned stage) const { return left(stage) + LEFT_BYTES; }
    METHOD unsigned partial_sums() const { return left(STAGES); }
    METHOD Ring ring() const { return {partial_sums() + PARTIAL_BYTES}; }
    METHOD unsigned partial_barrier() const { return ring().barriers + Ring::BYTES; }
    METHOD unsigned turn_barrier(int turn) const { return partial_barrier() + (1 + turn) * BARRIER_BYTES; }
};

struct Tile {
    int row, column;
};

// Clusters take patches of tiles in turn, so every block knows its work without asking.
struct Schedule {
    unsigned patch_rows, patch_columns, rank;

    METHOD Schedule(unsigned rows, unsigned columns)
        : patch_rows((rows + TILE_ROWS * CLUSTER_ROWS - 1) / (TILE_ROWS * CLUSTER_ROWS)),
          patch_columns((columns + TILE_COLUMNS - 1) / TILE_COLUMNS),
          rank(block_index_x() % CLUSTER) {}

    METHOD unsigned first() const { return block_index_x() / CLUSTER; }
    METHOD unsigned end() const { return patch_rows * patch_columns; }
    METHOD unsigned stride() const { return SPLIT > 1 ? end() : MOST_BLOCKS / CLUSTER; }

    METHOD int first_slice() const { return SPLIT > 1 ? rank * SLICES / SPLIT : 0; }
    METHOD int slices() const {
        return SLICES % SPLIT == 0 ? SLICES / SPLIT : (rank + 1) * SLICES / SPLIT - first_slice();
    }

    // Patches go down a band of rows, column after column, while the band stays in the cache.
    METHOD Tile tile(unsigned patch) const {
        if (BACKWARD) patch = end() - 1 - patch;
        unsigned top = patch / (BAND * patch_columns) * BAND;
        unsigned within = patch % (BAND * patch_columns);
        unsigned height = BAND == 1 ? 1 : least<unsigned>(BAND, patch_rows - top);
        return {int(((top + within % height) * CLUSTER_ROWS + rank % CLUSTER_ROWS) * TILE_ROWS),
                int(within / height * TILE_COLUMNS)};
    }
};
