// Leaves the compiler's version in the code object, as a string.
#define QUOTE(token) #token
#define TEXT(macro) QUOTE(macro)
#ifdef HIP_VERSION_MAJOR
#define RELEASE TEXT(HIP_VERSION_MAJOR) "." TEXT(HIP_VERSION_MINOR) "." TEXT(HIP_VERSION_PATCH) " "
#else
#define RELEASE ""
#endif

// The names that every kernel declares. A hiprtc whose header takes one of them cannot serve.
typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef unsigned short half;
typedef unsigned short bfloat;
typedef i64 index;
typedef _Float16 Halves __attribute__((ext_vector_type(2)));

extern "C" __attribute__((global)) void probe(const char **version) {
    *version = "migx-version " RELEASE "with clang " __clang_version__;
}
