/* z = x + y, one task for each row, by way of the scratch memory. */
#ifndef COLUMNS
#define COLUMNS arguments[3]
#endif

void add(const long long *arguments, long long task, void *scratch) {
    const float *x = (const float *)arguments[0] + task * COLUMNS;
    const float *y = (const float *)arguments[1] + task * COLUMNS;
    float *z = (float *)arguments[2] + task * COLUMNS;
    volatile float *row = scratch;
    for (long long column = 0; column < COLUMNS; column++) row[column] = x[column];
    for (long long column = 0; column < COLUMNS; column++) z[column] = row[column] + y[column];
}
