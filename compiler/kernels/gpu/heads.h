// What the templates for attention share.
//
// Softmax takes one pass over the scores: weights are relative to the largest score so far, and what
// was summed before is scaled down when that grows.

// Passes over a NaN, whose own weight is enough to spoil its row.
INLINE float larger_score(float x, float y) { return BUILTIN(fmaxf)(x, y); }

// What to subtract from scores. While all are minus infinity, this makes their weights 0, not NaN.
INLINE float baseline(float largest) { return largest == -INFINITY_F32 ? 0.0f : largest; }

// Subtracts before it scales, as masks near the lowest float would otherwise overflow.
INLINE float weight_of(float score, float base) {
    return HARDWARE_EXP2((score - base) * LOG2_E_F32);
}

// A row with no weight at all is 0 / 0, as in the graph, unless the graph replaces that by zeros.
INLINE float normalizer(PARAMETERS, float total) {
    return (ZEROES_MASKED_ROWS && !(total > 0.0f)) || KEYS == 0 ? 0.0f : 1.0f / total;
}

INLINE float normalized(float sum, float factor) { return factor == 0.0f ? 0.0f : sum * factor; }
