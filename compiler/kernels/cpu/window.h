// The left operand of a convolution, read in place: a channels-last image with three axes, of
// which the first may have size 1. A row is an output pixel, and a segment is one of the
// PIXEL_RUNS runs of channels at a tap of its window.
//
// The channels may lie in several parts, so that a concatenation need not be copied together.

typedef struct {
    // Of the window's first tap, which may lie in the padding.
    index pixel, z, y, x;
    // The first of the group.
    index channel;
} Origin;

INLINE Origin origin_of(PARAMETERS, index group, index image, index z, index y, index x) {
    z = z * STRIDE_Z - PADDING_Z, y = y * STRIDE_Y - PADDING_Y, x = x * STRIDE_X - PADDING_X;
    const index pixel = ((image * INPUT_Z + z) * INPUT_Y + y) * INPUT_X + x;
    return (Origin){pixel, z, y, x, group * GROUP_STRIDE};
}

INLINE Origin locate(PARAMETERS, index group, index row) {
    u64 line = (u64)row / OUTPUT_X, plane = line / OUTPUT_Y;
    return origin_of(ARGUMENTS, group, plane / OUTPUT_Z, plane % OUTPUT_Z, line % OUTPUT_Y,
                     (u64)row % OUTPUT_X);
}

typedef struct {
    index z, y, x;
} Tap;

INLINE Tap place_in_window(u32 tap) {
    return (Tap){tap / (TAPS_X * TAPS_Y) * (index)DILATION_Z,
                 tap / TAPS_X % TAPS_Y * (index)DILATION_Y, tap % TAPS_X * (index)DILATION_X};
}

INLINE int is_inside(PARAMETERS, const Origin *origin, Tap at) {
    return (!OVERHANGS_Z | ((u64)(origin->z + at.z) < (u64)INPUT_Z)) &
           (!OVERHANGS_Y | ((u64)(origin->y + at.y) < (u64)INPUT_Y)) &
           (!OVERHANGS_X | ((u64)(origin->x + at.x) < (u64)INPUT_X));
}

// The channels from one on, as far as they are adjacent.
typedef struct {
    // In the first pixel, and the bytes from pixel to pixel.
    const char *start;
    index stride, count;
} Channels;

INLINE Channels channels_from(PARAMETERS, index channel) {
    const void *const buffers[] = {LEFT};
    const index offsets[] = {PART_OFFSETS}, strides[] = {PART_STRIDES}, counts[] = {PART_CHANNELS};
    const index width = sizeof(*LEFT_0);
    Channels found = {0};
    UNROLLED for (u32 part = 0; part < sizeof(counts) / sizeof(index); channel -= counts[part++]) {
        if (part == 0 || channel >= 0)
            found = (Channels){(const char *)buffers[part] + (offsets[part] + channel) * width,
                               strides[part] * width, counts[part] - channel};
    }
    return found;
}

// For a tap that is known to be inside the image.
INLINE const void *inner_pixel(PARAMETERS, Channels channels, const Origin *origin, Tap at) {
    const index pixel = origin->pixel + (at.z * INPUT_Y + at.y) * INPUT_X + at.x;
    return channels.start + pixel * channels.stride;
}

INLINE const void *any_pixel(PARAMETERS, Channels channels, const Origin *origin, Tap at) {
    const void *inner = inner_pixel(ARGUMENTS, channels, origin, at);
    return is_inside(ARGUMENTS, origin, at) ? inner : (const void *)PADDING;
}

INLINE const void *source(PARAMETERS, const Origin *origin, u32 segment) {
    const index channel = (GROUP_STRIDE ? origin->channel : 0) + segment % PIXEL_RUNS * RUN_CHANNELS;
    const Tap at = place_in_window(segment / PIXEL_RUNS);
    return any_pixel(ARGUMENTS, channels_from(ARGUMENTS, channel), origin, at);
}
