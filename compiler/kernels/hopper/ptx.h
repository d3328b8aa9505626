// The inline PTX of sm_90a, one instruction to a function. Tests replace this file with an
// emulation, so nothing here may know about tiles. Shared memory is named by 32-bit addresses.
#ifndef MIGX_PTX_HOPPER
#define MIGX_PTX_HOPPER

PTX unsigned ptx_dynamic_shared() {
    extern __shared__ __align__(1024) unsigned char dynamic_shared[];
    return shared_address(dynamic_shared);
}

PTX void ptx_load_shared(float (&values)[4], unsigned from) {
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
                 : "r"(from)
                 : "memory");
}

PTX void *ptx_shared_pointer(unsigned address) { return __cvta_shared_to_generic(address); }

// Unlike a plain load, it stays where it is written, however far away its use is.
PTX void ptx_load_global(unsigned (&words)[4], const void *from) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
}

// The compiler may cut a plain store into words, which costs four times the requests.
PTX void ptx_store_global(void *to, const unsigned *words) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// The compiler would move the work for a store into its branch, where nothing overlaps it.
PTX void ptx_store_global_if(bool condition, void *to, const unsigned *words) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %5, 0;\n"
                 "@p st.global.v4.b32 [%0], {%1, %2, %3, %4};\n}"
                 :
                 : "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
                   "r"(int(condition)));
}

// True in one lane of the warp. The compiler knows that, and uses scalar registers after it.
PTX bool ptx_elect() {
    unsigned is_elected;
    asm volatile("{\n.reg .pred elected;\nelect.sync _|elected, 0xffffffff;\n"
                 "selp.u32 %0, 1, 0, elected;\n}"
                 : "=r"(is_elected));
    return is_elected;
}

template <int COUNT> PTX void ptx_shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> PTX void ptx_grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// --- Clusters ---

// The same address in the shared memory of another block of the cluster.
PTX unsigned ptx_address_in_block(unsigned address, unsigned rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

PTX void ptx_cluster_barrier() {
    asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

// Counts 16 bytes on a barrier in the block that it writes to.
PTX void ptx_store_remote(unsigned to, const float *values, unsigned barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                 " [%0], {%1, %2, %3, %4}, [%5];"
                 :
                 : "r"(to), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
                   "r"(barrier)
                 : "memory");
}

// --- Barriers in shared memory. A phase ends when all arrivals and expected bytes have come. ---

PTX void ptx_barrier_init(unsigned barrier, unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(barrier), "r"(arrivals)
                 : "memory");
}

PTX void ptx_publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

PTX void ptx_arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

PTX void ptx_arrive_remote(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

PTX void ptx_arrive_expecting(unsigned barrier, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(barrier), "r"(bytes)
                 : "memory");
}

// Waits while the number of the barrier's phase has this parity.
PTX void ptx_wait_for_phase(unsigned barrier, unsigned parity) {
    asm volatile("{\n.reg .pred done;\nagain:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}"
                 :
                 : "r"(barrier), "r"(parity)
                 : "memory");
}

// --- The copy engine. Each copy counts its bytes on a barrier. ---

PTX void ptx_prefetch_map(const void *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// With BLOCKS above 1, the copy lands at the same addresses in that many blocks of the cluster.
#define PTX_COPY(shape, operands, ...)                                                            \
    if constexpr (BLOCKS == 1) {                                                                  \
        asm volatile("cp.async.bulk.tensor." shape ".mbarrier::complete_tx::bytes " operands ";"  \
                     :                                                                            \
                     : "r"(to), "l"(map), "r"(barrier), "n"(1), __VA_ARGS__                       \
                     : "memory");                                                                 \
    } else {                                                                                      \
        asm volatile("cp.async.bulk.tensor." shape ".mbarrier::complete_tx::bytes"                \
                     ".multicast::cluster " operands ", %3;"                                      \
                     :                                                                            \
                     : "r"(to), "l"(map), "r"(barrier), "h"((unsigned short)((1 << BLOCKS) - 1)), \
                       __VA_ARGS__                                                                \
                     : "memory");                                                                 \
    }

template <int BLOCKS>
PTX void ptx_copy_tile(unsigned to, const void *map, unsigned barrier, const int (&at)[2]) {
    PTX_COPY("2d.shared::cluster.global", "[%0], [%1, {%4, %5}], [%2]", "r"(at[0]), "r"(at[1]))
}

template <int BLOCKS>
PTX void ptx_copy_tile(unsigned to, const void *map, unsigned barrier, const int (&at)[3]) {
    PTX_COPY("3d.shared::cluster.global", "[%0], [%1, {%4, %5, %6}], [%2]", "r"(at[0]), "r"(at[1]),
             "r"(at[2]))
}

template <int BLOCKS>
PTX void ptx_copy_tile(unsigned to, const void *map, unsigned barrier, const int (&at)[5]) {
    PTX_COPY("5d.shared::cluster.global", "[%0], [%1, {%4, %5, %6, %7, %8}], [%2]", "r"(at[0]),
             "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))
}

// Copies a run of pixels that starts at (channel, x, y, image), each moved by the offsets.
PTX void ptx_copy_pixels(unsigned to, const void *map, unsigned barrier, const int (&at)[4],
                         unsigned short x_offset, unsigned short y_offset) {
    constexpr int BLOCKS = 1;
    PTX_COPY("4d.shared::cluster.global.im2col", "[%0], [%1, {%4, %5, %6, %7}], [%2], {%8, %9}",
             "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(x_offset), "h"(y_offset))
}

// --- Matrix products of a warpgroup, which run in the background ---

PTX void ptx_begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

PTX void ptx_commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int GROUPS_LEFT> PTX void ptx_wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(GROUPS_LEFT) : "memory");
}

// Keeps the compiler from moving uses of a product's registers across this point.
PTX void ptx_pin(float &value) { asm volatile("" : "+f"(value)::"memory"); }
PTX void ptx_pin(unsigned &value) { asm volatile("" : "+r"(value)::"memory"); }
PTX void ptx_pin(int &value) { asm volatile("" : "+r"(value)::"memory"); }

// An instruction's depth and types, and the operands that only some types have.
#if INTEGER_OPERANDS
#define PTX_BYTE_0 ".u8"
#define PTX_BYTE_1 ".s8"
#define PTX_BYTE_OF(is_signed) PTX_BYTE_##is_signed
#define PTX_BYTE(is_signed) PTX_BYTE_OF(is_signed)
#define PTX_TYPES "k32.s32" PTX_BYTE(SIGNED_LEFT) PTX_BYTE(SIGNED_RIGHT)
#define PTX_OPTIONS ""
#elif FLOAT8_OPERANDS
#define PTX_TYPES "k32.f32.e4m3.e4m3"
#define PTX_OPTIONS ", 1, 1"
#elif TF32_OPERANDS
#define PTX_TYPES "k8.f32.tf32.tf32"
#define PTX_OPTIONS ", 1, 1"
#elif BFLOAT_OPERANDS
#define PTX_TYPES "k16.f32.bf16.bf16"
#define PTX_OPTIONS ", 1, 1, 0, 0"
#else
#define PTX_TYPES "k16.f32.f16.f16"
#define PTX_OPTIONS ", 1, 1, 0, 0"
#endif

#if INTEGER_OPERANDS
#define PTX_SUM int
#define PTX_ONE(at) "+r"(sums[at])
#else
#define PTX_SUM float
#define PTX_ONE(at) "+f"(sums[at])
#endif

#define PTX_NAMES_32 "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18"
#define PTX_NAMES_64 PTX_NAMES_32 \
    ", %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define PTX_NAMES_96 PTX_NAMES_64 \
    ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50"
#define PTX_NAMES_128 PTX_NAMES_96 \
    ", %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define PTX_NAMES_160 PTX_NAMES_128 \
    ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82"
#define PTX_NAMES_192 PTX_NAMES_160 \
    ", %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define PTX_NAMES_224 PTX_NAMES_192 \
    ", %99, %100, %101, %102, %103, %104, %105, %106, %107" \
    ", %108, %109, %110, %111, %112, %113, %114"
#define PTX_NAMES_256 PTX_NAMES_224 \
    ", %115, %116, %117, %118, %119, %120, %121, %122" \
    ", %123, %124, %125, %126, %127, %128, %129, %130"

#define PTX_FOUR(at) PTX_ONE(at), PTX_ONE(at + 1), PTX_ONE(at + 2), PTX_ONE(at + 3)
#define PTX_SIXTEEN(at) PTX_FOUR(at), PTX_FOUR(at + 4), PTX_FOUR(at + 8), PTX_FOUR(at + 12)
#define PTX_SUMS_32 PTX_SIXTEEN(0)
#define PTX_SUMS_64 PTX_SUMS_32, PTX_SIXTEEN(16)
#define PTX_SUMS_96 PTX_SUMS_64, PTX_SIXTEEN(32)
#define PTX_SUMS_128 PTX_SUMS_96, PTX_SIXTEEN(48)
#define PTX_SUMS_160 PTX_SUMS_128, PTX_SIXTEEN(64)
#define PTX_SUMS_192 PTX_SUMS_160, PTX_SIXTEEN(80)
#define PTX_SUMS_224 PTX_SUMS_192, PTX_SIXTEEN(96)
#define PTX_SUMS_256 PTX_SUMS_224, PTX_SIXTEEN(112)

// 64 rows times `width` columns, over 32 bytes of depth, both in shared memory with the depth
// innermost. The first three operands are marked as outputs only so that their numbers are the
// same for every width.
#define PTX_PRODUCT(width)                                                                        \
    PTX void ptx_product(PTX_SUM (&sums)[width / 2], unsigned long long left,                     \
                         unsigned long long right, int adds) {                                    \
        asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %2, 0;\n"                            \
                     "wgmma.mma_async.sync.aligned.m64n" #width PTX_TYPES                         \
                     " {" PTX_NAMES_##width "}, %0, %1, adds" PTX_OPTIONS ";\n}"                  \
                     : "+l"(left), "+l"(right), "+r"(adds), PTX_SUMS_##width);                    \
    }

PTX_PRODUCT(32)
PTX_PRODUCT(64)
PTX_PRODUCT(96)
PTX_PRODUCT(128)
PTX_PRODUCT(160)
PTX_PRODUCT(192)
PTX_PRODUCT(224)
PTX_PRODUCT(256)

#if !INTEGER_OPERANDS && !FLOAT8_OPERANDS && !TF32_OPERANDS
// Adds 64 x 16 in registers, whose operands are named last, times 16 x `width` in shared memory
// with the depth innermost.
#define PTX_TRANSPOSED_PRODUCT(width, registers)                                                  \
    PTX void ptx_transposed_product(float (&sums)[width / 2], const unsigned (&left)[4],          \
                                    unsigned long long right) {                                   \
        int adds = 1, unused = 0;                                                                 \
        asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %2, 0;\n"                            \
                     "wgmma.mma_async.sync.aligned.m64n" #width PTX_TYPES                         \
                     " {" PTX_NAMES_##width "}, {" registers "}, %1, adds, 1, 1, 0;\n}"           \
                     : "+r"(unused), "+l"(right), "+r"(adds), PTX_SUMS_##width                    \
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]));                   \
    }

PTX_TRANSPOSED_PRODUCT(32, "%19, %20, %21, %22")
PTX_TRANSPOSED_PRODUCT(64, "%35, %36, %37, %38")
PTX_TRANSPOSED_PRODUCT(128, "%67, %68, %69, %70")
PTX_TRANSPOSED_PRODUCT(192, "%99, %100, %101, %102")
PTX_TRANSPOSED_PRODUCT(256, "%131, %132, %133, %134")

// Adds 64 x 16 in registers times 16 x 64 in shared memory with the columns innermost.
PTX void ptx_product_from_registers(float (&sums)[32], const unsigned (&left)[4],
                                    unsigned long long right) {
    int adds = 1, unused = 0;
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %2, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n64" PTX_TYPES " {" PTX_NAMES_64 "},"
                 " {%35, %36, %37, %38}, %1, adds, 1, 1, 1;\n}"
                 : "+r"(unused), "+l"(right), "+r"(adds), PTX_SUMS_64
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]));
}
#endif

#endif
