// Operands on their way through shared memory, from the copy engine to the tensor cores.
//
// A tile there is rows of one slice, 128 bytes, swizzled in groups of 8 rows.

constexpr int SLICE = SLICE_BYTES / OPERAND_BYTES;
// One instruction covers this much of the depth, for the 64 rows of a warpgroup.
constexpr int STEP = 32 / OPERAND_BYTES;
constexpr int GROUP_THREADS = 128;
constexpr int BARRIER_BYTES = 8;

struct alignas(64) TensorMap {
    u64 opaque[16];
};

template <class Number> INLINE Number least(Number a, Number b) { return a < b ? a : b; }

// How a product names the tile at this shared address.
INLINE u64 describe_tile(unsigned address) {
    constexpr u64 SWIZZLE_128 = 1ull << 62;
    constexpr u64 GROUP_STRIDE = (u64)(8 * SLICE_BYTES / 16) << 32;
    return SWIZZLE_128 | GROUP_STRIDE | 1 << 16 | (address & 0x3ffff) >> 4;
}

// The description of what lies this many bytes further on.
INLINE u64 advance(u64 description, unsigned bytes) {
    return (description & 0xffffffff00000000) | (unsigned)description + bytes / 16;
}

template <class Value, int COUNT> INLINE void pin(Value (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) ptx_pin(values[i]);
}

template <class Value, int OUTER, int COUNT> INLINE void pin(Value (&values)[OUTER][COUNT]) {
#pragma unroll
    for (int i = 0; i < OUTER; i++) pin(values[i]);
}

// A place in a ring of STAGES buffers. Each has one barrier that says it is full and one that
// says it is free.
struct Ring {
    static constexpr int BYTES = 2 * STAGES * BARRIER_BYTES;

    unsigned barriers;
    unsigned stage = 0, lap = 0;

    METHOD unsigned full() const { return barriers + stage * BARRIER_BYTES; }
    METHOD unsigned free() const { return full() + STAGES * BARRIER_BYTES; }

    METHOD void wait_until_full() const { ptx_wait_for_phase(full(), lap); }
    // Returns at once during the first lap.
    METHOD void wait_until_free() const { ptx_wait_for_phase(free(), lap ^ 1); }

    METHOD void step() {
        if (++stage == STAGES) stage = 0, lap ^= 1;
    }

    METHOD void skip(unsigned count) {
        lap ^= (stage + count) / STAGES & 1;
        stage = (stage + count) % STAGES;
    }

    // For one thread, before any other uses the ring.
    METHOD void start(unsigned readers) const {
#pragma unroll
        for (Ring place = *this; place.lap == 0; place.step()) {
            ptx_barrier_init(place.full(), 1);
            ptx_barrier_init(place.free(), readers);
        }
    }
};

INLINE unsigned pack_operands(float low, float high) {
    return BFLOAT_OPERANDS ? ptx_floats_to_bfloats(low, high) : ptx_floats_to_halves(low, high);
}

INLINE float shuffle_float_xor(float value, int mask) {
    return __uint_as_float(shuffle_xor(__float_as_uint(value), mask));
}
