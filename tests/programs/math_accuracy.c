// Prints the largest error of each function of the kernels, in units in the last place, against
// the C library in the next wider type. With -DGPU it takes the paths that a GPU takes.

#include <float.h>
#include <math.h>
#include <stdio.h>

#define INLINE static inline
#ifdef GPU
static float flushed(float x) { return fabsf(x) < FLT_MIN ? 0.0f * x : x; }
#define HARDWARE_EXP2(x) flushed(exp2f(x))
#define HARDWARE_RECIPROCAL(x) flushed(1.0f / (x))
#endif
#include "../../compiler/kernels/math.h"
#include "../../compiler/kernels/math64.h"

enum { SAMPLES = 100000 };
static const double SPECIAL[] = {0.0, -0.0, INFINITY, -INFINITY, NAN,    1,       -1,     2,
                                 -2,  3,    -3,       0.5,       -0.5,   FLT_MAX, -FLT_MAX, DBL_MAX,
                                 1e-45, 5e-324, 88.72283, 709.78, M_PI,  M_PI_2,  -103.9, 1e22};
enum { SPECIALS = sizeof SPECIAL / sizeof *SPECIAL };

static unsigned long long random_bits(void) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return state ^ state >> 32;
}

// Every pair of special values, then any bits at all, mixed with numbers of ordinary sizes.
static double operand(int sample, int is_second, int digits) {
    if (sample < SPECIALS * SPECIALS) return SPECIAL[is_second ? sample / SPECIALS : sample % SPECIALS];
    double ordinary = ldexp((long long)random_bits(), (int)(random_bits() % 13) - 65);
    switch (random_bits() % 6) {
    case 0: return digits == FLT_MANT_DIG ? f32_from_bits(random_bits()) : f64_from_bits(random_bits());
    case 1: return rint(ordinary);
    default: return ordinary;
    }
}

static double error(long double found, long double exact, long double scale, int digits) {
    long double rounded = digits == FLT_MANT_DIG ? (float)exact : (double)exact;
    if (isnan(found) || isnan(exact)) return isnan(found) && isnan(exact) ? 0 : INFINITY;
    if (found == rounded) return signbit(found) == signbit(rounded) ? 0 : INFINITY;
    if (isinf(found) || isinf(rounded)) return INFINITY;
    int least = digits == FLT_MANT_DIG ? FLT_MIN_EXP : DBL_MIN_EXP;
    int exponent = scale != 0 && ilogbl(scale) >= least ? ilogbl(scale) + 1 : least;
    return ldexpl(fabsl(found - exact), digits - exponent);
}

#define MEASURE(name, type, digits, found, reference, scale)                    \
    {                                                                           \
        double worst = 0, worst_x = 0, worst_y = 0;                             \
        for (int sample = 0; sample < SAMPLES; sample++) {                      \
            type x = operand(sample, 0, digits), y = operand(sample, 1, digits); \
            long double exact = reference;                                      \
            double units = error(found, exact, scale, digits);                  \
            if (units > worst) worst = units, worst_x = x, worst_y = y;         \
        }                                                                       \
        printf("%s %.2f at %.17g %.17g\n", name, worst, worst_x, worst_y);      \
    }
#define BOTH(name, operands, reference, scale)                                  \
    MEASURE(#name "_f32", float, FLT_MANT_DIG, name##_f32 operands, reference, scale) \
    MEASURE(#name "_f64", double, DBL_MANT_DIG, name##_f64 operands, reference, scale)
#define UNARY(name, reference) BOTH(name, (x), reference, exact)
#define BINARY(name, reference) BOTH(name, (x, y), reference, exact)

// Each narrow float must come back as it was, and so must what lies nearer to it than to the next.
static int count_misrounded(float (*widen)(unsigned short), unsigned short (*narrow)(float),
                            int infinity) {
    int wrong = !isnan(widen(narrow(NAN))) + !isinf(widen(infinity)) + (narrow(FLT_MAX) != infinity);
    for (int bits = 0; bits < infinity; bits++) {
        float value = widen(bits);
        float step = bits + 1 < infinity ? widen(bits + 1) - value : value - widen(bits - 1);
        float middle = value + step / 2;
        wrong += narrow(value) != bits || narrow(-value) != (bits | 0x8000);
        wrong += widen(bits | 0x8000) != -value || narrow(middle) != bits + bits % 2;
        wrong += narrow(nextafterf(middle, 0)) != bits;
        wrong += narrow(nextafterf(middle, INFINITY)) != bits + 1;
    }
    return wrong + (widen(narrow(1.5f)) != 1.5f);
}

int main(void) {
    UNARY(exp, expl(x))
    UNARY(expm1, expm1l(x))
    UNARY(log, logl(x))
    UNARY(log1p, log1pl(x))
    UNARY(sin, sinl(x))
    UNARY(cos, cosl(x))
    UNARY(atan, atanl(x))
    UNARY(tanh, tanhl(x))
    UNARY(erf, erfl(x))
    UNARY(sigmoid, 1 / (1 + expl(-x)))
    BOTH(gelu, (x), 0.5L * x * erfcl(-x / sqrtl(2)), x)
    BINARY(power, powl(x, y))
    BINARY(remainder, fmodl(x, y))
    BINARY(minimum, x < y || isnan(x) ? x : y)
    BINARY(maximum, x > y || isnan(x) ? x : y)
    printf("half %d\n", count_misrounded(half_to_float, float_to_half, 0x7c00));
    printf("bfloat %d\n", count_misrounded(bfloat_to_float, float_to_bfloat, 0x7f80));
    int inexact = 0;
    for (int base = 2; base < 100; base++)
        for (double power = base, exponent = 1; power < 1e15; power *= base, exponent++)
            inexact += power_f64(base, exponent) != power ||
                       (power == (float)power && power_f32(base, exponent) != power);
    printf("whole_powers %d\n", inexact);
}
