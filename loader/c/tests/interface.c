/* The C interface, with good and bad arguments, on the bundle of samples/digits. */
#include "checks.h"

enum { BATCH = 3, PIXELS = 7 * 5, DIGITS = 10 };

static float pixels[BATCH * PIXELS];
static const size_t shape[] = {BATCH, 1, 7, 5};
static const migx_tensor image = {"image", MIGX_FLOAT32, 4, shape, pixels, sizeof pixels, {0, 0}};

static void test_bundles(const char *path, const migx_bundle *bundle) {
    const migx_tensor_info *input = migx_bundle_input(bundle, 0);
    CHECK(!strcmp(input->name, "image") && input->element == MIGX_FLOAT32 && input->rank == 4);
    CHECK(!strcmp(input->shape[0].name, "batch") && input->shape[0].maximum > BATCH);
    CHECK(!input->shape[2].name && input->shape[2].minimum == 7 && input->shape[2].maximum == 7);
    CHECK(migx_bundle_output(bundle, 0)->element == MIGX_INT64);
    CHECK(!migx_bundle_input(bundle, 1) && !migx_bundle_output(bundle, 2));
    CHECK(!migx_bundle_input(NULL, 0) && !migx_bundle_digest(NULL));

    static char bytes[1 << 22];
    FILE *file = fopen(path, "rb");
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    migx_bundle *other;
    OK(migx_bundle_from_memory(bytes, length, &other));
    OK(migx_bundle_verify(other, NULL));
    migx_bundle_free(other);
    OK(migx_bundle_from_static(bytes, length, &other));
    OK(migx_bundle_verify(other, migx_bundle_digest(bundle)));
    char zeros[65] = {0};
    FAILS(migx_bundle_verify(other, memset(zeros, '0', 64)), MIGX_ERROR_DIGEST, "another bundle");
    migx_bundle_free(other);

    FAILS(migx_bundle_from_memory(bytes, length - 1, &other), MIGX_ERROR_INVALID_BUNDLE, "truncated");
    CHECK(!other);
    FAILS(migx_bundle_open("no such file", &other), MIGX_ERROR_IO, "no such file");
    REFUSED(migx_bundle_open(NULL, &other), "`path` is null");
    REFUSED(migx_bundle_open(path, NULL), "`bundle` is null");
    REFUSED(migx_bundle_from_memory(NULL, 9, &other), "`data` is null");
}

static void test_bad_inputs(const migx_session *session) {
    migx_outputs *outputs;
    migx_tensor bad;
#define REFUSED_WITH(field, value, text) \
    bad = image, bad.field = value; \
    REFUSED(migx_session_run(session, &bad, 1, &outputs), text)
    REFUSED_WITH(data, NULL, "null address");
    REFUSED_WITH(shape, NULL, "`shape` is null");
    REFUSED_WITH(bytes, sizeof pixels - 1, "419 bytes");
    REFUSED_WITH(element, MIGX_INT32, "int32, expected float32");
    REFUSED_WITH(element, 999, "element type 999");
    REFUSED_WITH(rank, (size_t)-1, "cannot have");
    REFUSED_WITH(name, "picture", "no input \"picture\"");
    REFUSED_WITH(name, "\xff", "not UTF-8");
    REFUSED_WITH(device.kind, 7, "device kind 7");
    REFUSED_WITH(device.kind, MIGX_CUDA, "is on cuda:0");
    REFUSED(migx_session_run(NULL, &image, 1, &outputs), "`session` is null");
    REFUSED(migx_session_run(session, NULL, 1, &outputs), "`inputs` is null");
    REFUSED(migx_session_run(session, NULL, 0, &outputs), "\"image\" is missing");
    REFUSED(migx_session_run(session, &image, 1, NULL), "`outputs` is null");
    CHECK(!outputs && !migx_outputs_get(outputs, 0));
}

static void test_contexts(migx_context *context, const migx_tensor *expected) {
    migx_tensor outputs[2];
    memset(outputs, 0, sizeof outputs);
    REFUSED(migx_context_run_into(context, &image, 1, outputs, 2), "has 0 bytes");
    CHECK(outputs[1].rank == 2 && outputs[1].shape[0] == BATCH && outputs[1].shape[1] == DIGITS);
    outputs[0].data = malloc(outputs[0].bytes = BATCH * sizeof(int64_t));
    outputs[1].data = malloc(outputs[1].bytes = BATCH * DIGITS * sizeof(float));
    OK(migx_context_run_into(context, &image, 1, outputs, 2));
    CHECK(!memcmp(outputs[1].data, expected->data, expected->bytes));

    memset(outputs[1].data, 0, outputs[1].bytes);
    OK(migx_context_enqueue(context, &image, 1, outputs, 2));
    OK(migx_context_synchronize(context));
    CHECK(!memcmp(outputs[1].data, expected->data, expected->bytes));

    REFUSED(migx_context_run_into(context, &image, 1, outputs, 1), "found 1 output buffers");
    CHECK(!outputs[0].shape && outputs[1].shape);
    REFUSED(migx_context_run_into(context, NULL, 1, outputs, 2), "`inputs` is null");
    CHECK(!outputs[1].shape && outputs[1].rank == 0);
    REFUSED(migx_context_run_into(context, &image, 1, NULL, 2), "`outputs` is null");
    migx_tensor overlapping[2] = {outputs[0], image};
    REFUSED(migx_context_run_into(context, &image, 1, overlapping, 2), "overlaps");
    REFUSED(migx_context_set_stream(context, NULL), "runs on the CPU");
    OK(migx_context_reset_stream(context));
    free(outputs[0].data);
    free(outputs[1].data);

    migx_outputs *owned;
    OK(migx_context_run_on_device(context, &image, 1, &owned));
    CHECK(!memcmp(migx_outputs_get(owned, 1)->data, expected->data, expected->bytes));
    migx_outputs_free(owned);
}

static void count_warning(const char *message, void *count) {
    *(int *)count += strstr(message, "cannot be kept") != NULL;
}

static void test_finishing(const migx_bundle *bundle) {
    migx_options *options;
    OK(migx_options_new(&options));
    REFUSED(migx_options_set(options, "thread", "2"), "no option \"thread\"");
    REFUSED(migx_options_set(options, "threads", "two"), "a whole number");
    REFUSED(migx_options_set(options, "device", NULL), "`value` is null");
    REFUSED(migx_options_set(options, "seed", "-1"), "0 to 2^64 - 1");
    OK(migx_options_set(options, "seed", "18446744073709551615"));
    OK(migx_options_set(options, "device", "cuda"));
    migx_session *session;
    FAILS(migx_session_new(bundle, options, &session), MIGX_ERROR_NO_DEVICE, "cuda:0");
    OK(migx_options_set(options, "device", "cpu"));
    OK(migx_options_set(options, "allow_compiler_process", "true"));
    OK(migx_options_set(options, "record_shapes", "true"));
    OK(migx_options_set(options, "cache_dir", "/dev/null/cache"));
    int warnings = 0;
    OK(migx_options_on_warning(options, count_warning, &warnings));
    OK(migx_session_new(bundle, options, &session));
    migx_options_free(options);

    const char *name = "batch", *text;
    OK(migx_session_prepare(session, &name, shape, 1));
    migx_outputs *outputs;
    OK(migx_session_run(session, &image, 1, &outputs));
    migx_outputs_free(outputs);
    uint64_t compiled, generic;
    OK(migx_session_counter(session, "compiled", &compiled));
    OK(migx_session_counter(session, "generic_launches", &generic));
    CHECK(compiled > 0 && generic == 0 && warnings == 1);
    REFUSED(migx_session_counter(session, "speed", &compiled), "no counter");
    OK(migx_session_text(session, "recorded_shapes", &text));
    CHECK(strstr(text, "\"batch\": 3"));
    migx_device device;
    OK(migx_session_device(session, &device));
    CHECK(device.kind == MIGX_CPU);
    migx_session_free(session);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    for (int index = 0; index < BATCH * PIXELS; index++) pixels[index] = index % 4 == 0;
    migx_bundle *bundle;
    migx_session *session;
    migx_context *context;
    migx_outputs *outputs;
    OK(migx_bundle_open(arguments[1], &bundle));
    test_bundles(arguments[1], bundle);
    test_finishing(bundle);
    OK(migx_session_new(bundle, NULL, &session));
    test_bad_inputs(session);
    OK(migx_session_run(session, &image, 1, &outputs));
    OK(migx_context_new(session, &context));

    /* Each object keeps alive what it needs. */
    migx_bundle_free(bundle);
    migx_session_free(session);
    CHECK(!strcmp(migx_outputs_get(outputs, 1)->name, "probabilities"));
    test_contexts(context, migx_outputs_get(outputs, 1));
    migx_context_free(context);
    migx_outputs_free(outputs);
    migx_session_free(NULL);
    return 0;
}
