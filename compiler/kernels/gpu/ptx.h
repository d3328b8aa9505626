// The inline PTX of all NVIDIA chips, one instruction to a function. Tests replace this file with
// an emulation, so nothing here may know about tiles. sm_75 lacks the copies, the deeper products,
// the conversions to pairs and to bfloat16, and the minimum and maximum.
#ifndef MIGX_PTX
#define MIGX_PTX

#define PTX __device__ __forceinline__

PTX unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// No instruction. The compiler keeps such a value, where it might compute it again from its parts.
PTX unsigned ptx_opaque(unsigned value) {
    asm("" : "+r"(value));
    return value;
}

PTX const void *ptx_opaque(const void *pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

// Into the second-level cache.
PTX void ptx_prefetch(const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Copies `source_bytes`, which is 0 or 16, and fills the rest of 16 bytes with zeros.
PTX void ptx_copy_async(unsigned to, const void *from, unsigned source_bytes) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(from), "r"(source_bytes)
                 : "memory");
}

template <int BYTES> PTX void ptx_copy_few_async(unsigned to, const void *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(BYTES)
                 : "memory");
}

PTX void ptx_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int GROUPS_LEFT> PTX void ptx_wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
}

// Reads past the first-level cache, which does not see what other blocks write.
PTX void ptx_load_coherent(unsigned (&words)[4], const void *from) {
    asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from)
                 : "memory");
}

// Both caches give up these bytes first.
PTX void ptx_load_streaming(unsigned (&words)[4], const void *from) {
    asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
}

PTX void ptx_load_matrices(unsigned (&words)[4], unsigned row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
}

PTX void ptx_load_matrices_transposed(unsigned (&words)[4], unsigned row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
}

// Each adds a * b to the four `sums`.
#define PTX_MMA(name, Sum, constraint, instruction)                                               \
    PTX void name(Sum *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {                  \
        asm volatile("mma.sync.aligned." instruction                                              \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
                     : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]),             \
                       constraint(sums[3])                                                        \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));             \
    }

PTX_MMA(ptx_mma_f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
PTX_MMA(ptx_mma_bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
PTX_MMA(ptx_mma_tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
PTX_MMA(ptx_mma_float8, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
PTX_MMA(ptx_mma_i8_i8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
PTX_MMA(ptx_mma_i8_u8, int, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
PTX_MMA(ptx_mma_u8_i8, int, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
PTX_MMA(ptx_mma_u8_u8, int, "+r", "m16n8k32.row.col.s32.u8.u8.s32")

PTX void ptx_mma_f16_shallow(float *sums, unsigned a0, unsigned a1, unsigned b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                 " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

// Rounds to 10 bits of mantissa, ties away from zero.
PTX unsigned ptx_float_to_tf32(float value) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

PTX float ptx_half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

PTX unsigned short ptx_float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

PTX unsigned short ptx_float_to_bfloat(float value) {
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

PTX unsigned ptx_floats_to_halves(float low, float high) {
    unsigned bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

PTX unsigned ptx_floats_to_bfloats(float low, float high) {
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

PTX int ptx_float_to_u8(float value) {
    int code;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(code) : "f"(value));
    return code;
}

// Rounds and saturates both, and shifts them into `earlier` from below. NaN gives zero. From sm_89
// on, this is one instruction, and takes in a Relu before it too.
template <bool IS_SIGNED>
PTX unsigned ptx_floats_to_bytes(float low, float high, unsigned earlier) {
    int whole[2];
    asm("cvt.rni.s32.f32 %0, %1;" : "=r"(whole[0]) : "f"(low));
    asm("cvt.rni.s32.f32 %0, %1;" : "=r"(whole[1]) : "f"(high));
    if (IS_SIGNED) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
            : "+r"(earlier)
            : "r"(whole[1]), "r"(whole[0]));
    } else {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
            : "+r"(earlier)
            : "r"(whole[1]), "r"(whole[0]));
    }
    return earlier;
}

// From sm_89 on, as is ptx_mma_float8.
PTX unsigned ptx_float_to_float8(float value) {
    unsigned short bits;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Each digit of `choice` names the byte of `low`, or from 4 on of `high`, for one place.
PTX unsigned ptx_permute_bytes(unsigned low, unsigned high, unsigned choice) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choice));
    return low;
}

PTX unsigned ptx_subtract_halves(unsigned x, unsigned y) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

PTX unsigned ptx_scale_halves(unsigned pair, unsigned short factor) {
    asm("{\n.reg .b32 both;\nmov.b32 both, {%1, %1};\nmul.rn.f16x2 %0, %0, both;\n}"
        : "+r"(pair)
        : "h"(factor));
    return pair;
}

// The compiler makes two instructions of this if both masks are constants.
PTX unsigned ptx_and_or(unsigned bits, unsigned kept, unsigned set) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(kept), "r"(set));
    return bits;
}

// NaN if either operand is.
PTX float ptx_minimum(float x, float y) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

PTX float ptx_maximum(float x, float y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

// These two flush subnormal operands and results to zero.
PTX float ptx_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

PTX float ptx_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#if __CUDA_ARCH__ >= 900
PTX void ptx_wait_for_previous_grid() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

PTX void ptx_launch_dependent_grids() { asm volatile("griddepcontrol.launch_dependents;"); }
#endif

#endif
