// What attention.c shares with the file that multiplies for it, which is floats.h or pairs.h.
//
// Generated: query_offset(batch, row), key_offset and value_offset.

typedef i32 lane_numbers __attribute__((vector_size(4 * LANES)));
#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (lane_numbers){__VA_ARGS__})
#endif
#define ZIP_2(at) at, at + LANES, at + 1, at + 1 + LANES
#if LANES == 16
#define ZIP(at) ZIP_2(at), ZIP_2(at + 2), ZIP_2(at + 4), ZIP_2(at + 6)
#elif LANES == 8
#define ZIP(at) ZIP_2(at), ZIP_2(at + 2)
#else
#define ZIP(at) ZIP_2(at)
#endif
// The lanes of the lower or the upper halves of two vectors, in turns.
INLINE vector zip_lower(vector x, vector y) { return SHUFFLE(x, y, ZIP(0)); }
INLINE vector zip_upper(vector x, vector y) { return SHUFFLE(x, y, ZIP(LANES / 2)); }

// Stores LANES vectors as columns.
INLINE void transpose(vector *lines, float *to, index stride) {
    vector zipped[LANES];
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int at = 0; at < LANES / 2; at++) {
            zipped[2 * at] = zip_lower(lines[at], lines[at + LANES / 2]);
            zipped[2 * at + 1] = zip_upper(lines[at], lines[at + LANES / 2]);
        }
        UNROLLED for (int at = 0; at < LANES; at++)
            lines[at] = zipped[at];
    }
    UNROLLED for (int at = 0; at < LANES; at++)
        store(to + at * stride, lines[at]);
}

// The second operand, if either is NaN.
INLINE vector larger(vector x, vector y) {
#ifdef __AVX__
    __asm__("vmaxps %2, %1, %0" : "=v"(x) : "v"(x), "v"(y));
    return x;
#elif defined(__wasm__)
    return __builtin_wasm_pmax_f32x4(y, x);
#else
    lane_numbers is_larger = x > y;
    return (vector)((is_larger & (lane_numbers)x) | (~is_larger & (lane_numbers)y));
#endif
}

// e^x for x up to zero, in the way of `quick_exp2_f32`.
INLINE vector exp_of_lanes(vector x) {
    x = larger(broadcast(-127.0f), x * LOG2_E_F32);
    const vector rounded = x + (ROUNDER_F32 + 127.0f),
                 rest = x - (rounded - (ROUNDER_F32 + 127.0f));
    const float coefficients[] = {EXP2_COEFFICIENTS};
    vector sum = broadcast(coefficients[0]);
    UNROLLED for (int at = 1; at < 6; at++)
        sum = multiply_add(sum, rest, broadcast(coefficients[at]));
    return sum * (vector)((lane_numbers)rounded << 23);
}

INLINE float largest_lane(vector x) {
    UNROLLED for (int round = 1; round < LANES; round *= 2)
        x = larger(zip_lower(x, x), zip_upper(x, x));
    return x[0];
}

INLINE float sum_of_lanes(vector x) {
    UNROLLED for (int round = 1; round < LANES; round *= 2)
        x = zip_lower(x, x) + zip_upper(x, x);
    return x[0];
}

// Rows of one head lie too far apart for the processor to foresee them.
INLINE void prefetch_bytes(const void *from, index count) {
    for (index at = 0; at < count; at += 64) prefetch((const char *)from + at);
}

typedef struct {
    index batch, query;
    // Of the scores so far: the largest, and the sum of their powers once that is subtracted.
    float largest, total;
    // Where weights are rounded: the total over all keys.
    float whole_total;
} Row;
_Static_assert(sizeof(Row) <= ROW_BYTES, "rows must fit their part of the scratch memory");
