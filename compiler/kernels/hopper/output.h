// Stores results to OUTPUT, whose elements are float if WIDE_OUTPUT and else of the operands' type.
//
// A thread holds a run of 8 adjacent columns, and the four threads of a quad hold a strip of 32.

constexpr int RUN = 8;
static_assert(STRIP == 4 * RUN, "a quad holds a strip");
constexpr int OUTPUT_BYTES = WIDE_OUTPUT ? 4 : OPERAND_BYTES;
constexpr int RUN_WORDS = RUN * OUTPUT_BYTES / 4;
// How many elements the widest store holds.
constexpr int VECTOR = 16 / OUTPUT_BYTES;

struct Run {
    unsigned words[RUN_WORDS];

    static METHOD Run of(const float (&values)[RUN]) {
        Run run;
#pragma unroll
        for (int i = 0; i < RUN_WORDS; i++) {
#if WIDE_OUTPUT
            run.words[i] = __float_as_uint(values[i]);
#else
            run.words[i] = pack_operands(values[2 * i], values[2 * i + 1]);
#endif
        }
        return run;
    }

    // The address must be a multiple of 16.
    METHOD void store(void *to) const {
#pragma unroll
        for (int i = 0; i < RUN_WORDS; i += 4) ptx_store_global((unsigned *)to + i, words + i);
    }

    // Stores the elements in `first..end`, one by one.
    METHOD void store_part(void *to, int first, int end) const {
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if (i < first || i >= end) continue;
#if WIDE_OUTPUT
            ((unsigned *)to)[i] = words[i];
#else
            ((unsigned short *)to)[i] = words[i / 2] >> i % 2 * 16;
#endif
        }
    }
};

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
