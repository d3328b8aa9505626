// A tile has up to TILE_ROWS rows. A panel has PANEL columns, or else a multiple of LEAST_PANEL.

// Rows are split evenly among tiles: a short tile would leave the multipliers waiting.
typedef struct {
    index tiles, height, taller;
} Split;

INLINE Split split_rows(index rows) {
    index tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    return (Split){tiles, (u64)rows / tiles, (u64)rows % tiles};
}

INLINE index first_row(Split split, index tile) {
    return tile * split.height + least(tile, split.taller);
}
INLINE index tile_height(Split split, index tile) { return split.height + (tile < split.taller); }
