// Hopper's barriers in shared memory (mbarrier), and the copies that count bytes on them.
//
// A copy lands at once, but only a thread that has waited for its barrier is ordered after it, so
// the race check finds any other reader.
#include "../include/hopper.h"
#include "state.h"

#include <string.h>

namespace emulator {
namespace {

// It lives in the barrier's own eight bytes. Fresh shared memory is all ones.
struct PhaseBarrier {
    long bytes : 24;
    unsigned long arrivals : 16, pending : 16, parity : 1, is_fresh : 1;
};

PhaseBarrier& barrier_at(unsigned address) {
    void* pointer = shared_pointer(address);
    // Every use must be ordered after the write that set it up.
    check_read(pointer, 8, 8);
    auto& barrier = *static_cast<PhaseBarrier*>(pointer);
    if (barrier.is_fresh) fail("the barrier at %#x was never set up", address);
    return barrier;
}

Address phase_key(unsigned address, unsigned parity) { return Address(address) * 2 + parity; }

void update(unsigned address, unsigned arrivals, long bytes) {
    PhaseBarrier& barrier = barrier_at(address);
    if (arrivals > barrier.pending) fail("too many arrivals on the barrier at %#x", address);
    release(phase_key(address, barrier.parity));
    barrier.pending -= arrivals;
    barrier.bytes += bytes;
    if (barrier.pending == 0 && barrier.bytes == 0) {
        barrier.pending = barrier.arrivals;
        barrier.parity ^= 1;
    }
}

constexpr unsigned row_bytes = 128;

// Writes one row of a tile; what lies outside the tensor is zero.
void copy_row(unsigned to, const TensorMap& map, const long* at) {
    char row[row_bytes] = {};
    const char* from = map.address;
    bool is_inside = true;
    for (unsigned axis = 1; axis < map.rank; axis++) {
        is_inside &= at[axis] >= 0 && at[axis] < map.shape[axis];
        from += at[axis] * map.byte_strides[axis - 1];
    }
    if (at[0] < 0) fail("rows that start before the tensor are not emulated");
    long bytes = (map.shape[0] - at[0]) * map.element_bytes;
    if (is_inside && bytes > 0) {
        if (bytes > row_bytes) bytes = row_bytes;
        from += at[0] * map.element_bytes;
        check_read(from, bytes, 16);
        memcpy(row, from, bytes);
    }
    for (unsigned byte = 0; map.rounds_to_tf32 && byte < row_bytes; byte += 4) {
        unsigned bits;
        memcpy(&bits, row + byte, 4);
        bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
        bits = is_nan ? 0x7fffe000 : (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
        memcpy(row + byte, &bits, 4);
    }
    auto pointer = static_cast<char*>(shared_pointer(to));
    check_write(pointer, row_bytes, row_bytes);
    for (unsigned piece = 0; piece < 8; piece++) {
        memcpy(pointer + (piece ^ to / row_bytes % 8) * 16, row + piece * 16, 16);
    }
}

unsigned copy_tile(unsigned to, const TensorMap& map, const int* start) {
    unsigned rows = 1;
    for (unsigned axis = 1; axis < map.rank; axis++) rows *= map.tile[axis];
    for (unsigned row = 0; row < rows; row++) {
        long at[5] = {start[0]};
        for (unsigned axis = 1, rest = row; axis < map.rank; rest /= map.tile[axis++]) {
            at[axis] = long(start[axis]) + rest % map.tile[axis];
        }
        copy_row(to + row * row_bytes, map, at);
    }
    return rows;
}

// The run walks the box between the corners: along x, then y, then through the images.
unsigned copy_pixels(unsigned to, const TensorMap& map, const int* start, const int* offsets) {
    long place[2] = {start[1], start[2]}, image = start[3];
    auto end = [&](unsigned axis) { return long(map.shape[axis + 1]) + map.upper_corner[axis]; };
    for (unsigned axis = 0; axis < 2; axis++) {
        if (place[axis] < map.lower_corner[axis] || place[axis] >= end(axis)) {
            fail("a run of pixels starts outside its box");
        }
    }
    auto wraps = [&](unsigned axis) {
        place[axis] += map.element_strides[axis + 1];
        if (place[axis] < end(axis)) return false;
        place[axis] = map.lower_corner[axis];
        return true;
    };
    for (unsigned row = 0; row < map.pixels; row++) {
        long at[] = {start[0], place[0] + offsets[0], place[1] + offsets[1], image};
        copy_row(to + row * row_bytes, map, at);
        if (wraps(0) && wraps(1)) image++;
    }
    return map.pixels;
}

}  // namespace

void init_phase_barrier(unsigned address, unsigned arrivals) {
    check_write(shared_pointer(address), 8, 8);
    *static_cast<PhaseBarrier*>(shared_pointer(address)) = {0, arrivals, arrivals, 0, false};
}

void arrive_on_phase(unsigned address, unsigned expected_bytes) {
    update(address, 1, expected_bytes);
}

void wait_for_phase(unsigned address, unsigned parity) {
    PhaseBarrier& barrier = barrier_at(address);
    wait_until([&] { return barrier.parity != parity; }, "a phase of a barrier that never ends");
    acquire(phase_key(address, parity));
}

void store_remote(unsigned to, const void* values, unsigned barrier) {
    if (to >> 24 != barrier >> 24) fail("a store and its barrier are in different blocks");
    check_write(shared_pointer(to), 16, 16);
    memcpy(shared_pointer(to), values, 16);
    update(barrier, 0, -16);
}

void copy_tensor(unsigned to, const void* encoded, unsigned barrier, const int* at, unsigned rank,
                 const int* offsets, unsigned blocks) {
    auto& map = *static_cast<const TensorMap*>(encoded);
    if (map.rank != rank || map.is_im2col != (offsets != nullptr)) {
        fail("a copy does not suit its tensor map");
    }
    unsigned elements = map.is_im2col ? map.channels : map.tile[0];
    if (map.swizzle_bytes != row_bytes || elements * map.element_bytes != row_bytes) {
        fail("only swizzled rows of 128 bytes are emulated");
    }
    for (unsigned block = 0; block < blocks; block++) {
        unsigned own = blocks == 1 ? to : ptx_address_in_block(to, block);
        unsigned rows = offsets ? copy_pixels(own, map, at, offsets) : copy_tile(own, map, at);
        update(ptx_address_in_block(barrier, own >> 24), 0, -long(rows * row_bytes));
    }
}

}  // namespace emulator
