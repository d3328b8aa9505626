// Attention for one query row at a time, with the operands of attention_tiles.h.
//
// A set of KEY_THREADS threads takes one key after another, KEYS_AT_ONCE of them in flight. Each
// set ends with a summary of its keys, and the block merges those. A long row is shared among
// SPLITS blocks, whose summaries are merged in the same way.

constexpr int SETS = THREADS / KEY_THREADS;
constexpr int KEY_CHUNKS = DIVIDE_UP(DEPTH / CHUNK_LENGTH, KEY_THREADS);
constexpr int VALUE_CHUNKS = DIVIDE_UP(WIDTH / CHUNK_LENGTH, KEY_THREADS);

struct alignas(16) Summary {
    float sums[WIDTH], largest, total;
};
static_assert(sizeof(Summary) <= SUMMARY_FLOATS * sizeof(float), "a summary must fit");

// A lane's `part`-th chunk of a row of `length`.
INLINE Chunk load_own(const Operand *row, int length, int part) {
    int column = (part * KEY_THREADS + unsigned(thread_index()) % KEY_THREADS) * CHUNK_LENGTH;
    return column < length ? load_chunk(row + column) : Chunk{};
}

INLINE void summarize(PARAMETERS, Summary &summary, index batch, index row, index first,
                      index end) {
    const Operand *query = (const Operand *)QUERY + query_offset(ARGUMENTS, batch, row);
    const Operand *keys = (const Operand *)KEY + key_offset(ARGUMENTS, batch, 0);
    const Operand *values = (const Operand *)VALUE + value_offset(ARGUMENTS, batch, 0);
    int set = unsigned(thread_index()) / KEY_THREADS,
        member = unsigned(thread_index()) % KEY_THREADS;

    Chunk own_query[KEY_CHUNKS];
#pragma unroll
    for (int part = 0; part < KEY_CHUNKS; part++) own_query[part] = load_own(query, DEPTH, part);
    float largest = -INFINITY_F32, total = 0, sums[VALUE_CHUNKS * CHUNK_LENGTH] = {};

#pragma unroll 1
    for (; first < end; first += SETS * KEYS_AT_ONCE) {
        float scores[KEYS_AT_ONCE], next_largest = largest;
        Chunk own_keys[KEYS_AT_ONCE][KEY_CHUNKS], own_values[KEYS_AT_ONCE][VALUE_CHUNKS];
#pragma unroll
        for (int i = 0; i < KEYS_AT_ONCE; i++) {
            index key = first + i * SETS + set;
#pragma unroll
            for (int part = 0; part < KEY_CHUNKS; part++) {
                own_keys[i][part] = load_own(keys + key * KEY_PITCH, key < end ? DEPTH : 0, part);
            }
#pragma unroll
            for (int part = 0; part < VALUE_CHUNKS; part++) {
                own_values[i][part] =
                    load_own(values + key * VALUE_PITCH, key < end ? WIDTH : 0, part);
            }
        }
#pragma unroll
        for (int i = 0; i < KEYS_AT_ONCE; i++) {
            index key = first + i * SETS + set;
            float product = 0;
#pragma unroll
            for (int part = 0; part < KEY_CHUNKS; part++) {
                product = add_products(product, own_query[part], own_keys[i][part]);
            }
#pragma unroll
            for (int mask = 1; mask < KEY_THREADS; mask *= 2) product += shuffle_xor(product, mask);
            float value = score(ARGUMENTS, batch, row, SMALLER(key, end - 1), product);
            scores[i] = key < end ? value : -INFINITY_F32;
            next_largest = larger_score(next_largest, scores[i]);
        }

        float base = baseline(next_largest), shrink = weight_of(largest, base);
        largest = next_largest;
        total *= shrink;
#pragma unroll
        for (int n = 0; n < VALUE_CHUNKS * CHUNK_LENGTH; n++) sums[n] *= shrink;
#pragma unroll
        for (int i = 0; i < KEYS_AT_ONCE; i++) {
            float weight = weight_of(scores[i], base);
            total += weight;
#pragma unroll
            for (int n = 0; n < VALUE_CHUNKS * CHUNK_LENGTH; n++) {
                float value = element_of(own_values[i][n / CHUNK_LENGTH], n % CHUNK_LENGTH);
                sums[n] = fma_f32(weight, value, sums[n]);
            }
        }
    }

#pragma unroll
    for (int n = 0; n < VALUE_CHUNKS * CHUNK_LENGTH; n++) {
        int column = (n / CHUNK_LENGTH * KEY_THREADS + member) * CHUNK_LENGTH + n % CHUNK_LENGTH;
        if (column < WIDTH) summary.sums[column] = sums[n];
    }
    if (member == 0) {
        summary.largest = largest;
        summary.total = total;
    }
}

// One column of a summary.
struct Merged {
    float sum, largest, total;
};

template <int COUNT> INLINE Merged merge(const Summary *summaries, int column) {
    Merged merged = {0, -INFINITY_F32, 0};
#pragma unroll 8
    for (int i = 0; i < COUNT; i++) {
        merged.largest = larger_score(merged.largest, summaries[i].largest);
    }
#pragma unroll 8
    for (int i = 0; i < COUNT; i++) {
        float weight = weight_of(summaries[i].largest, baseline(merged.largest));
        merged.total = fma_f32(weight, summaries[i].total, merged.total);
        merged.sum = fma_f32(weight, summaries[i].sums[column], merged.sum);
    }
    return merged;
}

extern "C" __global__ void LAUNCH_BOUNDS_OF_LARGE(THREADS) KERNEL_NAME(PARAMETERS) {
    static_assert(COLUMNS <= THREADS, "a thread finishes one column");
    SHARED Summary summaries[LARGER(SETS, SPLITS)];
    unsigned number = block_index_x() / SPLITS, split = block_index_x() % SPLITS;
    index batch = number / unsigned(ROWS), row = number % unsigned(ROWS);
    int column = SMALLER(thread_index(), COLUMNS - 1);

    wait_for_previous_kernel();
    release_next_kernel();
    KeyRange all = visible_keys<1, 1>(ARGUMENTS, [&](int) { return Query{batch, row}; });
    index share = DIVIDE_UP(all.end - all.first, SPLITS), first = all.first + share * split;
    summarize(ARGUMENTS, summaries[thread_index() / KEY_THREADS], batch, row, first,
              SMALLER(first + share, all.end));
    barrier();
    Merged merged = merge<SETS>(summaries, column);

#if SPLITS > 1
    SHARED unsigned flag;
    Summary *parts = (Summary *)PARTS + index(number) * SPLITS;
    if (thread_index() < COLUMNS) parts[split].sums[column] = merged.sum;
    if (thread_index() == 0) {
        parts[split].largest = merged.largest;
        parts[split].total = merged.total;
    }
    if (!is_last_block((unsigned *)COUNTERS + number, SPLITS, &flag)) return;
    for (int i = thread_index(); i < SPLITS * sizeof(Summary) / sizeof(Chunk); i += THREADS) {
        Chunk words;
        load_coherent(words.at, (const Chunk *)parts + i);
        ((Chunk *)summaries)[i] = words;
    }
    barrier();
    merged = merge<SPLITS>(summaries, column);
#endif

    float result = normalized(merged.sum, normalizer(ARGUMENTS, merged.total));
    if (thread_index() < COLUMNS) finish_and_store(ARGUMENTS, batch, row, column, &result);
}
