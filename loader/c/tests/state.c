/* States, on the stored bundle whose output is the sum of all the steps that it was given. */
#include "checks.h"

static const size_t shape[] = {2, 1, 4};
static float steps[8] = {1, 1, 1, 1, 10, 10, 10, 10};
static const migx_tensor input = {"x", MIGX_FLOAT32, 3, shape, steps, sizeof steps, {0, 0}};

static void expect_sums(migx_outputs *outputs, float first, float second) {
    const float *sums = migx_outputs_get(outputs, 0)->data;
    CHECK(sums[0] == first && sums[4] == second && !migx_outputs_get(outputs, 1));
    migx_outputs_free(outputs);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    migx_bundle *bundle;
    migx_session *session;
    migx_context *context;
    migx_state *state, *copy;
    migx_outputs *outputs;
    OK(migx_bundle_open(arguments[1], &bundle));
    CHECK(!migx_bundle_input(bundle, 1));
    OK(migx_session_new(bundle, NULL, &session));
    OK(migx_context_new(session, &context));
    OK(migx_state_new(session, &state));
    REFUSED(migx_session_run(session, &input, 1, &outputs), "needs a state");
    REFUSED(migx_session_run_with_state(session, NULL, &input, 1, &outputs), "`state` is null");

    for (int run = 1; run <= 3; run++) {
        OK(migx_session_run_with_state(session, state, &input, 1, &outputs));
        expect_sums(outputs, run, 10 * run);
    }
    OK(migx_state_copy(state, &copy));
    OK(migx_state_truncate(state, 2));
    const size_t swapped[] = {1, 0}, missing[] = {2};
    REFUSED(migx_state_reorder(state, missing, 1), "found row 2");
    OK(migx_state_reorder(state, swapped, 2));
    OK(migx_context_run_on_device_with_state(context, state, &input, 1, &outputs));
    expect_sums(outputs, 21, 12);

    /* A state keeps alive what it needs. */
    migx_bundle_free(bundle);
    migx_session_free(session);
    float sums[8];
    migx_tensor output = {NULL, 0, 0, NULL, sums, 0, {0, 0}};
    REFUSED(migx_context_run_into_with_state(context, copy, &input, 1, &output, 1), "has 0 bytes");
    output.bytes = sizeof sums;
    OK(migx_context_run_into_with_state(context, copy, &input, 1, &output, 1));
    CHECK(sums[0] == 4 && sums[4] == 40);
    migx_context_free(context);

    size_t length;
    OK(migx_state_length(copy, &length));
    CHECK(length == 4);
    OK(migx_state_reset(copy));
    OK(migx_state_length(copy, &length));
    CHECK(length == 0);
    migx_state_free(copy);
    migx_state_free(state);
    migx_state_free(NULL);
    return 0;
}
