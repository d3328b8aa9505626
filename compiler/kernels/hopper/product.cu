// A matrix product, or a convolution as one, on the tensor cores of sm_90a.
//
// One thread, the producer, keeps the copy engine filling a ring of slices of both operands.
// Warpgroups, the consumers, multiply the slices and finish the tiles. A block stays for many
// tiles, and the ring runs on from one to the next.

// With two or more consumers, the producer is a whole warpgroup, which can give its registers away.
constexpr int THREADS = CONSUMERS * GROUP_THREADS + (CONSUMER_REGISTERS ? GROUP_THREADS : LANES);

// Starts the copies of one tile's slices.
struct Feeder {
    SharedMemory shared;
    unsigned rank;
    int row, strip;
    int x, y, image;

    METHOD void aim(PARAMETERS, Tile tile) {
        // A block that shares an operand fetches its part for all.
        row = tile.row + rank % CLUSTER_COLUMNS * (TILE_ROWS / CLUSTER_COLUMNS);
        strip = tile.column / STRIP + rank % CLUSTER_ROWS * (STRIPS / CLUSTER_ROWS);
#if CONVOLUTION
        unsigned line = (unsigned)row / (unsigned)OUTPUT_WIDTH;
        x = (row - line * (int)OUTPUT_WIDTH) * STRIDE_X - PADDING_X;
        y = line % (unsigned)OUTPUT_HEIGHT * STRIDE_Y - PADDING_Y;
        image = line / (unsigned)OUTPUT_HEIGHT;
#endif
    }

    METHOD void copy_left(PARAMETERS, Ring ring, unsigned slice) const {
        unsigned to = shared.left(ring.stage) + rank % CLUSTER_COLUMNS * (LEFT_BYTES / CLUSTER_COLUMNS);
        int channel = slice % TAP_SLICES * SLICE;
#if CONVOLUTION
        unsigned tap = slice / TAP_SLICES;
        ptx_copy_pixels<CLUSTER_COLUMNS>(to, &LEFT, ring.full(), {channel, x, y, image},
                                         tap % WINDOW_WIDTH * DILATION_X,
                                         tap / WINDOW_WIDTH * DILATION_Y);
#else
        ptx_copy_tile<CLUSTER_COLUMNS>(to, &LEFT, ring.full(), {channel, row});
#endif
    }

    // A tap's last slice may run into the next tap, where the left operand is zero.
    static METHOD int depth(unsigned slice) {
        if (TAP_STRIDE == TAP_SLICES * SLICE || SLICES == TAP_SLICES) return slice * SLICE;
        return slice / TAP_SLICES * TAP_STRIDE + slice % TAP_SLICES * SLICE;
    }

    METHOD void copy_right(PARAMETERS, Ring ring, unsigned slice) const {
        unsigned to = shared.right(ring.stage) + rank % CLUSTER_ROWS * (RIGHT_BYTES / CLUSTER_ROWS);
        ptx_arrive_expecting(ring.full(), STAGE_BYTES);
        ptx_copy_tile<CLUSTER_ROWS>(to, &RIGHT, ring.full(), {depth(slice), 0, 0, 0, strip});
    }
};

INLINE void produce(PARAMETERS, SharedMemory shared, const Schedule &schedule) {
    Feeder feeder = {shared, schedule.rank};
    unsigned patch = schedule.first();
    feeder.aim(ARGUMENTS, schedule.tile(patch));
    int first = schedule.first_slice(), end = first + schedule.slices();

    // The weights depend on no earlier kernel, so they travel while that one still runs.
    int slice = least(first + STAGES, end);
    Ring ring = shared.ring();
#pragma unroll 1
    for (int early = first; early < slice; early++, ring.step()) {
        feeder.copy_right(ARGUMENTS, ring, early);
    }
#pragma unroll 1
    for (int later = slice; later < least(slice + PREFETCHED_SLICES, end); later++) {
        ptx_prefetch_tile(&RIGHT, {Feeder::depth(later), 0, 0, 0, feeder.strip});
    }
    wait_for_previous_kernel();
    if (!EARLY_RELEASE) release_next_kernel();
    ring = shared.ring();
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) {
        if (stage == schedule.slices()) break;
        feeder.copy_left(ARGUMENTS, ring, first + stage);
        ring.step();
    }

    for (;; slice = first) {
#pragma unroll 1
        for (; slice < end; slice++, ring.step()) {
            ring.wait_until_free();
            feeder.copy_right(ARGUMENTS, ring, slice);
            feeder.copy_left(ARGUMENTS, ring, slice);
        }
        patch += schedule.stride();
        if (patch >= schedule.end()) break;
        feeder.aim(ARGUMENTS, schedule.tile(patch));
    }

    // The block must outlive the arrivals that other blocks send to its barriers.
#pragma unroll 1
    for (int stage = 0; SHARERS > 1 && stage < STAGES; stage++, ring.step()) ring.wait_until_free();
}

// Tells every producer that writes to the stage that this warp has read it.
INLINE void free_stage(Ring ring, int lane) {
    if (lane >= SHARERS) return;
    if (SHARERS == 1) {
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
        unsigned offset = ring.stage * STAGE_BYTES + step * STEP * 2;
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++) {
            ptx_product(sums[block], advance(left, offset + block * 64 * SLICE_BYTES),
                        advance(right, offset), adds || step > 0);
        }
    }
    ptx_commit_products();
}

INLINE void consume(PARAMETERS, SharedMemory shared, const Schedule &schedule, int block_warp) {
    int team = TEAMS == 1 ? 0 : block_warp / TEAM_WARPS, warp = block_warp % TEAM_WARPS;
    int lane = thread_index() % LANES, slices = schedule.slices();
    u64 left = describe_tile(shared.left(0) + warp / 4 * ROW_BLOCKS * 64 * SLICE_BYTES);
    u64 right = describe_tile(shared.right(0));
    Ring ring = shared.ring();
    ring.skip(team * slices);
    // The first team's first turn needs no signal.
    unsigned turn_parity = team == 0;

    wait_for_previous_kernel();
#pragma unroll 1
    for (unsigned patch = schedule.first() + team * schedule.stride(); patch < schedule.end();
         patch += TEAMS * schedule.stride()) {
        Epilogue epilogue;
        epilogue.begin(ARGUMENTS, schedule.tile(patch), warp, lane, schedule.rank);
        if (TEAMS > 1) ptx_wait_for_phase(shared.turn(team), turn_parity);
        turn_parity ^= 1;

        Sums sums;
        multiply_slice(sums, left, right, ring, false);
#pragma unroll 1
        for (int slice = 1; slice < slices; slice++) {
            Ring previous = ring;
            ring.step();
            multiply_slice(sums, left, right, ring, true);
            ptx_wait_for_products<1>();
            free_stage(previous, lane);
        }
        if (TEAMS > 1 && lane == 0) ptx_arrive(shared.turn((team + 1) % TEAMS));
        ptx_wait_for_products<0>();
        pin(sums);
        free_stage(ring, lane);
        ring.skip(1 + (TEAMS - 1) * slices);

        epilogue.end(ARGUMENTS, sums, shared);
        if (SPLIT > 1) break;
    }
}

extern "C" __global__ void RESIDENT_BOUNDS(THREADS, RESIDENT_BLOCKS) KERNEL_NAME(ENTRY_PARAMETERS) {
    SharedMemory shared;
    Schedule schedule(ROWS, COLUMNS);
    // The shuffle shows the compiler that a warp's lanes agree.
    int warp = shuffle(thread_index() / LANES, 0);
    if (EARLY_RELEASE) release_next_kernel();
    if (warp == 4 * CONSUMERS && ptx_elect()) {
        ptx_prefetch_map(&RIGHT);
        ptx_prefetch_map(&LEFT);
    }
    if (warp == 0 && ptx_elect()) {
        shared.ring().start(TEAM_WARPS * SHARERS);
        for (int team = 0; team < TEAMS; team++) ptx_barrier_init(shared.turn(team), TEAM_WARPS);
        if (SPLIT > 1) {
            ptx_barrier_init(shared.partial_barrier(), 1);
            ptx_arrive_expecting(shared.partial_barrier(), PARTIAL_BYTES);
        }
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
        if (warp == 4 * CONSUMERS && ptx_elect()) produce(ARGUMENTS, shared, schedule);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) ptx_grow_registers<CONSUMER_REGISTERS>();
        consume(ARGUMENTS, shared, schedule, warp);
    }
}
