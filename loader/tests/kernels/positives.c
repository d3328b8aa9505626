/* Keeps the positive elements and counts them. A NaN is fault 1. */
void positives(const long long *arguments, long long task, void *scratch) {
    const float *x = (const float *)arguments[0];
    float *kept = (float *)arguments[1];
    long long *count = (long long *)arguments[2];
    *count = 0;
    for (long long index = 0; index < arguments[4]; index++) {
        if (x[index] != x[index]) *(unsigned *)arguments[3] = 1;
        if (x[index] > 0) kept[(*count)++] = x[index];
    }
}
