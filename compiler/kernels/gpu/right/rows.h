// The right operand of matmul.cu as plain rows, one for each column of the result.
//
// The other files here give the same names. A stage holds SIZE chunks of the operand. They get
// there as a `Transfer` does, and a warp then loads its tiles, one step after the other.
//
// Generated: right_offset(batch, column).

struct RightOperand {
    typedef Swizzled<DEPTH_CHUNKS> Layout;
    typedef Transfer<Layout, BLOCK_COLUMNS> Copy;
    static constexpr int SIZE = Copy::SIZE, BLOCK_DEPTH = DEPTH_CHUNKS * CHUNK_LENGTH;

    int columns;
    const Operand *rows[Copy::SLOTS];
    Copy copy;

    // `count` columns from `first` on are inside the result.
    METHOD void find(PARAMETERS, index batch, index first, int count) {
        columns = count;
#pragma unroll
        for (int slot = 0; slot < Copy::SLOTS; slot++) {
            index column = first + column_of_row(Copy::row(slot));
            rows[slot] = (const Operand *)RIGHT + right_offset(ARGUMENTS, batch, column);
        }
    }

    METHOD void start(PARAMETERS, index slice, Chunk *to) {
        index depth = slice * BLOCK_DEPTH + Copy::chunk(0) * CHUNK_LENGTH;
        bool is_within_depth = DEPTH % BLOCK_DEPTH == 0 || depth < DEPTH;
#pragma unroll
        for (int slot = 0; slot < Copy::SLOTS; slot++) {
            bool has_column = columns == BLOCK_COLUMNS || column_of_row(Copy::row(slot)) < columns;
            copy.start(to, slot, rows[slot] + depth, has_column & is_within_depth);
        }
    }

    METHOD void finish(Chunk *to) { copy.finish(to); }

    METHOD Right load(const Chunk *from, int j, int step) {
        return load_right<Layout>(from + column_tile(j) * Layout::SIZE, step);
    }
};
