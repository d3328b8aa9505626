// Shared memory, and the check of every load and store.
//
// Kernels are compiled with clang's address and undefined-behaviour instrumentation, and this
// file answers the calls that it inserts.
#include "state.h"

#include <algorithm>
#include <string.h>
#include <vector>

constexpr unsigned window_bytes = 256 << 10;

// `extern __shared__` arrays are this symbol, so they are right for a cluster's first block only.
extern "C" {
alignas(1024) char emulator_dynamic_shared[emulator::most_blocks][window_bytes];
}

namespace emulator {
namespace {

// As on the hardware, shared addresses start after a part that the system keeps.
constexpr unsigned static_start = 1024;
unsigned static_bytes, dynamic_start;
Range readable, writable;  // The regions that were last found so.
bool has_waited;

struct Copy {
    void* to;
    char data[16];
    unsigned bytes, group;
};

struct Copies {
    std::vector<Copy> pending;
    unsigned groups;
} copies[most_lanes];

bool is_within(Address start, Address bytes, Range range) {
    return start >= range.start && start < range.end && bytes <= range.end - start;
}

// Gives 0 for what is not shared memory.
unsigned find_shared(Address start, Address bytes) {
    Address offset = start - Address(emulator_dynamic_shared);
    if (offset < sizeof emulator_dynamic_shared) {
        unsigned rank = offset / window_bytes, within = offset % window_bytes;
        if (rank >= warp_count / warps_per_block || within + bytes > launch->dynamic_shared_bytes) {
            fail("out of bounds: %lu bytes at offset %u of %u bytes of dynamic shared memory",
                 bytes, within, launch->dynamic_shared_bytes);
        }
        if (!live_threads[rank]) fail("block %u of the cluster has exited", rank);
        return rank << 24 | (dynamic_start + within);
    }
    offset = start - Address(launch->kernel->shared_start);
    if (offset >= static_bytes) return 0;
    if (offset + bytes > static_bytes) fail("out of bounds: past the end of shared memory");
    if (warp_count > warps_per_block) fail("clusters are emulated with dynamic shared memory only");
    return static_start + offset;
}

void check_global(Address start, Address bytes, bool is_write) {
    Region *first = launch->memory, *last = first + launch->memory_count;
    auto starts_after = [](Address address, Range range) { return address < range.start; };
    Region* after = std::upper_bound(first, last, start, starts_after);
    if (after != first && is_within(start, bytes, after[-1])) {
        after[-1].is_written |= is_write;
        if (after[-1].is_written && !has_waited) {
            fail("race: a dependent launch uses what kernels write before it has waited");
        }
        (is_write ? writable : readable) = after[-1];
        return;
    }
    Range image = {Address(launch->kernel->image_start), Address(launch->kernel->image_end)};
    if (!is_write && is_within(start, bytes, image)) return;
    const char* does = is_write ? "writes" : "reads";
    const Range* near = after == first ? first : after - 1;
    if (after != first && after != last && after->start - start < start - near->start) near = after;
    if (first == last) fail("out of bounds: it %s %lu bytes at %#lx", does, bytes, start);
    fail("out of bounds: it %s %lu bytes at offset %ld of the nearest allocation, of %lu bytes",
         does, bytes, long(start - near->start), near->end - near->start);
}

inline void check(Address start, Address bytes, bool is_write) {
    if (is_within(start, bytes, stacks) || !bytes) return;
    if (is_within(start, bytes, is_write ? writable : readable)) return;
    if (unsigned address = find_shared(start, bytes)) return check_race(address, bytes, is_write);
    check_global(start, bytes, is_write);
}

void check_alignment(const void* pointer, Address alignment) {
    if (Address(pointer) % alignment) {
        fail("misaligned: %p is not a multiple of %lu", pointer, alignment);
    }
}

}  // namespace

void start_memory() {
    readable = writable = {};
    has_waited = !launch->is_dependent;
    static_bytes = launch->kernel->shared_end - launch->kernel->shared_start;
    dynamic_start = static_start + (static_bytes + 1023) / 1024 * 1024;
    // Shared memory starts undefined; all ones is a NaN in every format.
    if (static_bytes) memset(launch->kernel->shared_start, 0xff, static_bytes);
    for (unsigned rank = 0; rank < warp_count / warps_per_block; rank++) {
        memset(emulator_dynamic_shared[rank], 0xff, launch->dynamic_shared_bytes);
    }
    for (unsigned number = 0; number < warp_count * launch->warp_size; number++) {
        copies[number].pending.clear();
    }
}

void wait_for_previous_launch() { has_waited = true; }

void* dynamic_shared() { return emulator_dynamic_shared[current->rank]; }

unsigned shared_address(const void* pointer) {
    // Addresses may be computed past the end, as long as they are not used.
    Address offset = Address(pointer) - Address(emulator_dynamic_shared);
    if (offset < sizeof emulator_dynamic_shared) {
        return offset / window_bytes << 24 | (dynamic_start + offset % window_bytes);
    }
    offset = Address(pointer) - Address(launch->kernel->shared_start);
    if (offset > static_bytes) fail("%p is not in shared memory", pointer);
    return static_start + offset;
}

void* shared_pointer(unsigned address) {
    unsigned rank = address >> 24, offset = address & 0xffffff;
    if (rank >= most_blocks || offset < static_start || offset >= window_bytes) {
        fail("out of bounds: shared address %#x", address);
    }
    if (offset >= dynamic_start) return &emulator_dynamic_shared[rank][offset - dynamic_start];
    return launch->kernel->shared_start + (offset - static_start);
}

void check_read(const void* pointer, Address bytes, Address alignment) {
    check_alignment(pointer, alignment);
    check(Address(pointer), bytes, false);
}

void check_write(const void* pointer, Address bytes, Address alignment) {
    check_alignment(pointer, alignment);
    check(Address(pointer), bytes, true);
}

void copy_async(void* to, const void* from, unsigned bytes, unsigned source_bytes) {
    if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes > bytes) {
        fail("cp.async of %u bytes from %u", bytes, source_bytes);
    }
    check_write(to, bytes, bytes);
    mark_in_flight(shared_address(to), bytes, true);
    Copies& own = copies[current->number];
    Copy copy = {to, {}, bytes, own.groups};
    if (source_bytes) {
        check_read(from, source_bytes, bytes);
        memcpy(copy.data, from, source_bytes);
    }
    own.pending.push_back(copy);
}

void commit_copies() { copies[current->number].groups++; }

void wait_for_copies(unsigned groups_left) {
    Copies& own = copies[current->number];
    auto copy = own.pending.begin();
    for (; copy != own.pending.end() && copy->group + groups_left < own.groups; ++copy) {
        memcpy(copy->to, copy->data, copy->bytes);
        mark_in_flight(shared_address(copy->to), copy->bytes, false);
    }
    own.pending.erase(own.pending.begin(), copy);
}

#define HOOKS(bytes)                                                                           \
    void __asan_load##bytes##_noabort(Address start) { check(start, bytes, false); }           \
    void __asan_store##bytes##_noabort(Address start) { check(start, bytes, true); }

extern "C" {

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

void __asan_loadN_noabort(Address start, Address bytes) { check(start, bytes, false); }
void __asan_storeN_noabort(Address start, Address bytes) { check(start, bytes, true); }
void __asan_handle_no_return() {}

void* __asan_memmove(void* to, const void* from, Address bytes) {
    check(Address(from), bytes, false);
    check(Address(to), bytes, true);
    return memmove(to, from, bytes);
}

void* __asan_memcpy(void* to, const void* from, Address bytes) {
    return __asan_memmove(to, from, bytes);
}

void* __asan_memset(void* to, int value, Address bytes) {
    check(Address(to), bytes, true);
    return memset(to, value, bytes);
}

void emulator_check_alignment(const void* pointer, Address alignment) {
    check_alignment(pointer, alignment);
}

void __ubsan_handle_type_mismatch_v1(void*, void* pointer) {
    fail("misaligned: %p does not suit the type that is accessed", pointer);
}

void __ubsan_handle_out_of_bounds(void*, long index) {
    fail("out of bounds: index %d of an array", int(index));
}

void __ubsan_handle_divrem_overflow() { fail("integer division by zero"); }

}  // extern "C"

}  // namespace emulator
