// From sums in registers to results in memory.
//
// The right operand's columns reach shared memory permuted within each strip, so that the sums
// that the tensor cores leave in a thread are a run of adjacent columns. No result passes
// through shared memory.
//
// Generated code supplies `finish`, the value of one result. Two of its operands are loaded
// apart, before the products, so that nothing waits for them: `bias`, which depends only on the
// column, and RESIDUAL, a matrix of the operands' type.

// A thread has two rows, 8 apart, in each block of 64.
constexpr int THREAD_ROWS = 2 * ROW_BLOCKS;
using Sums = float[ROW_BLOCKS][TILE_COLUMNS / 2];

INLINE void take_run(float (&run)[RUN], const Sums &sums, int thread_row, int strip) {
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        run[i] = sums[thread_row / 2][strip * 16 + i / 2 * 4 + thread_row % 2 * 2 + i % 2];
    }
}

// Places outside the matrix read its edge instead, and are not stored.

// Each lane holds the bias of one column of the strip.
INLINE float load_bias(PARAMETERS, int strip_column, int lane) {
    return bias(ARGUMENTS, least<int>(strip_column + lane, COLUMNS - 1));
}

INLINE void spread_bias(float (&run)[RUN], float of_lane, int lane) {
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        run[i] = HAS_BIAS ? shuffle_float(of_lane, lane % 4 * RUN + i) : 0;
    }
}

INLINE void load_residual(PARAMETERS, unsigned (&words)[4], int row, int column) {
#if HAS_RESIDUAL
    row = WHOLE_ROWS ? row : least<int>(row, ROWS - 1);
    column = WHOLE_COLUMNS ? column : least<int>(column, COLUMNS - RUN);
    ptx_load_global(words, RESIDUAL + residual_offset(ARGUMENTS, row, column));
#else
    words[0] = words[1] = words[2] = words[3] = 0;
#endif
}

INLINE Run finish_run(PARAMETERS, int row, int column, float (&values)[RUN],
                      const float (&biases)[RUN], const unsigned (&residual)[4]) {
    row = WHOLE_ROWS ? row : least<int>(row, ROWS - 1);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        int place = WHOLE_COLUMNS ? column + i : least<int>(column + i, COLUMNS - 1);
        values[i] =
            finish(ARGUMENTS, row, place, values[i], biases[i], unpack_operand(residual, i));
    }
    return Run::of(values);
}

INLINE bool is_inside(PARAMETERS, int row, int column) {
    return (WHOLE_ROWS || row < ROWS) && (WHOLE_COLUMNS || column < COLUMNS);
}

// The epilogue of a thread that computed its sums over the whole depth.
struct WholeEpilogue {
    int top, left, lane;
    float biases[STRIPS];
    unsigned residuals[STRIPS][THREAD_ROWS][4];

    METHOD int row(int thread_row) const { return top + thread_row / 2 * 64 + thread_row % 2 * 8; }
    METHOD int column(int strip) const { return left + strip * STRIP + lane % 4 * RUN; }

    METHOD void load_residuals(PARAMETERS, int strip) {
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++) {
            load_residual(ARGUMENTS, residuals[strip][i], row(i), column(strip));
        }
    }

    METHOD void begin(PARAMETERS, Tile tile, int warp, int own_lane, unsigned) {
        lane = own_lane;
        left = tile.column;
        top = tile.row + warp / 4 * ROW_BLOCKS * 64 + warp % 4 * 16 + lane / 4;
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            biases[strip] = load_bias(ARGUMENTS, left + strip * STRIP, lane);
            if (strip < STRIPS_AHEAD) load_residuals(ARGUMENTS, strip);
        }
    }

    METHOD void store_shifted(PARAMETERS, ShiftedRow &shifter, const Run &run, int row, int strip) {
        i64 start = (i64)row * COLUMNS;
        int shift = (unsigned)start % VECTOR, first = column(strip) - shift;
        Run shifted = shifter.shift_run(run, shift, lane);
        if (!WHOLE_ROWS && row >= ROWS) return;
        int end = least<int>(left + TILE_COLUMNS, COLUMNS) - first;
        int skipped = strip == 0 ? left - first : 0;
        if (strip < STRIPS && skipped <= 0 && end >= RUN) {
            shifted.store(OUTPUT + start + first);
        } else if (end > 0) {
            shifted.store_part(OUTPUT + start + first, skipped, end);
        }
    }

    METHOD void end(PARAMETERS, const Sums &sums, SharedMemory) {
        ShiftedRow shifters[THREAD_ROWS];
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            float run_biases[RUN];
            spread_bias(run_biases, biases[strip], lane);
            if (strip + STRIPS_AHEAD < STRIPS) load_residuals(ARGUMENTS, strip + STRIPS_AHEAD);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++) {
                float values[RUN];
                take_run(values, sums, i, strip);
                Run run = finish_run(ARGUMENTS, row(i), column(strip), values, run_biases,
                                     residuals[strip][i]);
                if (COLUMNS % RUN != 0) {
                    store_shifted(ARGUMENTS, shifters[i], run, row(i), strip);
                } else if (is_inside(ARGUMENTS, row(i), column(strip))) {
                    run.store(OUTPUT + (i64)row(i) * COLUMNS + column(strip));
                }
            }
        }
        if (COLUMNS % RUN == 0) return;
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++) {
            store_shifted(ARGUMENTS, shifters[i], Run{}, row(i), STRIPS);
        }
    }
};

// The epilogue of a cluster whose blocks each summed a part of the depth. The tile is cut into
// pieces of 8 rows and one strip. Each block gets every block's sums for its share of the pieces,
// and adds them in the order of the depth, so the result does not depend on timing.
struct SplitEpilogue {
    static constexpr int PIECES = TILE_ROWS / 8 * STRIPS / SPLIT;  // In one block's share.
    static constexpr int WARP_PIECES = (PIECES + TILE_WARPS - 1) / TILE_WARPS;
    static constexpr int PIECE_BYTES = 8 * STRIP * 4;

    Tile tile;
    int warp, lane, rank;
    float biases[WARP_PIECES];
    unsigned residuals[WARP_PIECES][4];

    METHOD int piece(int turn) const { return turn * TILE_WARPS + warp; }
    METHOD bool has_piece(int turn) const {
        return PIECES % TILE_WARPS == 0 || piece(turn) < PIECES;
    }
    METHOD int row(int piece) const {
        return tile.row + (piece / STRIPS * SPLIT + rank) * 8 + lane / 4;
    }
    METHOD int strip_column(int piece) const { return tile.column + piece % STRIPS * STRIP; }
    METHOD int column(int piece) const { return strip_column(piece) + lane % 4 * RUN; }

    // Where this lane's four sums lie in one half of a piece from the block `source`.
    METHOD unsigned place(SharedMemory shared, int source, int piece, int half) const {
        return shared.partial_sums() + (source * PIECES + piece) * PIECE_BYTES +
               (half * LANES + lane) * 16;
    }

    METHOD void begin(PARAMETERS, Tile own_tile, int own_warp, int own_lane, unsigned own_rank) {
        tile = own_tile, warp = own_warp, lane = own_lane, rank = own_rank;
#pragma unroll
        for (int turn = 0; turn < WARP_PIECES; turn++) {
            if (!has_piece(turn)) break;
            biases[turn] = load_bias(ARGUMENTS, strip_column(piece(turn)), lane);
            load_residual(ARGUMENTS, residuals[turn], row(piece(turn)), column(piece(turn)));
        }
    }

    METHOD void send(const Sums &sums, SharedMemory shared) const {
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++) {
            int rows = (warp / 4 * ROW_BLOCKS + i / 2) * 8 + warp % 4 * 2 + i % 2;
            unsigned barrier = ptx_address_in_block(shared.partial_barrier(), rows % SPLIT);
            unsigned first = place(shared, rank, rows / SPLIT * STRIPS, 0);
            first = ptx_address_in_block(first, rows % SPLIT);
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++) {
                float values[RUN];
                take_run(values, sums, i, strip);
                ptx_store_remote(first + strip * PIECE_BYTES, values, barrier);
                ptx_store_remote(first + strip * PIECE_BYTES + PIECE_BYTES / 2, values + 4,
                                 barrier);
            }
        }
    }

    METHOD void end(PARAMETERS, const Sums &sums, SharedMemory shared) {
        send(sums, shared);
        ptx_wait_for_phase(shared.partial_barrier(), 0);
#pragma unroll
        for (int turn = 0; turn < WARP_PIECES; turn++) {
            if (!has_piece(turn)) break;
            float values[RUN], run_biases[RUN];
#pragma unroll
            for (int source = 0; source < SPLIT; source++) {
                float parts[2][4];
                ptx_load_shared(parts[0], place(shared, source, piece(turn), 0));
                ptx_load_shared(parts[1], place(shared, source, piece(turn), 1));
#pragma unroll
                for (int i = 0; i < RUN; i++) {
                    values[i] = source == 0 ? parts[i / 4][i % 4] : values[i] + parts[i / 4][i % 4];
                }
            }
            spread_bias(run_biases, biases[turn], lane);
            int own_row = row(piece(turn)), first = column(piece(turn));
            Run run = finish_run(ARGUMENTS, own_row, first, values, run_biases, residuals[turn]);
            if (!is_inside(ARGUMENTS, own_row, first)) continue;
            if (COLUMNS % RUN == 0) {
                run.store(OUTPUT + (i64)own_row * COLUMNS + first);
            } else {
                run.store_part(OUTPUT + (i64)own_row * COLUMNS + first, 0, COLUMNS - first);
            }
        }
    }
};

#if SPLIT > 1
using Epilogue = SplitEpilogue;
#else
using Epilogue = WholeEpilogue;
#endif
