// The left rows of a convolution are windows of a channels-last image with AXES spatial axes.
//
// Their depth runs over the taps of WINDOW, and CHANNELS within each. A window begins at the
// generated window_start_N(row) on axis N, and the image is zero outside of IMAGE.

static_assert(AXES <= 3, "there are three functions for a window's start");
static_assert(CHANNELS % CHUNK_LENGTH == 0, "a chunk must not span two taps");
