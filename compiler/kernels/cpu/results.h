// A product's result has ROWS by COLUMNS for each batch, and is finished a panel at a time.

// Runs the epilogue on one row of a panel's sums.
INLINE void finish_row(PARAMETERS, index row, index column, index count, word *restrict sums) {
    if (count == PANEL) finish_columns(ARGUMENTS, row, column, PANEL, sums);
    else if (HAS_PARTIAL_PANEL) finish_columns(ARGUMENTS, row, column, COLUMNS % PANEL, sums);
}

// Asks early for what `finish_row` will read and write.
INLINE void prepare_row(PARAMETERS, index row, index column, index width) {
    for (index at = 0; at < width; at += STORES_CODES ? PANEL : LEAST_PANEL)
        prefetch_epilogue(ARGUMENTS, row, column + at);
}
