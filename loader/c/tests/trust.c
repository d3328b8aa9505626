/* Signatures. The arguments are a signed bundle, and the texts of its signature, of the key that
 * made it and of another key. */
#include "checks.h"

int main(int count, char **arguments) {
    CHECK(count == 5);
    const char *path = arguments[1], *signature = arguments[2];
    const char *ours = arguments[3], *theirs = arguments[4];
    migx_bundle *bundle;
    FAILS(migx_bundle_open_signed(path, theirs, &bundle), MIGX_ERROR_UNTRUSTED, "not a trusted one");
    CHECK(!bundle);
    FAILS(migx_bundle_open_signed(arguments[0], ours, &bundle), MIGX_ERROR_UNTRUSTED, ".sig");
    REFUSED(migx_bundle_open_signed(path, NULL, &bundle), "`keys` is null");
    REFUSED(migx_bundle_open_signed(path, "", &bundle), "holds no");
    OK(migx_bundle_open_signed(path, ours, &bundle));
    OK(migx_bundle_expect_signature(bundle, signature, ours));
    FAILS(migx_bundle_expect_signature(bundle, signature, theirs), MIGX_ERROR_UNTRUSTED, "trusted");
    FAILS(migx_bundle_expect_signature(bundle, "", ours), MIGX_ERROR_UNTRUSTED, "empty");
    migx_bundle_free(bundle);
    return 0;
}
