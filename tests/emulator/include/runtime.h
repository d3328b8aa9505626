// What the emulated instructions are built from. Each lane of a GPU kernel is a fiber.
#pragma once

namespace emulator {

using Address = unsigned long;

struct Dimensions {
    unsigned x, y, z;
};

[[gnu::const]] Dimensions thread_index();
[[gnu::const]] Dimensions block_index();
[[gnu::const]] unsigned lane_index();
[[gnu::const]] unsigned warp_size();

// Ends the launch with a message, to which the thread and the source lines are added.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// --- Waiting for other lanes ---

// Sees the operands of every lane of a group, with null for a lane that takes no part.
using Collective = void (*)(void* const* operands);

// Waits for the lanes in `mask` of each of `warps` aligned warps, then runs `operation` once.
// Lanes that have exited are not waited for.
void gather(Collective operation, void* operands, unsigned long mask = ~0ul, unsigned warps = 1);

// Lets other lanes run until the condition holds. `reason` names it if it never does.
void wait_until(bool (*condition)(const void*), const void* context, const char* reason);

template <class Condition> void wait_until(const Condition& condition, const char* reason) {
    auto call = [](const void* context) { return (*static_cast<const Condition*>(context))(); };
    wait_until(call, &condition, reason);
}

// These two wait for all threads of the block or the cluster that have not exited.
void barrier();
void cluster_barrier();
void warp_barrier(unsigned long mask = ~0ul);

// Gives the `value` of the lane `source`.
unsigned long shuffle(unsigned long value, unsigned source, unsigned long mask = ~0ul);

// What this warp did before `release` is ordered before what follows `acquire` of the same key.
void release(Address key);
void acquire(Address key);

// --- Memory ---

[[gnu::const]] void* dynamic_shared();
// 32-bit shared addresses hold the block's rank from bit 24 up.
unsigned shared_address(const void* pointer);
void* shared_pointer(unsigned address);

// Check an access as those of the kernel's own code are checked.
void check_read(const void* pointer, Address bytes, Address alignment = 1);
void check_write(const void* pointer, Address bytes, Address alignment = 1);

// cp.async. A copy lands as late as it may: when its thread waits for its group. Until then, any
// access to its shared bytes is an error.
void copy_async(void* to, const void* from, unsigned bytes, unsigned source_bytes);
void commit_copies();
void wait_for_copies(unsigned groups_left);

// --- Matrix instructions ---

enum class Format { float16, bfloat16, tensor_float32, float32, int8, uint8, float8, float8_fnuz };

unsigned bytes_of(Format format);

enum class Instruction {
    mma_m16n8k8,
    mma_m16n8k8_of_halves,
    mma_m16n8k16,
    mma_m16n8k32,
    mfma_16x16x4,
    mfma_16x16x8,
    mfma_16x16x16,
    mfma_16x16x32,
    wmma_rdna3,
    wmma_rdna4,
};

// One lane's part of a matrix.
struct Fragment {
    Format format;
    const void* registers;
};

// Adds a * b to this lane's `sums`, which are floats or, for integer formats, ints.
void multiply(Instruction instruction, Fragment a, Fragment b, void* sums);
// ldmatrix, with four 8x8 matrices.
void load_matrices(unsigned* registers, const void* row, bool transpose);

float widen(unsigned bits, Format format);
// Rounds to the nearest, ties to even.
unsigned short narrow(float value, Format format);
// The same for E4M3, where it saturates.
unsigned nearest_float8(float value);

// Fast instructions treat subnormal numbers as zero.
inline float flush(float value) { return __builtin_fabsf(value) < 0x1p-126f ? value * 0 : value; }

// --- Launching ---

// Until a dependent launch has called this, it may only read what no kernel has ever written.
void wait_for_previous_launch();

// What `entry.h` records about a compiled kernel.
struct Kernel {
    void (*call)(void* const* arguments);
    const char *image_start, *image_end;
    char *shared_start, *shared_end;
};

}  // namespace emulator
