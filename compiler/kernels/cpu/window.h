// The left operand of a convolution, read in place: a channels-last image with three axes, of
// which the first may have size 1. A row is an output pixel, and a segment is a tap of its window.

typedef struct {
    // Of the window's first tap, which may lie in the padding.
    index offset, z, y, x;
} Origin;

INLINE Origin locate(PARAMETERS, index group, index row) {
    u64 line = (u64)row / OUTPUT_X, plane = line / OUTPUT_Y, image = plane / OUTPUT_Z;
    index z = plane % OUTPUT_Z * STRIDE_Z - PADDING_Z;
    index y = line % OUTPUT_Y * STRIDE_Y - PADDING_Y;
    index x = (u64)row % OUTPUT_X * STRIDE_X - PADDING_X;
    index pixel = ((image * INPUT_Z + z) * INPUT_Y + y) * INPUT_X + x;
    return (Origin){pixel * PIXEL_STRIDE + group * GROUP_STRIDE, z, y, x};
}

typedef struct {
    index z, y, x;
} Tap;

INLINE Tap place_in_window(u32 tap) {
    return (Tap){tap / (TAPS_X * TAPS_Y) * (index)DILATION_Z,
                 tap / TAPS_X % TAPS_Y * (index)DILATION_Y, tap % TAPS_X * (index)DILATION_X};
}

INLINE int is_inside(PARAMETERS, const Origin *origin, index tap) {
    const Tap at = place_in_window(tap);
    return (!OVERHANGS_Z | ((u64)(origin->z + at.z) < (u64)INPUT_Z)) &
           (!OVERHANGS_Y | ((u64)(origin->y + at.y) < (u64)INPUT_Y)) &
           (!OVERHANGS_X | ((u64)(origin->x + at.x) < (u64)INPUT_X));
}

INLINE index tap_offset(PARAMETERS, const Origin *origin, index tap) {
    const Tap at = place_in_window(tap);
    return origin->offset + ((at.z * INPUT_Y + at.y) * INPUT_X + at.x) * PIXEL_STRIDE;
}

INLINE const void *source(PARAMETERS, const Origin *origin, index tap) {
    const index offset = tap_offset(ARGUMENTS, origin, tap);
    return is_inside(ARGUMENTS, origin, tap) ? (const void *)(LEFT + offset) : PADDING;
}
