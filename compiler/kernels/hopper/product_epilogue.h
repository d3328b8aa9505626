// From sums in registers to results in memory.
//
// The right operand's columns reach shared memory permuted within each strip, so that the sums
// that the tensor cores leave in a thread are a run of adjacent columns. No result passes
// through shared memory.
//
// Generated code supplies `finish`, the value of one result. Some of its operands are loaded
// apart, before the products, so that nothing waits for them: TERMS words that depend only on the
// column, such as a bias, and an element of the matrix RESIDUAL.

#if INTEGER_OPERANDS
typedef int Sum;
// The instructions that move sums between blocks take floats.
INLINE float as_word(Sum sum) { return f32_from_bits(sum); }
INLINE Sum as_sum(float word) { return bits_of_f32(word); }
INLINE Sum added(Sum x, Sum y) { return unsigned(x) + unsigned(y); }
#else
typedef float Sum;
INLINE float as_word(Sum sum) { return sum; }
INLINE Sum as_sum(float word) { return word; }
INLINE Sum added(Sum x, Sum y) { return x + y; }
#endif

// A thread has two rows, 8 apart, in each block of 64.
constexpr int THREAD_ROWS = 2 * ROW_BLOCKS;
using Sums = Sum[ROW_BLOCKS][TILE_COLUMNS / 2];
// An array cannot be empty.
using Terms = unsigned[TERMS + 1];

// The sum at place `i` of a run.
INLINE Sum sum_at(const Sums &sums, int thread_row, int strip, int i) {
    return sums[thread_row / 2][strip * 2 * RUN + i / 2 * 4 + thread_row % 2 * 2 + i % 2];
}

// Places outside the matrix read its edge instead, and are not stored.

// Each lane holds the terms of one in every 32 columns of a strip.
struct StripTerms {
    Terms held[RUN / 8];

    METHOD void load(PARAMETERS, int strip_column, int lane) {
#pragma unroll
        for (int part = 0; part < RUN / 8; part++) {
            int column = strip_column + lane / 8 * RUN + part * 8 + lane % 8;
            column_terms(ARGUMENTS, least<int>(column, COLUMNS - 1), held[part]);
        }
    }

    // The whole warp must call this.
    METHOD void spread(Terms &terms, int i, int lane) const {
#pragma unroll
        for (int term = 0; term < TERMS; term++) {
            terms[term] = shuffle(held[i / 8][term], lane % 4 * 8 + i % 8);
        }
    }
};

struct Residual {
    static constexpr int WORDS = RUN * RESIDUAL_BYTES / 4;
    unsigned words[WORDS / 4 + 1][4];

    METHOD void load(PARAMETERS, int row, int column) {
#if HAS_RESIDUAL
        row = WHOLE_ROWS ? row : least<int>(row, ROWS - 1);
        column = WHOLE_COLUMNS ? column : least<int>(column, COLUMNS - RUN);
        auto from = (const unsigned *)(RESIDUAL + residual_offset(ARGUMENTS, row, column));
        if constexpr (WORDS == 2) {
            auto pair = *(const Packet<unsigned, 2> *)from;
            words[0][0] = pair.at[0], words[0][1] = pair.at[1];
        }
#pragma unroll
        for (int i = 0; i < WORDS / 4; i++) ptx_load_global(words[i], from + 4 * i);
#endif
    }

    // The element is in the lowest bits.
    METHOD unsigned at(int i) const {
        int byte = i * RESIDUAL_BYTES;
        return HAS_RESIDUAL ? words[byte / 16][byte / 4 % 4] >> byte % 4 * 8 : 0;
    }
};

INLINE Result finish_inside(PARAMETERS, int row, int column, Sum sum, const Terms &terms,
                            unsigned residual) {
    row = WHOLE_ROWS ? row : least<int>(row, ROWS - 1);
    column = WHOLE_COLUMNS ? column : least<int>(column, COLUMNS - 1);
    return finish(ARGUMENTS, row, column, sum, terms, residual);
}

INLINE bool is_inside(PARAMETERS, int row, int column) {
    return (WHOLE_ROWS || row < ROWS) && (WHOLE_COLUMNS || column < COLUMNS);
}

// A shallow product is over before a tile's residual has come from memory. So the threads that will
// compute the tile ask for it a turn earlier.
INLINE void prefetch_residual(PARAMETERS, Tile tile, int thread) {
#if HAS_RESIDUAL
    constexpr int LINE = 128 / RESIDUAL_BYTES, ROW_LINES = (TILE_COLUMNS + LINE - 1) / LINE;
#pragma unroll
    for (int first = 0; first < TILE_ROWS * ROW_LINES; first += TILE_WARPS * LANES) {
        unsigned line = first + thread;
        int row = tile.row + line / ROW_LINES, column = tile.column + line % ROW_LINES * LINE;
        if (line < TILE_ROWS * ROW_LINES && is_inside(ARGUMENTS, row, column)) {
            ptx_prefetch(RESIDUAL + residual_offset(ARGUMENTS, row, column));
        }
    }
#endif
}

// The epilogue of a thread that computed its sums over the whole depth.
struct WholeEpilogue {
    int top, left, lane;
    StripTerms terms[STRIPS];
    Residual residuals[STRIPS][THREAD_ROWS];

    METHOD int row(int thread_row) const { return top + thread_row / 2 * 64 + thread_row % 2 * 8; }
    METHOD int column(int strip) const { return left + strip * STRIP + lane % 4 * RUN; }

    METHOD void load_residuals(PARAMETERS, int strip) {
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++)
            residuals[strip][i].load(ARGUMENTS, row(i), column(strip));
    }

    METHOD void begin(PARAMETERS, Tile tile, int warp, int own_lane, unsigned) {
        lane = own_lane;
        left = tile.column;
        top = tile.row + warp / 4 * ROW_BLOCKS * 64 + warp % 4 * 16 + lane / 4;
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            terms[strip].load(ARGUMENTS, left + strip * STRIP, lane);
            if (strip < STRIPS_AHEAD) load_residuals(ARGUMENTS, strip);
        }
    }

#if RAGGED_ROWS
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
#endif

    METHOD void finish_strip(PARAMETERS, Result (&results)[THREAD_ROWS][RUN], const Sums &sums,
                             int strip) {
#pragma unroll
        for (int place = 0; place < RUN; place++) {
            Terms own;
            terms[strip].spread(own, place, lane);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++) {
                results[i][place] = finish_inside(ARGUMENTS, row(i), column(strip) + place,
                                                  sum_at(sums, i, strip, place), own,
                                                  residuals[strip][i].at(place));
            }
        }
    }

    METHOD void end(PARAMETERS, const Sums &sums, SharedMemory) {
#if RAGGED_ROWS
        ShiftedRow shifters[THREAD_ROWS];
#endif
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            if (strip + STRIPS_AHEAD < STRIPS) load_residuals(ARGUMENTS, strip + STRIPS_AHEAD);
            Result results[THREAD_ROWS][RUN];
            finish_strip(ARGUMENTS, results, sums, strip);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++) {
                Run run = Run::of(results[i]);
#if RAGGED_ROWS
                store_shifted(ARGUMENTS, shifters[i], run, row(i), strip);
#else
                auto to = OUTPUT + output_offset(ARGUMENTS, row(i), column(strip));
                if (WHOLE_ROWS) {
                    if (is_inside(ARGUMENTS, row(i), column(strip))) run.store(to);
                } else {
                    run.store_if(is_inside(ARGUMENTS, row(i), column(strip)), to);
                }
#endif
            }
        }
#if RAGGED_ROWS
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++) {
            store_shifted(ARGUMENTS, shifters[i], Run{}, row(i), STRIPS);
        }
#endif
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
    StripTerms terms[WARP_PIECES];
    Residual residuals[WARP_PIECES];

    METHOD int piece(int turn) const { return turn * TILE_WARPS + warp; }
    METHOD bool has_piece(int turn) const {
        return PIECES % TILE_WARPS == 0 || piece(turn) < PIECES;
    }
    METHOD int row(int piece) const {
        return tile.row + (piece / STRIPS * SPLIT + rank) * 8 + lane / 4;
    }
    METHOD int strip_column(int piece) const { return tile.column + piece % STRIPS * STRIP; }
    METHOD int column(int piece) const { return strip_column(piece) + lane % 4 * RUN; }

    // Where this lane's four sums lie in one part of a piece from the block `source`.
    METHOD unsigned place(SharedMemory shared, int source, int piece, int part) const {
        return shared.partial_sums() + (source * PIECES + piece) * PIECE_BYTES +
               (part * LANES + lane) * 16;
    }

    METHOD void begin(PARAMETERS, Tile own_tile, int own_warp, int own_lane, unsigned own_rank) {
        tile = own_tile, warp = own_warp, lane = own_lane, rank = own_rank;
#pragma unroll
        for (int turn = 0; turn < WARP_PIECES; turn++) {
            if (!has_piece(turn)) break;
            terms[turn].load(ARGUMENTS, strip_column(piece(turn)), lane);
            residuals[turn].load(ARGUMENTS, row(piece(turn)), column(piece(turn)));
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
            for (int four = 0; four < STRIPS * RUN / 4; four++) {
                float words[4];
#pragma unroll
                for (int word = 0; word < 4; word++) {
                    words[word] = as_word(sum_at(sums, i, four * 4 / RUN, four * 4 % RUN + word));
                }
                ptx_store_remote(first + four * LANES * 16, words, barrier);
            }
        }
    }

    METHOD void add_parts(Sum (&totals)[RUN], SharedMemory shared, int turn) const {
#pragma unroll
        for (int n = 0; n < SPLIT * RUN / 4; n++) {
            int source = n / (RUN / 4), part = n % (RUN / 4);
            float words[4];
            ptx_load_shared(words, place(shared, source, piece(turn), part));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                Sum &total = totals[part * 4 + i];
                total = source == 0 ? as_sum(words[i]) : added(total, as_sum(words[i]));
            }
        }
    }

    METHOD void end(PARAMETERS, const Sums &sums, SharedMemory shared) {
        send(sums, shared);
        ptx_wait_for_phase(shared.partial_barrier(), 0);
#pragma unroll
        for (int turn = 0; turn < WARP_PIECES; turn++) {
            if (!has_piece(turn)) break;
            Sum totals[RUN];
            add_parts(totals, shared, turn);
            int own_row = row(piece(turn)), first = column(piece(turn));
            Result results[RUN];
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                Terms own;
                terms[turn].spread(own, i, lane);
                results[i] = finish_inside(ARGUMENTS, own_row, first + i, totals[i], own,
                                           residuals[turn].at(i));
            }
            if (!is_inside(ARGUMENTS, own_row, first)) continue;
            auto to = OUTPUT + output_offset(ARGUMENTS, own_row, first);
            if (RAGGED_ROWS) {
                Run::of(results).store_part(to, 0, COLUMNS - first);
            } else {
                Run::of(results).store(to);
            }
        }
    }
};

#if SPLIT > 1
using Epilogue = SplitEpilogue;
#else
using Epilogue = WholeEpilogue;
#endif
