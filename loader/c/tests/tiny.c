/* The tiny library says what it lacks. The arguments are a stored bundle that has programs for GPUs
   too, and the digits sample's bundle. */
#include "checks.h"

int main(int count, char **arguments) {
    CHECK(count == 3);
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

    const char *name = "batch";
    const size_t size = 3;
    OK(migx_bundle_open(arguments[2], &bundle));
    OK(migx_session_new(bundle, NULL, &session));
    FAILS(migx_session_prepare(session, &name, &size, 1), MIGX_ERROR_COMPILER, "`finish` feature");
    migx_session_free(session);
    migx_bundle_free(bundle);
    return 0;
}
