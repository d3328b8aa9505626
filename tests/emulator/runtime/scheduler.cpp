// Runs a launch, one fiber for each lane.
//
// The order is as unkind as the hardware may be: clusters are scattered, and each warp runs as
// far as it can before the next one starts, first to last in one block and last to first in the
// next.
#include "state.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

namespace emulator {

Launch* launch;
Lane lanes[most_lanes];
Warp warps[most_warps];
Lane* current;
unsigned warps_per_block, warp_count;
unsigned live_threads[most_blocks];
Range stacks;

static jmp_buf scheduler, abandon;

Dimensions thread_index() { return current->thread; }
Dimensions block_index() { return current->block; }
unsigned lane_index() { return current->index; }
unsigned warp_size() { return launch->warp_size; }

static Address volume(Dimensions size) { return Address(size.x) * size.y * size.z; }

static Dimensions unflatten(Address index, Dimensions size) {
    Address row = index / size.x;
    return {unsigned(index % size.x), unsigned(row % size.y), unsigned(row / size.y)};
}

// Follows frame pointers, which both the runtime and the kernels keep.
static void record_trace() {
    unsigned count = 0;
    auto frame = static_cast<Address*>(__builtin_frame_address(0));
    auto start = Address(launch->kernel->image_start), end = Address(launch->kernel->image_end);
    while (Address(frame) >= stacks.start && Address(frame) < stacks.end && count < 16) {
        if (frame[1] > start && frame[1] < end) launch->trace[count++] = frame[1] - start - 1;
        if (frame[0] <= Address(frame)) break;
        frame = reinterpret_cast<Address*>(frame[0]);
    }
}

void fail(const char* format, ...) {
    char text[400];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    Dimensions thread = current->thread, block = current->block;
    snprintf(launch->message, sizeof launch->message, "thread (%u,%u,%u) of block (%u,%u,%u): %s",
             thread.x, thread.y, thread.z, block.x, block.y, block.z, text);
    record_trace();
    // The fibers are stuck inside the kernel, so the next launch makes new ones.
    for (Lane& lane : lanes) lane.has_fiber = false;
    _longjmp(abandon, 1);
}

void suspend() {
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
    if (current->state == State::gathering) fail("deadlock: its warp's lanes have parted ways");
    if (current->state == State::waiting) fail("deadlock: it waits for %s", current->reason);
}

void wait_until(bool (*condition)(const void*), const void* context, const char* reason) {
    if (condition(context)) return;
    current->state = State::waiting;
    current->condition = condition;
    current->context = context;
    current->reason = reason;
    suspend();
}

static void fiber_main() {
    for (;;) {
        launch->kernel->call(launch->arguments);
        current->state = State::exited;
        warps[current->warp].exited |= 1ul << current->index;
        live_threads[current->rank]--;
        suspend();
    }
}

// ucontext makes a system call on each switch, so it only starts fibers.
[[gnu::noinline]] static void start_fiber(Lane& lane) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = reinterpret_cast<void*>(stacks.start + lane.number * stack_bytes);
    // Uneven sizes keep the tops of the stacks out of each other's cache sets.
    context.uc_stack.ss_size = stack_bytes - lane.number % 64 * 320;
    context.uc_link = nullptr;
    makecontext(&context, fiber_main, 0);
    lane.has_fiber = true;
    setcontext(&context);
}

[[gnu::noinline]] static void resume(Lane& lane) {
    current = &lane;
    if (_setjmp(scheduler)) return;
    if (!lane.has_fiber) start_fiber(lane);
    _longjmp(lane.resume, 1);
}

// Says whether any lane ran.
static bool run_warp(unsigned warp, bool backward) {
    unsigned size = launch->warp_size;
    for (bool ran_before = false;; ran_before = true) {
        bool ran = false;
        for (unsigned step = 0; step < size; step++) {
            Lane& lane = lanes[warp * size + (backward ? size - 1 - step : step)];
            current = &lane;
            if (lane.state == State::gathering) try_collective(lane);
            if (lane.state == State::waiting && lane.condition(lane.context)) {
                lane.state = State::ready;
            }
            if (lane.state != State::ready) continue;
            resume(lane);
            ran = true;
        }
        if (!ran) return ran_before;
    }
}

static void place_lanes(Dimensions cluster) {
    unsigned size = launch->warp_size, threads = volume(launch->block);
    Dimensions blocks = launch->cluster;
    for (unsigned warp = 0; warp < warp_count; warp++) {
        unsigned rank = warp / warps_per_block;
        Dimensions offset = unflatten(rank, blocks);
        live_threads[rank] = threads;
        warps[warp].gathered = 0;
        warps[warp].exited = size == 64 ? 0 : ~0ul << size;
        for (unsigned index = 0; index < size; index++) {
            unsigned thread = warp % warps_per_block * size + index;
            Lane& lane = lanes[warp * size + index];
            lane.number = warp * size + index;
            lane.rank = rank;
            lane.warp = warp;
            lane.index = index;
            lane.thread = unflatten(thread, launch->block);
            lane.block = {cluster.x * blocks.x + offset.x, cluster.y * blocks.y + offset.y,
                          cluster.z * blocks.z + offset.z};
            lane.state = thread < threads ? State::ready : State::exited;
            if (thread >= threads) warps[warp].exited |= 1ul << index;
        }
    }
}

static void run_cluster(Dimensions cluster, bool backward) {
    place_lanes(cluster);
    start_ordering();
    start_barriers();
    start_memory();
    start_products();
    for (bool ran = true; ran;) {
        ran = false;
        for (unsigned step = 0; step < warp_count; step++) {
            ran |= run_warp(backward ? warp_count - 1 - step : step, backward);
        }
    }
    // A lane that is resumed while it waits reports the deadlock, with its own trace.
    for (unsigned number = 0; number < warp_count * launch->warp_size; number++) {
        if (lanes[number].state != State::exited) resume(lanes[number]);
    }
}

static void run_grid() {
    Dimensions grid = launch->grid, blocks = launch->cluster;
    Dimensions clusters = {grid.x / blocks.x, grid.y / blocks.y, grid.z / blocks.z};
    warps_per_block = (volume(launch->block) + launch->warp_size - 1) / launch->warp_size;
    warp_count = warps_per_block * volume(blocks);
    // Steps of a prime that is larger than any grid visit each cluster once.
    Address count = volume(clusters), stride = 4294967311ul % count, index = count - 1;
    for (Address step = 0; step < count; step++, index = (index + stride) % count) {
        run_cluster(unflatten(index, clusters), step % 2 == 0);
    }
}

}  // namespace emulator

// Returns false, with the launch's message filled, if the kernel did something wrong.
extern "C" bool emulator_run(emulator::Launch* request) {
    using namespace emulator;
    launch = request;
    if (!stacks.start) {
        Address bytes = most_lanes * stack_bytes;
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (memory == MAP_FAILED) {
            snprintf(launch->message, sizeof launch->message, "no memory for the fibers' stacks");
            return false;
        }
        madvise(memory, bytes, MADV_NOHUGEPAGE);
        stacks = {Address(memory), Address(memory) + bytes};
    }
    if (_setjmp(abandon)) return false;
    run_grid();
    return true;
}
