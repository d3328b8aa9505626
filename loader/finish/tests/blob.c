// Refers to code and constants of every width, and has a frame of several pages.
typedef float Vector __attribute__((vector_size(16)));
static const unsigned char BYTES[] = {3, 5, 7, 11};
static const short SHORTS[] = {-100, 200, -300, 400};
static const double DOUBLES[] = {0.1, 0.2, 0.3, 0.4};

void *memset(void *to, int value, unsigned long length) {
    for (unsigned long index = 0; index < length; index++) ((volatile char *)to)[index] = value;
    return to;
}

__attribute__((noinline)) static double scaled(double value) { return value * 1.000000123 + 0.7f; }
__attribute__((noinline)) static double jumps(double value) { return scaled(value + 1e-3); }

double entry(long index, Vector *vector) {
    volatile char frame[40000];
    __builtin_memset((char *)frame, 1, 30000 + index);
    *vector *= (Vector){1.5f, 2.5f, 3.5f, 4.5f};
    return jumps(BYTES[index] + SHORTS[index] + DOUBLES[index] + frame[index]);
}
