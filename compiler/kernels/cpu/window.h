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

INLINE const void *source(PARAMETERS, const Origin *origin, index tap) {
    index z = (u32)tap / (TAPS_X * TAPS_Y) * (index)DILATION_Z;
    index y = (u32)tap / TAPS_X % TAPS_Y * (index)DILATION_Y;
    index x = (u32)tap % TAPS_X * (index)DILATION_X;
    int is_inside = (!OVERHANGS_Z | ((u64)(origin->z + z) < (u64)INPUT_Z)) &
                    (!OVERHANGS_Y | ((u64)(origin->y + y) < (u64)INPUT_Y)) &
                    (!OVERHANGS_X | ((u64)(origin->x + x) < (u64)INPUT_X));
    index offset = origin->offset + ((z * INPUT_Y + y) * INPUT_X + x) * PIXEL_STRIDE;
    return is_inside ? (const void *)(LEFT + offset) : PADDING;
}
