// Attention with an online softmax, on the tensor cores of sm_90a.
//
// A block has GROUPS warpgroups of 64 queries each, which share a ring of KEY_BLOCK keys and
// values. Several blocks fit on a multiprocessor, so one's softmax overlaps another's products.
//
// The last coordinate of each tensor map counts 16-byte units, and generated functions give it
// for a batch. So any layout of heads serves, heads that share their keys included.

constexpr int QUERY_BLOCK = 64 * GROUPS;
constexpr int KEY_SLICES = (KEY_DEPTH + SLICE - 1) / SLICE;
constexpr int VALUE_SLICES = (VALUE_DEPTH + SLICE - 1) / SLICE;
constexpr int QUERY_SLICE_BYTES = QUERY_BLOCK * SLICE_BYTES;
constexpr int KEY_SLICE_BYTES = KEY_BLOCK * SLICE_BYTES;
static_assert(QUERY_BYTES + STAGES * STAGE_BYTES + Ring::BYTES + BARRIER_BYTES <= SHARED_BYTES,
              "all must fit");
constexpr int MASK_WORDS = KEY_BLOCK / 32;

// A thread has two rows, 8 apart, and two adjacent columns of every 8.
using Scores = float[KEY_BLOCK / 2];
using Results = float[VALUE_SLICES][SLICE / 2];
INLINE int row_of(int position) { return position / 2 % 2; }
INLINE int column_of(int position) { return position / 4 * 8 + position % 2; }

INLINE float minus_infinity() { return __uint_as_float(0xff800000); }

struct SharedMemory {
    unsigned queries = ptx_dynamic_shared();

    METHOD unsigned keys(unsigned stage) const {
        return queries + QUERY_BYTES + stage * STAGE_BYTES;
    }
    METHOD unsigned values(unsigned stage) const {
        return keys(stage) + KEY_SLICES * KEY_SLICE_BYTES;
    }
    METHOD Ring ring() const { return {keys(STAGES)}; }
    METHOD unsigned query_barrier() const { return ring().barriers + Ring::BYTES; }
};

struct Maps {
    const TensorMap *query, *key, *value;
};

INLINE void copy_queries(PARAMETERS, Maps maps, SharedMemory shared, int batch, int first) {
    int start = query_start(ARGUMENTS, batch);
    ptx_arrive_expecting(shared.query_barrier(), QUERY_BYTES);
#pragma unroll
    for (int slice = 0; slice < KEY_SLICES; slice++) {
        ptx_copy_tile<1>(shared.queries + slice * QUERY_SLICE_BYTES, maps.query,
                         shared.query_barrier(), {slice * SLICE, first, start});
    }
}

INLINE void copy_keys(PARAMETERS, Maps maps, SharedMemory shared, Ring ring, int batch, int first) {
    int keys = key_start(ARGUMENTS, batch), values = value_start(ARGUMENTS, batch);
    ptx_arrive_expecting(ring.full(), STAGE_BYTES);
#pragma unroll
    for (int slice = 0; slice < KEY_SLICES; slice++) {
        ptx_copy_tile<1>(shared.keys(ring.stage) + slice * KEY_SLICE_BYTES, maps.key, ring.full(),
                         {slice * SLICE, first, keys});
    }
#pragma unroll
    for (int slice = 0; slice < VALUE_SLICES; slice++) {
        ptx_copy_tile<1>(shared.values(ring.stage) + slice * KEY_SLICE_BYTES, maps.value,
                         ring.full(), {slice * SLICE, first, values});
    }
}

INLINE void multiply_keys(Scores &scores, unsigned queries, unsigned keys) {
    u64 left = describe_tile(queries), right = describe_tile(keys);
    ptx_begin_products();
#pragma unroll
    for (int depth = 0; depth < KEY_DEPTH; depth += STEP) {
        int slice = depth / SLICE, within = depth % SLICE * OPERAND_BYTES;
        ptx_product(scores, advance(left, slice * QUERY_SLICE_BYTES + within),
                    advance(right, slice * KEY_SLICE_BYTES + within), depth > 0);
    }
    ptx_commit_products();
    ptx_wait_for_products<0>();
    pin(scores);
}

// The scores of 16 keys lie in a thread just as a product wants its left operand.
INLINE void multiply_values(Results &results, const Scores &weights, unsigned values) {
    unsigned left[KEY_BLOCK / STEP][4];
#pragma unroll
    for (int i = 0; i < KEY_BLOCK / 4; i++) {
        left[i / 4][i % 4] = pack_operands(weights[2 * i], weights[2 * i + 1]);
    }
    pin(left);
    pin(results);
    u64 right = describe_tile(values);
    ptx_begin_products();
#pragma unroll
    for (int step = 0; step < KEY_BLOCK / STEP; step++) {
#pragma unroll
        for (int slice = 0; slice < VALUE_SLICES; slice++) {
            unsigned offset = slice * KEY_SLICE_BYTES + step * STEP * SLICE_BYTES;
            ptx_product_from_registers(results[slice], left[step], advance(right, offset));
        }
    }
    ptx_commit_products();
    ptx_wait_for_products<0>();
    pin(results);
}

// Turns dot products into scores. `key` is the thread's first, and bit 0 of `mask` belongs to it.
template <bool IS_WHOLE>
INLINE void apply_score(PARAMETERS, Scores &scores, int batch, const int (&queries)[2], int key,
                        const unsigned (&mask)[2][MASK_WORDS]) {
#pragma unroll
    for (int i = 0; i < KEY_BLOCK / 2; i++) {
        int own = key + column_of(i), inside = IS_WHOLE ? own : least<int>(own, KEYS - 1);
        bool bit = mask[row_of(i)][column_of(i) / 32] & 1u << column_of(i) % 32;
        float value = score(ARGUMENTS, batch, queries[row_of(i)], inside, scores[i], bit);
        scores[i] = own == inside ? value : minus_infinity();
    }
}

struct Softmax {
    float peaks[2] = {minus_infinity(), minus_infinity()};
    float totals[2] = {0, 0};  // Of this thread's columns only.

    // Subtracting first keeps a mask of -3.4e38 from overflowing.
    static METHOD float weigh(float score, float peak) {
        return ptx_exp2((score - peak) * 1.442695041f);
    }

    // Turns scores into weights, and brings the results so far to the same scale.
    METHOD void absorb(Scores &scores, Results &results) {
        float bases[2] = {peaks[0], peaks[1]}, scales[2];
#pragma unroll
        for (int i = 0; i < KEY_BLOCK / 2; i++) {
            bases[row_of(i)] = fmaxf(bases[row_of(i)], scores[i]);
        }
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float peak = fmaxf(bases[row], shuffle_float_xor(bases[row], 1));
            peak = fmaxf(peak, shuffle_float_xor(peak, 2));
            bases[row] = peak == minus_infinity() ? 0 : peak;
            scales[row] = weigh(peaks[row], bases[row]);
            peaks[row] = peak;
            totals[row] *= scales[row];
        }
#pragma unroll
        for (int i = 0; i < KEY_BLOCK / 2; i++) {
            scores[i] = weigh(scores[i], bases[row_of(i)]);
            totals[row_of(i)] += scores[i];
        }
#pragma unroll
        for (int i = 0; i < VALUE_SLICES * SLICE / 2; i++) {
            results[i / 32][i % 32] *= scales[row_of(i)];
        }
    }

    METHOD float total(int row) const {
        float sum = totals[row] + shuffle_float_xor(totals[row], 1);
        return sum + shuffle_float_xor(sum, 2);
    }
};

// The blocks of keys that a block of queries takes. A weight can be rounded only once its row's
// total is known, so with ROUNDS_WEIGHTS it may go through them twice. Places count on through both.
struct Passes {
    int first, last_start, end;

    METHOD Passes(KeyRange range) : first(range.first), last_start(range.first), end(range.end) {
        if (!ROUNDS_WEIGHTS || end - first <= KEY_BLOCK) return;
        last_start += (end - first + KEY_BLOCK - 1) / KEY_BLOCK * KEY_BLOCK;
        end += last_start - first;
    }

    METHOD bool is_in_last(int place) const { return !ROUNDS_WEIGHTS || place >= last_start; }
    METHOD int key(int place) const {
        return is_in_last(place) ? place - (last_start - first) : place;
    }
};

INLINE bool is_zeroed(PARAMETERS, float total) {
    return (ZEROES_MASKED_ROWS && !(total > 0)) || KEYS == 0;
}

#if ROUNDS_WEIGHTS
// `whole` has absorbed all keys.
INLINE void round_weights(PARAMETERS, Scores &weights, const Softmax &whole) {
    float scales[2] = {ptx_reciprocal(whole.total(0)), ptx_reciprocal(whole.total(1))};
#pragma unroll
    for (int i = 0; i < KEY_BLOCK / 2; i++) {
        weights[i] = weight_code(ARGUMENTS, weights[i] * scales[row_of(i)]);
    }
}
#endif

// A thread of a quad has one pair of each run of a strip. Afterwards it has one whole run.
INLINE Run transpose_quad(const Result (&values)[RUN], int lane) {
    // A pair of bytes travels in a word of its own.
    constexpr int PAIR_WORDS = OUTPUT_BYTES == 4 ? 2 : 1, WORDS = 4 * PAIR_WORDS;
    Run run = Run::of(values);
    unsigned words[WORDS];
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
        words[i] =
            OUTPUT_BYTES == 1 ? run.words[i / 2] >> i % 2 * 16 & 0xffff : run.words[i % RUN_WORDS];
    }
#pragma unroll
    for (int distance = 1; distance <= 2; distance *= 2) {
        bool is_upper = lane & distance;
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            if (i / PAIR_WORDS & distance) continue;
            unsigned &lower = words[i], &upper = words[i + distance * PAIR_WORDS];
            unsigned received = shuffle_xor(is_upper ? lower : upper, distance);
            lower = is_upper ? received : lower;
            upper = is_upper ? upper : received;
        }
    }
#pragma unroll
    for (int i = 0; i < RUN_WORDS; i++) {
        run.words[i] =
            OUTPUT_BYTES == 1 ? words[2 * i % WORDS] | words[(2 * i + 1) % WORDS] << 16 : words[i];
    }
    return run;
}

INLINE void store_row(PARAMETERS, const Results &results, int row, float total, int batch,
                      int query, int lane) {
    float scale = ROUNDS_WEIGHTS ? 1 : ptx_reciprocal(total);
    index stored_row = result_row(ARGUMENTS, batch, least<int>(query, QUERIES - 1));
#pragma unroll
    for (int strip = 0; strip * STRIP < VALUE_DEPTH; strip++) {
        Result values[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            int position = strip % 2 * 16 + i / 2 * 4 + row * 2 + i % 2;
            int column =
                least(strip / 2 * SLICE + column_of(position) + lane % 4 * 2, VALUE_DEPTH - 1);
            float value = is_zeroed(ARGUMENTS, total) ? 0 : results[strip / 2][position] * scale;
            values[i] = finish(ARGUMENTS, stored_row, column, value);
        }
        Run run = transpose_quad(values, lane);
        int column = strip * STRIP + lane % 4 * RUN;
        if (query < QUERIES && column < VALUE_DEPTH) {
            run.store(OUTPUT + stored_row * VALUE_DEPTH + column);
        }
    }
}

extern "C" __global__ void __launch_bounds__(GROUPS *GROUP_THREADS, RESIDENT_BLOCKS)
    KERNEL_NAME(TENSOR_MAPS PARAMETERS) {
    Maps maps = {&QUERY, &KEY, &VALUE};
    SharedMemory shared;
    unsigned query_blocks = (QUERIES + QUERY_BLOCK - 1) / QUERY_BLOCK;
    int batch = block_index_x() / query_blocks;
    // Under a causal mask the last queries take longest, so they start first.
    int top = (query_blocks - 1 - block_index_x() % query_blocks) * QUERY_BLOCK;
    int warp = shuffle(thread_index() / LANES, 0), lane = thread_index() % LANES;
    if (warp == 0 && ptx_elect()) {
        ptx_prefetch_map(&QUERY);
        ptx_prefetch_map(&KEY);
        ptx_prefetch_map(&VALUE);
        shared.ring().start(4 * GROUPS);
        ptx_barrier_init(shared.query_barrier(), 1);
        ptx_publish_barriers();
    }
    barrier();
    wait_for_previous_kernel();
    release_next_kernel();
    KeyRange range = visible_keys<QUERY_BLOCK, KEY_BLOCK>(ARGUMENTS, [&](int row) {
        return Query{batch, least<int>(top + row, QUERIES - 1)};
    });
    Passes passes = range;
    int first = passes.first, end = passes.end;
    if (warp == 0 && ptx_elect()) {
        copy_queries(ARGUMENTS, maps, shared, batch, top);
        Ring ring = shared.ring();
        for (int place = first; place < end && ring.lap == 0; place += KEY_BLOCK, ring.step()) {
            copy_keys(ARGUMENTS, maps, shared, ring, batch, passes.key(place));
        }
    }
    warp_barrier();

    int query = top + warp * 16 + lane / 4;
    int queries[2] = {least<int>(query, QUERIES - 1), least<int>(query + 8, QUERIES - 1)};
    Results results = {};
    Softmax softmax, whole;
    Ring ring = shared.ring(), behind = ring;
#pragma unroll 1
    for (int place = first; place < end; place += KEY_BLOCK, ring.step()) {
        int key = passes.key(place);
        unsigned mask[2][MASK_WORDS];
#pragma unroll
        for (int i = 0; i < 2 * MASK_WORDS; i++) {
            int word = least<int>(key / 32 + i / 2, (KEYS - 1) / 32);
            mask[i % 2][i / 2] = mask_word(ARGUMENTS, batch, queries[i % 2], word) >> lane % 4 * 2;
        }
        if (place == first) ptx_wait_for_phase(shared.query_barrier(), 0);
        ring.wait_until_full();
        Scores scores;
        multiply_keys(scores, shared.queries + warp / 4 * 64 * SLICE_BYTES,
                      shared.keys(ring.stage));

        // The stage before is refilled only now, when the other warps have likely left it.
        int next = place + (STAGES - 1) * KEY_BLOCK;
        if (place > first && next < end) {
            if (warp == 0 && ptx_elect()) {
                ptx_wait_for_phase(behind.free(), behind.lap);
                copy_keys(ARGUMENTS, maps, shared, behind, batch, passes.key(next));
            }
            warp_barrier();
        }

        if (WHOLE_KEYS || key + KEY_BLOCK <= KEYS) {
            apply_score<true>(ARGUMENTS, scores, batch, queries, key + lane % 4 * 2, mask);
        } else {
            apply_score<false>(ARGUMENTS, scores, batch, queries, key + lane % 4 * 2, mask);
        }
        softmax.absorb(scores, results);
#if ROUNDS_WEIGHTS
        if (place == first || !passes.is_in_last(place)) whole = softmax;
        if (passes.is_in_last(place)) round_weights(ARGUMENTS, scores, whole);
#endif
        if (passes.is_in_last(place)) multiply_values(results, scores, shared.values(ring.stage));
        if (lane == 0) ptx_arrive(ring.free());
        behind = ring;
    }
    // With no keys, the copy of the queries must still land before the block ends.
    if (KEYS == 0) ptx_wait_for_phase(shared.query_barrier(), 0);

#pragma unroll
    for (int row = 0; row < 2; row++) {
        store_row(ARGUMENTS, results, row, softmax.total(row), batch, query + 8 * row, lane);
    }
}
