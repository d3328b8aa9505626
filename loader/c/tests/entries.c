/* Entries, on the stored bundle whose `model` doubles four numbers and whose `sum` adds them up. */
#include "checks.h"

int main(int count, char **arguments) {
    CHECK(count == 2);
    migx_bundle *bundle, *other;
    OK(migx_bundle_open(arguments[1], &bundle));
    CHECK(!strcmp(migx_bundle_entry_name(bundle, 0), "model"));
    CHECK(!strcmp(migx_bundle_entry_name(bundle, 1), "sum"));
    CHECK(!migx_bundle_entry_name(bundle, 2) && !migx_bundle_entry_name(NULL, 0));
    REFUSED(migx_bundle_with_entry(bundle, "third", &other), "no entry \"third\"");
    REFUSED(migx_bundle_with_entry(bundle, NULL, &other), "`name` is null");
    OK(migx_bundle_with_entry(bundle, "sum", &other));
    CHECK(!strcmp(migx_bundle_input(other, 0)->name, "doubled"));

    migx_session *first, *second;
    OK(migx_session_new(bundle, NULL, &first));
    migx_bundle_free(bundle);
    OK(migx_session_new(other, NULL, &second));
    migx_bundle_free(other);

    const size_t shape[] = {4};
    float numbers[] = {1, 2, 3, 4};
    const migx_tensor input = {"x", MIGX_FLOAT32, 1, shape, numbers, sizeof numbers, {0, 0}};
    migx_context *context;
    migx_outputs *doubled, *sum;
    OK(migx_context_new(first, &context));
    OK(migx_context_run_on_device(context, &input, 1, &doubled));
    OK(migx_session_run(second, migx_outputs_get(doubled, 0), 1, &sum));
    CHECK(*(const float *)migx_outputs_get(sum, 0)->data == 20);
    migx_outputs_free(sum);
    migx_outputs_free(doubled);
    migx_context_free(context);
    migx_session_free(second);
    migx_session_free(first);
    return 0;
}
