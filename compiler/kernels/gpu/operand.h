// What all templates share. Their operands move in chunks of 16 bytes.
//
// If no FORMAT_ is set, the operands are float32.
// Generated: the two halves of the epilogue, for EPILOGUE_COLUMNS adjacent columns.
// finish(batch, row, column, sums, results) loads and computes, and store(batch, row, column,
// results) writes.

#define FORMAT_NARROW (FORMAT_F16 || FORMAT_BF16)
#if FORMAT_NARROW
typedef unsigned short Operand;
typedef float Sum;
#elif FORMAT_FLOAT8
typedef unsigned char Operand;
typedef float Sum;
#elif FORMAT_INTEGER
typedef unsigned char Operand;
typedef int Sum;
#else
typedef float Operand;
typedef float Sum;
#endif

typedef Packet<unsigned, 4> Chunk;
constexpr int CHUNK_LENGTH = sizeof(Chunk) / sizeof(Operand);

#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) < (b) ? (b) : (a))

INLINE int lane_index() { return unsigned(thread_index()) % LANES; }
INLINE int warp_index() { return unsigned(thread_index()) / LANES; }

INLINE float shuffle_xor(float value, int mask) {
    return f32_from_bits(shuffle_xor(bits_of_f32(value), mask));
}

INLINE int shuffle_xor(int value, int mask) { return shuffle_xor(unsigned(value), mask); }

INLINE Chunk load_chunk(const Operand *from) { return *(const Chunk *)from; }

#if FORMAT_INTEGER

INLINE Sum sum_from_bits(unsigned bits) { return bits; }

template <bool IS_SIGNED> INLINE int byte_of(const Chunk &chunk, int position) {
    unsigned byte = chunk.at[position / 4] >> position % 4 * 8 & 0xff;
    return IS_SIGNED ? int((signed char)byte) : int(byte);
}

// Sums wrap around, as they do in the matrix instructions.
INLINE Sum add_product(Sum sum, const Chunk &left, const Chunk &right, int position) {
    int product =
        byte_of<LEFT_IS_SIGNED>(left, position) * byte_of<RIGHT_IS_SIGNED>(right, position);
    return unsigned(sum) + unsigned(product);
}

#else

INLINE Sum sum_from_bits(unsigned bits) { return f32_from_bits(bits); }

INLINE float element_of(const Chunk &chunk, int position) {
#if FORMAT_F16
    return half_to_float(Operand(chunk.at[position / 2] >> position % 2 * 16));
#elif FORMAT_BF16
    unsigned pair = chunk.at[position / 2];
    return f32_from_bits(position % 2 ? pair & 0xffff0000u : pair << 16);
#elif FORMAT_FLOAT8
    return float8_to_float(chunk.at[position / 4] >> position % 4 * 8 & 0xff);
#else
    return f32_from_bits(chunk.at[position]);
#endif
}

INLINE Sum add_product(Sum sum, const Chunk &left, const Chunk &right, int position) {
    return fma_f32(element_of(left, position), element_of(right, position), sum);
}

#endif

INLINE Sum add_products(Sum sum, const Chunk &left, const Chunk &right) {
#pragma unroll
    for (int position = 0; position < CHUNK_LENGTH; position++) {
        sum = add_product(sum, left, right, position);
    }
    return sum;
}

INLINE void finish_and_store(PARAMETERS, index batch, index row, index column, const Sum *sums) {
    Result results[EPILOGUE_COLUMNS];
    finish(ARGUMENTS, batch, row, column, sums, results);
    store(ARGUMENTS, batch, row, column, results);
}

#if FORMAT_NARROW
INLINE unsigned narrow_pair(float low, float high) {
#if FORMAT_F16 && defined(HARDWARE_FLOATS_TO_HALVES)
    return HARDWARE_FLOATS_TO_HALVES(low, high);
#elif FORMAT_BF16 && defined(HARDWARE_FLOATS_TO_BFLOATS)
    return HARDWARE_FLOATS_TO_BFLOATS(low, high);
#elif FORMAT_F16
    return float_to_half(low) | unsigned(float_to_half(high)) << 16;
#else
    return float_to_bfloat(low) | unsigned(float_to_bfloat(high)) << 16;
#endif
}

INLINE Chunk narrow_chunk(const float *values) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 4; i++) chunk.at[i] = narrow_pair(values[2 * i], values[2 * i + 1]);
    return chunk;
}
#endif
