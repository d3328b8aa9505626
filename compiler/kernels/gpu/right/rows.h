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
    SlotRows<Copy::SLOTS> rows;
    Copy copy;

    // `column_of_row` only moves bits, and a slot's differ from those of the first row.
    static METHOD int column_of(int slot) {
        static_assert((THREADS & (THREADS - 1)) == 0 && Copy::IS_REGULAR, "or else they overlap");
        return column_of_row(Copy::row(0)) + column_of_row(slot * (THREADS / DEPTH_CHUNKS));
    }

    // `count` columns from `first` on are inside the result.
    METHOD void find(PARAMETERS, index batch, index first, int count) {
        columns = count;
        rows.find(RIGHT, [&](int slot) {
            return right_offset(ARGUMENTS, batch, first + column_of(slot));
        });
    }

    METHOD void start(PARAMETERS, index slice, Chunk *to) {
        index depth = slice * BLOCK_DEPTH + Copy::chunk(0) * CHUNK_LENGTH;
        bool is_within_depth = DEPTH % BLOCK_DEPTH == 0 || depth < DEPTH;
#pragma unroll
        for (int slot = 0; slot < Copy::SLOTS; slot++) {
            bool has_column = columns == BLOCK_COLUMNS || column_of(slot) < columns;
            copy.start(to, slot, rows.at(slot, depth), has_column & is_within_depth);
        }
    }

    METHOD void finish(Chunk *to) { copy.finish(to); }

    METHOD Right load(const Chunk *from, int j, int step) {
        return load_column_tile<Layout>(from, j, step);
    }
};
