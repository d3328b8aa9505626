/* Preloaded into Triton, this keeps the tensors of requests and responses on the CUDA double, as
 * Triton does on a real GPU for an ensemble or for CUDA shared memory. It serves one instance. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

enum { MEMORY_CPU = 0, MEMORY_GPU = 2, MOST_TENSORS = 256 };

#define TRITON(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define CUDA(name, ...) assert(((int (*)())dlsym(driver, #name))(__VA_ARGS__) == 0)

/* An output has no request, and is copied to `host` before it is sent. */
static struct Tensor {
    void *request, *host, *device;
    size_t bytes;
} tensors[MOST_TENSORS];
static void *driver, *current_request;

static void enter(void) {
    void *context;
    driver = dlopen(getenv("MIGX_CUDA_DRIVER"), RTLD_NOW);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
}

static void leave(void) {
    CUDA(cuStreamSynchronize, NULL);
    CUDA(cuCtxSetCurrent, NULL);
    CUDA(cuDevicePrimaryCtxRelease_v2, 0);
}

static void move_to_gpu(void *request, void **address, size_t bytes, int *memory) {
    struct Tensor *tensor = tensors;
    while (tensor->device) assert(++tensor < tensors + MOST_TENSORS);
    *tensor = (struct Tensor){request, *address, NULL, bytes};
    enter();
    CUDA(cuMemAlloc_v2, &tensor->device, bytes);
    if (request) CUDA(cuMemcpyHtoDAsync_v2, tensor->device, tensor->host, bytes, NULL);
    leave();
    *address = tensor->device;
    *memory = MEMORY_GPU;
}

static void free_tensors_of(void *request) {
    enter();
    for (struct Tensor *tensor = tensors; tensor < tensors + MOST_TENSORS; tensor++) {
        if (!tensor->device || tensor->request != request) continue;
        if (!request) CUDA(cuMemcpyDtoHAsync_v2, tensor->host, tensor->device, tensor->bytes, NULL);
        CUDA(cuStreamSynchronize, NULL);
        CUDA(cuMemFree_v2, tensor->device);
        tensor->device = NULL;
    }
    leave();
}

void *TRITONBACKEND_RequestInput(void *request, const char *name, void **input) {
    current_request = request;
    return TRITON(TRITONBACKEND_RequestInput)(request, name, input);
}

void *TRITONBACKEND_InputBuffer(void *input, uint32_t position, void **address, uint64_t *bytes,
                                int *memory, int64_t *device) {
    void *error = TRITON(TRITONBACKEND_InputBuffer)(input, position, address, bytes, memory, device);
    if (!error) move_to_gpu(current_request, address, *bytes, memory);
    return error;
}

void *TRITONBACKEND_OutputBuffer(void *output, void **address, uint64_t bytes, int *memory,
                                 int64_t *device) {
    *memory = MEMORY_CPU;
    void *error = TRITON(TRITONBACKEND_OutputBuffer)(output, address, bytes, memory, device);
    if (!error) move_to_gpu(NULL, address, bytes, memory);
    return error;
}

void *TRITONBACKEND_ResponseSend(void *response, uint32_t flags, void *error) {
    free_tensors_of(NULL);
    return TRITON(TRITONBACKEND_ResponseSend)(response, flags, error);
}

void *TRITONBACKEND_RequestRelease(void *request, uint32_t flags) {
    free_tensors_of(request);
    return TRITON(TRITONBACKEND_RequestRelease)(request, flags);
}
