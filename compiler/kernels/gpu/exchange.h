// Exchanging values of any type between the lanes of a warp or wave.

// The value of the lane whose number differs from this one's by `mask`.
template <typename Value> INLINE Value exchange(Value value, int mask) {
    union {
        Value value;
        u32 words[(sizeof(Value) + 3) / 4];
    } parts = {};
    parts.value = value;
    UNROLL
    for (int word = 0; word < (int)(sizeof(Value) + 3) / 4; word++) {
        parts.words[word] = shuffle_xor(parts.words[word], mask);
    }
    return parts.value;
}
