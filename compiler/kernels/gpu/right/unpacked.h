// The weights of codes.h for any kind of tile. They wait in registers during the products of one
// stage, and are unpacked on their way into the next. rows.h describes the names.

struct RightOperand {
    typedef Swizzled<DEPTH_CHUNKS> Layout;
    typedef Transfer<Layout, BLOCK_COLUMNS> Copy;
    static constexpr int SIZE = Copy::SIZE, BLOCK_DEPTH = DEPTH_CHUNKS * CHUNK_LENGTH;

    unsigned first_column, columns, span;
    Weights held[Copy::SLOTS];

    METHOD void find(PARAMETERS, index, index first, int count) {
        first_column = first;
        columns = count;
    }

    // Past an edge this repeats the last weights, which meet zeros or give sums that are not
    // stored.
    METHOD void start(PARAMETERS, index slice, Chunk *) {
        unsigned depth = slice * BLOCK_DEPTH + Copy::chunk(0) * CHUNK_LENGTH;
        if (CODE_SLICES * CODE_SLICE % BLOCK_DEPTH != 0) {
            depth = SMALLER(depth, CODE_SLICES * CODE_SLICE - CHUNK_LENGTH);
        }
        span = depth % CODE_SLICE / SPAN;
#pragma unroll
        for (int slot = 0; slot < Copy::SLOTS; slot++) {
            unsigned column = first_column + SMALLER(Copy::row(slot), columns - 1);
            unsigned tile = column / CODE_TILE, fragment = column % 8 * 4 + Copy::chunk(0) % 4;
            auto codes = codes_at(CODES, tile, depth / CODE_SLICE, fragment);
            auto scales = scales_at(SCALES, tile, depth / CODE_SLICE, fragment);
            held[slot] =
                pick_weights((const Eight *)codes, (const Scale *)scales, column / 8 % 2, span);
        }
    }

    METHOD void finish(Chunk *to) {
#pragma unroll
        for (int slot = 0; slot < Copy::SLOTS; slot++) {
            if (!Copy::has(slot)) continue;
            Chunk weights = unpack(held[slot], span);
            unsigned own = Copy::chunk(slot);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                unsigned word = word_in_span(own, i), chunk = own / 4 * 4 + word / 4;
                to[place_in_stack<Layout>(Copy::row(slot), chunk)].at[word % 4] = weights.at[i];
            }
        }
    }

    METHOD Right load(const Chunk *from, int j, int step) {
        return load_right<Layout>(from + column_tile(j) * Layout::SIZE, step);
    }
};
