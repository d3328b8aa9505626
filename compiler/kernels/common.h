// Types and integer arithmetic for every kernel. This is C, and also CUDA and HIP C++.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;

// These only hold bits; arithmetic on them happens in float.
typedef unsigned short half;
typedef unsigned short bfloat;

// The type of indices and offsets. 32 bits are cheaper on a GPU, and used where they suffice.
#if NARROW_INDEX
typedef i32 index;
#else
typedef i64 index;
#endif

#if ON_GPU
#define UNROLL _Pragma("unroll")
// Adjacent elements that move in one instruction, or in 16-byte pieces.
template <typename Element, int COUNT>
struct alignas(sizeof(Element) * COUNT < 16 ? sizeof(Element) * COUNT : 16) Packet {
    Element at[COUNT];
};
#else
#define INLINE static inline __attribute__((always_inline))
// Stays a real branch. gcc turns others into masked loads, and then forgets the gaps and the order
// among adjacent loads under one condition (its bug 114375, which version 12.2 has). So in a
// template, every branch with a load in it holds this.
#define KEEP_BRANCH __asm__ volatile("")
#endif

// Division of sizes, where dividing by zero gives zero.
INLINE index divide_sizes(index dividend, index divisor) {
#if NARROW_INDEX
    return divisor == 0 ? 0 : (index)((u32)dividend / (u32)divisor);
#else
    return divisor == 0 ? 0 : (index)((u64)dividend / (u64)divisor);
#endif
}

INLINE index floor_divide(index dividend, index divisor) {
    if (divisor == 0) return 0;
    if (divisor == -1) return (index)(0 - (u64)dividend);
    index quotient = dividend / divisor;
    return quotient - (quotient * divisor != dividend && (dividend < 0) != (divisor < 0));
}

// The processor would trap on a divisor of zero, and on the lowest number over -1.
INLINE i64 divide_signed(i64 x, i64 y) { return y == 0 ? 0 : y == -1 ? (i64)(0 - (u64)x) : x / y; }
INLINE u64 divide_unsigned(u64 x, u64 y) { return y == 0 ? 0 : x / y; }
INLINE i64 remainder_signed(i64 x, i64 y) { return y == 0 || y == -1 ? 0 : x % y; }
INLINE u64 remainder_unsigned(u64 x, u64 y) { return y == 0 ? 0 : x % y; }

INLINE u64 power_unsigned(u64 base, u64 exponent) {
    u64 result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
        if (exponent & 1) result *= base;
    }
    return result;
}

INLINE i64 power_signed(i64 base, i64 exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    return (i64)power_unsigned((u64)base, (u64)exponent);
}

// Out of range, C leaves these conversions undefined. They saturate here, and NaN gives zero.
INLINE i32 f32_to_i32(float x) {
    float below = x < 0x1.fffffep30f ? x : 0x1.fffffep30f;
    i32 inside = (i32)(below > -0x1p31f ? below : -0x1p31f);
    return (inside | (x >= 0x1p31f ? 127 : 0)) & -(x == x);
}

INLINE i32 f64_to_i32(double x) {
    return x != x ? 0 : x >= 0x1p31 ? 0x7fffffff : (i32)(x > -0x1p31 ? x : -0x1p31);
}

INLINE i64 f64_to_i64(double x) {
    return x != x ? 0 : x >= 0x1p63 ? 0x7fffffffffffffffLL : (i64)(x > -0x1p63 ? x : -0x1p63);
}

INLINE u64 f64_to_u64(double x) { return x >= 0x1p64 ? ~0ULL : x >= 0 ? (u64)x : (u64)f64_to_i64(x); }
