// Vectors of 32-bit words, and the multiply-add that products are made of.
//
// A word is a float, or under INTEGERS as many integers as one instruction multiplies and adds
// up. The instructions are spelled out, as gcc and clang share no builtins for them.

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define UNROLLED _Pragma("GCC unroll 64")
#ifdef __clang__
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define ROLLED _Pragma("GCC unroll 1")
// Left alone, gcc unrolls a loop of up to 16 turns first, and then may not vectorise it.
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

#if INTEGERS
typedef u32 word;
#else
typedef float word;
#endif
typedef word vector __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE index least(index x, index y) { return x < y ? x : y; }
INLINE index round_up(index x, index step) { return (u64)(x + step - 1) / step * step; }

INLINE vector load(const word *from) { return *(const vector *)from; }
INLINE void store(word *to, vector value) { *(vector *)to = value; }

// LANES bytes, a word for each. gcc would convert a vector of bytes one at a time.
INLINE vector load_bytes(const void *from, const int is_signed) {
    typedef u8 bytes __attribute__((vector_size(LANES), aligned(1)));
    vector words;
#if defined(__AVX2__)
    if (is_signed) __asm__("vpmovsxbd %1, %0" : "=v"(words) : "m"(*(const bytes *)from));
    else __asm__("vpmovzxbd %1, %0" : "=v"(words) : "m"(*(const bytes *)from));
#elif defined(__x86_64__)
    if (is_signed) __asm__("pmovsxbd %1, %0" : "=x"(words) : "m"(*(const bytes *)from));
    else __asm__("pmovzxbd %1, %0" : "=x"(words) : "m"(*(const bytes *)from));
#else
    typedef i8 signed_bytes __attribute__((vector_size(LANES), aligned(1)));
    words = is_signed ? __builtin_convertvector(*(const signed_bytes *)from, vector)
                      : __builtin_convertvector(*(const bytes *)from, vector);
#endif
    return words;
}

// On AVX-512, fills a vector of bytes with the first `count` at `from`, and reads no further.
#define MASKED_LOAD(bytes, from, count)       \
    __asm__("vmovdqu8 %1, %0%{%2%}%{z%}"      \
            : "=v"(bytes)                     \
            : "m"(*(const u8(*)[sizeof(bytes)])(from)), "Yk"((1ULL << (count)) - 1))

// Unlike an addition, a subtraction of zero changes no float and so costs nothing.
INLINE vector broadcast(word value) { return value - (vector){0}; }

INLINE void prefetch(const void *address) { __builtin_prefetch(address); }

INLINE void *part_at(void *scratch, index offset) { return (char *)scratch + offset; }

#ifdef __AVX512F__
#define ENCODING ""
#else
#define ENCODING "%{vex%} "
#endif
#define DOT_BYTES ENCODING "vpdpbusd %2, %1, %0"

INLINE vector multiply_add(vector left, vector right, vector sum) {
#if INTEGERS == 4 && defined(__aarch64__) && LEFT_IS_SIGNED
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(left), "w"(right));
#elif INTEGERS == 4 && defined(__aarch64__)
    __asm__("udot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(left), "w"(right));
#elif INTEGERS == 4 && LEFT_IS_SIGNED
    __asm__(DOT_BYTES : "+v"(sum) : "v"(right), "v"(left));
#elif INTEGERS == 4
    __asm__(DOT_BYTES : "+v"(sum) : "v"(left), "v"(right));
#elif INTEGERS == 2 && (defined(__AVX512VNNI__) || defined(__AVXVNNI__))
    __asm__(ENCODING "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
#elif INTEGERS == 2 && defined(__AVX2__)
    vector pairs;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(pairs)
            : "v"(left), "v"(right));
#elif INTEGERS == 2 && defined(__wasm__)
    typedef i16 pairs __attribute__((vector_size(16)));
    sum += (vector)__builtin_wasm_dot_s_i32x4_i16x8((pairs)left, (pairs)right);
#elif INTEGERS == 2
    __asm__("pmaddwd %2, %1; paddd %1, %0" : "+x"(sum), "+x"(left) : "x"(right));
#elif !INTEGERS && defined(__FMA__)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
#elif !INTEGERS && defined(__aarch64__)
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(left), "w"(right));
#elif !INTEGERS && defined(__wasm_relaxed_simd__)
    sum = __builtin_wasm_relaxed_madd_f32x4(left, right, sum);
#else
    sum += left * right;
#endif
    return sum;
}
