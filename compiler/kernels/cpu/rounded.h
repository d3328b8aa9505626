// The left operand of a product with codes of CODE_BITS, rounded to bytes.
//
// Each row is RUNS runs of RUN_LENGTH, and a run has one scale. One mask takes every
// BYTE_CODES-th code from a word, as a quad of bytes, so the bytes of a run have that order too.

#define BYTE_CODES (8 / CODE_BITS)
#define WORD_CODES (4 * BYTE_CODES)

typedef struct {
    u32 quads[RUN_LENGTH / 4];
    float scale;
    // The sum of the first two bytes of all quads, and that of the last two, in 16 bits each.
    u32 totals;
} Run;
_Static_assert(sizeof(Run) == RUN_WORDS * sizeof(u32), "ROUNDED has this layout");
