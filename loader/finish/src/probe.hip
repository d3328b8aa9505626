// Leaves the compiler's version in the code object, as a string.
#define QUOTE(token) #token
#define TEXT(macro) QUOTE(macro)
#ifdef HIP_VERSION_MAJOR
#define RELEASE TEXT(HIP_VERSION_MAJOR) "." TEXT(HIP_VERSION_MINOR) "." TEXT(HIP_VERSION_PATCH) " "
#else
#define RELEASE ""
#endif

extern "C" __attribute__((global)) void probe(const char **version) {
    *version = "migx-version " RELEASE "with clang " __clang_version__;
}
