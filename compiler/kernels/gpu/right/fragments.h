// The weights of codes.h for the tiles of mma.h. A stage holds one slice of them as it is stored,
// and each warp unpacks its own fragments. rows.h describes the names.

static_assert(DEPTH_CHUNKS * CHUNK_LENGTH == CODE_SLICE, "a stage is one slice");

struct RightOperand {
    static constexpr int TILES = BLOCK_COLUMNS / CODE_TILE;
    // The chunks of one tile.
    static constexpr int CODE_CHUNKS = FRAGMENTS * sizeof(FragmentCodes) / sizeof(Chunk);
    static constexpr int SCALE_CHUNKS = FRAGMENTS / 4 * sizeof(FragmentScales) / sizeof(Chunk);
    // Stages start on whole rows of banks.
    static constexpr int SIZE = DIVIDE_UP(TILES * (CODE_CHUNKS + SCALE_CHUNKS), 8) * 8;

    unsigned first_tile;
    Fragment fragments[COLUMN_TILES];

    METHOD void find(PARAMETERS, index, index first, int) { first_tile = first / CODE_TILE; }

    // Past the edge this repeats the last tile, whose sums are not stored.
    template <int TILE_CHUNKS, class Start>
    METHOD void copy(PARAMETERS, Chunk *to, Start start_of) {
#pragma unroll
        for (int first = 0; first < TILES * TILE_CHUNKS; first += THREADS) {
            unsigned place = first + thread_index();
            if (first + THREADS > TILES * TILE_CHUNKS && place >= TILES * TILE_CHUNKS) break;
            unsigned tile = SMALLER(first_tile + place / TILE_CHUNKS, (COLUMNS - 1) / CODE_TILE);
            const Chunk *from = (const Chunk *)start_of(tile) + place % TILE_CHUNKS;
            ptx_copy_async(address_of(to, place), from, 16);
        }
    }

    METHOD void start(PARAMETERS, index slice, Chunk *to) {
        copy<CODE_CHUNKS>(ARGUMENTS, to,
                          [&](unsigned tile) { return codes_at(CODES, tile, slice, 0); });
        copy<SCALE_CHUNKS>(ARGUMENTS, to + TILES * CODE_CHUNKS,
                           [&](unsigned tile) { return scales_at(SCALES, tile, slice, 0); });
    }

    METHOD void finish(Chunk *) {}

    METHOD Right load(const Chunk *from, int j, int step) {
        if (step == 0) {
            unsigned own = column_tile(j) * FRAGMENTS + lane_index();
            auto scales = (const FragmentScales *)(from + TILES * CODE_CHUNKS);
            fragments[j] = {((const FragmentCodes *)from)[own], scales[own / 4]};
        }
        Right right;
#pragma unroll
        for (int side = 0; side < 2; side++) {
            Chunk span = unpack(fragments[j], side, step / 2);
            right.at[side * 2] = span.at[step % 2 * 2];
            right.at[side * 2 + 1] = span.at[step % 2 * 2 + 1];
        }
        return right;
    }
};
