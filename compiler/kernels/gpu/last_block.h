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
