// With a single row, every block of a product computes the norm before it for itself. That takes
// less time than a launch does.
//
// Generated: compute_row(keep), which waits for the previous kernel, and gives `keep` each chunk of
// the row. The whole block must call it.

#if COMPUTES_ROW
INLINE const Chunk *wait_for_row(PARAMETERS) {
    SHARED Chunk row[COMPUTED_CHUNKS];
    compute_row(ARGUMENTS,
                [&](index chunk, const float *values) { row[chunk] = narrow_chunk(values); });
    barrier();
    return row;
}
#else
INLINE const Chunk *wait_for_row(PARAMETERS) {
    wait_for_previous_kernel();
    return nullptr;
}
#endif
