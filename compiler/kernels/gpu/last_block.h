// Work that is split over several blocks is combined by the one that ends last. It combines in a
// fixed order, so the result does not depend on which block that is.

// Call it once the block has written its part. `flag` is a word of shared memory.
INLINE bool is_last_block(unsigned *counter, unsigned blocks, unsigned *flag) {
    device_fence();
    barrier();
    if (thread_index() == 0) {
        bool is_last = count_up(counter) == blocks - 1;
        if (is_last) *counter = 0;
        *flag = is_last;
    }
    barrier();
    if (!*flag) return false;
    device_fence();
    return true;
}

// The same for work that single warps of several blocks share.
INLINE bool is_last_warp(unsigned *counter, unsigned warps) {
    device_fence();
    warp_barrier();
    bool is_first_lane = thread_index() % LANES == 0;
    if (shuffle(is_first_lane ? count_up(counter) : 0, 0) != warps - 1) return false;
    if (is_first_lane) *counter = 0;
    device_fence();
    return true;
}
