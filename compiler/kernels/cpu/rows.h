// The left operand of a matrix product: each row is one run.

typedef const void *Origin;

INLINE Origin locate(PARAMETERS, index batch, index row) {
    return LEFT + left_offset(ARGUMENTS, batch, row);
}

INLINE const void *source(PARAMETERS, const Origin *origin, index segment) { return *origin; }
