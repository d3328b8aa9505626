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

unsigned long ballot(bool vote, unsigned long mask) {
    unsigned long own = vote;
    auto count = [](void* const* all) {
        unsigned long votes = 0;
        for (unsigned index = 0; index < launch->warp_size; index++) {
            if (all[index]) votes |= *static_cast<unsigned long*>(all[index]) << index;
        }
        for (unsigned index = 0; index < launch->warp_size; index++) {
            if (all[index]) *static_cast<unsigned long*>(all[index]) = votes;
        }
    };
    gather(count, &own, mask);
    return own;
}

namespace {

struct Barrier {
    unsigned arrived, generation;
    bool has_waiter[most_warps];
    Clock clock;
};

constexpr unsigned barriers_per_block = 16;
Barrier barriers[most_blocks * barriers_per_block + 1];

template <class Count> void arrive(Barrier& barrier, const Count& needed, bool wait) {
    publish(barrier.clock);
    barrier.arrived++;
    barrier.has_waiter[current->warp] |= wait;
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
    if (!is_open() && wait) wait_until(is_open, "a barrier that other threads never reach");
}

}  // namespace

void start_barriers() {
    for (Barrier& barrier : barriers) {
        if (barrier.arrived) memset(&barrier, 0, sizeof barrier);
    }
}

void barrier(unsigned number, unsigned threads, bool wait) {
    if (number >= barriers_per_block) fail("there is no barrier %u", number);
    if (threads % launch->warp_size) fail("a barrier for %u threads, not whole warps", threads);
    unsigned rank = current->rank;
    auto needed = [=] { return threads ? threads : live_threads[rank]; };
    arrive(barriers[rank * barriers_per_block + number], needed, wait);
}

void cluster_barrier() {
    auto needed = [] {
        unsigned threads = 0;
        for (unsigned rank = 0; rank < warp_count / warps_per_block; rank++) {
            threads += live_threads[rank];
        }
        return threads;
    };
    arrive(barriers[most_blocks * barriers_per_block], needed, true);
}

}  // namespace emulator
