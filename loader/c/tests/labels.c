/* Strings and labels, on the stored bundle that adds a mark to each name and labels two scores. */
#include "checks.h"

int main(int count, char **arguments) {
    CHECK(count == 2);
    migx_bundle *bundle;
    migx_session *session;
    migx_outputs *outputs;
    OK(migx_bundle_open(arguments[1], &bundle));
    CHECK(!strcmp(migx_bundle_output_label(bundle, 1, 0), "yes"));
    CHECK(!strcmp(migx_bundle_output_label(bundle, 1, 1), "no"));
    CHECK(!migx_bundle_output_label(bundle, 1, 2) && !migx_bundle_output_label(bundle, 0, 0));
    CHECK(!migx_bundle_output_label(bundle, 9, 0) && !migx_bundle_output_label(NULL, 1, 0));

    const size_t name_shape[] = {1, 8}, score_shape[] = {1, 2};
    char name[8] = "cat";
    float scores[] = {0.25f, 0.75f};
    const migx_tensor inputs[] = {
        {"names", MIGX_UINT8, 2, name_shape, name, sizeof name, {0, 0}},
        {"x", MIGX_FLOAT32, 2, score_shape, scores, sizeof scores, {0, 0}},
    };
    OK(migx_session_new(bundle, NULL, &session));
    OK(migx_session_run(session, inputs, 2, &outputs));
    CHECK(!strcmp(migx_outputs_get(outputs, 0)->data, "cat\xc2\xa1!"));
    CHECK(!memcmp(migx_outputs_get(outputs, 1)->data, scores, sizeof scores));

    migx_outputs_free(outputs);
    migx_session_free(session);
    migx_bundle_free(bundle);
    return 0;
}
