// A tensor map as the driver double encodes it. Lists run from the innermost axis outward.
#pragma once

namespace emulator {

struct alignas(64) TensorMap {
    char* address;
    unsigned long byte_strides[4];  // For each axis but the innermost.
    unsigned shape[5];
    unsigned short tile[5];
    short lower_corner[3], upper_corner[3];
    unsigned short channels, pixels;
    unsigned char element_strides[5];
    unsigned char rank, element_bytes, swizzle_bytes;
    bool is_im2col, rounds_to_tf32;
};

}  // namespace emulator
