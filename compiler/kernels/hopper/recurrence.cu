// A recurrent layer, from its first step to its last, with its weights kept on the chip.
//
// A cluster takes 8 of the ROWS. Each of its blocks has BLOCK_UNITS of the UNITS, and holds their
// weights in registers and shared memory. In a step it multiplies them by the whole state, advances
// its cells, and writes its part of the next state into the shared memory of every block.
//
// WEIGHTS is [GATES, DEPTH, DEPTH], with a row for each unit. Generated, for one cell:
// load_states(row, unit, states) and store_states; fetch(step, row, unit, fetched), the loads of a
// step; and advance(step, row, unit, sums, fetched, states).

constexpr int WARPS = 8, THREADS = WARPS * LANES, CLUSTER_ROWS = 8, TILE = 16;
constexpr int DEPTH = CLUSTER * BLOCK_UNITS, DEPTH_STEPS = DEPTH / TILE;
constexpr int UNIT_TILES = BLOCK_UNITS / TILE, TILES = GATES * UNIT_TILES;
constexpr int WARP_TILES = (TILES + WARPS - 1) / WARPS;

typedef Packet<unsigned, 4> Fragment;

// The padding spreads the rows over the banks.
struct SharedMemory {
    Fragment states[2][CLUSTER_ROWS][DEPTH / 8 + 1];
    float sums[CLUSTER_ROWS][TILES * TILE + 4];
    u64 barriers[2];
    // One more than is used, as there may be none.
    Fragment weights[WARP_TILES * (DEPTH_STEPS - HELD_STEPS) * THREADS + 1];
};
static_assert(sizeof(SharedMemory) <= SHARED_BYTES, "all must fit");

struct Weights {
    Fragment held[WARP_TILES][HELD_STEPS];
    Fragment *shared;

    METHOD Fragment &at(int i, int step) {
        return step < HELD_STEPS ? held[i][step]
                                 : shared[((step - HELD_STEPS) * WARP_TILES + i) * THREADS];
    }
};

INLINE int own_tile(int i) { return i * WARPS + thread_index() / LANES; }

INLINE void load_weights(PARAMETERS, Weights &weights, int rank) {
    int lane = thread_index() % LANES;
#pragma unroll
    for (int i = 0; i < WARP_TILES; i++) {
        int tile = own_tile(i) < TILES ? own_tile(i) : 0;
        int row = tile / UNIT_TILES * DEPTH + rank * BLOCK_UNITS + tile % UNIT_TILES * TILE;
        const unsigned *words = (const unsigned *)(WEIGHTS + (row + lane / 4) * DEPTH) + lane % 4;
#pragma unroll
        for (int step = 0; step < DEPTH_STEPS; step++) {
            const unsigned *upper = words + step * 8, *lower = upper + 8 * DEPTH / 2;
            weights.at(i, step) = {{upper[0], lower[0], upper[4], lower[4]}};
        }
    }
}

INLINE void multiply_state(SharedMemory &shared, Weights &weights, int parity) {
    int lane = thread_index() % LANES;
    unsigned state = shared_address(&shared.states[parity][lane % 8][lane / 8]);
    // Even and odd steps have sums of their own, so that neither waits for the other.
    float sums[WARP_TILES][2][4] = {};
#pragma unroll
    for (int step = 0; step < DEPTH_STEPS; step += 2) {
        unsigned right[4];
        ptx_load_matrices(right, state + step * TILE * 2);
#pragma unroll
        for (int n = 0; n < 2 * WARP_TILES; n++) {
            int i = n / 2, half = n % 2;
            Fragment left = weights.at(i, step + half);
#if BFLOAT_OPERANDS
            ptx_mma_bf16(sums[i][half], left.at, right[2 * half], right[2 * half + 1]);
#else
            ptx_mma_f16(sums[i][half], left.at, right[2 * half], right[2 * half + 1]);
#endif
        }
    }
#pragma unroll
    for (int n = 0; n < 4 * WARP_TILES; n++) {
        int i = n / 4, part = n % 4, column = own_tile(i) * TILE + lane / 4 + part / 2 * 8;
        if (own_tile(i) >= TILES) continue;
        shared.sums[lane % 4 * 2 + part % 2][column] = sums[i][0][part] + sums[i][1][part];
    }
}

// A thread's two neighbouring cells. Those outside the state stay zero.
struct Cells {
    int row, unit, own_row, own_unit;
    float states[2][STATES] = {};
    unsigned fetched[2][FETCHED] = {};

    METHOD bool exist() const { return own_row < CLUSTER_ROWS; }

    // Without a branch between them, the two cells hide each other's latencies.
    template <class Visit> METHOD void for_each(PARAMETERS, Visit visit) {
        if (!exist() || row >= ROWS || unit >= UNITS) return;
        visit(0);
        if (UNITS % 2 == 0 || unit + 1 < UNITS) visit(1);
    }

    METHOD void fetch_step(PARAMETERS, index step) {
        for_each(ARGUMENTS,
                 [&](int cell) { fetch(ARGUMENTS, step, row, unit + cell, fetched[cell]); });
    }

    METHOD void advance_step(PARAMETERS, index step, const SharedMemory &shared) {
        for_each(ARGUMENTS, [&](int cell) {
            float sums[GATES];
#pragma unroll
            for (int gate = 0; gate < GATES; gate++) {
                sums[gate] = shared.sums[own_row][gate * BLOCK_UNITS + own_unit + cell];
            }
            advance(ARGUMENTS, step, row, unit + cell, sums, fetched[cell], states[cell]);
        });
    }

    // Four threads gather their cells, and share out the blocks to send them to.
    METHOD void publish(SharedMemory &shared, int parity) const {
        if (!exist()) return;
        int lane = thread_index() % LANES;
        unsigned own = BFLOAT_OPERANDS ? ptx_floats_to_bfloats(states[0][0], states[1][0])
                                       : ptx_floats_to_halves(states[0][0], states[1][0]);
        float words[4];
#pragma unroll
        for (int i = 0; i < 4; i++) words[i] = f32_from_bits(shuffle(own, lane / 4 * 4 + i));
        warp_barrier();
        unsigned to = shared_address(&shared.states[parity][own_row][unit / 8]);
        unsigned barrier = shared_address(&shared.barriers[parity]);
#pragma unroll
        for (int first = 0; first < CLUSTER; first += 4) {
            int rank = first + lane % 4;
            if (rank >= CLUSTER) break;
            ptx_store_remote(ptx_address_in_block(to, rank), words,
                             ptx_address_in_block(barrier, rank));
        }
    }
};

extern "C" __global__ void LAUNCH_BOUNDS_OF_LARGE(THREADS) KERNEL_NAME(PARAMETERS) {
    SharedMemory &shared = *(SharedMemory *)ptx_shared_pointer(ptx_dynamic_shared());
    int rank = block_index_x() % CLUSTER;
    if (thread_index() < 2) {
        ptx_barrier_init(shared_address(&shared.barriers[thread_index()]), 1);
        ptx_publish_barriers();
    }
    Weights weights;
    weights.shared = shared.weights + thread_index();
    load_weights(ARGUMENTS, weights, rank);
    warp_barrier();
    ptx_cluster_barrier();
    wait_for_previous_kernel();
    release_next_kernel();

    int own_row = thread_index() / (BLOCK_UNITS / 2);
    int own_unit = thread_index() % (BLOCK_UNITS / 2) * 2;
    int first_row = block_index_x() / CLUSTER * CLUSTER_ROWS;
    Cells cells = {first_row + own_row, rank * BLOCK_UNITS + own_unit, own_row, own_unit};
    cells.for_each(ARGUMENTS, [&](int cell) {
        load_states(ARGUMENTS, cells.row, cells.unit + cell, cells.states[cell]);
    });

    // A block sends a state only after it has the one before from every block. So by then all have
    // read the one before that, whose memory it takes.
#pragma unroll 1
    for (index step = 0; step < STEPS; step++) {
        int parity = step & 1;
        unsigned arrival = shared_address(&shared.barriers[parity]);
        cells.publish(shared, parity);
        cells.fetch_step(ARGUMENTS, step);
        if (thread_index() == 0) ptx_arrive_expecting(arrival, CLUSTER_ROWS * DEPTH * 2);
        ptx_wait_for_phase(arrival, step >> 1 & 1);
        multiply_state(shared, weights, parity);
        barrier();
        cells.advance_step(ARGUMENTS, step, shared);
    }
    cells.for_each(ARGUMENTS, [&](int cell) {
        store_states(ARGUMENTS, cells.row, cells.unit + cell, cells.states[cell]);
    });
}
