// Quantised weights, which are (code - zero point) * scale, and unpacking them.
//
// CODES is in tiles of 16 columns. A tile is CODE_SLICES slices of 64 along the depth, and a slice
// is 32 fragments. Fragment f has every fourth pair of codes from pair f % 4 on, of column f / 4
// and then of the column 8 further on. That is what a lane gives to the tensor cores, so a warp
// reads a slice with one load. SCALES has the same order, without what would be repeated.

constexpr int CODE_TILE = 16, CODE_SLICE = 64, FRAGMENTS = 32;

// Four chunks of a column make a span, and each of four fragments has a chunk's worth of it.
constexpr int SPAN = 4 * CHUNK_LENGTH, SLICE_SPANS = CODE_SLICE / SPAN;

// Where a word of such a chunk's worth lies among the 16 words of its span.
INLINE unsigned word_in_span(unsigned fragment, int word) {
    constexpr int PAIR_WORDS = sizeof(Operand) / 2;
    return (word / PAIR_WORDS * 4 + fragment % 4) * PAIR_WORDS + word % PAIR_WORDS;
}

// Four pairs of codes. The members of a pair lie 16 bits apart, or 8 where there are only 16.
#if CODE_BITS == 2
typedef u16 Eight;
#elif CODE_BITS == 4
typedef u32 Eight;
#else
typedef u64 Eight;
#endif

#if HALF_SCALES
typedef u16 ScaleNumber;
#else
typedef float ScaleNumber;
#endif

#if HAS_COMMON_ZERO_POINT
typedef Packet<ScaleNumber, 1> Scale;
INLINE ScaleNumber zero_point_of(Scale) { return COMMON_ZERO_POINT; }
#else
typedef Packet<ScaleNumber, 2> Scale;
INLINE ScaleNumber zero_point_of(Scale scale) { return scale.at[1]; }
#endif

// The scales of one column in a slice and in a span, and the slices that have the same scale.
constexpr int SLICE_SCALES = DIVIDE_UP(CODE_SLICE, GROUP_LENGTH);
constexpr int SPAN_SCALES = DIVIDE_UP(SPAN, GROUP_LENGTH);
constexpr int GROUP_SLICES = DIVIDE_UP(GROUP_LENGTH, CODE_SLICE);

// As words, so that nothing takes them apart, and so waits for them, before they are used.
typedef Packet<unsigned, CODE_BITS> FragmentCodes;
typedef Packet<unsigned, 2 * SLICE_SCALES * sizeof(Scale) / 4> FragmentScales;

struct Fragment {
    FragmentCodes codes;
    FragmentScales scales;
};

INLINE const FragmentCodes *codes_at(const void *codes, index tile, unsigned slice,
                                     unsigned fragment) {
    const FragmentCodes *first = (const FragmentCodes *)codes + tile * (CODE_SLICES * FRAGMENTS);
    return first + (slice * FRAGMENTS + fragment);
}

INLINE const FragmentScales *scales_at(const void *scales, index tile, unsigned slice,
                                       unsigned fragment) {
    constexpr int LINES = DIVIDE_UP(CODE_SLICES, GROUP_SLICES), LINE = FRAGMENTS / 4;
    const FragmentScales *first = (const FragmentScales *)scales + tile * (LINES * LINE);
    return first + (slice / GROUP_SLICES * LINE + fragment / 4);
}

// What a fragment has of one span of one column.
struct Weights {
    Eight codes;
    Scale scales[SPAN_SCALES];
};

// `side` chooses among the fragment's two columns.
INLINE Weights pick_weights(const Eight *codes, const Scale *scales, unsigned side, unsigned span) {
    Weights weights = {codes[side * 2 + span * 2 / SLICE_SPANS]};
#pragma unroll
    for (int i = 0; i < SPAN_SCALES; i++) {
        weights.scales[i] = scales[side * SLICE_SCALES + span * SPAN / GROUP_LENGTH + i];
    }
    return weights;
}

// A word with the two codes of a pair at bit `shift` of its halves. The shift is under 8.
struct Pair {
    unsigned word, shift;
};

INLINE Pair pair_of(Eight codes, int pair) {
    unsigned word = CODE_BITS == 8 ? u64(codes) >> pair / 2 * 32 : codes;
    if (CODE_BITS == 2) word = (word & 0xff) | word >> 8 << 16;
    unsigned bit = pair * CODE_BITS % 16;
    return {word >> bit / 8 * 8, bit % 8};
}

// A code that is put under a float's leading bit, where it counts in ones, needs no conversion.
// Subtracting the leading bit's value is exact, so a weight is rounded just once.
constexpr unsigned CODE_MASK = (1u << CODE_BITS) - 1;

#if HALF_SCALES

INLINE unsigned unpack_pair(Pair pair, Scale scale) {
    constexpr unsigned BOTH = 0x10001;
    unsigned leading = ((15 + 10 - pair.shift) << 10) * BOTH;
    unsigned codes = HARDWARE_AND_OR(pair.word, (CODE_MASK << pair.shift) * BOTH, leading);
    unsigned zero_points = zero_point_of(scale) * (BOTH << pair.shift) + leading;
    return HARDWARE_SCALE_HALVES(HARDWARE_SUBTRACT_HALVES(codes, zero_points), scale.at[0]);
}

#else

INLINE float unpack_one(Pair pair, int member, Scale scale) {
    unsigned leading = (127 + 23 - pair.shift) << 23;
    unsigned bits = HARDWARE_AND_OR(pair.word >> member * 16, CODE_MASK << pair.shift, leading);
    float code = f32_from_bits(bits), excess = f32_from_bits(leading);
    float centred = WHOLE_ZERO_POINTS ? code - (excess + zero_point_of(scale))
                                      : code - excess - zero_point_of(scale);
    return centred * scale.at[0];
}

#endif

INLINE Chunk unpack(const Weights &weights, unsigned span) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        Scale scale = weights.scales[i * SPAN_SCALES / 4];
#if HALF_SCALES
        chunk.at[i] = unpack_pair(pair_of(weights.codes, i), scale);
#elif FORMAT_NARROW
        Pair pair = pair_of(weights.codes, i);
        chunk.at[i] = narrow_pair(unpack_one(pair, 0, scale), unpack_one(pair, 1, scale));
#else
        // A span of floats takes only two of the four pairs.
        Eight codes = weights.codes >> span % 2 * (CODE_BITS == 8 ? 32 : 2 * CODE_BITS);
        chunk.at[i] = bits_of_f32(unpack_one(pair_of(codes, i / 2), i % 2, scale));
#endif
    }
    return chunk;
}

INLINE Chunk unpack(const Fragment &fragment, int side, int span) {
    union {
        FragmentCodes words;
        Eight at[4];
    } codes = {fragment.codes};
    union {
        FragmentScales words;
        Scale at[2 * SLICE_SCALES];
    } scales = {fragment.scales};
    return unpack(pick_weights(codes.at, scales.at, side, span), span);
}

// The tall operands of the two matrix instructions that cover a span of a tile.
INLINE void unpack_for_tensor_cores(unsigned (&operands)[2][4], const Fragment &fragment,
                                    int span) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
        Chunk chunk = unpack(fragment, side, span);
#pragma unroll
        for (int i = 0; i < 4; i++) operands[i / 2][i % 2 * 2 + side] = chunk.at[i];
    }
}
