// Operands in shared memory, and their way there.
//
// An operand is a stack of tiles of 16 rows. A layout gives the chunks of a row (ROW_CHUNKS), those
// that a tile takes (SIZE), and the place of a chunk in its tile. Both layouts keep every access
// in tiles/ free of bank conflicts.

constexpr int TILE = 16;

extern __shared__ Chunk shared_chunks[];

#ifdef __CUDA_ARCH__
// The compiler sees through this, and not through the conversion of just any pointer.
INLINE unsigned address_of(const Chunk *tile, int place) {
    return shared_address(shared_chunks) + (int(tile - shared_chunks) + place) * int(sizeof(Chunk));
}

typedef Chunk HeldChunk;
#else
// A chunk on its way, in a type that the compiler keeps in registers.
typedef unsigned HeldChunk __attribute__((ext_vector_type(4)));
#endif

// Wastes no memory. ROW_CHUNKS is 4 or a multiple of 8.
template <int CHUNKS> struct Swizzled {
    static constexpr int ROW_CHUNKS = CHUNKS, SIZE = TILE * ROW_CHUNKS;
    static METHOD int place(unsigned row, unsigned chunk) {
        unsigned twist = ROW_CHUNKS == 4 ? row / 2 % 4 ^ row / 8 * 3 : row % 8 ^ row / 8 * 5;
        return row * ROW_CHUNKS + (chunk ^ twist);
    }
};

// Takes any even ROW_CHUNKS, and fewer registers for addresses.
template <int CHUNKS> struct Padded {
    static constexpr int ROW_CHUNKS = CHUNKS, SIZE = TILE * (ROW_CHUNKS + 1) + 2;
    static METHOD int place(unsigned row, unsigned chunk) {
        return row * (ROW_CHUNKS + 1) + row / 8 + chunk;
    }
};

// `row` counts through all the tiles.
template <class Layout> INLINE int place_in_stack(unsigned row, unsigned chunk) {
    return row / TILE * Layout::SIZE + Layout::place(row % TILE, chunk);
}

template <class Layout>
INLINE Operand element_at(const Chunk *tile, unsigned row, unsigned column) {
    const Chunk *chunk = tile + Layout::place(row, column / CHUNK_LENGTH);
    return ((const Operand *)chunk)[column % CHUNK_LENGTH];
}

// A thread's share when COPIERS threads copy HEIGHT rows from global memory: one chunk for each
// slot.
//
// A copy goes: `start` each slot, `commit_copies`, other work, `finish`, `wait_for_copies`,
// `barrier`. A chip that copies by itself has several groups under way. On the others the chunks
// wait in registers, so there is one copy at a time.
template <class Layout, int HEIGHT, int COPIERS = THREADS> struct Transfer {
    static constexpr int ROW_CHUNKS = Layout::ROW_CHUNKS,
                         SLOTS = DIVIDE_UP(HEIGHT * ROW_CHUNKS, COPIERS);
    static constexpr int SIZE = HEIGHT / TILE * Layout::SIZE;
    // The compilers do not find by themselves that slots then differ by whole rows.
    static constexpr bool IS_REGULAR = COPIERS % ROW_CHUNKS == 0;

    // A chip that copies by itself is fastest if it fills shared memory in order. A layout that only
    // swaps the chunks of a row then swaps their sources instead, alike in every slot.
    static constexpr bool IS_IN_ORDER = COPIES_BY_ITSELF && Layout::SIZE == TILE * ROW_CHUNKS &&
                                        COPIERS % (ROW_CHUNKS * TILE) == 0;

    static METHOD unsigned member() {
        return COPIERS == THREADS ? thread_index() : unsigned(thread_index()) % COPIERS;
    }

    static METHOD int row(int slot) {
        unsigned thread = member();
        return IS_REGULAR ? thread / ROW_CHUNKS + slot * (COPIERS / ROW_CHUNKS)
                          : (thread + slot * COPIERS) / ROW_CHUNKS;
    }

    static METHOD int chunk(int slot) {
        if (IS_IN_ORDER) return unsigned(Layout::place(row(0) % TILE, member() % ROW_CHUNKS)) % ROW_CHUNKS;
        return (member() + (IS_REGULAR ? 0 : slot * COPIERS)) % ROW_CHUNKS;
    }

    static METHOD bool has(int slot) {
        return (slot + 1) * COPIERS <= HEIGHT * ROW_CHUNKS || row(slot) < HEIGHT;
    }

    // Whether the slot is in the first `rows`.
    static METHOD bool is_among(int slot, int rows) { return rows == HEIGHT || row(slot) < rows; }

    static METHOD int place(int slot) {
        constexpr int TILES_APART = COPIERS / (ROW_CHUNKS * TILE);
        if (IS_IN_ORDER) return member() + slot * COPIERS;
        if (COPIERS % (ROW_CHUNKS * TILE) != 0)
            return place_in_stack<Layout>(row(slot), chunk(slot));
        return place_in_stack<Layout>(row(0), chunk(0)) + slot * TILES_APART * Layout::SIZE;
    }

#if COPIES_BY_ITSELF
    // Stores zeros, and reads nothing, unless `is_inside`.
    METHOD void start(Chunk *to, int slot, const Operand *from, bool is_inside) {
        if (!has(slot)) return;
        ptx_copy_async(address_of(to, place(slot)), from, is_inside ? 16 : 0);
    }

    METHOD void finish(Chunk *) {}
#else
    HeldChunk held[SLOTS];

    METHOD void start(Chunk *, int slot, const Operand *from, bool is_inside) {
        held[slot] = HeldChunk{};
        if (has(slot) && is_inside) held[slot] = *(const HeldChunk *)from;
    }

    METHOD void finish(Chunk *to) {
#pragma unroll
        for (int slot = 0; slot < SLOTS; slot++) {
            if (has(slot)) *(HeldChunk *)(to + place(slot)) = held[slot];
        }
    }
#endif
};

// Where the rows of a thread's slots start. Their distances mostly fold into constants, which
// leaves registers that the products need.
template <int SLOTS> struct SlotRows {
    const Operand *first;
    index distances[SLOTS];

    template <class Offset> METHOD void find(const void *operand, Offset offset_of) {
        first = (const Operand *)operand + offset_of(0);
#ifdef __CUDA_ARCH__
        first = (const Operand *)ptx_opaque(first);
#endif
#pragma unroll
        for (int slot = 0; slot < SLOTS; slot++) distances[slot] = offset_of(slot) - offset_of(0);
    }

    METHOD const Operand *at(int slot, index offset) const {
        return first + offset + distances[slot];
    }
};

#if COPIES_BY_ITSELF
INLINE void commit_copies() { ptx_commit_copies(); }
template <int GROUPS_LEFT> INLINE void wait_for_copies() { ptx_wait_for_copies<GROUPS_LEFT>(); }
#else
INLINE void commit_copies() {
#ifdef __AMDGCN__
    // The compiler would rather start the loads late, to save registers.
    __builtin_amdgcn_sched_barrier(0);
#endif
}
template <int GROUPS_LEFT> INLINE void wait_for_copies() {}
#endif
