// migx.hpp. The arguments are the digits sample's bundle, which is signed, the key's text, and the
// folder of the stored bundles of version 2.
#include "checks.h"
#include <migx.hpp>

#include <array>
#include <fcntl.h>
#include <fstream>
#include <iterator>
#include <thread>
#include <unistd.h>

template <class Call> static bool throws(migx_status status, const char *phrase, Call call) {
    try {
        call();
    } catch (const migx::Error &error) {
        return error.status() == status && strstr(error.what(), phrase);
    }
    return false;
}

#define THROWS(status, phrase, ...) CHECK(throws(status, phrase, [&] { __VA_ARGS__; }))
#define REFUSES(phrase, ...) THROWS(MIGX_ERROR_ARGUMENT, phrase, __VA_ARGS__)

static_assert(migx::element_of<const float>() == MIGX_FLOAT32);
static_assert(migx::element_of<long long>() == MIGX_INT64);
static_assert(migx::element_of<uint8_t>() == MIGX_UINT8 && migx::element_of<bool>() == MIGX_BOOL);
static_assert(!std::is_copy_constructible_v<migx::Session>);

static const float seven[35] = {1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1,
                                0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0};
static const migx::TensorView image("image", {1, 1, 7, 5}, seven);

static void bundles(const std::string &path, const std::string &key) {
    THROWS(MIGX_ERROR_IO, "missing", migx::Bundle::open("missing"));
    migx::Bundle bundle = migx::Bundle::open_signed(path, key);
    CHECK(bundle.inputs().size() == 1 && bundle.outputs().size() == 2);
    CHECK(!strcmp(bundle.inputs()[0].shape[0].name, "batch"));

    std::ifstream file(path, std::ios::binary);
    static const std::string bytes(std::istreambuf_iterator<char>(file), {});
    migx::Bundle::from_memory(bytes.data(), bytes.size()).expect_digest(bundle.digest());
    migx::Bundle::from_static(bytes.data(), bytes.size()).verify();
    THROWS(MIGX_ERROR_DIGEST, "", bundle.expect_digest(std::string(64, '0')));
    THROWS(MIGX_ERROR_ARGUMENT, "", bundle.with_linked_code("other bytes"));

    int descriptor = open(path.c_str(), O_RDONLY);
    migx::Bundle::open_descriptor(descriptor, 0, bytes.size()).expect_digest(bundle.digest());
    close(descriptor);

    migx::Bundle moved = std::move(bundle);
    REFUSES("moved", bundle.digest());
    REFUSES("null", migx::Session session(bundle));
    REFUSES("thread", migx::Session session(moved, {{"thread", "1"}}));
}

static void runs(const std::string &path) {
    migx::Session session(migx::Bundle::open(path), {{"device", "cpu"}, {"finish", "never"}});
    CHECK(session.target().rfind("cpu:", 0) == 0);
    REFUSES("rows", session.prepare({{"rows", 1}}));
    auto read = [&] {
        migx::Outputs outputs = session.run({image});
        CHECK(outputs.size() == 2 && *outputs["digit"].data<int64_t>() == 7);
        CHECK(outputs[1].size() == 10 && outputs[1].name() == "probabilities");
    };
    std::thread other(read);
    read();
    other.join();

    REFUSES("element type 7, not 1", session.run({image})[0].data<float>());
    REFUSES("no output 2", session.run({image})[2]);
    REFUSES("no output \"score\"", session.run({image})["score"]);
    REFUSES("float64", session.run({{"image", {1, 1, 7, 5}, std::vector<double>(35)}}));
    REFUSES("136", session.run({{"image", {1, 1, 7, 5}, std::vector<float>(34)}}));

    migx::Context context(session);
    CHECK(*context.run_on_device({image.named("")})[0].data<int64_t>() == 7);
    std::array<int64_t, 4> digits = {};
    std::vector<float> probabilities(9);
    REFUSES("has 36 bytes", context.run_into({image}, {digits, probabilities}));
    probabilities.resize(10);
    auto written = context.run_into({image}, {digits, probabilities});
    CHECK(digits[0] == 7 && written[1].data<float>() == probabilities.data());
    CHECK(written[1].shape() == (std::vector<size_t>{1, 10}));
    digits[0] = 0;
    context.enqueue({image}, {digits, probabilities});
    context.synchronize();
    CHECK(digits[0] == 7);
}

// The bundle's output is the sum of all the steps that it was given.
static void states(const std::string &path) {
    const float steps[] = {1, 1, 1, 1, 10, 10, 10, 10};
    const migx::Inputs step = {{"x", {2, 1, 4}, steps}};
    migx::Session session(migx::Bundle::open(path));
    migx::Context context(session);
    migx::State state = session.new_state();
    for (int run = 1; run <= 3; run++) CHECK(*session.run(step, state)[0].data<float>() == run);
    migx::State copy = state.copy();
    state.truncate(2);
    state.reorder({1, 0});
    CHECK(*context.run_on_device(step, state)[0].data<float>() == 21);
    float sums[8];
    context.run_into(step, {sums}, copy);
    CHECK(sums[0] == 4 && copy.length() == 4);
    copy.reset();
    CHECK(copy.length() == 0);
}

static void descriptions(const std::string &stored) {
    migx::Bundle described = migx::Bundle::open(stored + "/metadata/model.migx");
    CHECK(described.metadata().version == -7 && described.property("author") == "");
    CHECK(!described.property("label"));

    migx::Bundle several = migx::Bundle::open(stored + "/entries/model.migx");
    CHECK(several.entries().size() == 2);
    CHECK(several.with_entry(several.entries()[1]).digest() == several.digest());
    REFUSES("missing", several.with_entry("missing"));
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    bundles(arguments[1], arguments[2]);
    runs(arguments[1]);
    states(arguments[3] + std::string("/cache/model.migx"));
    descriptions(arguments[3]);
}
