// What NVRTC declares without any header, for the host.
#pragma once

#include "language.h"
#include "ptx.h"

#define __CUDACC_RTC__ 1

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()

inline void __syncthreads() { emulator::barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_barrier(mask); }
inline void __threadfence() {}

template <class Type> Type __shfl_sync(unsigned mask, Type value, int lane) {
    union {
        unsigned long bits;
        Type value;
    } word = {};
    word.value = value;
    word.bits = emulator::shuffle(word.bits, unsigned(lane) % 32, mask);
    return word.value;
}

template <class Type> Type __shfl_xor_sync(unsigned mask, Type value, int bits) {
    return __shfl_sync(mask, value, emulator::lane_index() ^ bits);
}

#define atomicAdd(pointer, value) __atomic_fetch_add(pointer, value, __ATOMIC_RELAXED)

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

extern "C" {
float fmaf(float, float, float), fmaxf(float, float), copysignf(float, float);
float sqrtf(float), fabsf(float), floorf(float), ceilf(float), rintf(float);
double fma(double, double, double), copysign(double, double);
double sqrt(double), fabs(double), floor(double), ceil(double), rint(double);
}

#include "hopper.h"
