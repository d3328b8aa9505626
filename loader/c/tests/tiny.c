/* The tiny library says what it lacks, on a stored bundle that has programs for GPUs too. */
#include "checks.h"

int main(int count, char **arguments) {
    CHECK(count == 2);
    migx_bundle *bundle;
    migx_options *options;
    migx_session *session;
    OK(migx_bundle_open(arguments[1], &bundle));
    OK(migx_options_new(&options));
    OK(migx_session_new(bundle, options, &session));
    migx_session_free(session);
    OK(migx_options_set(options, "device", "cuda"));
    FAILS(migx_session_new(bundle, options, &session), MIGX_ERROR_NO_DEVICE, "for the CPU alone");
    migx_options_free(options);
    migx_bundle_free(bundle);
    return 0;
}
