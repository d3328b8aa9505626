/* y[row][column] = x[row][column] * factor[0], one task for each row. */
#ifndef COLUMNS
#define COLUMNS arguments[3]
#endif

void scale(const long long *arguments, long long task, void *scratch) {
    const float *x = (const float *)arguments[0] + task * COLUMNS;
    const float *factor = (const float *)arguments[1];
    float *y = (float *)arguments[2] + task * COLUMNS;
    for (long long column = 0; column < COLUMNS; column++) y[column] = x[column] * *factor;
}
