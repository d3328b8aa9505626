// The state of the launch in progress. One launch runs at a time, and one cluster of it.
#pragma once

#include "../include/runtime.h"

#include <setjmp.h>

namespace emulator {

constexpr unsigned most_blocks = 8;  // In a cluster.
constexpr unsigned most_warps = most_blocks * 32;
constexpr unsigned most_lanes = most_blocks * 1024;
constexpr Address stack_bytes = 256 << 10;

struct Range {
    Address start, end;
};

// The driver double declares these two structures too.
struct Region : Range {
    bool is_written;  // By any kernel so far.
};

struct Launch {
    const Kernel* kernel;
    void* const* arguments;
    Region* memory;  // What the kernel may touch, in order.
    Address memory_count;
    Dimensions grid, block, cluster;
    unsigned warp_size;
    unsigned dynamic_shared_bytes;
    bool is_dependent;
    // Filled if the launch fails.
    char message[512];
    Address trace[16];  // Return addresses within the kernel's image, then zeros.
};

// For each warp, the time before which its accesses are ordered before the clock's owner.
struct Clock {
    unsigned long known[most_warps];
};

struct Warp {
    unsigned long gathered, exited;  // A bit for each lane.
    Clock clock;
};

enum class State { ready, gathering, waiting, exited };

struct Lane {
    unsigned number;  // In the cluster; each block starts a warp.
    unsigned rank, warp, index;
    Dimensions thread, block;
    State state;

    Collective operation;
    void* operands;
    unsigned long mask;
    unsigned warps;

    bool (*condition)(const void*);
    const void* context;
    const char* reason;

    bool has_fiber;
    jmp_buf resume;
};

extern Launch* launch;
extern Lane lanes[most_lanes];
extern Warp warps[most_warps];
extern Lane* current;
extern unsigned warps_per_block, warp_count;
extern unsigned live_threads[most_blocks];
extern Range stacks;

// Returns to the scheduler until the current lane is ready again.
void suspend();
// Completes the collective that a lane waits in, if all its members have come.
void try_collective(Lane& lane);

void start_ordering();
void publish(Clock& clock);
void learn(unsigned warp, const Clock& clock);
void order_within(unsigned warp);
void check_race(unsigned shared_address, Address bytes, bool is_write);
void mark_in_flight(unsigned shared_address, Address bytes, bool is_in_flight);

void start_barriers();
void start_memory();
void start_products();

}  // namespace emulator
