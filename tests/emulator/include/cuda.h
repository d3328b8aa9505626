// What NVRTC declares without any header, for the host.
#pragma once

#include "language.h"
#include "ptx.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define blockDim emulator::block_size()
#define gridDim emulator::grid_size()

#define EMULATOR_VECTORS(name, Type)                                                        \
    struct alignas(2 * sizeof(Type)) name##2 { Type x, y; };                                \
    struct alignas(4 * sizeof(Type)) name##4 { Type x, y, z, w; };                          \
    inline name##2 make_##name##2(Type x, Type y) { return {x, y}; }                        \
    inline name##4 make_##name##4(Type x, Type y, Type z, Type w) { return {x, y, z, w}; }

EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)

inline void __syncthreads() { emulator::barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_barrier(mask); }
inline void __threadfence() {}
inline unsigned __ballot_sync(unsigned mask, bool vote) { return emulator::ballot(vote, mask); }
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return !__ballot_sync(mask, !vote); }

template <class Type> Type __shfl_sync(unsigned mask, Type value, int lane, int width = 32) {
    union {
        unsigned long bits;
        Type value;
    } word = {};
    word.value = value;
    unsigned source = emulator::lane_index() / width * width + unsigned(lane) % width;
    word.bits = emulator::shuffle(word.bits, source, mask);
    return word.value;
}

template <class Type> Type __shfl_xor_sync(unsigned mask, Type value, int bits) {
    return __shfl_sync(mask, value, emulator::lane_index() ^ bits);
}

template <class Type> Type __shfl_up_sync(unsigned mask, Type value, unsigned distance) {
    unsigned lane = emulator::lane_index();
    return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}

template <class Type> Type __shfl_down_sync(unsigned mask, Type value, unsigned distance) {
    unsigned lane = emulator::lane_index();
    return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}

#define atomicAdd(pointer, value) __atomic_fetch_add(pointer, value, __ATOMIC_RELAXED)
#define atomicMax(pointer, value) __atomic_fetch_max(pointer, value, __ATOMIC_RELAXED)
#define atomicMin(pointer, value) __atomic_fetch_min(pointer, value, __ATOMIC_RELAXED)
#define atomicExch(pointer, value) __atomic_exchange_n(pointer, value, __ATOMIC_RELAXED)

template <class Type> Type __ldg(const Type* pointer) { return *pointer; }
template <class Type> Type __ldcg(const Type* pointer) { return *pointer; }
template <class Type> void __stcg(Type* pointer, Type value) { *pointer = value; }
#define __cvta_generic_to_shared emulator::shared_address

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
template <class Type> Type min(Type a, Type b) { return b < a ? b : a; }
template <class Type> Type max(Type a, Type b) { return a < b ? b : a; }

extern "C" {
void* memcpy(void*, const void*, unsigned long);
float fmaf(float, float, float), fmaxf(float, float), fminf(float, float), fmodf(float, float);
float sqrtf(float), fabsf(float), floorf(float), ceilf(float), truncf(float), rintf(float);
float exp2f(float), copysignf(float, float);
double fma(double, double, double), fmod(double, double), copysign(double, double);
double sqrt(double), fabs(double), floor(double), ceil(double), trunc(double), rint(double);
}

#include "hopper.h"
