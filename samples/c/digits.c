/* Reads a digit with the model in ../digits.
 *
 *     migx-aot build ../digits/model.onnx -o digits.migx
 *     cc digits.c $(pkg-config --cflags --libs migx) -o digits && ./digits digits.migx
 */
#include <migx.h>
#include <stdio.h>

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: %s digits.migx\n", arguments[0]);
        return 2;
    }
    float pixels[7][5] = {
        {1, 1, 1, 1, 1},
        {0, 0, 0, 0, 1},
        {0, 0, 0, 1, 0},
        {0, 0, 1, 0, 0},
        {0, 1, 0, 0, 0},
        {0, 1, 0, 0, 0},
        {0, 1, 0, 0, 0},
    };
    size_t shape[] = {1, 1, 7, 5};
    migx_tensor image = {
        .name = "image",
        .element = MIGX_FLOAT32,
        .rank = 4,
        .shape = shape,
        .data = pixels,
        .bytes = sizeof pixels,
    };

    migx_bundle *bundle = NULL;
    migx_session *session = NULL;
    migx_outputs *outputs = NULL;
    int failed = migx_bundle_open(arguments[1], &bundle) ||
                 migx_session_new(bundle, NULL, &session) ||
                 migx_session_run(session, &image, 1, &outputs);
    if (failed) {
        fprintf(stderr, "%s\n", migx_last_error());
    } else {
        const int64_t *digit = migx_outputs_get(outputs, 0)->data;
        const float *probabilities = migx_outputs_get(outputs, 1)->data;
        printf("the digit is %d, with probability %.3f\n", (int)*digit, probabilities[*digit]);
    }
    migx_outputs_free(outputs);
    migx_session_free(session);
    migx_bundle_free(bundle);
    return failed;
}
