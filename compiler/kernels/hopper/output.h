// Stores results to OUTPUT, whose elements have OUTPUT_BYTES.
//
// A thread holds a run of adjacent columns, and the four threads of a quad hold a strip.
// With ROUNDS_CODES, results are floats that become bytes as they are packed.

constexpr int RUN = STRIP / 4;
constexpr int RUN_WORDS = RUN * OUTPUT_BYTES / 4;
// How many elements the widest store holds.
constexpr int VECTOR = 16 / OUTPUT_BYTES;

#if INTEGER_OUTPUT && !ROUNDS_CODES
typedef int Result;
#else
typedef float Result;
#endif

// The word that holds as many of the values as fit.
INLINE unsigned pack_results(const Result *values) {
#if ROUNDS_CODES
    unsigned upper = ptx_floats_to_bytes<SIGNED_OUTPUT>(values[2], values[3], 0);
    return ptx_floats_to_bytes<SIGNED_OUTPUT>(values[0], values[1], upper);
#elif OUTPUT_BYTES == 1
    return ptx_permute_bytes(ptx_permute_bytes(values[0], values[1], 0x40),
                             ptx_permute_bytes(values[2], values[3], 0x40), 0x5410);
#elif INTEGER_OUTPUT
    return values[0];
#elif OUTPUT_BYTES == 4
    return __float_as_uint(values[0]);
#elif BFLOAT_OUTPUT
    return ptx_floats_to_bfloats(values[0], values[1]);
#else
    return ptx_floats_to_halves(values[0], values[1]);
#endif
}

struct Run {
    unsigned words[RUN_WORDS];

    static METHOD Run of(const Result (&values)[RUN]) {
        Run run;
#pragma unroll
        for (int i = 0; i < RUN_WORDS; i++)
            run.words[i] = pack_results(values + i * 4 / OUTPUT_BYTES);
        return run;
    }

    // The address must be a multiple of 16, or of a shorter run's bytes.
    METHOD void store(void *to) const {
        if constexpr (RUN_WORDS == 2) *(Packet<unsigned, 2> *)to = {{words[0], words[1]}};
#pragma unroll
        for (int i = 0; i + 4 <= RUN_WORDS; i += 4) ptx_store_global((unsigned *)to + i, words + i);
    }

    METHOD void store_if(bool condition, void *to) const {
        if (RUN_WORDS == 2 && condition) store(to);
#pragma unroll
        for (int i = 0; i + 4 <= RUN_WORDS; i += 4) {
            ptx_store_global_if(condition, (unsigned *)to + i, words + i);
        }
    }

    // Stores the elements in `first..end`, one by one. They are not bytes.
    METHOD void store_part(void *to, int first, int end) const {
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if (i < first || i >= end) continue;
#if OUTPUT_BYTES == 4
            ((unsigned *)to)[i] = words[i];
#elif OUTPUT_BYTES == 2
            ((unsigned short *)to)[i] = words[i / 2] >> i % 2 * 16;
#endif
        }
    }
};

#if OUTPUT_BYTES > 1
// Stores strip after strip of a row that does not start on a multiple of 16 bytes. Each thread
// takes the last elements of the run to its left, which moves its own run back onto a multiple.
struct ShiftedRow {
    unsigned last_words[4] = {};  // Of this thread's run in the strip before.

    // Gives the run that starts `shift` elements earlier. The whole warp must call this.
    METHOD Run shift_run(const Run &run, int shift, int lane) {
        unsigned words[4 + RUN_WORDS];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            unsigned own = run.words[RUN_WORDS - 4 + i];
            words[i] = shuffle(lane % 4 == 3 ? last_words[i] : own, (lane & ~3) | ((lane + 3) & 3));
            last_words[i] = own;
        }
#pragma unroll
        for (int i = 0; i < RUN_WORDS; i++) words[4 + i] = run.words[i];

        // Registers cannot be indexed, so the shift is taken one bit at a time.
        int bytes = shift * OUTPUT_BYTES;
#pragma unroll
        for (int i = 3 + RUN_WORDS; i >= 2; i--) words[i] = bytes & 8 ? words[i - 2] : words[i];
#pragma unroll
        for (int i = 3 + RUN_WORDS; i >= 3; i--) words[i] = bytes & 4 ? words[i - 1] : words[i];
        Run shifted;
#pragma unroll
        for (int i = 0; i < RUN_WORDS; i++) {
            u64 pair = (u64)words[4 + i] << 32 | words[3 + i];
            shifted.words[i] = pair << (bytes & 2) * 8 >> 32;
        }
        return shifted;
    }
};
#endif
