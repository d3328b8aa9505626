// The float64 functions, and the float32 ones that are computed through them: sin, cos, atan,
// power and remainder. It follows math.h, and makes the same promises.

// A polynomial in x, from its highest coefficient down.
#define POLYNOMIAL_F64(name, ...)                                                    \
    INLINE double name(double x) {                                                   \
        const double coefficients[] = {__VA_ARGS__};                                 \
        double sum = coefficients[0];                                                \
        UNROLL_POLYNOMIAL                                                            \
        for (unsigned at = 1; at < sizeof coefficients / sizeof(double); at++)       \
            sum = fma_f64(sum, x, coefficients[at]);                                 \
        return sum;                                                                  \
    }
#if defined(__CUDACC_RTC__) || defined(__clang__)
#define UNROLL_POLYNOMIAL _Pragma("unroll")
#else
#define UNROLL_POLYNOMIAL _Pragma("GCC unroll 32")
#endif

INLINE unsigned long long bits_of_f64(double x) {
    union { double value; unsigned long long bits; } both = {x};
    return both.bits;
}

INLINE double f64_from_bits(unsigned long long bits) {
    union { unsigned long long bits; double value; } both = {bits};
    return both.value;
}

#define INFINITY_F64 f64_from_bits(0x7ffull << 52)
#define NAN_F64 f64_from_bits(0xfffull << 51)
#define ROUNDER_F64 6755399441055744.0
#define LOG_2_HIGH 0.6931471803691238
#define LOG_2_LOW 1.9082149292705877e-10
#define HALF_PI_HIGH 1.5707963267948966
#define HALF_PI_LOW 6.123233995736766e-17

INLINE double fma_f64(double x, double y, double z) { return MULTIPLY_ADD(fma, x, y, z); }
INLINE double negate_f64(double x) { return -x; }
INLINE double absolute_f64(double x) { return BUILTIN(fabs)(x); }
INLINE double floor_f64(double x) { return BUILTIN(floor)(x); }
INLINE double ceiling_f64(double x) { return BUILTIN(ceil)(x); }
INLINE double round_f64(double x) { return BUILTIN(rint)(x); }
INLINE double sqrt_f64(double x) { return BUILTIN(sqrt)(x); }
INLINE double copy_sign_f64(double x, double sign) { return BUILTIN(copysign)(x, sign); }
INLINE double minimum_f64(double x, double y) { return ((x >= y) | (y != y)) ? y : x; }
INLINE double maximum_f64(double x, double y) { return ((x <= y) | (y != y)) ? y : x; }

INLINE double power_of_two_f64(int exponent) { return f64_from_bits((exponent + 1023ull) << 52); }

// What rounding took from x * y, from products of halves, which are exact.
INLINE double product_error_f64(double x, double y) {
    double x_high = f64_from_bits(bits_of_f64(x) >> 27 << 27), x_low = x - x_high;
    double y_high = f64_from_bits(bits_of_f64(y) >> 27 << 27), y_low = y - y_high;
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low;
}

// (e^x - 1 - x) / x^2.
POLYNOMIAL_F64(exp_series, 1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800,
               1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5)

// Writes e^(high + low) as 2^exponent * (1 + result + tail), where low and tail are small.
INLINE double split_exp_f64(double high, double low, int *exponent, double *tail) {
    high = minimum_f64(maximum_f64(high, -750.0), 710.0);
    double rounded = fma_f64(high, 1.4426950408889634, ROUNDER_F64), whole = rounded - ROUNDER_F64;
    *exponent = (int)bits_of_f64(rounded);
    double exact = fma_f64(whole, -LOG_2_HIGH, high), small = fma_f64(whole, -LOG_2_LOW, low);
    double rest = exact + small;
    *tail = fma_f64(exp_series(rest) * rest, rest, small);
    return exact;
}

INLINE double exp_of_sum_f64(double high, double low) {
    int exponent;
    double tail, rest = split_exp_f64(high, absolute_f64(high) < 750.0 ? low : 0.0, &exponent, &tail);
    double sum = 1.0 + rest, value = sum + (1.0 - sum + rest + tail);
    return value * power_of_two_f64(exponent >> 1) * power_of_two_f64(exponent - (exponent >> 1));
}

INLINE double exp_f64(double x) { return exp_of_sum_f64(x, 0.0); }

INLINE double expm1_f64(double x) {
    int exponent;
    double tail, rest = split_exp_f64(maximum_f64(x, -40.0), 0.0, &exponent, &tail);
    double quarter = power_of_two_f64(exponent - 2);
    double value = 4.0 * fma_f64(quarter, tail, fma_f64(quarter, rest, quarter - 0.25));
    return copy_sign_f64(exponent == 0 ? rest + tail : value, x);
}

// (2 atanh(x) - 2 x - 2/3 x^3) / x^5, in x^2.
POLYNOMIAL_F64(log_series, 2.0 / 25, 2.0 / 23, 2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13,
               2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5)

// The logarithm to about 64 bits, as the result plus *low, since a power magnifies its error.
INLINE double split_log_f64(double x, double *low) {
    const unsigned long long root_of_half = 0x3fe6a09e667f3bcdull;
    int is_tiny = x < 2.2250738585072014e-308;
    unsigned long long bits = bits_of_f64(is_tiny ? x * 18014398509481984.0 : x) - root_of_half;
    double exponent = ((int)(bits >> 32) >> 20) - (is_tiny ? 54 : 0);
    double excess = f64_from_bits((bits << 12 >> 12) + root_of_half) - 1.0;

    double divisor = 2.0 + excess, ratio = excess / divisor;
    double left = excess - ratio * divisor - product_error_f64(ratio, divisor);
    double ratio_low = (left - ratio * (2.0 - divisor + excess)) / divisor;
    double square = ratio * ratio, cube = square * ratio, third = cube * (2.0 / 3);
    double cube_low = product_error_f64(square, ratio) + product_error_f64(ratio, ratio) * ratio;
    double small = product_error_f64(cube, 2.0 / 3) + cube * 3.700743415417188e-17;
    small += cube_low * (2.0 / 3) + 2.0 * ratio_low * (1.0 + square) + exponent * LOG_2_LOW;

    double whole = exponent * LOG_2_HIGH, first = whole + 2.0 * ratio, second = first + third;
    small += (whole - first + 2.0 * ratio) + (first - second + third);
    small += cube * square * log_series(square);
    double value = second + small;
    *low = second - value + small;
    value = x < INFINITY_F64 ? value : x;
    value = x == 0.0 ? -INFINITY_F64 : value;
    return x < 0.0 ? NAN_F64 : value;
}

INLINE double log_f64(double x) {
    double low;
    return split_log_f64(x, &low);
}

INLINE double log1p_f64(double x) {
    double sum = 1.0 + x, lost = (x - (sum - 1.0)) / sum;
    return copy_sign_f64(log_f64(sum) + (absolute_f64(lost) < 1.0 ? lost : 0.0), x);
}

// Gives |x|^y the sign and the special cases of C's pow.
INLINE double signed_power_f64(double magnitude, double x, double y) {
    int is_whole = floor_f64(y) == y, is_odd = is_whole & (floor_f64(0.5 * y) != 0.5 * y);
    double value = is_odd ? copy_sign_f64(magnitude, x) : magnitude;
    value = ((x < 0.0) & (x > -INFINITY_F64) & !is_whole) ? NAN_F64 : value;
    int is_one = (x == 1.0) | (y == 0.0) | ((x == -1.0) & (absolute_f64(y) == INFINITY_F64));
    return is_one ? 1.0 : value;
}

INLINE double power_f64(double x, double y) {
    double low, high = split_log_f64(absolute_f64(x), &low);
    double magnitude = exp_of_sum_f64(high * y, product_error_f64(high, y) + low * y);
    return signed_power_f64(magnitude, x, y);
}

INLINE float power_f32(float x, float y) {
    return (float)signed_power_f64(exp_f64(log_f64(absolute_f32(x)) * y), x, y);
}

INLINE double sigmoid_f64(double x) {
    double power = exp_f64(-absolute_f64(x));
    return (x < 0.0 ? power : 1.0) / (1.0 + power);
}

INLINE double tanh_f64(double x) {
    double excess = expm1_f64(2.0 * minimum_f64(absolute_f64(x), 20.0));
    return copy_sign_f64(excess / (excess + 2.0), x);
}

// erf(x) / x - 1, in x^2, up to 1.
POLYNOMIAL_F64(erf_series, -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
               1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
               -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777,
               0.11283791670945006, -0.37612638903183543, 0.12837916709551256)

// (1 - erf(x)) e^(x^2) (1 + 2 x), in (x - 4) / (x + 4), from 0 to 28.
POLYNOMIAL_F64(erf_tail_series, -1.6642343729235416e-09, -1.3176711200332887e-08,
               -7.617021349101117e-09, 1.1419479690113647e-07, 6.17872573161624e-08,
               -8.341113439095622e-07, 3.0264975325506897e-07, 5.717454177646323e-06,
               -1.1225687327701487e-05, -2.4403126396024696e-05, 0.00015062260395566957,
               -0.00019925547625368394, -0.0007577734290918752, 0.005031969742475732,
               -0.016197734046222295, 0.03716751556478551, -0.06633036581261621,
               0.09373283499660764, -0.10103906603630544, 0.06809705425474379,
               0.015379652102619957, -0.13962111684056297, 1.2329951186255526)

// 1 - erf(|x|).
INLINE double erf_tail_f64(double x) {
    x = minimum_f64(absolute_f64(x), 28.0);
    double scaled = erf_tail_series((x - 4.0) / (x + 4.0)) / fma_f64(2.0, x, 1.0);
    return scaled * exp_of_sum_f64(-x * x, -product_error_f64(x, x));
}

INLINE double erf_f64(double x) {
    double large = copy_sign_f64(1.0 - erf_tail_f64(x), x);
    return absolute_f64(x) < 1.0 ? fma_f64(erf_series(x * x), x, x) : large;
}

// Within 4 units in the last place of x.
INLINE double gelu_f64(double x) {
    double tail = 0.5 * erf_tail_f64(x * 0.7071067811865476);
    return x * (x < 0.0 ? tail : 1.0 - tail);
}

// (atan(x) / x - 1) / x^2, in x^2, up to tan(pi / 8).
POLYNOMIAL_F64(atan_series, -0.019174543572021332, 0.03922974453661223, -0.05085383488842831,
               0.058581362519061465, -0.06664509989818045, 0.07692183087342026,
               -0.0909090457366906, 0.11111111015146714, -0.1428571428466518, 0.19999999999995513,
               -0.3333333333333333)

INLINE double atan_f64(double x) {
    double magnitude = absolute_f64(x);
    int is_small = magnitude < 0.41421356, is_large = magnitude > 2.41421357;
    double turns = is_small ? 0.0 : is_large ? 1.0 : 0.5;
    double dividend = is_small ? magnitude : is_large ? -1.0 : magnitude - 1.0;
    double rest = dividend / (is_small ? 1.0 : is_large ? magnitude : magnitude + 1.0);
    double small = fma_f64(atan_series(rest * rest) * rest * rest, rest, turns * HALF_PI_LOW);
    return copy_sign_f64(turns * HALF_PI_HIGH + (rest + small), x);
}

// Writes a finite x of 2^20 or more as quarters * pi / 2 + result, in integer arithmetic with
// just those bits of 2 / pi that reach the last two bits of the quarters or the fraction.
INLINE double reduce_large_angle_f64(double x, int *quarters) {
    const unsigned words[] = {
        0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599,
        0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c,
        0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639,
        0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f,
        0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7,
        0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046};
    int first_bit = (int)(bits_of_f64(x) >> 52) - 1075 + 62;
    unsigned long long low = (unsigned)bits_of_f64(x), high = (bits_of_f64(x) << 12 >> 44) | 1 << 20;
    // Bits 64 to 191 of the product of the mantissa and a window of 192 bits.
    unsigned long long carry = 0, previous = 0, upper = 0, lower = 0;
    for (int at = first_bit / 32 + 5; at >= first_bit / 32; at--) {
        unsigned long long pair = (unsigned long long)words[at] << 32 | words[at + 1];
        unsigned long long word = pair << first_bit % 32 >> 32, product = low * word;
        carry += (unsigned)product + high * previous;
        lower = lower >> 32 | upper << 32;
        upper = upper >> 32 | carry << 32;
        carry = (carry >> 32) + (product >> 32);
        previous = word;
    }
    *quarters = (int)((upper + (1ull << 61)) >> 62);
    long long fraction = (long long)(upper << 2);
    double turns = ((double)(fraction >> 12) * 1024.0 + (double)(upper & 1023));
    turns = (turns + (double)lower * power_of_two_f64(-64)) * power_of_two_f64(-62);
    return fma_f64(turns, HALF_PI_HIGH, turns * HALF_PI_LOW);
}

// (sin(x) / x - 1) / x^2 and (cos(x) - 1) / x^2, in x^2.
POLYNOMIAL_F64(sin_series, 1.0 / 355687428096000, -1.0 / 1307674368000, 1.0 / 6227020800,
               -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6)
POLYNOMIAL_F64(cos_series, 1.0 / 20922789888000, -1.0 / 87178291200, 1.0 / 479001600,
               -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5)

// sin(|x| + shift * pi / 2). It branches for huge angles.
INLINE double shifted_sin_f64(double x, int shift) {
    x = absolute_f64(x);
    double rounded = fma_f64(x, 0.6366197723675814, ROUNDER_F64), whole = rounded - ROUNDER_F64;
    int quarters = (int)bits_of_f64(rounded);
    double rest = x - whole * 1.5707963267341256 - whole * 6.077100506303966e-11;
    rest = rest - whole * 2.0222662487111665e-21 - whole * 8.4784276603689e-32;
    if (x >= 1048576.0 && x < INFINITY_F64) rest = reduce_large_angle_f64(x, &quarters);
    quarters = (quarters & 3) + shift;
    double square = rest * rest, sine = fma_f64(sin_series(square) * square, rest, rest);
    double value = quarters & 1 ? fma_f64(cos_series(square), square, 1.0) : sine;
    return quarters & 2 ? -value : value;
}

INLINE double sin_f64(double x) { return shifted_sin_f64(x, 0) * copy_sign_f64(1.0, x); }
INLINE double cos_f64(double x) { return shifted_sin_f64(x, 1); }

// Exact, by long division of the mantissas.
INLINE double remainder_f64(double x, double y) {
    double dividend = absolute_f64(x), divisor = absolute_f64(y);
    if (!(dividend < INFINITY_F64 && divisor > 0.0)) return NAN_F64;
    if (dividend < divisor) return x;
    unsigned long long rest = bits_of_f64(dividend), modulus = bits_of_f64(divisor);
    int from = rest >> 52 ? (int)(rest >> 52) : 1, to = modulus >> 52 ? (int)(modulus >> 52) : 1;
    modulus -= (to - 1ull) << 52;
    rest = (rest - ((from - 1ull) << 52)) % modulus;
    for (; from > to; from -= 11) rest = (rest << (from - to < 11 ? from - to : 11)) % modulus;
    double value = (double)(long long)rest * power_of_two_f64(-52) * power_of_two_f64(to - 1023);
    return copy_sign_f64(value, x);
}

INLINE float sin_f32(float x) { return (float)sin_f64(x); }
INLINE float cos_f32(float x) { return (float)cos_f64(x); }
INLINE float atan_f32(float x) { return (float)atan_f64(x); }
INLINE float remainder_f32(float x, float y) { return (float)remainder_f64(x, y); }
