// A product with the weights of codes.h, on the tensor cores of sm_90a.
//
// Only the tall operand of an instruction can come from registers, so this computes the transpose.
// Each consumer warp unpacks WARP_TILES tiles of columns, and multiplies them by the TILE_ROWS rows
// that one thread, the producer, keeps copying into a ring. Codes reach a thread through a ring of
// its own, CODE_STAGES slices ahead, which takes no registers and needs no barrier.
//
// A job is one of SPLITS parts of a tile's depth, and a block stays for many jobs.

constexpr int CONSUMER_WARPS = 4 * CONSUMERS, CONSUMER_THREADS = CONSUMERS * GROUP_THREADS;
constexpr int WARP_COLUMNS = WARP_TILES * CODE_TILE, TILE_COLUMNS = CONSUMER_WARPS * WARP_COLUMNS;
constexpr int STAGE_BYTES = TILE_ROWS * SLICE_BYTES;
constexpr int PASS_PITCH = WARP_COLUMNS + 4;

// A thread has two columns, 8 apart, and two adjacent rows of every 8.
using Sums = float[WARP_TILES][TILE_ROWS / 2];

struct SharedMemory {
    static constexpr int PLACES = CODE_STAGES * WARP_TILES * CONSUMER_THREADS;
    unsigned start = ptx_dynamic_shared();

    static METHOD unsigned place(int stage, int j) {
        return (stage * WARP_TILES + j) * CONSUMER_THREADS + thread_index();
    }
    METHOD unsigned left(unsigned stage) const { return start + stage * STAGE_BYTES; }
    METHOD unsigned codes(unsigned place) const {
        return left(STAGES) + place * unsigned(sizeof(FragmentCodes));
    }
    METHOD unsigned scales(unsigned place) const {
        return codes(PLACES) + place * unsigned(sizeof(FragmentScales));
    }
    METHOD unsigned pass(int warp) const {
        return scales(PLACES) + warp * PASS_ROWS * PASS_PITCH * 4;
    }
    METHOD Ring ring() const { return {pass(CONSUMER_WARPS)}; }
};

static_assert(STAGES * STAGE_BYTES +
                      SharedMemory::PLACES * (sizeof(FragmentCodes) + sizeof(FragmentScales)) +
                      CONSUMER_WARPS * PASS_ROWS * PASS_PITCH * 4 + Ring::BYTES <=
                  SHARED_BYTES,
              "the layout must fit");

struct Job {
    unsigned number;
    int row, column, first_slice, end_slice;

    METHOD bool exists(PARAMETERS) const {
        return number <
               unsigned(DIVIDE_UP(ROWS, TILE_ROWS)) * DIVIDE_UP(COLUMNS, TILE_COLUMNS) * SPLITS;
    }
};

// Tiles go down a band of rows, column after column, while the band stays in the cache.
INLINE Job job_of(PARAMETERS, unsigned number) {
    constexpr unsigned BAND_TILES = BAND * DIVIDE_UP(COLUMNS, TILE_COLUMNS);
    unsigned tile = number / SPLITS, split = number % SPLITS;
    unsigned top = tile / BAND_TILES * BAND, within = tile % BAND_TILES;
    unsigned height = LARGER(least<int>(BAND, DIVIDE_UP(ROWS, TILE_ROWS) - top), 1);
    return {number, int((top + within % height) * TILE_ROWS), int(within / height * TILE_COLUMNS),
            int(split * CODE_SLICES / SPLITS), int((split + 1) * CODE_SLICES / SPLITS)};
}

INLINE Job first_job(PARAMETERS) { return job_of(ARGUMENTS, block_index_x()); }
INLINE Job next_job(PARAMETERS, Job job) { return job_of(ARGUMENTS, job.number + MOST_BLOCKS); }

INLINE void produce(PARAMETERS, SharedMemory shared, const TensorMap *left) {
    wait_for_previous_kernel();
    release_next_kernel();
    Ring ring = shared.ring();
#pragma unroll 1
    for (Job job = first_job(ARGUMENTS); job.exists(ARGUMENTS); job = next_job(ARGUMENTS, job)) {
#pragma unroll 1
        for (int slice = job.first_slice; slice < job.end_slice; slice++, ring.step()) {
            ring.wait_until_free();
            ptx_arrive_expecting(ring.full(), STAGE_BYTES);
            ptx_copy_tile<1>(shared.left(ring.stage), left, ring.full(), {slice * SLICE, job.row});
        }
    }
}

template <int WORDS> INLINE void start_copy(unsigned to, const Packet<unsigned, WORDS> *from) {
#pragma unroll
    for (int word = 0; word < WORDS; word += 4) {
        if constexpr (WORDS < 4) {
            ptx_copy_few_async<WORDS * 4>(to, from);
        } else {
            ptx_copy_async(to + word * 4, from->at + word, 16);
        }
    }
}

// A thread's fragments, for one job after another. Past the end it fetches the last ones again.
struct CodeRing {
    SharedMemory shared;
    int warp;
    Job job;
    int slice = job.first_slice, stage = 0;

    METHOD void fetch(PARAMETERS) {
#pragma unroll
        for (int j = 0; j < WARP_TILES; j++) {
            int tile = unsigned(job.column) / CODE_TILE + warp * WARP_TILES + j;
            if (COLUMNS % TILE_COLUMNS != 0) tile = least<int>(tile, (COLUMNS - 1) / CODE_TILE);
            unsigned place = shared.place(stage, j);
            start_copy(shared.codes(place), codes_at(CODES, tile, slice, lane_index()));
            start_copy(shared.scales(place), scales_at(SCALES, tile, slice, lane_index()));
        }
        ptx_commit_copies();
        if (++stage == CODE_STAGES) stage = 0;
        if (++slice < job.end_slice) return;
        Job next = next_job(ARGUMENTS, job);
        if (next.exists(ARGUMENTS)) job = next;
        slice = next.exists(ARGUMENTS) ? job.first_slice : slice - 1;
    }

    // Their place is free for `fetch` once they have been used.
    METHOD void take(Fragment (&fragments)[WARP_TILES]) const {
        ptx_wait_for_copies<CODE_STAGES - 1>();
#pragma unroll
        for (int j = 0; j < WARP_TILES; j++) {
            unsigned place = shared.place(stage, j);
            fragments[j] = {*(const FragmentCodes *)ptx_shared_pointer(shared.codes(place)),
                            *(const FragmentScales *)ptx_shared_pointer(shared.scales(place))};
        }
    }
};

// Each span has its own registers, so that one is unpacked while the other is multiplied.
INLINE void accumulate(PARAMETERS, Sums &sums, CodeRing &codes, Ring &ring, int slices) {
    unsigned weights[SLICE_SPANS][WARP_TILES][2][4];
    u64 left = describe_tile(codes.shared.left(0));
    Ring previous = ring;
#pragma unroll 1
    for (int slice = 0; slice < slices; slice++) {
        Fragment fragments[WARP_TILES];
        codes.take(fragments);
#pragma unroll
        for (int span = 0; span < SLICE_SPANS; span++) {
            ptx_wait_for_products<1>();
            if (span == 1 && slice > 0 && lane_index() == 0) ptx_arrive(previous.free());
#pragma unroll
            for (int j = 0; j < WARP_TILES; j++) {
                unpack_for_tensor_cores(weights[span][j], fragments[j], span);
                pin(weights[span][j]);
            }
            if (span == 0) ring.wait_until_full();
            ptx_begin_products();
#pragma unroll
            for (int n = 0; n < 2 * WARP_TILES; n++) {
                int step = n / WARP_TILES, j = n % WARP_TILES;
                unsigned offset = ring.stage * STAGE_BYTES + (span * SPAN + step * STEP) * 2;
                ptx_transposed_product(sums[j], weights[span][j][step], advance(left, offset));
            }
            ptx_commit_products();
        }
        codes.fetch(ARGUMENTS);
        previous = ring;
        ring.step();
    }
    ptx_wait_for_products<0>();
    pin(sums);
    if (lane_index() == 0) ptx_arrive(previous.free());
}

#if SPLITS > 1
// Whether this warp ended last, and now holds the sums of all parts, added in their order.
INLINE bool join_splits(PARAMETERS, Sums &sums, Job job, int warp) {
    constexpr int FOURS = TILE_ROWS / 8, PART = WARP_TILES * FOURS * LANES;
    unsigned number = job.number / SPLITS * CONSUMER_WARPS + warp;
    Packet<float, 4> *parts =
        (Packet<float, 4> *)PARTS + index(number) * SPLITS * PART + lane_index();
#pragma unroll
    for (int n = 0; n < WARP_TILES * FOURS; n++) {
        float *four = sums[n / FOURS] + n % FOURS * 4;
        parts[job.number % SPLITS * PART + n * LANES] = {{four[0], four[1], four[2], four[3]}};
        four[0] = four[1] = four[2] = four[3] = 0;
    }
    if (!is_last_warp((unsigned *)COUNTERS + number, SPLITS)) return false;
#pragma unroll 1
    for (int split = 0; split < SPLITS; split++) {
        constexpr int AT_ONCE = SMALLER(WARP_TILES * FOURS, 16);
#pragma unroll
        for (int first = 0; first < WARP_TILES * FOURS; first += AT_ONCE) {
            unsigned words[AT_ONCE][4];
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++) {
                ptx_load_coherent(words[n], parts + split * PART + (first + n) * LANES);
            }
#pragma unroll
            for (int n = 0; n < AT_ONCE * 4; n++) {
                int place = first * 4 + n;
                sums[place / (FOURS * 4)][place % (FOURS * 4)] +=
                    f32_from_bits(words[n / 4][n % 4]);
            }
        }
    }
    return true;
}
#endif

INLINE void store_sums(PARAMETERS, const Sums &sums, float *staged, int top, int first_column) {
    constexpr int ACROSS = WARP_COLUMNS / EPILOGUE_COLUMNS, DOWN = LANES / ACROSS;
    constexpr int AT_ONCE = SMALLER(4, PASS_ROWS / DOWN);
    int lane = lane_index(), within = lane % ACROSS * EPILOGUE_COLUMNS;
    int column = first_column + within;
#pragma unroll 1
    for (int pass = 0; pass < TILE_ROWS / PASS_ROWS && top < ROWS; pass++, top += PASS_ROWS) {
        warp_barrier();
#pragma unroll
        for (int part = 0; part < TILE_ROWS / PASS_ROWS; part++) {
            if (part != pass) continue;
#pragma unroll
            for (int n = 0; n < WARP_TILES * PASS_ROWS / 2; n++) {
                int j = n / (PASS_ROWS / 2), i = n % (PASS_ROWS / 2);
                int row = i / 4 * 8 + lane % 4 * 2 + i % 2;
                staged[row * PASS_PITCH + j * CODE_TILE + i / 2 % 2 * 8 + lane / 4] =
                    sums[j][part * PASS_ROWS / 2 + i];
            }
        }
        warp_barrier();
        if (column >= COLUMNS) continue;
#pragma unroll 1
        for (int first = lane / ACROSS; first < PASS_ROWS; first += AT_ONCE * DOWN) {
            Result results[AT_ONCE][EPILOGUE_COLUMNS];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                int row = first + i * DOWN;
                auto run =
                    *(const Packet<float, EPILOGUE_COLUMNS> *)(staged + row * PASS_PITCH + within);
                finish(ARGUMENTS, 0, least<int>(top + row, ROWS - 1), column, run.at, results[i]);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                int row = top + first + i * DOWN;
                if (row < ROWS) store(ARGUMENTS, 0, row, column, results[i]);
            }
        }
    }
}

INLINE void consume(PARAMETERS, SharedMemory shared, int warp) {
    // The weights depend on no earlier kernel, so they travel while that one still runs.
    CodeRing codes = {shared, warp, first_job(ARGUMENTS)};
#pragma unroll 1
    for (int stage = 0; stage < CODE_STAGES; stage++) codes.fetch(ARGUMENTS);
    wait_for_previous_kernel();
    Ring ring = shared.ring();
#pragma unroll 1
    for (Job job = first_job(ARGUMENTS); job.exists(ARGUMENTS); job = next_job(ARGUMENTS, job)) {
        Sums sums = {};
        pin(sums);
        accumulate(ARGUMENTS, sums, codes, ring, job.end_slice - job.first_slice);
#if SPLITS > 1
        if (!join_splits(ARGUMENTS, sums, job, warp)) continue;
#endif
        float *staged = (float *)ptx_shared_pointer(shared.pass(warp));
        store_sums(ARGUMENTS, sums, staged, job.row, job.column + warp * WARP_COLUMNS);
    }
    ptx_wait_for_copies<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    KERNEL_NAME(TENSOR_MAPS PARAMETERS) {
    SharedMemory shared;
    // The shuffle shows the compiler that a warp's lanes agree.
    int warp = shuffle(thread_index() / LANES, 0);
    if (warp == CONSUMER_WARPS && ptx_elect()) {
        ptx_prefetch_map(&LEFT);
        shared.ring().start(CONSUMER_WARPS);
        ptx_publish_barriers();
    }
    barrier();
    if (warp >= CONSUMER_WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0) ptx_shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && ptx_elect()) produce(ARGUMENTS, shared, &LEFT);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) ptx_grow_registers<CONSUMER_REGISTERS>();
        consume(ARGUMENTS, shared, warp);
    }
}
