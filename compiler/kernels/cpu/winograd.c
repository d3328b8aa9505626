// A convolution by Winograd's method, in patches of SIDE_Y x SIDE_X output pixels.
//
// A task transforms its patches, multiplies them by the transformed weights at each of POINTS
// points, and transforms back, all in its scratch memory. Here the rows are patches.
//
// The method takes three taps on an axis, so longer windows are cut into pieces, which lengthen the
// inner index. An axis with a side of 1 is not transformed, and each of its taps is a piece. Under
// a dilation, the pixels of a patch are that far apart, and neighbouring patches interleave.

#define SPAN (SIDE + 2)
#define SPAN_Y (SIDE_Y > 1 ? SPAN : 1)
#define SPAN_X (SIDE_X > 1 ? SPAN : 1)
#define POINTS (SPAN_Y * SPAN_X)
#define DEPTH (TAPS_Z * PIECES_Y * PIECES_X * CHANNELS)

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

static __attribute__((noinline)) void transform_patch(const float *const *pixels, index channels,
                                                      float *to) {
    ROLLED for (index channel = 0; channel < channels; channel += LANES) {
        vector line[SPAN], turned[POINTS];
        ROLLED for (int y = 0; y < POINTS / SPAN; y++) {
            UNROLLED for (int x = 0; x < SPAN; x++)
                line[x] = load(pixels[y * SPAN + x] + channel);
            transform_input(line, turned + y, POINTS / SPAN);
        }
        if (POINTS == SPAN) {
            UNROLLED for (int x = 0; x < SPAN; x++) store(to + x * INPUT_PLANE + channel, turned[x]);
            continue;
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
        ROLLED for (int y = 0; y < POINTS / SPAN; y++) {
            UNROLLED for (int x = 0; x < SPAN; x++)
                line[x] = load(sums + (y * SPAN + x) * SUMS_PLANE + column);
            transform_output(line, turned + y, POINTS / SPAN);
        }
        if (POINTS == SPAN) {
            UNROLLED for (int x = 0; x < SIDE; x++) store(to + x * PANEL + column, turned[x]);
            continue;
        }
        ROLLED for (int x = 0; x < SIDE; x++) {
            transform_output(turned + x * SPAN, line, 1);
            UNROLLED for (int y = 0; y < SIDE; y++)
                store(to + (y * SIDE + x) * PANEL + column, line[y]);
        }
    }
}

// The first output pixel of a patch. Planes count through all images.
typedef struct {
    index plane, y, x;
} Corner;

INLINE Corner corner_of(PARAMETERS, u64 patch) {
    const u64 line = patch / PATCHES_X, y = line % PATCHES_Y, x = patch % PATCHES_X;
    return (Corner){line / PATCHES_Y, y / DILATION_Y * DILATION_Y * SIDE_Y + y % DILATION_Y,
                    x / DILATION_X * DILATION_X * SIDE_X + x % DILATION_X};
}

// Transforms `steps` of the inner index from `first` on.
INLINE void transform_chunk(PARAMETERS, index patch, index first, index steps, float *to) {
    const Corner corner = corner_of(ARGUMENTS, patch);
    const Origin origin = origin_of(ARGUMENTS, 0, (u64)corner.plane / OUTPUT_Z,
                                    (u64)corner.plane % OUTPUT_Z, corner.y, corner.x);
    for (index done = 0; done < steps;) {
        const u32 piece = DEPTH > CHANNELS ? (u32)(first + done) / CHANNELS : 0;
        const Channels channels = channels_from(ARGUMENTS, first + done - piece * CHANNELS);
        const index z = piece / (PIECES_X * PIECES_Y);
        const index top = piece / PIECES_X % PIECES_Y * (SIDE_Y > 1 ? 3 : 1);
        const index left = piece % PIECES_X * (SIDE_X > 1 ? 3 : 1);
        const float *pixels[POINTS];
        UNROLLED for (int point = 0; point < POINTS; point++) {
            const Tap at = {z * DILATION_Z, (top + point / SPAN_X) * DILATION_Y,
                            (left + point % SPAN_X) * DILATION_X};
            pixels[point] = any_pixel(ARGUMENTS, channels, &origin, at);
        }
        const index count = least(channels.count, steps - done);
        transform_patch(pixels, count, to + done);
        done += count;
    }
}

INLINE void finish_patch(PARAMETERS, const Task *task, index patch, float *restored) {
    const Corner corner = corner_of(ARGUMENTS, patch);
    ROLLED for (index down = 0, y = corner.y; down < SIDE_Y && y < OUTPUT_Y;
                down++, y += DILATION_Y) {
        ROLLED for (index across = 0, x = corner.x; across < SIDE_X && x < OUTPUT_X;
                    across++, x += DILATION_X)
            finish_row(ARGUMENTS, (corner.plane * OUTPUT_Y + y) * OUTPUT_X + x, task->column,
                       task->count, restored + (down * SIDE_X + across) * PANEL);
    }
}

INLINE const float *weights_at(PARAMETERS, index column, index width, index point, index step) {
    return RIGHT + column * POINTS * DEPTH + (point * DEPTH + step) * width;
}

// Adds a chunk of the inner index to the sums at every point. Each tile has TILE_ROWS rows of sums.
INLINE void multiply_chunk(PARAMETERS, const Task *task, Split split, index first, index steps,
                           const float *inputs, float *sums) {
    const word *rows[TILE_ROWS];
    Tile tile = {.rows = rows, .segments = 1, .steps = steps, .width = task->width};
    tile.sums_stride = PANEL, tile.resumes = first > 0;
    const index next_column = task->member + 1 < GROUP_BLOCKS ? task->column : task->next_column;
    ROLLED for (index point = 0; point < POINTS; point++) {
        tile.right = weights_at(ARGUMENTS, task->column, task->width, point, first);
        const float *next = tile.right + DEPTH * task->width;
        if (point + 1 == POINTS)
            next = first + steps < DEPTH
                       ? weights_at(ARGUMENTS, task->column, task->width, 0, first + steps)
                       : weights_at(ARGUMENTS, next_column, 0, 0, 0);
        fetch_during(&tile, split.tiles, next, task->width * steps * sizeof(float));
        ROLLED for (index at = 0; at < split.tiles; at++) {
            const float *left = inputs + point * INPUT_PLANE + first_row(split, at) * CHUNK;
            const index height = tile_height(split, at);
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                rows[row] = left + least(row, height - 1) * CHUNK;
            tile.sums = sums + point * SUMS_PLANE + at * TILE_ROWS * PANEL;
            multiply_tile(&tile, height);
        }
    }
}

INLINE void run_task(PARAMETERS, i64 number, void *scratch) {
    const Split split = split_rows(ROWS);
    const Task task = find_task(ARGUMENTS, number, split.tiles);
    if (task.tiles == 0) return;
    const index first = first_row(split, task.first_tile);
    const index patches = first_row(split, task.first_tile + task.tiles) - first;
    const Split own = split_rows(patches);
    float *inputs = part_at(scratch, INPUTS_AT), *sums = part_at(scratch, SUMS_AT);
    float *restored = part_at(scratch, RESTORED_AT);

    ROLLED for (index step = 0; step < DEPTH; step += CHUNK) {
        const index steps = least(CHUNK, DEPTH - step);
        ROLLED for (index patch = 0; patch < patches; patch++)
            transform_chunk(ARGUMENTS, first + patch, step, steps, inputs + patch * CHUNK);
        multiply_chunk(ARGUMENTS, &task, own, step, steps, inputs, sums);
    }
    ROLLED for (index at = 0; at < own.tiles; at++) {
        ROLLED for (index row = 0; row < tile_height(own, at); row++) {
            restore_patch(sums + (at * TILE_ROWS + row) * PANEL, task.width, restored);
            finish_patch(ARGUMENTS, &task, first + first_row(own, at) + row, restored);
        }
    }
}
