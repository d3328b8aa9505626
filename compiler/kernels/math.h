// The float32 functions of every target, in C that is also CUDA and HIP C++. math64.h has the rest.
//
// None of them branches, so a loop that calls them vectorises. Each is within 4 units in the last
// place, subnormals included, unless its comment says otherwise. A GPU's prelude supplies the
// HARDWARE_ macros.

#ifdef __CUDACC_RTC__
#define BUILTIN(name) name
#else
#define BUILTIN(name) __builtin_##name
#endif

// x86-64-v2 and WebAssembly have no fused multiply-add, so nothing here depends on its single rounding.
#if (defined(__x86_64__) || defined(__wasm__)) && !defined(__FMA__) && !defined(__cplusplus)
#define MULTIPLY_ADD(name, x, y, z) ((x) * (y) + (z))
#else
#define MULTIPLY_ADD(name, x, y, z) BUILTIN(name)(x, y, z)
#endif

INLINE unsigned bits_of_f32(float x) {
    union { float value; unsigned bits; } both = {x};
    return both.bits;
}

INLINE float f32_from_bits(unsigned bits) {
    union { unsigned bits; float value; } both = {bits};
    return both.value;
}

#define INFINITY_F32 f32_from_bits(0x7f800000u)
#define NAN_F32 f32_from_bits(0x7fc00000u)
#define LOG2_E_F32 1.44269504f
// Adding this rounds a float to an integer, and leaves that integer in the low bits.
#define ROUNDER_F32 12582912.0f

INLINE float fma_f32(float x, float y, float z) { return MULTIPLY_ADD(fmaf, x, y, z); }
INLINE float negate_f32(float x) { return -x; }
INLINE float absolute_f32(float x) { return BUILTIN(fabsf)(x); }
INLINE float floor_f32(float x) { return BUILTIN(floorf)(x); }
INLINE float ceiling_f32(float x) { return BUILTIN(ceilf)(x); }
INLINE float round_f32(float x) { return BUILTIN(rintf)(x); }
INLINE float sqrt_f32(float x) { return BUILTIN(sqrtf)(x); }
INLINE float copy_sign_f32(float x, float sign) { return BUILTIN(copysignf)(x, sign); }

// `round(x) + zero` within a range, where NaN gives the lowest. It takes five vector instructions.
INLINE int code_within(float x, float zero, float lowest, int highest) {
    float least = lowest - zero;
    unsigned bits = bits_of_f32((least < x ? x : least) + ROUNDER_F32);
    int code = bits + ((unsigned)(int)zero - bits_of_f32(ROUNDER_F32));
    return code < highest ? code : highest;
}

INLINE int offset_code_u16(float x, float zero) { return code_within(x, zero, 0.0f, 65535); }
INLINE int offset_code_i16(float x, float zero) { return code_within(x, zero, -32768.0f, 32767); }
INLINE int code_u16(float x) { return offset_code_u16(x, 0.0f); }
INLINE int code_i16(float x) { return offset_code_i16(x, 0.0f); }

INLINE int offset_code_i8(float x, float zero) { return code_within(x, zero, -128.0f, 127); }
INLINE int code_i8(float x) { return offset_code_i8(x, 0.0f); }

// NVIDIA's chips convert at an eighth of the rate they add, apart from floats to unsigned bytes.
#ifdef HARDWARE_FLOAT_TO_U8
INLINE float round_and_add(float x, float zero) { return (x + ROUNDER_F32) + (zero - ROUNDER_F32); }
INLINE int code_u8(float x) { return HARDWARE_FLOAT_TO_U8(x); }
INLINE int offset_code_u8(float x, float zero) { return code_u8(round_and_add(x, zero)); }
INLINE float u8_to_f32(unsigned char x) { return f32_from_bits(x | 0x4b000000u) - 0x1p23f; }
INLINE float i8_to_f32(signed char x) {
    return f32_from_bits((x & 255) ^ 0x4b000080u) - (0x1p23f + 128.0f);
}
#else
INLINE int offset_code_u8(float x, float zero) { return code_within(x, zero, 0.0f, 255); }
INLINE int code_u8(float x) { return offset_code_u8(x, 0.0f); }
INLINE float u8_to_f32(unsigned char x) { return x; }
INLINE float i8_to_f32(signed char x) { return x; }
#endif

// NaN if either operand is. With a constant on the right, each is one comparison. Otherwise a CPU
// would branch on two comparisons, and mispredict; it sets the bits of a NaN instead.
#ifdef HARDWARE_EXP2
#define COMPARES_TWICE(y) 1
#else
#define COMPARES_TWICE(y) __builtin_constant_p(y)
#endif

#ifdef HARDWARE_MAXIMUM
INLINE float minimum_f32(float x, float y) { return HARDWARE_MINIMUM(x, y); }
INLINE float maximum_f32(float x, float y) { return HARDWARE_MAXIMUM(x, y); }
#else
INLINE float minimum_f32(float x, float y) {
    if (COMPARES_TWICE(y)) return ((x >= y) | (y != y)) ? y : x;
    return f32_from_bits(bits_of_f32(x < y ? x : y) | -(x != x));
}

INLINE float maximum_f32(float x, float y) {
    if (COMPARES_TWICE(y)) return ((x <= y) | (y != y)) ? y : x;
    return f32_from_bits(bits_of_f32(x > y ? x : y) | -(x != x));
}
#endif

INLINE float half_to_float(unsigned short half_bits) {
#ifdef HARDWARE_HALF_TO_FLOAT
    return HARDWARE_HALF_TO_FLOAT(half_bits);
#else
    unsigned bits = half_bits, magnitude = (bits & 0x7fff) << 13;
    unsigned exponent_shift = magnitude >= 0x7c00 << 13 ? 224u << 23 : 112u << 23;
    float normal = f32_from_bits(magnitude + exponent_shift);
    // A subtraction of normal numbers, as processors are slow on subnormal operands.
    float subnormal = f32_from_bits(magnitude + (113u << 23)) - f32_from_bits(113u << 23);
    float value = magnitude < 1 << 23 ? subnormal : normal;
    return f32_from_bits(bits_of_f32(value) | (bits & 0x8000) << 16);
#endif
}

INLINE unsigned short float_to_half(float x) {
#ifdef HARDWARE_FLOAT_TO_HALF
    return HARDWARE_FLOAT_TO_HALF(x);
#else
    unsigned magnitude = bits_of_f32(x) & 0x7fffffff;
    unsigned normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Floats near a half have the spacing of subnormal halves, so the addition rounds.
    unsigned subnormal = bits_of_f32(f32_from_bits(magnitude) + 0.5f) - bits_of_f32(0.5f);
    unsigned bits = magnitude < 113u << 23 ? subnormal : normal;
    bits = magnitude >= 143u << 23 ? 0x7c00 : bits;
    bits = magnitude > 0x7f800000 ? 0x7e00 : bits;
    return bits | (bits_of_f32(x) >> 16 & 0x8000);
#endif
}

// The E4M3 form of 8-bit floats, whose largest is 448.
INLINE float float8_to_float(unsigned code) {
    unsigned magnitude = code & 0x7f, normal = (magnitude + (120 << 3)) << 20;
    unsigned bits = magnitude < 8 ? bits_of_f32((float)(int)magnitude * 0x1p-9f) : normal;
    return f32_from_bits(magnitude == 0x7f ? 0x7fc00000 : bits | code >> 7 << 31);
}

INLINE unsigned float_to_float8(float x) {
#ifdef HARDWARE_FLOAT_TO_FLOAT8
    return HARDWARE_FLOAT_TO_FLOAT8(x);
#else
    float magnitude = absolute_f32(x) < 448.0f ? absolute_f32(x) : 448.0f;
    unsigned bits = bits_of_f32(magnitude);
    unsigned normal = ((bits + (bits >> 20 & 1) + 0x7ffff) >> 20) - (120 << 3);
    unsigned subnormal = bits_of_f32(magnitude + 0x1p14f) - bits_of_f32(0x1p14f);
    return x != x ? 0x7f : (magnitude < 0x1p-6f ? subnormal : normal) | bits_of_f32(x) >> 31 << 7;
#endif
}

INLINE float bfloat_to_float(unsigned short bits) { return f32_from_bits((unsigned)bits << 16); }

INLINE unsigned short float_to_bfloat(float x) {
#ifdef HARDWARE_FLOAT_TO_BFLOAT
    return HARDWARE_FLOAT_TO_BFLOAT(x);
#else
    unsigned bits = bits_of_f32(x);
    return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// For a divisor between 1 and 2^126.
INLINE float quick_divide_f32(float x, float divisor) {
#ifdef HARDWARE_RECIPROCAL
    return x * HARDWARE_RECIPROCAL(divisor);
#else
    return x / divisor;
#endif
}

// For an exponent in -126..127.
INLINE float power_of_two_f32(int exponent) { return f32_from_bits((exponent + 127u) << 23); }

// 2^x between -1/2 and 1/2, from the highest power down.
#define EXP2_COEFFICIENTS 0.0013269406f, 0.009671294f, 0.055507112f, 0.24022247f, 0.693147f, 1.0f

// 2^x for x up to 127. Results under 2^-126 may be zero.
INLINE float quick_exp2_f32(float x) {
#ifdef HARDWARE_EXP2
    return HARDWARE_EXP2(x);
#else
    x = -127.0f > x ? -127.0f : x;
    float rounded = x + (ROUNDER_F32 + 127.0f);
    float rest = x - (rounded - (ROUNDER_F32 + 127.0f));
    const float terms[] = {EXP2_COEFFICIENTS};
    float sum = fma_f32(fma_f32(terms[0], rest, terms[1]), rest, terms[2]);
    sum = fma_f32(fma_f32(sum, rest, terms[3]), rest, terms[4]);
    return fma_f32(sum, rest, terms[5]) * f32_from_bits(bits_of_f32(rounded) << 23);
#endif
}

// Writes e^x as 2^exponent * (1 + result), for x within -104..104.
INLINE float split_exp_f32(float x, int *exponent) {
    float rounded = fma_f32(x, LOG2_E_F32, ROUNDER_F32), whole = rounded - ROUNDER_F32;
    *exponent = (int)(bits_of_f32(rounded) - bits_of_f32(ROUNDER_F32));
    float rest = fma_f32(whole, -3.1946183e-5f, fma_f32(whole, -0.693115234375f, x));
    float sum = fma_f32(0.0013870646f, rest, 0.008366259f);
    sum = fma_f32(sum, rest, 0.041667435f);
    sum = fma_f32(sum, rest, 0.16666546f);
    sum = fma_f32(sum, rest, 0.49999997f);
    return fma_f32(sum * rest, rest, rest);
}

INLINE float exp_f32(float x) {
    x = 89.0f < x ? 89.0f : x;
#ifdef HARDWARE_EXP2
    x = -104.0f > x ? -104.0f : x;
    float power = x * LOG2_E_F32;
    float lost = fma_f32(power, 1.9046543e-9f, fma_f32(power, -0.6931472f, x));
    // The hardware flushes subnormals, and the correction may bring a result back in range.
    float shift = power < -64.0f ? 64.0f : power > 64.0f ? -64.0f : 0.0f;
    float scale = power < -64.0f ? 5.421011e-20f : power > 64.0f ? 1.8446744e19f : 1.0f;
    float value = HARDWARE_EXP2(power + shift);
    return fma_f32(value, lost, value) * scale;
#else
    // Masked scores are common, and an underflow takes some processors a hundred cycles.
    int exponent, vanishes = x < -104.0f;
    float value = split_exp_f32(vanishes ? 0.0f : x, &exponent) + 1.0f;
    value = value * power_of_two_f32(exponent >> 1) * power_of_two_f32(exponent - (exponent >> 1));
    return vanishes ? 0.0f : value;
#endif
}

INLINE float expm1_f32(float x) {
    int exponent;
    float clamped = 89.0f < x ? 89.0f : x;
    float rest = split_exp_f32(-20.0f > clamped ? -20.0f : clamped, &exponent);
    float half_power = power_of_two_f32(exponent - 1);
    float value = 2.0f * fma_f32(half_power, rest, half_power - 0.5f);
    return copy_sign_f32(exponent == 0 ? rest : value, x);
}

INLINE float log_f32(float x) {
    int is_tiny = x < 1.17549435e-38f;
    // The mantissa goes to between the square roots of a half and of two.
    unsigned bits = bits_of_f32(is_tiny ? x * 16777216.0f : x) - 0x3f3504f3;
    float exponent = (float)((int)bits >> 23) - (is_tiny ? 24.0f : 0.0f);
    float excess = f32_from_bits((bits & 0x7fffff) + 0x3f3504f3) - 1.0f;
    // The series of 2 * atanh(ratio), whose first term is excess - excess * ratio.
    float ratio = quick_divide_f32(excess, excess + 2.0f), square = ratio * ratio;
    float sum = fma_f32(2.0f / 9, square, 2.0f / 7);
    sum = fma_f32(sum, square, 2.0f / 5);
    sum = fma_f32(sum, square, 2.0f / 3);
    float small = fma_f32(ratio, fma_f32(sum, square, -excess), exponent * 3.1946183e-5f);
    float value = fma_f32(exponent, 0.693115234375f, small + excess);
    value = x < INFINITY_F32 ? value : x;
    value = x == 0.0f ? -INFINITY_F32 : value;
    return x < 0.0f ? NAN_F32 : value;
}

INLINE float log1p_f32(float x) {
    float sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
    float value = log_f32(sum) + (absolute_f32(lost) < 1.0f ? lost : 0.0f);
    return copy_sign_f32(value, x);
}

INLINE float sigmoid_f32(float x) {
    float power = exp_f32(-absolute_f32(x));
    return quick_divide_f32(x < 0.0f ? power : 1.0f, 1.0f + power);
}

INLINE float tanh_f32(float x) {
    float magnitude = absolute_f32(x);
#ifdef HARDWARE_EXP2
    float square = x * x, sum = fma_f32(-0.005896135f, square, 0.020797668f);
    sum = fma_f32(sum, square, -0.053784598f);
    sum = fma_f32(sum, square, 0.13331936f);
    sum = fma_f32(sum, square, -0.333333f);
    float power = HARDWARE_EXP2(magnitude * (2.0f * LOG2_E_F32));
    float large = fma_f32(-2.0f, HARDWARE_RECIPROCAL(power + 1.0f), 1.0f);
    return copy_sign_f32(magnitude < 0.6f ? fma_f32(sum * square, x, x) : large, x);
#else
    int exponent;
    float rest = split_exp_f32(2.0f * (10.0f < magnitude ? 10.0f : magnitude), &exponent);
    float power = power_of_two_f32(exponent), excess = fma_f32(power, rest, power - 1.0f);
    return copy_sign_f32(excess / (excess + 2.0f), x);
#endif
}

INLINE float erf_f32(float x) {
    float magnitude = absolute_f32(x), square = x * x;
    float small = fma_f32(-0.00060082314f, square, 0.0049969982f);
    small = fma_f32(small, square, -0.026769552f);
    small = fma_f32(small, square, 0.11281908f);
    small = fma_f32(small, square, -0.37612504f);
    small = fma_f32(small, square, 0.12837915f);
    // The logarithm of 1 - erf, which goes on falling past the range that it was fitted to.
    float tail = fma_f32(-0.0018053963f, magnitude, 0.022474201f);
    tail = fma_f32(tail, magnitude, -0.13143829f);
    tail = fma_f32(tail, magnitude, -0.9388474f);
    tail = fma_f32(tail, magnitude, -1.6160898f);
    tail = fma_f32(tail, magnitude, -0.0027098707f);
    return magnitude < 0.9f ? fma_f32(small, x, x) : copy_sign_f32(1.0f - quick_exp2_f32(tail), x);
}

// Within 2 units in the last place of x, as is the formula x / 2 * (1 + erf(x / sqrt(2))).
INLINE float gelu_f32(float x) {
    // The logarithm of the normal distribution's tail.
    float magnitude = absolute_f32(x);
    float sum = fma_f32(-1.8294014e-6f, magnitude, 2.8835853e-5f);
    sum = fma_f32(sum, magnitude, -0.00014298939f);
    sum = fma_f32(sum, magnitude, -0.00022520259f);
    sum = fma_f32(sum, magnitude, 0.0071585486f);
    sum = fma_f32(sum, magnitude, -0.052548602f);
    sum = fma_f32(sum, magnitude, -0.45919517f);
    sum = fma_f32(sum, magnitude, -1.1511062f);
    float tail = quick_exp2_f32(fma_f32(sum, magnitude, -1.0f));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}
