// The functions of compiler/kernels/hopper/ptx.h, for the host.
#pragma once
#define MIGX_PTX_HOPPER

#include "runtime.h"
#include "tensor_map.h"

namespace emulator {

void init_phase_barrier(unsigned barrier, unsigned arrivals);
void arrive_on_phase(unsigned barrier, unsigned expected_bytes);
void wait_for_phase(unsigned barrier, unsigned parity);
void store_remote(unsigned to, const void* values, unsigned barrier);

// `offsets` is null for a tile, and names the tap for a run of pixels.
void copy_tensor(unsigned to, const void* map, unsigned barrier, const int* at, unsigned rank,
                 const int* offsets, unsigned blocks);

// One wgmma instruction, as one thread gives it.
struct GroupProduct {
    void* sums;  // Integers if the operands are, else floats.
    unsigned width;
    Format left_format, right_format;
    bool adds;
    unsigned long left, right;
    const unsigned* left_registers;  // Replaces `left`.
    bool has_columns_innermost;      // Of `right`.
};

void begin_products();
void queue_product(const GroupProduct& product);
void commit_products();
void wait_for_products(unsigned groups_left);

}  // namespace emulator

inline unsigned ptx_dynamic_shared() {
    return emulator::shared_address(emulator::dynamic_shared());
}

inline void ptx_load_shared(float (&values)[4], unsigned from) {
    emulator::check_read(emulator::shared_pointer(from), 16, 16);
    __builtin_memcpy(values, emulator::shared_pointer(from), 16);
}

inline void* ptx_shared_pointer(unsigned address) {
    return emulator::shared_pointer(address);
}

inline void ptx_load_global(unsigned (&words)[4], const void* from) {
    emulator::check_read(from, 16, 16);
    __builtin_memcpy(words, from, 16);
}

inline void ptx_store_global(void* to, const unsigned* words) {
    emulator::check_write(to, 16, 16);
    __builtin_memcpy(to, words, 16);
}

inline void ptx_store_global_if(bool condition, void* to, const unsigned* words) {
    if (condition) ptx_store_global(to, words);
}

inline bool ptx_elect() {
    emulator::warp_barrier();
    return emulator::lane_index() == 0;
}

template <int COUNT> void ptx_shrink_registers() { static_assert(COUNT % 8 == 0 && COUNT >= 24); }
template <int COUNT> void ptx_grow_registers() { static_assert(COUNT % 8 == 0 && COUNT <= 256); }

inline unsigned ptx_address_in_block(unsigned address, unsigned rank) {
    return rank << 24 | (address & 0xffffff);
}

inline void ptx_cluster_barrier() { emulator::cluster_barrier(); }

inline void ptx_store_remote(unsigned to, const float* values, unsigned barrier) {
    emulator::store_remote(to, values, barrier);
}

inline void ptx_barrier_init(unsigned barrier, unsigned arrivals) {
    emulator::init_phase_barrier(barrier, arrivals);
}

inline void ptx_publish_barriers() {}
inline void ptx_arrive(unsigned barrier) { emulator::arrive_on_phase(barrier, 0); }
inline void ptx_arrive_remote(unsigned barrier) { emulator::arrive_on_phase(barrier, 0); }

inline void ptx_arrive_expecting(unsigned barrier, unsigned bytes) {
    emulator::arrive_on_phase(barrier, bytes);
}

inline void ptx_wait_for_phase(unsigned barrier, unsigned parity) {
    emulator::wait_for_phase(barrier, parity);
}

inline void ptx_prefetch_map(const void*) {}

template <int BLOCKS, int RANK>
void ptx_copy_tile(unsigned to, const void* map, unsigned barrier, const int (&at)[RANK]) {
    emulator::copy_tensor(to, map, barrier, at, RANK, nullptr, BLOCKS);
}

inline void ptx_copy_pixels(unsigned to, const void* map, unsigned barrier, const int (&at)[4],
                            unsigned short x_offset, unsigned short y_offset) {
    int offsets[] = {x_offset, y_offset};
    emulator::copy_tensor(to, map, barrier, at, 4, offsets, 1);
}

inline void ptx_begin_products() { emulator::begin_products(); }
inline void ptx_commit_products() { emulator::commit_products(); }
template <int GROUPS_LEFT> void ptx_wait_for_products() {
    emulator::wait_for_products(GROUPS_LEFT);
}
template <class Value> void ptx_pin(Value&) {}

// Macros, since the kernel defines its types after this file. Stored bundles lack these.
constexpr bool TF32_OPERANDS = false, FLOAT8_OPERANDS = false, INTEGER_OPERANDS = false;
constexpr bool SIGNED_LEFT = false, SIGNED_RIGHT = false;
#define EMULATOR_OPERAND(is_signed)                                                        \
    (INTEGER_OPERANDS  ? (is_signed ? emulator::Format::int8 : emulator::Format::uint8) \
     : FLOAT8_OPERANDS ? emulator::Format::float8                                       \
     : TF32_OPERANDS   ? emulator::Format::tensor_float32                               \
     : BFLOAT_OPERANDS ? emulator::Format::bfloat16                                     \
                       : emulator::Format::float16)
#define EMULATOR_OPERANDS EMULATOR_OPERAND(SIGNED_LEFT), EMULATOR_OPERAND(SIGNED_RIGHT)
#define ptx_product(sums, left, right, adds) \
    emulator::queue_product({sums, sizeof(sums) / 2, EMULATOR_OPERANDS, adds, left, right, nullptr})
#define ptx_product_from_registers(sums, left, right) \
    emulator::queue_product({sums, sizeof(sums) / 2, EMULATOR_OPERANDS, true, 0, right, left, true})
#define ptx_transposed_product(sums, left, right) \
    emulator::queue_product({sums, sizeof(sums) / 2, EMULATOR_OPERANDS, true, 0, right, left})
