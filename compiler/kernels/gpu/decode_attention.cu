// Attention for a few queries over many keys, which takes as long as reading the cache does.
//
// A block's one tile of rows holds the queries of GROUP heads that share their keys and values.
// Its warps take different keys, and up to SPLITS blocks share a long cache. Each ends with a
// summary of its keys, and those are merged in a fixed order.
//
// Generated, with HAS_APPENDED: append(point, first_key, end_key), which adds to the cache. With
// COMPUTES_QUERY: compute_query(batch, row, chunk, values), as QUERY has yet to be stored.

constexpr int WARPS = THREADS / LANES;
// Merging the summaries of blocks takes as long as this many keys do.
constexpr int LEAST_SHARE = 256;

// Each warp copies its own keys and values, so none waits for another.
typedef Transfer<KeyLayout, WARP_KEYS, LANES> KeyTransfer;
typedef Transfer<ValueLayout, WARP_KEYS, LANES> ValueTransfer;

struct Summary {
    Packet<float, 4> sums[BLOCK_COLUMNS / 4];
    // The largest score, and the total of the weights.
    Packet<float, 4> softmax;
};

constexpr int WARP_CHUNKS = KeyTransfer::SIZE + ValueTransfer::SIZE;
static_assert(sizeof(Summary) == SUMMARY_FLOATS * sizeof(float), "PARTS has this layout");
static_assert(LARGER((QueryTransfer::SIZE + WARPS * WARP_CHUNKS) * sizeof(Chunk),
                     WARPS * TILE * sizeof(Summary)) <= SHARED_BYTES,
              "the operands and the summaries must each fit");

// Four columns of a summary.
struct Merged {
    Packet<float, 4> sums;
    float largest, total;
};

// Merges `count` summaries that are TILE apart.
template <class Load>
INLINE Merged merge(const Summary *summaries, int count, int column, Load load) {
    Merged merged = {{}, -INFINITY_F32, 0};
#pragma unroll 8
    for (int i = 0; i < count; i++) {
        auto sums = load(&summaries[i * TILE].sums[column / 4]);
        auto softmax = load(&summaries[i * TILE].softmax);
        float largest = larger_score(merged.largest, softmax.at[0]), base = baseline(largest);
        float shrink = weight_of(merged.largest, base), weight = weight_of(softmax.at[0], base);
#pragma unroll
        for (int n = 0; n < 4; n++) {
            merged.sums.at[n] = fma_f32(weight, sums.at[n], merged.sums.at[n] * shrink);
        }
        merged.total = fma_f32(weight, softmax.at[1], merged.total * shrink);
        merged.largest = largest;
    }
    return merged;
}

INLINE void summarize(Summary *summaries, const WarpSums &sums, const Rows &rows, int queries) {
#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++) {
        float total = whole_total(rows, 0, r);
        if (own_row(r) >= queries) continue;
        Summary &summary = summaries[own_row(r)];
        if (own_column(0) == 0) summary.softmax = {{rows.largest[0][r], total}};
#pragma unroll
        for (int m = 0; m < COLUMN_TILES * OWN_COLUMNS; m++) {
            int j = m / OWN_COLUMNS, c = m % OWN_COLUMNS, column = j * TILE + own_column(c);
            summary.sums[column / 4].at[column % 4] = sums.tiles[0][j].at[r][c];
        }
    }
}

INLINE void store_merged(PARAMETERS, Query query, int column, const Merged &merged) {
    float factor = normalizer(ARGUMENTS, merged.total), results[4];
#pragma unroll
    for (int n = 0; n < 4; n++) results[n] = normalized(merged.sums.at[n], factor);
#pragma unroll
    for (int n = 0; n < 4; n += EPILOGUE_COLUMNS) {
        if (column + n < COLUMNS) {
            finish_and_store(ARGUMENTS, query.batch, query.row, column + n, results + n);
        }
    }
}

template <class Transfer> INLINE void await_older_copy(Transfer &transfer, Chunk *to) {
    transfer.finish(to);
    wait_for_copies<1>();
    warp_barrier();
}

#if COMPUTES_QUERY
// Other kernels may read the queries too, so one block stores them.
template <class QueryAt> INLINE void load_queries(PARAMETERS, QueryAt query_at, bool is_first) {
#pragma unroll
    for (int slot = 0; slot < QueryTransfer::SLOTS; slot++) {
        if (!QueryTransfer::has(slot)) continue;
        int row = QueryTransfer::row(slot), column = QueryTransfer::chunk(slot) * CHUNK_LENGTH;
        Chunk chunk = {};
        if (row < GROUP * ROWS && column < DEPTH) {
            Query query = query_at(row);
            float values[CHUNK_LENGTH];
            compute_query(ARGUMENTS, query.batch, query.row, QueryTransfer::chunk(slot), values);
            chunk = narrow_chunk(values);
            index offset = query_offset(ARGUMENTS, query.batch, query.row) + column;
            if (is_first) *(Chunk *)(QUERY + offset) = chunk;
        }
        shared_chunks[QueryTransfer::place(slot)] = chunk;
    }
}
#endif

#if HAS_APPENDED
// The first warps have the queries to compute, so the last ones start on this.
INLINE void append_to_cache(PARAMETERS, index cache, KeyRange keys) {
#pragma unroll 1
    for (index point = THREADS - 1 - thread_index(); point < APPENDED; point += THREADS) {
        append(ARGUMENTS, cache * APPENDED + point, keys.first, keys.end);
    }
}
#endif

// Leaves a summary for each warp and query in shared memory. The next keys and the next values are
// each on their way for as long as the others are used.
template <class QueryAt>
INLINE void attend(PARAMETERS, QueryAt query_at, int first_column, KeyRange range) {
    index batch = query_at(0).batch;
    const Operand *key = (const Operand *)KEY + key_offset(ARGUMENTS, batch, 0);
    const Operand *value =
        (const Operand *)VALUE + value_offset(ARGUMENTS, batch, 0) + first_column;
    Chunk *queries = shared_chunks;
    Chunk *keys = queries + QueryTransfer::SIZE + warp_index() * WARP_CHUNKS;
    Chunk *values = keys + KeyTransfer::SIZE;
    QueryTransfer query_transfer;
    KeyTransfer key_transfer;
    ValueTransfer value_transfer;
    auto start_keys = [&](index first) {
        if (first >= range.end) return commit_copies();
        start_copy(key_transfer, keys, key + first * KEY_PITCH, KEY_PITCH, KEYS - first, DEPTH);
    };
    auto start_values = [&](index first) {
        if (first >= range.end) return commit_copies();
        start_copy(value_transfer, values, value + first * VALUE_PITCH, VALUE_PITCH, KEYS - first,
                   WIDTH - first_column);
    };

#pragma unroll
    for (int slot = 0; slot < (COMPUTES_QUERY ? 0 : QueryTransfer::SLOTS); slot++) {
        Query query = query_at(QueryTransfer::row(slot));
        int column = QueryTransfer::chunk(slot) * CHUNK_LENGTH;
        index offset = query_offset(ARGUMENTS, query.batch, query.row) + column;
        query_transfer.start(queries, slot, (const Operand *)QUERY + offset, column < DEPTH);
    }
    commit_copies();
    index first = range.first + warp_index() * WARP_KEYS;
    start_keys(first);
    start_values(first);
    if (!COMPUTES_QUERY) query_transfer.finish(queries);
    wait_for_copies<2>();
    barrier();

    WarpSums sums = {};
    Rows rows = rows_without_keys();
#pragma unroll 1
    for (; first < range.end; first += BLOCK_KEYS) {
        Scores scores = {};
        await_older_copy(key_transfer, keys);
        multiply_keys(scores, {queries}, keys);
        warp_barrier();
        start_keys(first + BLOCK_KEYS);
        apply_score<false>(ARGUMENTS, scores, query_at, first);
        weigh(scores, sums, rows);
        await_older_copy(value_transfer, values);
        multiply_values(sums, scores, values);
        warp_barrier();
        start_values(first + BLOCK_KEYS);
    }
    barrier();
    summarize((Summary *)shared_chunks + warp_index() * TILE, sums, rows, GROUP * ROWS);
    barrier();
}

extern "C" __global__ void LAUNCH_BOUNDS_OF_PAIRED(THREADS) KERNEL_NAME(PARAMETERS) {
    constexpr unsigned ACROSS = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS), FOURS = BLOCK_COLUMNS / 4;
    unsigned number = block_index_x() / unsigned(SPLITS);
    unsigned split = block_index_x() % unsigned(SPLITS);
    int first_column = number % ACROSS * BLOCK_COLUMNS, queries = GROUP * ROWS;
    // The rest of the tile repeats the last query.
    auto query_at = [&](int row) {
        unsigned own = SMALLER(row, queries - 1);
        return Query{index(number / ACROSS * GROUP + own % GROUP), index(own / GROUP)};
    };

    release_next_kernel();
    // Blocks that no mask can give any keys make room at once.
    if (split > 0 && split * LEAST_SHARE >= KEYS) return;
    wait_for_previous_kernel();
    KeyRange all = visible_keys<TILE, WARP_KEYS>(ARGUMENTS, query_at);
    index share = LEAST_SHARE, length = all.end - all.first;
    if (length > share * SPLITS) {
        share = DIVIDE_UP(divide_sizes(length + SPLITS - 1, SPLITS), WARP_KEYS) * WARP_KEYS;
    }
    unsigned splits = length > share ? divide_sizes(length + share - 1, share) : 1;
    if (split >= splits) return;
    index first = all.first + split * share;
#if COMPUTES_QUERY
    load_queries(ARGUMENTS, query_at, split == 0);
#endif
#if HAS_APPENDED
    // Hidden keys must be stored too, by the blocks at either end.
    constexpr index ALL = index(1) << (8 * sizeof(index) - 2);
    append_to_cache(ARGUMENTS, number,
                    {split == 0 ? 0 : first, split == splits - 1 ? ALL : first + share});
    barrier();
#endif
    attend(ARGUMENTS, query_at, first_column, {first, SMALLER(first + share, all.end)});

    Summary *parts = (Summary *)PARTS + index(number) * SPLITS * TILE;
#pragma unroll 1
    for (unsigned place = thread_index(); place < queries * FOURS; place += THREADS) {
        int row = place / FOURS, column = place % FOURS * 4;
        auto load = [](const Packet<float, 4> *from) { return *from; };
        Merged merged = merge((const Summary *)shared_chunks + row, WARPS, column, load);
        if (splits == 1) {
            store_merged(ARGUMENTS, query_at(row), first_column + column, merged);
            continue;
        }
        Summary &part = parts[split * TILE + row];
        part.sums[column / 4] = merged.sums;
        if (column == 0) part.softmax = {{merged.largest, merged.total}};
    }
    if (splits == 1 || !is_last_block((unsigned *)COUNTERS + number, splits, shared_chunks->at)) {
        return;
    }
#pragma unroll 1
    for (unsigned place = thread_index(); place < queries * FOURS; place += THREADS) {
        int row = place / FOURS, column = place % FOURS * 4;
        auto load = [](const Packet<float, 4> *from) {
            Chunk words;
            load_coherent(words.at, from);
            return Packet<float, 4>{{f32_from_bits(words.at[0]), f32_from_bits(words.at[1]),
                                     f32_from_bits(words.at[2]), f32_from_bits(words.at[3])}};
        };
        store_merged(ARGUMENTS, query_at(row), first_column + column,
                     merge(parts + row, splits, column, load));
    }
}
