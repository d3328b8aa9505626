// Takes the place of compiler/kernels/gpu/ptx.h, an instruction at a time.
#pragma once
#define MIGX_PTX

#include "runtime.h"

using emulator::shared_address;

inline void ptx_copy_async(unsigned to, const void* from, unsigned source_bytes) {
    emulator::copy_async(emulator::shared_pointer(to), from, 16, source_bytes);
}

template <int BYTES> void ptx_copy_few_async(unsigned to, const void* from) {
    emulator::copy_async(emulator::shared_pointer(to), from, BYTES, BYTES);
}

template <class Value> Value ptx_opaque(Value value) { return value; }
inline void ptx_prefetch(const void*) {}

inline void ptx_commit_copies() { emulator::commit_copies(); }
template <int GROUPS_LEFT> void ptx_wait_for_copies() { emulator::wait_for_copies(GROUPS_LEFT); }

inline void ptx_load_coherent(unsigned (&words)[4], const void* from) {
    emulator::check_read(from, 16, 16);
    __builtin_memcpy(words, from, 16);
}

inline void ptx_load_streaming(unsigned (&words)[4], const void* from) {
    ptx_load_coherent(words, from);
}

inline void ptx_load_matrices(unsigned (&words)[4], unsigned row) {
    emulator::load_matrices(words, emulator::shared_pointer(row), false);
}

inline void ptx_load_matrices_transposed(unsigned (&words)[4], unsigned row) {
    emulator::load_matrices(words, emulator::shared_pointer(row), true);
}

#define EMULATOR_MMA(name, Sum, instruction, left, right)                                      \
    inline void name(Sum* sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {            \
        unsigned b[2] = {b0, b1};                                                              \
        emulator::multiply(emulator::Instruction::instruction, {emulator::Format::left, a},    \
                           {emulator::Format::right, b}, sums);                                \
    }

EMULATOR_MMA(ptx_mma_f16, float, mma_m16n8k16, float16, float16)
EMULATOR_MMA(ptx_mma_bf16, float, mma_m16n8k16, bfloat16, bfloat16)
EMULATOR_MMA(ptx_mma_tf32, float, mma_m16n8k8, tensor_float32, tensor_float32)
EMULATOR_MMA(ptx_mma_float8, float, mma_m16n8k32, float8, float8)
EMULATOR_MMA(ptx_mma_i8_i8, int, mma_m16n8k32, int8, int8)
EMULATOR_MMA(ptx_mma_i8_u8, int, mma_m16n8k32, int8, uint8)
EMULATOR_MMA(ptx_mma_u8_i8, int, mma_m16n8k32, uint8, int8)
EMULATOR_MMA(ptx_mma_u8_u8, int, mma_m16n8k32, uint8, uint8)

inline void ptx_mma_f16_shallow(float* sums, unsigned a0, unsigned a1, unsigned b) {
    unsigned a[2] = {a0, a1};
    auto half = emulator::Format::float16;
    emulator::multiply(emulator::Instruction::mma_m16n8k8_of_halves, {half, a}, {half, &b}, sums);
}

inline unsigned ptx_float_to_tf32(float value) {
    auto bits = __builtin_bit_cast(unsigned, value);
    return value == value ? (bits + 0x1000) & ~0x1fffu : 0x7fffe000;
}

inline float ptx_half_to_float(unsigned short bits) {
    return emulator::widen(bits, emulator::Format::float16);
}

inline unsigned short ptx_float_to_half(float value) {
    return emulator::narrow(value, emulator::Format::float16);
}

inline unsigned short ptx_float_to_bfloat(float value) {
    return emulator::narrow(value, emulator::Format::bfloat16);
}

inline unsigned ptx_floats_to_halves(float low, float high) {
    return ptx_float_to_half(low) | unsigned(ptx_float_to_half(high)) << 16;
}

inline unsigned ptx_floats_to_bfloats(float low, float high) {
    return ptx_float_to_bfloat(low) | unsigned(ptx_float_to_bfloat(high)) << 16;
}

inline int saturated_whole(float value, float lowest, float highest) {
    if (value != value) return 0;
    return int(__builtin_rintf(value < lowest ? lowest : value > highest ? highest : value));
}

inline int ptx_float_to_u8(float value) { return saturated_whole(value, 0, 255); }
inline int ptx_float_to_i8(float value) { return saturated_whole(value, -128, 127); }

template <bool IS_SIGNED> unsigned ptx_floats_to_bytes(float low, float high, unsigned earlier) {
    auto byte = IS_SIGNED ? ptx_float_to_i8 : ptx_float_to_u8;
    return earlier << 16 | (byte(high) & 255) << 8 | (byte(low) & 255);
}

inline unsigned ptx_float_to_float8(float value) { return emulator::nearest_float8(value); }

inline unsigned ptx_permute_bytes(unsigned low, unsigned high, unsigned choice) {
    unsigned long both = (unsigned long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (both >> (choice >> 4 * i & 7) * 8 & 255) << 8 * i;
    return result;
}

// A float holds any product of two float16, and rounding their difference twice is harmless.
inline unsigned ptx_subtract_halves(unsigned x, unsigned y) {
    return ptx_floats_to_halves(ptx_half_to_float(x) - ptx_half_to_float(y),
                                ptx_half_to_float(x >> 16) - ptx_half_to_float(y >> 16));
}

inline unsigned ptx_scale_halves(unsigned pair, unsigned short factor) {
    return ptx_floats_to_halves(ptx_half_to_float(pair) * ptx_half_to_float(factor),
                                ptx_half_to_float(pair >> 16) * ptx_half_to_float(factor));
}

inline unsigned ptx_and_or(unsigned bits, unsigned kept, unsigned set) { return bits & kept | set; }

inline float ptx_minimum(float x, float y) { return __builtin_elementwise_minimum(x, y); }
inline float ptx_maximum(float x, float y) { return __builtin_elementwise_maximum(x, y); }
inline float ptx_exp2(float x) { return emulator::flush(__builtin_exp2f(x)); }
inline float ptx_reciprocal(float x) { return emulator::flush(1 / emulator::flush(x)); }

inline void ptx_wait_for_previous_grid() { emulator::wait_for_previous_launch(); }
inline void ptx_launch_dependent_grids() {}
