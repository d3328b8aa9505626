// Copies HEIGHT rows of COLUMN_CHUNKS chunks of halves into shared memory, so that each column becomes
// a row. Its methods are those of a `Transfer`.
//
// A thread takes the same chunk of two adjacent rows, and so has a whole word for each column.
template <class Layout, int HEIGHT, int COLUMN_CHUNKS> struct TransposingTransfer {
    static constexpr int PAIRS = HEIGHT / 2 * COLUMN_CHUNKS, SLOTS = DIVIDE_UP(PAIRS, THREADS) * 2;
    static constexpr int SIZE = COLUMN_CHUNKS * CHUNK_LENGTH / TILE * Layout::SIZE;

    HeldChunk held[SLOTS];

    static METHOD unsigned pair(int slot) { return thread_index() + slot / 2 * THREADS; }
    static METHOD bool has(int slot) { return (slot / 2 + 1) * THREADS <= PAIRS || pair(slot) < PAIRS; }
    static METHOD int row(int slot) { return pair(slot) / COLUMN_CHUNKS * 2 + slot % 2; }
    static METHOD int chunk(int slot) { return pair(slot) % COLUMN_CHUNKS; }

    METHOD void start(Chunk *, int slot, const Operand *from, bool is_inside) {
        held[slot] = HeldChunk{};
        if (has(slot) && is_inside) held[slot] = *(const HeldChunk *)from;
    }

    METHOD void finish(Chunk *to) {
#pragma unroll
        for (int slot = 0; slot < SLOTS; slot += 2) {
            if (!has(slot)) continue;
            const Chunk &upper = (const Chunk &)held[slot], &lower = (const Chunk &)held[slot + 1];
            unsigned place = place_of_key(row(slot));
#pragma unroll
            for (int n = 0; n < CHUNK_LENGTH; n++) {
                unsigned first = upper.at[n / 2], second = lower.at[n / 2];
                unsigned both = n % 2 ? first >> 16 | (second & 0xffff0000u)
                                      : (first & 0xffffu) | second << 16;
                unsigned column = chunk(slot) * CHUNK_LENGTH + n;
                Chunk &target = to[place_in_stack<Layout>(column, place / CHUNK_LENGTH)];
                target.at[place % CHUNK_LENGTH / 2] = both;
            }
        }
    }
};
