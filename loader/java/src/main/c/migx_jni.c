/* The native methods of migx.Native. javac writes their declarations, so the two cannot differ.
 * A failure leaves an exception pending, and Java then ignores the result. */
#include "migx_Native.h"
#include <migx.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(size_t) == sizeof(jlong), "sizes are copied from arrays of long");

#define METHOD(name, ...) \
    JNICALL Java_migx_Native_##name(JNIEnv *env, jclass native __VA_OPT__(,) __VA_ARGS__)
#define POINTER(type, handle) ((type *)(intptr_t)(handle))
#define HANDLE(pointer) ((jlong)(intptr_t)(pointer))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static JavaVM *machine;
/* Weak, so that the classes and this library can be unloaded. */
static jweak native_class;
static jmethodID fail_method, warn_method;

JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM *loading, void *reserved) {
    JNIEnv *env;
    machine = loading;
    if ((*machine)->GetEnv(machine, (void **)&env, JNI_VERSION_1_8) != JNI_OK) return JNI_ERR;
    jclass native = (*env)->FindClass(env, "migx/Native");
    bool is_ready = native &&
                    (fail_method = (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V")) &&
                    (warn_method = (*env)->GetStaticMethodID(env, native, "warn", "([B)V")) &&
                    (native_class = (*env)->NewWeakGlobalRef(env, native));
    return is_ready ? JNI_VERSION_1_8 : JNI_ERR;
}

/* From C to Java */

static jbyteArray java_text(JNIEnv *env, const char *text) {
    if (!text) return NULL;
    jsize length = (jsize)strnlen(text, INT32_MAX);
    jbyteArray bytes = (*env)->NewByteArray(env, length);
    if (bytes) (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)text);
    return bytes;
}

static jlongArray java_shape(JNIEnv *env, const migx_tensor *tensor) {
    jsize rank = (jsize)tensor->rank;
    jlongArray shape = (*env)->NewLongArray(env, rank);
    if (shape) (*env)->SetLongArrayRegion(env, shape, 0, rank, (const jlong *)tensor->shape);
    return shape;
}

static void fail(JNIEnv *env, migx_status status, const char *message) {
    jbyteArray bytes = java_text(env, message);
    if (bytes) (*env)->CallStaticVoidMethod(env, native_class, fail_method, status, bytes);
}

static bool check(JNIEnv *env, migx_status status) {
    if (status != MIGX_OK) fail(env, status, migx_last_error());
    return status == MIGX_OK;
}

/* libmigx calls this on the thread that called it, which is Java's. */
static void warn(const char *message, void *unused) {
    JNIEnv *env;
    if ((*machine)->GetEnv(machine, (void **)&env, JNI_VERSION_1_8) != JNI_OK) return;
    jbyteArray bytes = java_text(env, message);
    if (bytes) (*env)->CallStaticVoidMethod(env, native_class, warn_method, bytes);
    /* A logger's failure is no failure of the run. */
    (*env)->ExceptionClear(env);
    (*env)->DeleteLocalRef(env, bytes);
}

/* From Java to C. The caller frees each result, which is null after a failure. */

static void *allocate(JNIEnv *env, size_t count, size_t size) {
    if ((*env)->ExceptionCheck(env)) return NULL;
    void *zeros = calloc(count ? count : 1, size);
    if (!zeros) fail(env, MIGX_ERROR_OUT_OF_MEMORY, "the host has no memory left");
    return zeros;
}

static char *c_bytes(JNIEnv *env, jbyteArray array) {
    if ((*env)->ExceptionCheck(env)) return NULL;
    jsize length = (*env)->GetArrayLength(env, array);
    char *bytes = allocate(env, length, 1);
    if (bytes) (*env)->GetByteArrayRegion(env, array, 0, length, (jbyte *)bytes);
    return bytes;
}

static size_t *c_sizes(JNIEnv *env, jlongArray array, size_t *count) {
    *count = (*env)->GetArrayLength(env, array);
    size_t *sizes = allocate(env, *count, sizeof *sizes);
    if (sizes) (*env)->GetLongArrayRegion(env, array, 0, (jsize)*count, (jlong *)sizes);
    return sizes;
}

/* Tensors with only their memory filled in, which the array of buffers keeps alive. */
static migx_tensor *c_buffers(JNIEnv *env, jobjectArray buffers, size_t *count) {
    *count = (*env)->GetArrayLength(env, buffers);
    migx_tensor *tensors = allocate(env, *count, sizeof *tensors);
    for (size_t position = 0; tensors && position < *count; position++) {
        jobject buffer = (*env)->GetObjectArrayElement(env, buffers, (jsize)position);
        tensors[position].data = (*env)->GetDirectBufferAddress(env, buffer);
        tensors[position].bytes = (*env)->GetDirectBufferCapacity(env, buffer);
        (*env)->DeleteLocalRef(env, buffer);
    }
    return tensors;
}

static void free_inputs(migx_tensor *inputs, size_t count) {
    for (size_t position = 0; inputs && position < count; position++) {
        free((void *)inputs[position].name);
        free((void *)inputs[position].shape);
    }
    free(inputs);
}

static migx_tensor *c_inputs(JNIEnv *env, jobjectArray names, jintArray elements,
                             jobjectArray shapes, jobjectArray buffers, size_t *count) {
    migx_tensor *inputs = c_buffers(env, buffers, count);
    for (jsize position = 0; inputs && position < (jsize)*count; position++) {
        migx_tensor *input = &inputs[position];
        jobject name = (*env)->GetObjectArrayElement(env, names, position);
        jobject shape = (*env)->GetObjectArrayElement(env, shapes, position);
        (*env)->GetIntArrayRegion(env, elements, position, 1, (jint *)&input->element);
        if (!(input->name = c_bytes(env, name)) ||
            !(input->shape = c_sizes(env, shape, &input->rank))) {
            free_inputs(inputs, *count);
            return NULL;
        }
        (*env)->DeleteLocalRef(env, name);
        (*env)->DeleteLocalRef(env, shape);
    }
    return inputs;
}

/* Bundles */

jlong METHOD(bundleOpen, jbyteArray path) {
    migx_bundle *bundle = NULL;
    char *file = c_bytes(env, path);
    if (file) check(env, migx_bundle_open(file, &bundle));
    free(file);
    return HANDLE(bundle);
}

jlong METHOD(bundleOpenSigned, jbyteArray path, jbyteArray keys) {
    migx_bundle *bundle = NULL;
    char *file = c_bytes(env, path), *trusted = c_bytes(env, keys);
    if (file && trusted) check(env, migx_bundle_open_signed(file, trusted, &bundle));
    free(file);
    free(trusted);
    return HANDLE(bundle);
}

jlong METHOD(bundleFromMemory, jbyteArray data, jint length) {
    migx_bundle *bundle = NULL;
    char *bytes = c_bytes(env, data);
    if (bytes) check(env, migx_bundle_from_memory(bytes, length, &bundle));
    free(bytes);
    return HANDLE(bundle);
}

jlong METHOD(bundleWithEntry, jlong bundle, jbyteArray name) {
    migx_bundle *entry = NULL;
    char *wanted = c_bytes(env, name);
    if (wanted) check(env, migx_bundle_with_entry(POINTER(migx_bundle, bundle), wanted, &entry));
    free(wanted);
    return HANDLE(entry);
}

jbyteArray METHOD(bundleEntryName, jlong bundle, jint position) {
    return java_text(env, migx_bundle_entry_name(POINTER(migx_bundle, bundle), position));
}

void METHOD(bundleVerify, jlong bundle, jbyteArray digest) {
    char *expected = digest ? c_bytes(env, digest) : NULL;
    if (expected || !digest) check(env, migx_bundle_verify(POINTER(migx_bundle, bundle), expected));
    free(expected);
}

jbyteArray METHOD(bundleDigest, jlong bundle) {
    return java_text(env, migx_bundle_digest(POINTER(migx_bundle, bundle)));
}

jlong METHOD(bundleInput, jlong bundle, jint position) {
    return HANDLE(migx_bundle_input(POINTER(migx_bundle, bundle), position));
}

jlong METHOD(bundleOutput, jlong bundle, jint position) {
    return HANDLE(migx_bundle_output(POINTER(migx_bundle, bundle), position));
}

void METHOD(bundleFree, jlong bundle) {
    migx_bundle_free(POINTER(migx_bundle, bundle));
}

jlong METHOD(metadataVersion, jlong bundle) {
    return migx_bundle_metadata(POINTER(migx_bundle, bundle))->version;
}

/* In the order of Metadata.Text, then each property's key and value, and then null. */
jbyteArray METHOD(metadataText, jlong bundle, jint position) {
    const migx_metadata *metadata = migx_bundle_metadata(POINTER(migx_bundle, bundle));
    const char *texts[] = {
        metadata->producer_name, metadata->producer_version, metadata->domain,
        metadata->description,   metadata->graph_name,       metadata->graph_description,
    };
    if ((size_t)position < COUNT(texts)) return java_text(env, texts[position]);
    size_t later = position - COUNT(texts);
    if (later / 2 >= metadata->property_count) return NULL;
    const migx_property *property = &metadata->properties[later / 2];
    return java_text(env, later % 2 ? property->value : property->key);
}

/* Inputs and outputs, as a bundle describes them */

/* No size is too large for a long, but a dimension without bounds has such a maximum. */
static jlong bounded(size_t size) {
    return size > INT64_MAX ? INT64_MAX : (jlong)size;
}

jbyteArray METHOD(portName, jlong port) {
    return java_text(env, POINTER(migx_tensor_info, port)->name);
}

jint METHOD(portElement, jlong port) {
    return POINTER(migx_tensor_info, port)->element;
}

jint METHOD(portRank, jlong port) {
    return (jint)POINTER(migx_tensor_info, port)->rank;
}

jbyteArray METHOD(dimensionName, jlong port, jint axis) {
    return java_text(env, POINTER(migx_tensor_info, port)->shape[axis].name);
}

jlong METHOD(dimensionMinimum, jlong port, jint axis) {
    return bounded(POINTER(migx_tensor_info, port)->shape[axis].minimum);
}

jlong METHOD(dimensionMaximum, jlong port, jint axis) {
    return bounded(POINTER(migx_tensor_info, port)->shape[axis].maximum);
}

/* Sessions */

jlong METHOD(optionsNew) {
    migx_options *options = NULL;
    if (check(env, migx_options_new(&options))) migx_options_on_warning(options, warn, NULL);
    return HANDLE(options);
}

void METHOD(optionsSet, jlong options, jbyteArray name, jbyteArray value) {
    char *option = c_bytes(env, name), *setting = c_bytes(env, value);
    if (option && setting) {
        check(env, migx_options_set(POINTER(migx_options, options), option, setting));
    }
    free(option);
    free(setting);
}

void METHOD(optionsFree, jlong options) {
    migx_options_free(POINTER(migx_options, options));
}

jlong METHOD(sessionNew, jlong bundle, jlong options) {
    migx_session *session = NULL;
    check(env,
          migx_session_new(POINTER(migx_bundle, bundle), POINTER(migx_options, options), &session));
    return HANDLE(session);
}

jbyteArray METHOD(sessionTarget, jlong session) {
    const char *target;
    migx_status status = migx_session_text(POINTER(migx_session, session), "target", &target);
    return check(env, status) ? java_text(env, target) : NULL;
}

void METHOD(sessionFree, jlong session) {
    migx_session_free(POINTER(migx_session, session));
}

/* Runs */

jlong METHOD(run, jlong session, jlong state, jobjectArray names, jintArray elements,
             jobjectArray shapes, jobjectArray buffers) {
    size_t count;
    migx_tensor *inputs = c_inputs(env, names, elements, shapes, buffers, &count);
    if (!inputs) return 0;
    migx_session *runner = POINTER(migx_session, session);
    migx_state *carried = POINTER(migx_state, state);
    migx_outputs *outputs = NULL;
    check(env, carried ? migx_session_run_with_state(runner, carried, inputs, count, &outputs)
                       : migx_session_run(runner, inputs, count, &outputs));
    free_inputs(inputs, count);
    return HANDLE(outputs);
}

jlongArray METHOD(outputShape, jlong outputs, jint position) {
    return java_shape(env, migx_outputs_get(POINTER(migx_outputs, outputs), position));
}

void METHOD(outputCopy, jlong outputs, jint position, jobject buffer) {
    const migx_tensor *output = migx_outputs_get(POINTER(migx_outputs, outputs), position);
    if ((size_t)(*env)->GetDirectBufferCapacity(env, buffer) != output->bytes) {
        fail(env, MIGX_ERROR_INTERNAL, "Java and libmigx differ on the size of an output");
    } else if (output->bytes) {
        memcpy((*env)->GetDirectBufferAddress(env, buffer), output->data, output->bytes);
    }
}

void METHOD(outputsFree, jlong outputs) {
    migx_outputs_free(POINTER(migx_outputs, outputs));
}

jlong METHOD(contextNew, jlong session) {
    migx_context *context = NULL;
    check(env, migx_context_new(POINTER(migx_session, session), &context));
    return HANDLE(context);
}

static jobjectArray java_shapes(JNIEnv *env, const migx_tensor *tensors, jsize count) {
    jclass longs = (*env)->FindClass(env, "[J");
    jobjectArray shapes = longs ? (*env)->NewObjectArray(env, count, longs, NULL) : NULL;
    for (jsize position = 0; shapes && position < count; position++) {
        jlongArray shape = java_shape(env, &tensors[position]);
        if (!shape) return NULL;
        (*env)->SetObjectArrayElement(env, shapes, position, shape);
        (*env)->DeleteLocalRef(env, shape);
    }
    return shapes;
}

jobjectArray METHOD(runInto, jlong context, jlong state, jobjectArray names, jintArray elements,
                    jobjectArray shapes, jobjectArray input_buffers, jobjectArray output_buffers) {
    size_t input_count, output_count;
    migx_tensor *inputs = c_inputs(env, names, elements, shapes, input_buffers, &input_count);
    migx_tensor *outputs = inputs ? c_buffers(env, output_buffers, &output_count) : NULL;
    jobjectArray written = NULL;
    if (outputs) {
        migx_context *runner = POINTER(migx_context, context);
        migx_state *carried = POINTER(migx_state, state);
        migx_status status =
            carried ? migx_context_run_into_with_state(runner, carried, inputs, input_count,
                                                       outputs, output_count)
                    : migx_context_run_into(runner, inputs, input_count, outputs, output_count);
        if (check(env, status)) written = java_shapes(env, outputs, (jsize)output_count);
    }
    free(outputs);
    free_inputs(inputs, input_count);
    return written;
}

void METHOD(contextFree, jlong context) {
    migx_context_free(POINTER(migx_context, context));
}

/* States */

jlong METHOD(stateNew, jlong session) {
    migx_state *state = NULL;
    check(env, migx_state_new(POINTER(migx_session, session), &state));
    return HANDLE(state);
}

jlong METHOD(stateLength, jlong state) {
    size_t length = 0;
    check(env, migx_state_length(POINTER(migx_state, state), &length));
    return (jlong)length;
}

void METHOD(stateReset, jlong state) {
    check(env, migx_state_reset(POINTER(migx_state, state)));
}

void METHOD(stateTruncate, jlong state, jlong length) {
    check(env, migx_state_truncate(POINTER(migx_state, state), length));
}

jlong METHOD(stateCopy, jlong state) {
    migx_state *copy = NULL;
    check(env, migx_state_copy(POINTER(migx_state, state), &copy));
    return HANDLE(copy);
}

void METHOD(stateReorder, jlong state, jlongArray rows) {
    size_t count;
    size_t *sources = c_sizes(env, rows, &count);
    if (sources) check(env, migx_state_reorder(POINTER(migx_state, state), sources, count));
    free(sources);
}

void METHOD(stateFree, jlong state) {
    migx_state_free(POINTER(migx_state, state));
}
