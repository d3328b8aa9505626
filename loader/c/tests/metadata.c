/* Metadata from C, on tests/bundles/version-2/metadata. */
#include "checks.h"

int main(int count, char **arguments) {
    CHECK(count == 2);
    migx_bundle *bundle;
    OK(migx_bundle_open(arguments[1], &bundle));
    const migx_metadata *metadata = migx_bundle_metadata(bundle);
    CHECK(!strcmp(metadata->producer_name, "exporter") && !strcmp(metadata->producer_version, "2.1"));
    CHECK(!strcmp(metadata->domain, "com.example") && metadata->version == -7);
    CHECK(!strcmp(metadata->description, "Drops negatives") && !strcmp(metadata->graph_name, "test"));
    CHECK(!strcmp(metadata->graph_description, "One node"));
    CHECK(metadata->property_count == 2 && !strcmp(metadata->properties[1].key, "labels"));
    CHECK(!strcmp(migx_bundle_property(bundle, "labels"), "cat\n\xe7\x8a\xac"));
    CHECK(!strcmp(migx_bundle_property(bundle, "author"), ""));
    CHECK(!migx_bundle_property(bundle, "label") && !migx_bundle_property(bundle, NULL));
    CHECK(!migx_bundle_property(NULL, "labels") && !migx_bundle_metadata(NULL));
    migx_bundle_free(bundle);
    return 0;
}
