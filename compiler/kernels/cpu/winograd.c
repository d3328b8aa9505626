// A 3x3 convolution by Winograd's method, in patches of SIDE x SIDE output pixels.
//
// A task transforms its patches, multiplies them by the transformed weights at each of POINTS
// points, and transforms back, all in its scratch memory. Here the rows are patches, and the
// window is the SPAN x SPAN input pixels of one.

#define SPAN (SIDE + 2)
#define POINTS (SPAN * SPAN)

INLINE vector add_scaled(vector sum, float factor, vector term) {
    return multiply_add(broadcast(factor), term, sum);
}

#if SIDE == 2
// The polynomials are evaluated at 0, 1, -1 and infinity.
INLINE void transform_input(const vector *x, vector *to, int stride) {
    to[0] = x[2] - x[0];
    to[stride] = x[2] + x[1];
    to[2 * stride] = x[2] - x[1];
    to[3 * stride] = x[3] - x[1];
}

INLINE void transform_output(const vector *x, vector *to, int stride) {
    to[0] = x[0] + x[1] + x[2];
    to[stride] = x[1] - x[2] + x[3];
}
#else
// The polynomials are evaluated at 0, NEAR, -NEAR, FAR, -FAR and infinity.
INLINE void transform_input(const vector *x, vector *to, int stride) {
    const float near = NEAR * NEAR, far = FAR * FAR;
    vector near_even = add_scaled(x[4], -far, x[2]), near_odd = add_scaled(x[3], -far, x[1]);
    vector far_even = add_scaled(x[4], -near, x[2]), far_odd = add_scaled(x[3], -near, x[1]);
    to[0] = add_scaled(add_scaled(x[4], -(near + far), x[2]), near * far, x[0]);
    to[stride] = add_scaled(near_even, NEAR, near_odd);
    to[2 * stride] = add_scaled(near_even, -NEAR, near_odd);
    to[3 * stride] = add_scaled(far_even, FAR, far_odd);
    to[4 * stride] = add_scaled(far_even, -FAR, far_odd);
    to[5 * stride] = add_scaled(add_scaled(x[5], -(near + far), x[3]), near * far, x[1]);
}

INLINE void transform_output(const vector *x, vector *to, int stride) {
    vector near_even = x[1] + x[2], near_odd = x[1] - x[2];
    vector far_even = x[3] + x[4], far_odd = x[3] - x[4];
    to[0] = x[0] + near_even + far_even;
    to[stride] = add_scaled(near_odd * NEAR, FAR, far_odd);
    to[2 * stride] = add_scaled(near_even * (NEAR * NEAR), FAR * FAR, far_even);
    to[3 * stride] =
        add_scaled(add_scaled(x[5], NEAR * NEAR * NEAR, near_odd), FAR * FAR * FAR, far_odd);
}
#endif

static __attribute__((noinline)) void transform_patch(const float *const *pixels, float *to) {
    ROLLED for (index channel = 0; channel < CHANNELS; channel += LANES) {
        vector line[SPAN], turned[POINTS];
        ROLLED for (int y = 0; y < SPAN; y++) {
            UNROLLED for (int x = 0; x < SPAN; x++)
                line[x] = load(pixels[y * SPAN + x] + channel);
            transform_input(line, turned + y, SPAN);
        }
        ROLLED for (int x = 0; x < SPAN; x++) {
            transform_input(turned + x * SPAN, line, 1);
            UNROLLED for (int y = 0; y < SPAN; y++)
                store(to + (y * SPAN + x) * INPUT_PLANE + channel, line[y]);
        }
    }
}

// Gives a row of PANEL sums for each pixel of the patch.
static __attribute__((noinline)) void restore_patch(const float *sums, index width, float *to) {
    ROLLED for (index column = 0; column < width; column += LANES) {
        vector line[SPAN], turned[SIDE * SPAN];
        ROLLED for (int y = 0; y < SPAN; y++) {
            UNROLLED for (int x = 0; x < SPAN; x++)
                line[x] = load(sums + (y * SPAN + x) * SUMS_PLANE + column);
            transform_output(line, turned + y, SPAN);
        }
        ROLLED for (int x = 0; x < SIDE; x++) {
            transform_output(turned + x * SPAN, line, 1);
            UNROLLED for (int y = 0; y < SIDE; y++)
                store(to + (y * SIDE + x) * PANEL + column, line[y]);
        }
    }
}

INLINE void run_task(PARAMETERS, i64 number, void *scratch) {
    const Split split = split_rows(ROWS);
    const Task task = find_task(ARGUMENTS, number, split.tiles);
    if (task.tiles == 0) return;
    const index first = first_row(split, task.first_tile);
    const index patches = first_row(split, task.first_tile + task.tiles) - first;
    float *inputs = part_at(scratch, INPUTS_AT), *sums = part_at(scratch, SUMS_AT);
    float *restored = part_at(scratch, RESTORED_AT);

    ROLLED for (index patch = 0; patch < patches; patch++) {
        const Origin origin = locate(ARGUMENTS, 0, first + patch);
        const float *pixels[POINTS];
        UNROLLED for (int tap = 0; tap < POINTS; tap++)
            pixels[tap] = source(ARGUMENTS, &origin, tap);
        transform_patch(pixels, inputs + patch * CHANNELS);
    }

    Tile tile = {.segments = 1, .steps = CHANNELS, .width = task.width, .sums_stride = PANEL};
    const Split own = split_rows(patches);
    ROLLED for (index point = 0; point < POINTS; point++) {
        tile.right = RIGHT + (task.column * POINTS + point * task.width) * CHANNELS;
        const index next_column = task.member + 1 < GROUP_BLOCKS ? task.column : task.next_column;
        const float *next = point + 1 < POINTS ? tile.right + task.width * CHANNELS
                                               : RIGHT + next_column * POINTS * CHANNELS;
        fetch_during(&tile, own.tiles, next, task.width * CHANNELS * sizeof(float));
        multiply_rows(&tile, own, inputs + point * INPUT_PLANE, CHANNELS,
                      sums + point * SUMS_PLANE);
    }

    ROLLED for (index patch = 0; patch < patches; patch++) {
        restore_patch(sums + patch * PANEL, task.width, restored);
        u64 line = (u64)(first + patch) / OUTPUT_X;
        index top = line % OUTPUT_Y * SIDE, left = (u64)(first + patch) % OUTPUT_X * SIDE;
        index corner = (line / OUTPUT_Y * HEIGHT + top) * WIDTH + left;
        ROLLED for (index y = 0; y < least(SIDE, HEIGHT - top); y++) {
            ROLLED for (index x = 0; x < least(SIDE, WIDTH - left); x++)
                finish_row(ARGUMENTS, corner + y * WIDTH + x, task.column, task.count,
                           restored + (y * SIDE + x) * PANEL);
        }
    }
}
