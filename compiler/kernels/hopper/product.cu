// A matrix product, or a convolution as one, on the tensor cores of sm_90a.
//
// One thread, the producer, keeps the copy engine filling a ring of slices of both operands.
// Warpgroups, the consumers, multiply the slices and finish the tiles. A block stays for many
// tiles, and the ring runs on from one to the next.

#define IS_CONVOLUTION (HAS_X && HAS_Y)

// With two or more consumers, the producer is a whole warpgroup, which can give its registers away.
constexpr int THREADS = CONSUMERS * GROUP_THREADS + (CONSUMER_REGISTERS ? GROUP_THREADS : LANES);

// Starts the copies of one tile's slices.
struct Feeder {
    SharedMemory shared;
    const TensorMap *left, *right;
    unsigned rank;
    int row, strip;
    int x, y, image;

    METHOD void aim(PARAMETERS, Tile tile) {
        row = tile.row;
        // A block that shares the right operand fetches its part for all.
        strip = tile.column / STRIP + rank % CLUSTER_ROWS * (STRIPS / CLUSTER_ROWS);
#if IS_CONVOLUTION
        unsigned line = (unsigned)row / (unsigned)OUTPUT_X;
        x = (row - line * (int)OUTPUT_X) * STRIDE_X - PADDING_X;
        y = line % (unsigned)OUTPUT_Y * STRIDE_Y - PADDING_Y;
        image = line / (unsigned)OUTPUT_Y;
#endif
    }

    METHOD void copy_left(Ring ring, unsigned slice) const {
        unsigned to = shared.left(ring.stage);
        int channel = slice % TAP_SLICES * SLICE;
#if IS_CONVOLUTION
        unsigned tap = slice / TAP_SLICES;
        ptx_copy_pixels(to, left, ring.full(), {channel, x, y, image},
                        tap % TAPS_X * DILATION_X, tap / TAPS_X * DILATION_Y);
#else
        ptx_copy_tile<1>(to, left, ring.full(), {channel, row});
#endif
    }

    // A tap's last slice may run into the next tap, where the left operand is zero.
    static METHOD int depth(unsigned slice) {
        if (CHANNELS % SLICE == 0 || TAPS == 1) return slice * SLICE;
        return slice / TAP_SLICES * CHANNELS + slice % TAP_SLICES * SLICE;
    }

    METHOD void copy_right(Ring ring, unsigned slice) const {
        unsigned to = shared.right(ring.stage) + rank % CLUSTER_ROWS * (RIGHT_BYTES / CLUSTER_ROWS);
        ptx_arrive_expecting(ring.full(), STAGE_BYTES);
        ptx_copy_tile<CLUSTER_ROWS>(to, right, ring.full(), {depth(slice), 0, 0, 0, strip});
    }
};

INLINE void produce(PARAMETERS, Feeder feeder, const Schedule &schedule) {
    unsigned patch = schedule.first();
    feeder.aim(ARGUMENTS, schedule.tile(patch));
    int first = schedule.first_slice(), end = first + schedule.slices();

    // The weights depend on no earlier kernel, so they travel while that one still runs.
    int slice = least(first + STAGES, end);
    Ring ring = feeder.shared.ring();
#pragma unroll 1
    for (int early = first; early < slice; early++, ring.step()) {
        feeder.copy_right(ring, early);
    }
    wait_for_previous_kernel();
    // Any earlier, the blocks of several kernels would crowd onto the same multiprocessors.
    release_next_kernel();
    ring = feeder.shared.ring();
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) {
        if (stage == schedule.slices()) break;
        feeder.copy_left(ring, first + stage);
        ring.step();
    }

    for (;; slice = first) {
#pragma unroll 1
        for (; slice < end; slice++, ring.step()) {
            ring.wait_until_free();
            feeder.copy_right(ring, slice);
            feeder.copy_left(ring, slice);
        }
        patch += schedule.stride();
        if (patch >= schedule.end()) break;
        feeder.aim(ARGUMENTS, schedule.tile(patch));
    }

    // The block must outlive the arrivals that other blocks send to its barriers.
#pragma unroll 1
    for (int stage = 0; CLUSTER_ROWS > 1 && stage < STAGES; stage++, ring.step()) {
        ring.wait_until_free();
    }
}

// Tells every producer that writes to the stage that this warp has read it.
INLINE void free_stage(Ring ring, int lane) {
    if (lane >= CLUSTER_ROWS) return;
    if (CLUSTER_ROWS == 1) {
        ptx_arrive(ring.free());
    } else {
        ptx_arrive_remote(ptx_address_in_block(ring.free(), lane));
    }
}

INLINE void multiply_slice(Sums &sums, u64 left, u64 right, Ring ring, bool adds) {
    ring.wait_until_full();
    ptx_begin_products();
#pragma unroll
    for (int step = 0; step < SLICE / STEP; step++) {
        unsigned offset = ring.stage * STAGE_BYTES + step * STEP * OPERAND_BYTES;
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++) {
            ptx_product(sums[block], advance(left, offset + block * 64 * SLICE_BYTES),
                        advance(right, offset), adds || step > 0);
        }
    }
    ptx_commit_products();
}

constexpr int MOST_SHALLOW_SLICES = 4;

INLINE void consume(PARAMETERS, SharedMemory shared, const Schedule &schedule, int block_warp) {
    int turn = TURNS == 1 ? 0 : block_warp / TILE_WARPS, warp = block_warp % TILE_WARPS;
    int lane = thread_index() % LANES, slices = schedule.slices();
    u64 left = describe_tile(shared.left(0) + warp / 4 * ROW_BLOCKS * 64 * SLICE_BYTES);
    u64 right = describe_tile(shared.right(0));
    Ring ring = shared.ring();
    ring.skip(turn * slices);
    // The very first turn needs no signal.
    unsigned turn_parity = turn == 0;

    wait_for_previous_kernel();
#pragma unroll 1
    for (unsigned patch = schedule.first() + turn * schedule.stride(); patch < schedule.end();
         patch += TURNS * schedule.stride()) {
        // The epilogue's loads start while a warp waits for its turn. A warp that has no such
        // wait lets its first slice arrive before them.
        Epilogue epilogue;
        if (TURNS > 1) {
            epilogue.begin(ARGUMENTS, schedule.tile(patch), warp, lane, schedule.rank);
            ptx_wait_for_phase(shared.turn_barrier(turn), turn_parity);
            turn_parity ^= 1;
        }
        unsigned next = patch + TURNS * schedule.stride();
        if (SPLIT == 1 && SLICES <= MOST_SHALLOW_SLICES && next < schedule.end()) {
            prefetch_residual(ARGUMENTS, schedule.tile(next), warp * LANES + lane);
        }
        Sums sums;
        multiply_slice(sums, left, right, ring, false);
        if (TURNS == 1) epilogue.begin(ARGUMENTS, schedule.tile(patch), warp, lane, schedule.rank);
#pragma unroll 1
        for (int slice = 1; slice < slices; slice++) {
            Ring previous = ring;
            ring.step();
            multiply_slice(sums, left, right, ring, true);
            ptx_wait_for_products<1>();
            free_stage(previous, lane);
        }
        if (TURNS > 1 && lane == 0) ptx_arrive(shared.turn_barrier((turn + 1) % TURNS));
        ptx_wait_for_products<0>();
        pin(sums);
        free_stage(ring, lane);
        ring.skip(1 + (TURNS - 1) * slices);

        epilogue.end(ARGUMENTS, sums, shared);
        if (SPLIT > 1) break;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    KERNEL_NAME(TENSOR_MAPS PARAMETERS) {
    SharedMemory shared;
    Schedule schedule(ROWS, COLUMNS);
    // The shuffle shows the compiler that a warp's lanes agree.
    int warp = shuffle(thread_index() / LANES, 0);
    if (warp == 4 * CONSUMERS && ptx_elect()) {
        ptx_prefetch_map(&RIGHT);
        ptx_prefetch_map(&LEFT);
    }
    if (warp == 0 && ptx_elect()) {
        shared.ring().start(TILE_WARPS * CLUSTER_ROWS);
        for (int turn = 0; turn < TURNS; turn++) ptx_barrier_init(shared.turn_barrier(turn), TILE_WARPS);
        if (SPLIT > 1) ptx_barrier_init(shared.partial_barrier(), 1);
        ptx_publish_barriers();
    }
    if (CLUSTER > 1) {
        warp_barrier();
        ptx_cluster_barrier();
    } else {
        barrier();
    }

    if (warp >= 4 * CONSUMERS) {
        if constexpr (CONSUMER_REGISTERS > 0) ptx_shrink_registers<PRODUCER_REGISTERS>();
        if (warp == 4 * CONSUMERS && ptx_elect()) {
            if (SPLIT > 1) ptx_arrive_expecting(shared.partial_barrier(), PARTIAL_BYTES);
            produce(ARGUMENTS, {shared, &LEFT, &RIGHT, schedule.rank}, schedule);
        }
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) ptx_grow_registers<CONSUMER_REGISTERS>();
        consume(ARGUMENTS, shared, schedule, warp);
    }
}
