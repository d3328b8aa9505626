// Prints the float32 multiply-add peak and the read bandwidth of this machine's threads.
//
//     cc -O2 -march=native -ffp-contract=fast -fopenmp cpu_peak.c -o peak
//     OMP_NUM_THREADS=2 ./peak

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { BYTES = 64 };
#elif defined(__AVX__)
enum { BYTES = 32 };
#else
enum { BYTES = 16 };
#endif
typedef float vector __attribute__((vector_size(BYTES)));
enum { CHAINS = 12, STEPS = 1 << 24, VECTORS = (1 << 30) / BYTES, ROUNDS = 5 };

// Keeps the results, and hides the operand, from the optimiser.
static volatile vector kept = {0.5f};

static double multiply_seconds(void) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        vector factor = kept, sums[CHAINS];
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = factor + (float)chain;
        for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
            for (int chain = 0; chain < CHAINS; chain++)
                sums[chain] = sums[chain] * factor + factor;
        }
        for (int chain = 0; chain < CHAINS; chain++) kept = sums[chain];
        kept = factor;
    }
    return omp_get_wtime() - start;
}

static double read_seconds(const vector *memory) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        vector sum = kept;
#pragma omp for
        for (long at = 0; at < VECTORS; at++) sum += memory[at];
        kept = sum;
    }
    return omp_get_wtime() - start;
}

int main(void) {
    vector *memory = aligned_alloc(BYTES, (size_t)VECTORS * BYTES);
    if (!memory) return 1;
    memset(memory, 0x30, (size_t)VECTORS * BYTES);
    double multiplying = 1e9, reading = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        double first = multiply_seconds(), second = read_seconds(memory);
        multiplying = first < multiplying ? first : multiplying;
        reading = second < reading ? second : reading;
    }
    double operations = 2.0 * (BYTES / 4) * CHAINS * STEPS * omp_get_max_threads();
    printf("%d threads: %.0f GFLOP/s, %.0f GB/s\n", omp_get_max_threads(),
           operations / multiplying / 1e9, (double)VECTORS * BYTES / reading / 1e9);
}
