// What every GPU kernel is written against, on NVIDIA chips. hip.h has the same names.

// No kernel uses every function here, and the warnings would bury real messages.
#pragma nv_diag_suppress 177

#ifndef INLINE
#define INLINE static __device__ __forceinline__
#endif
#define METHOD __device__ __forceinline__
#define LANES 32
#define LAUNCH_BOUNDS(threads) __launch_bounds__(threads)
// Lets the compiler take all the registers there are, where it might spill to fit more blocks.
#define LAUNCH_BOUNDS_OF_LARGE(threads) __launch_bounds__(threads, 1)
// Leaves registers for a second block.
#define LAUNCH_BOUNDS_OF_PAIRED(threads) __launch_bounds__(threads, 2)
#define SHARED __shared__
// From global to shared memory, without passing through registers.
#define COPIES_BY_ITSELF (__CUDA_ARCH__ >= 800)

INLINE int thread_index() { return threadIdx.x; }
INLINE unsigned block_index_x() { return blockIdx.x; }

INLINE void barrier() { __syncthreads(); }
INLINE void warp_barrier() { __syncwarp(); }

// Every lane of the warp must take part in a shuffle.
INLINE unsigned shuffle(unsigned value, int lane) { return __shfl_sync(~0u, value, lane); }
INLINE unsigned shuffle_xor(unsigned value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// Orders this thread's accesses for all other blocks.
INLINE void device_fence() { __threadfence(); }
// Returns the count from before.
INLINE unsigned count_up(unsigned *counter) { return atomicAdd(counter, 1u); }
// Reads 16 bytes that another block of this launch wrote.
INLINE void load_coherent(unsigned (&words)[4], const void *from) {
    ptx_load_coherent(words, from);
}
// Reads 16 bytes that no kernel needs again soon, so that they push nothing else out of the caches.
INLINE void load_streaming(unsigned (&words)[4], const void *from) {
    ptx_load_streaming(words, from);
}

// Until a dependent launch has waited, it may read only weights, and write nothing.
#if __CUDA_ARCH__ >= 900
INLINE void wait_for_previous_kernel() { ptx_wait_for_previous_grid(); }
INLINE void release_next_kernel() { ptx_launch_dependent_grids(); }
#else
INLINE void wait_for_previous_kernel() {}
INLINE void release_next_kernel() {}
#endif

#define HARDWARE_HALF_TO_FLOAT(bits) ptx_half_to_float(bits)
#define HARDWARE_FLOAT_TO_HALF(value) ptx_float_to_half(value)
// Within 2 units in the last place. Subnormal operands and results may become zero.
#define HARDWARE_EXP2(x) ptx_exp2(x)
#define HARDWARE_RECIPROCAL(x) ptx_reciprocal(x)
#if __CUDA_ARCH__ >= 800
#define HARDWARE_FLOAT_TO_BFLOAT(value) ptx_float_to_bfloat(value)
#define HARDWARE_FLOATS_TO_HALVES(low, high) ptx_floats_to_halves(low, high)
#define HARDWARE_FLOATS_TO_BFLOATS(low, high) ptx_floats_to_bfloats(low, high)
// It rounds to even and saturates, and NaN gives zero.
#define HARDWARE_FLOAT_TO_U8(value) ptx_float_to_u8(value)
// NaN if either operand is.
#define HARDWARE_MINIMUM(x, y) ptx_minimum(x, y)
#define HARDWARE_MAXIMUM(x, y) ptx_maximum(x, y)
#endif
#if __CUDA_ARCH__ >= 890
#define HARDWARE_FLOAT_TO_FLOAT8(value) ptx_float_to_float8(value)
#endif
// On words that hold two float16; the factor is one.
#define HARDWARE_SUBTRACT_HALVES(x, y) ptx_subtract_halves(x, y)
#define HARDWARE_SCALE_HALVES(pair, factor) ptx_scale_halves(pair, factor)
#define HARDWARE_AND_OR(bits, kept, set) ptx_and_or(bits, kept, set)
