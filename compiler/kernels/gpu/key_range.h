// The keys that a block of queries must visit. A mask gives all others no weight at all.
//
// If IS_REACH_KNOWN, an earlier kernel has counted two runs of keys for each query: on side 0 those
// from the first visible one on, and on side 1 those up to the last. Both are 0 for a query that
// sees no key. That one visits them all, since the graph may weigh them equally.

struct Query {
    index batch, row;
};

struct KeyRange {
    index first, end;
};

INLINE unsigned reach_of(PARAMETERS, Query query, int side) {
#if HAS_REACH
    return REACH[reach_offset(ARGUMENTS, query.batch, query.row, side)];
#else
    return 0;
#endif
}

// All lanes must call it. The range starts on a multiple of STRIDE, so the blocks of keys that are
// left are the same, and so is the result.
template <int QUERY_COUNT, int STRIDE, class QueryAt>
INLINE KeyRange visible_keys(PARAMETERS, QueryAt query_at) {
    if (!IS_REACH_KNOWN) return {0, index(KEYS)};
    unsigned most[2] = {};
#pragma unroll
    for (int side = 0; side < 2; side++) {
#pragma unroll
        for (int first = 0; first < QUERY_COUNT; first += LANES) {
            Query query = query_at((first + thread_index() % LANES) % QUERY_COUNT);
            unsigned own = reach_of(ARGUMENTS, query, side);
            if (own == 0) own = KEYS;
            if (own > most[side]) most[side] = own;
        }
#pragma unroll
        for (int mask = 1; mask < LANES; mask *= 2) {
            unsigned other = shuffle_xor(most[side], mask);
            if (other > most[side]) most[side] = other;
        }
        // This shows the compiler that the lanes agree.
        most[side] = shuffle(most[side], 0);
    }
    return {index((unsigned(KEYS) - most[0]) / STRIDE * STRIDE), index(most[1])};
}
