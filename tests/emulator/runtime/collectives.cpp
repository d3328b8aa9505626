// Barriers, and the operations that the lanes of a warp do together.
#include "state.h"

#include <string.h>

namespace emulator {

void gather(Collective operation, void* operands, unsigned long mask, unsigned group_warps) {
    if (!(mask >> current->index & 1)) fail("the lane is not in its own mask %#lx", mask);
    current->operation = operation;
    current->operands = operands;
    current->mask = mask;
    current->warps = group_warps;
    current->state = State::gathering;
    warps[current->warp].gathered |= 1ul << current->index;
    try_collective(*current);
    if (current->state == State::gathering) suspend();
}

void try_collective(Lane& lane) {
    unsigned size = launch->warp_size, in_block = lane.warp % warps_per_block;
    unsigned first = lane.warp - in_block % lane.warps, end = first + lane.warps;
    if (end > (lane.rank + 1) * warps_per_block) fail("the block ends inside a group of warps");
    for (unsigned warp = first; warp < end; warp++) {
        if (lane.mask & ~(warps[warp].gathered | warps[warp].exited)) return;
    }
    void* operands[128];
    auto is_member = [&](const Lane& other) {
        return lane.mask >> other.index & 1 && other.state == State::gathering;
    };
    for (unsigned number = first * size; number < end * size; number++) {
        const Lane& other = lanes[number];
        // It may be in a smaller collective that has yet to complete.
        if (is_member(other) && (other.operation != lane.operation || other.mask != lane.mask)) {
            return;
        }
        operands[number - first * size] = is_member(other) ? other.operands : nullptr;
    }
    lane.operation(operands);
    for (unsigned number = first * size; number < end * size; number++) {
        if (operands[number - first * size]) lanes[number].state = State::ready;
    }
    for (unsigned warp = first; warp < end; warp++) {
        warps[warp].gathered &= ~lane.mask;
        order_within(warp);
    }
}

void warp_barrier(unsigned long mask) {
    gather([](void* const*) {}, current, mask);
}

unsigned long shuffle(unsigned long value, unsigned source, unsigned long mask) {
    struct Operands {
        unsigned long value, result;
        unsigned source;
    } own = {value, 0, source};
    if (source >= launch->warp_size) fail("a shuffle from lane %u", source);
    auto exchange = [](void* const* all) {
        for (unsigned index = 0; index < launch->warp_size; index++) {
            auto to = static_cast<Operands*>(all[index]);
            if (!to) continue;
            auto from = static_cast<Operands*>(all[to->source]);
            // An absent lane's value is undefined; all ones is a NaN in every format.
            to->result = from ? from->value : ~0ul;
        }
    };
    gather(exchange, &own, mask);
    return own.result;
}

namespace {

struct Barrier {
    unsigned arrived, generation;
    bool has_waiter[most_warps];
    Clock clock;
};

// One for each block, and then the cluster's.
Barrier barriers[most_blocks + 1];

template <class Count> void arrive(Barrier& barrier, const Count& needed) {
    publish(barrier.clock);
    barrier.arrived++;
    barrier.has_waiter[current->warp] = true;
    unsigned generation = barrier.generation;
    // Waiters test this too, since a thread that exits can complete a barrier.
    auto is_open = [&] {
        if (barrier.generation == generation && barrier.arrived >= needed()) {
            for (unsigned warp = 0; warp < warp_count; warp++) {
                if (barrier.has_waiter[warp]) learn(warp, barrier.clock);
                barrier.has_waiter[warp] = false;
            }
            barrier.arrived = 0;
            barrier.generation++;
        }
        return barrier.generation != generation;
    };
    wait_until(is_open, "a barrier that other threads never reach");
}

}  // namespace

void start_barriers() {
    for (Barrier& barrier : barriers) {
        if (barrier.arrived) memset(&barrier, 0, sizeof barrier);
    }
}

void barrier() {
    unsigned rank = current->rank;
    arrive(barriers[rank], [=] { return live_threads[rank]; });
}

void cluster_barrier() {
    auto needed = [] {
        unsigned threads = 0;
        for (unsigned rank = 0; rank < warp_count / warps_per_block; rank++) {
            threads += live_threads[rank];
        }
        return threads;
    };
    arrive(barriers[most_blocks], needed);
}

}  // namespace emulator
