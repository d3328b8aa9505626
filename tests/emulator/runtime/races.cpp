// Finds accesses to shared memory that no barrier orders, whatever order the lanes ran in.
//
// Each byte remembers who touched it, and when. Each warp has a vector clock of how much of
// every warp's past is ordered before it. Time never goes back, so nothing needs clearing.
#include "state.h"

#include <map>

namespace emulator {
namespace {

struct Stamp {
    unsigned long time : 47;
    unsigned long is_in_flight : 1;  // An asynchronous write that has yet to land.
    unsigned long lane : 16;
};

// Two readers, from different warps if there were such, stand for all of them.
struct History {
    Stamp write, read, other_read;
};

History histories[most_blocks][256 << 10];
unsigned long now, cluster_start;
std::map<Address, Clock> released;

History* history_of(unsigned address) { return &histories[address >> 24][address & 0xffffff]; }

unsigned warp_of(Stamp stamp) { return lanes[stamp.lane].warp; }

bool is_ordered(Stamp stamp) {
    if (stamp.time < cluster_start) return true;
    if (stamp.is_in_flight) return false;
    if (stamp.lane == current->number) return true;
    return stamp.time < warps[current->warp].clock.known[warp_of(stamp)];
}

[[noreturn]] void report(unsigned address, bool is_write, Stamp other, const char* did) {
    const char* does = is_write ? "writes" : "reads";
    Dimensions thread = lanes[other.lane].thread;
    if (other.is_in_flight) {
        fail("race: it %s shared address %#x before thread (%u,%u,%u) has waited for its copy",
             does, address, thread.x, thread.y, thread.z);
    }
    fail("race: it %s shared address %#x, which thread (%u,%u,%u) %s, with no barrier between",
         does, address, thread.x, thread.y, thread.z, did);
}

void merge(Clock& into, const Clock& from) {
    for (unsigned warp = 0; warp < warp_count; warp++) {
        if (from.known[warp] > into.known[warp]) into.known[warp] = from.known[warp];
    }
}

}  // namespace

void start_ordering() {
    cluster_start = ++now;
    released.clear();
}

void publish(Clock& clock) {
    merge(clock, warps[current->warp].clock);
    clock.known[current->warp] = ++now;
}

void learn(unsigned warp, const Clock& clock) { merge(warps[warp].clock, clock); }
void order_within(unsigned warp) { warps[warp].clock.known[warp] = ++now; }
void release(Address key) { publish(released[key]); }
void acquire(Address key) { learn(current->warp, released[key]); }

void check_race(unsigned address, Address bytes, bool is_write) {
    Stamp own = {now, false, current->number};
    History* history = history_of(address);
    for (Address offset = 0; offset < bytes; offset++, history++) {
        if (!is_ordered(history->write)) {
            // The lanes of a warp often store one value to one place, which is harmless.
            bool is_shared_store = is_write && !history->write.is_in_flight &&
                                   warp_of(history->write) == current->warp;
            if (!is_shared_store) report(address + offset, is_write, history->write, "wrote");
        }
        if (is_write) {
            for (Stamp read : {history->read, history->other_read}) {
                if (!is_ordered(read)) report(address + offset, true, read, "read");
            }
            history->write = own;
        } else {
            if (warp_of(history->read) != current->warp) history->other_read = history->read;
            history->read = own;
        }
    }
}

void mark_in_flight(unsigned address, Address bytes, bool is_in_flight) {
    Stamp stamp = {now, is_in_flight, current->number};
    for (Address offset = 0; offset < bytes; offset++) history_of(address)[offset].write = stamp;
}

}  // namespace emulator
