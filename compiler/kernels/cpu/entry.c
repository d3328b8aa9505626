// The entry point of every CPU kernel. It spreads the argument slots over `run_task`.

// Compilers call these for block copies, and there is no C library to link against.
#if defined(__clang__)
#define PLAIN_LOOPS __attribute__((no_builtin))
#else
#define PLAIN_LOOPS __attribute__((optimize("no-tree-loop-distribute-patterns")))
#endif

PLAIN_LOOPS void *memmove(void *to, const void *from, __SIZE_TYPE__ bytes) {
    u8 *target = to;
    const u8 *source = from;
    if (target < source) {
        for (__SIZE_TYPE__ at = 0; at < bytes; at++) target[at] = source[at];
    } else {
        while (bytes--) ((volatile u8 *)target)[bytes] = source[bytes];
    }
    return to;
}

PLAIN_LOOPS void *memcpy(void *restrict to, const void *restrict from, __SIZE_TYPE__ bytes) {
    for (__SIZE_TYPE__ at = 0; at < bytes; at++) ((u8 *)to)[at] = ((const u8 *)from)[at];
    return to;
}

PLAIN_LOOPS void *memset(void *to, int byte, __SIZE_TYPE__ bytes) {
    for (__SIZE_TYPE__ at = 0; at < bytes; at++) ((u8 *)to)[at] = (u8)byte;
    return to;
}

// Compilers trust `restrict` most on the parameters of a real function.
static __attribute__((noinline)) void with_parameters(PARAMETERS, i64 task, void *scratch) {
    run_task(ARGUMENTS, task, scratch);
}

#ifdef __wasm__
__attribute__((export_name("kernel")))
#endif
void KERNEL_NAME(const i64 *slots, i64 task, void *scratch) {
    with_parameters(FROM_SLOTS, task, scratch);
}
