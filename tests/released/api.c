/* All of the C API of release 0.1.0. It only ever gains the lines of later releases. */
#include <migx.h>
#include <stdio.h>

#define HOLDS(condition) _Static_assert(condition, #condition)
#define FIELD(structure, name, type, offset) \
    HOLDS(offsetof(structure, name) == offset && _Generic(((structure *)0)->name, type: 1))
/* The header must declare it so, and the library must export it. */
#define FUNCTION(result, name, ...) result (*const address_of_##name)(__VA_ARGS__) = name

HOLDS(MIGX_FLOAT32 == 1);
HOLDS(MIGX_UINT8 == 2);
HOLDS(MIGX_INT8 == 3);
HOLDS(MIGX_UINT16 == 4);
HOLDS(MIGX_INT16 == 5);
HOLDS(MIGX_INT32 == 6);
HOLDS(MIGX_INT64 == 7);
HOLDS(MIGX_BOOL == 9);
HOLDS(MIGX_FLOAT16 == 10);
HOLDS(MIGX_FLOAT64 == 11);
HOLDS(MIGX_UINT32 == 12);
HOLDS(MIGX_UINT64 == 13);
HOLDS(MIGX_BFLOAT16 == 16);
HOLDS(MIGX_FLOAT8_E4M3FN == 17);
HOLDS(MIGX_FLOAT8_E4M3FNUZ == 18);
HOLDS(MIGX_FLOAT8_E5M2 == 19);
HOLDS(MIGX_FLOAT8_E5M2FNUZ == 20);
HOLDS(MIGX_UINT4 == 21);
HOLDS(MIGX_INT4 == 22);
HOLDS(MIGX_FLOAT4_E2M1 == 23);
HOLDS(MIGX_FLOAT8_E8M0 == 24);
HOLDS(MIGX_UINT2 == 25);
HOLDS(MIGX_INT2 == 26);
HOLDS(MIGX_FLOAT6_E2M3 == 27);
HOLDS(MIGX_FLOAT6_E3M2 == 28);
HOLDS(MIGX_CPU == 0);
HOLDS(MIGX_CUDA == 1);
HOLDS(MIGX_HIP == 2);
HOLDS(MIGX_OK == 0);
HOLDS(MIGX_ERROR_ARGUMENT == 1);
HOLDS(MIGX_ERROR_IO == 2);
HOLDS(MIGX_ERROR_INVALID_BUNDLE == 3);
HOLDS(MIGX_ERROR_VERSION == 4);
HOLDS(MIGX_ERROR_DIGEST == 5);
HOLDS(MIGX_ERROR_NO_DEVICE == 6);
HOLDS(MIGX_ERROR_FAULT == 7);
HOLDS(MIGX_ERROR_COMPILER == 8);
HOLDS(MIGX_ERROR_OUT_OF_MEMORY == 9);
HOLDS(MIGX_ERROR_DEVICE == 10);
HOLDS(MIGX_ERROR_INTERNAL == 11);

HOLDS(_Generic((migx_status)0, int32_t: 1));

/* Callers make arrays of these, so none may grow. */
HOLDS(sizeof(migx_device) == 8 && sizeof(migx_dimension) == 24 && sizeof(migx_tensor) == 56);
FIELD(migx_device, kind, uint32_t, 0);
FIELD(migx_device, index, uint32_t, 4);
FIELD(migx_dimension, name, const char *, 0);
FIELD(migx_dimension, minimum, size_t, 8);
FIELD(migx_dimension, maximum, size_t, 16);
FIELD(migx_tensor, name, const char *, 0);
FIELD(migx_tensor, element, uint32_t, 8);
FIELD(migx_tensor, rank, size_t, 16);
FIELD(migx_tensor, shape, const size_t *, 24);
FIELD(migx_tensor, data, void *, 32);
FIELD(migx_tensor, bytes, size_t, 40);
FIELD(migx_tensor, device, migx_device, 48);
FIELD(migx_tensor_info, name, const char *, 0);
FIELD(migx_tensor_info, element, uint32_t, 8);
FIELD(migx_tensor_info, rank, size_t, 16);
FIELD(migx_tensor_info, shape, const migx_dimension *, 24);

FUNCTION(migx_status, migx_bundle_open, const char *, migx_bundle **);
FUNCTION(migx_status, migx_bundle_from_memory, const void *, size_t, migx_bundle **);
FUNCTION(migx_status, migx_bundle_from_static, const void *, size_t, migx_bundle **);
FUNCTION(migx_status, migx_bundle_verify, const migx_bundle *, const char *);
FUNCTION(const char *, migx_bundle_digest, const migx_bundle *);
FUNCTION(const migx_tensor_info *, migx_bundle_input, const migx_bundle *, size_t);
FUNCTION(const migx_tensor_info *, migx_bundle_output, const migx_bundle *, size_t);
FUNCTION(void, migx_bundle_free, migx_bundle *);
FUNCTION(migx_status, migx_context_new, const migx_session *, migx_context **);
FUNCTION(migx_status, migx_context_run_on_device,
         migx_context *, const migx_tensor *, size_t, migx_outputs **);
FUNCTION(migx_status, migx_context_run_into,
         migx_context *, const migx_tensor *, size_t, migx_tensor *, size_t);
FUNCTION(migx_status, migx_context_enqueue,
         migx_context *, const migx_tensor *, size_t, migx_tensor *, size_t);
FUNCTION(migx_status, migx_context_synchronize, migx_context *);
FUNCTION(migx_status, migx_context_set_stream, migx_context *, void *);
FUNCTION(migx_status, migx_context_reset_stream, migx_context *);
FUNCTION(void, migx_context_free, migx_context *);
FUNCTION(migx_status, migx_options_new, migx_options **);
FUNCTION(migx_status, migx_options_set, migx_options *, const char *, const char *);
FUNCTION(migx_status, migx_options_on_warning,
         migx_options *, void (*)(const char *, void *), void *);
FUNCTION(void, migx_options_free, migx_options *);
FUNCTION(migx_status, migx_session_new, const migx_bundle *, const migx_options *, migx_session **);
FUNCTION(migx_status, migx_session_run,
         const migx_session *, const migx_tensor *, size_t, migx_outputs **);
FUNCTION(migx_status, migx_session_prepare,
         const migx_session *, const char *const *, const size_t *, size_t);
FUNCTION(migx_status, migx_session_device, const migx_session *, migx_device *);
FUNCTION(migx_status, migx_session_counter, const migx_session *, const char *, uint64_t *);
FUNCTION(migx_status, migx_session_text, const migx_session *, const char *, const char **);
FUNCTION(void, migx_session_free, migx_session *);
FUNCTION(const char *, migx_last_error, void);
FUNCTION(const char *, migx_version, void);
FUNCTION(const migx_tensor *, migx_outputs_get, const migx_outputs *, size_t);
FUNCTION(void, migx_outputs_free, migx_outputs *);

static const char *const OPTIONS[][2] = {
    {"device", "cpu"},          {"threads", "1"},
    {"finish", "never"},        {"allow_compiler_process", "false"},
    {"compiler_timeout", "60"}, {"cache_dir", "unused"},
    {"most_kernels", "8"},      {"most_shapes", "8"},
    {"record_shapes", "true"},  {"graphs", "false"},
    {"library_folder", "none"},
};
static const char *const COUNTERS[] = {
    "runs", "launches", "generic_launches", "compiled", "cache_hits", "finished_kernels",
};
static const char *const TEXTS[] = {"target", "target_reasons", "recorded_shapes"};

#define EACH(list) for (size_t at = 0; at < sizeof list / sizeof *list; at++)
#define OK(call) \
    if ((call) != MIGX_OK) return fprintf(stderr, "%s: %s\n", #call, migx_last_error()), 1

/* Takes a bundle that runs on this CPU. */
int main(int count, char **arguments) {
    migx_bundle *bundle;
    migx_options *options;
    migx_session *session;
    uint64_t total;
    const char *text;
    OK(migx_bundle_open(arguments[count - 1], &bundle));
    OK(migx_options_new(&options));
    EACH(OPTIONS) OK(migx_options_set(options, OPTIONS[at][0], OPTIONS[at][1]));
    OK(migx_session_new(bundle, options, &session));
    EACH(COUNTERS) OK(migx_session_counter(session, COUNTERS[at], &total));
    EACH(TEXTS) OK(migx_session_text(session, TEXTS[at], &text));
    migx_session_free(session);
    migx_options_free(options);
    migx_bundle_free(bundle);
    return 0;
}
