// What every GPU kernel is written against, on AMD chips. cuda.h has the same names, and says
// what they promise.

#ifndef __device__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#endif

#ifndef INLINE
#define INLINE static inline __device__ __attribute__((always_inline))
#endif
#define METHOD inline __device__ __attribute__((always_inline))
#ifdef __GFX9__
#define LANES 64
#else
#define LANES 32
#endif
#define LAUNCH_BOUNDS(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define LAUNCH_BOUNDS_OF_LARGE(threads) LAUNCH_BOUNDS(threads)
#define LAUNCH_BOUNDS_OF_PAIRED(threads) LAUNCH_BOUNDS(threads)
#define SHARED __shared__
#define COPIES_BY_ITSELF 0

INLINE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
INLINE unsigned block_index_x() { return __builtin_amdgcn_workgroup_id_x(); }

INLINE void barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

INLINE void warp_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

INLINE unsigned shuffle(unsigned value, int lane) {
    return __builtin_amdgcn_ds_bpermute(lane * 4, value);
}

INLINE unsigned shuffle_xor(unsigned value, int mask) {
    return shuffle(value, (thread_index() % LANES) ^ mask);
}

INLINE void device_fence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }

INLINE unsigned count_up(unsigned *counter) {
    return __atomic_fetch_add(counter, 1u, __ATOMIC_RELAXED);
}

// The reader's device_fence has emptied its caches.
INLINE void load_coherent(unsigned (&words)[4], const void *from) {
    __builtin_memcpy(words, __builtin_assume_aligned(from, 16), 16);
}

INLINE void load_streaming(unsigned (&words)[4], const void *from) { load_coherent(words, from); }

INLINE void wait_for_previous_kernel() {}
INLINE void release_next_kernel() {}

#define HARDWARE_HALF_TO_FLOAT(bits) float(__builtin_bit_cast(_Float16, (unsigned short)(bits)))
#define HARDWARE_FLOAT_TO_HALF(value) __builtin_bit_cast(unsigned short, _Float16(value))
#define HARDWARE_EXP2(x) __builtin_amdgcn_exp2f(x)
#define HARDWARE_RECIPROCAL(x) __builtin_amdgcn_rcpf(x)

typedef _Float16 Halves __attribute__((ext_vector_type(2)));
#define HALVES(word) __builtin_bit_cast(Halves, unsigned(word))
#define HARDWARE_SUBTRACT_HALVES(x, y) __builtin_bit_cast(unsigned, HALVES(x) - HALVES(y))
#define HARDWARE_SCALE_HALVES(pair, factor) \
    __builtin_bit_cast(unsigned, HALVES(pair) * HALVES(factor).xx)
#define HARDWARE_AND_OR(bits, kept, set) (((bits) & (kept)) | (set))
