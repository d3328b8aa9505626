// Small kernels, each of which goes wrong unless the loader passes one launch feature on.
struct __align__(64) TensorMap { unsigned long long opaque[16]; };

// Lets the next kernel start at once, so that only its own wait keeps the order.
extern "C" __global__ void increment(const float *in, float *out) {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    out[threadIdx.x] = in[threadIdx.x] + 1.0f;
}

// Adds the cluster's size, by way of the far end of 200 KiB of shared memory.
extern "C" __global__ void add_cluster_size(const float *in, float *out) {
    extern __shared__ float shared[];
    volatile float *slot = shared + 200 * 256 - 1 - threadIdx.x;
    unsigned blocks, index = blockIdx.x * blockDim.x + threadIdx.x;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    asm volatile("griddepcontrol.wait;" ::: "memory");
    *slot = in[index];
    out[index] = *slot + blocks;
}

// Loads 4 rows of 32 from row 1 on, so the last lies outside the tensor.
extern "C" __global__ void load_tile(const __grid_constant__ TensorMap map, float *out) {
    __shared__ __align__(128) float tile[128];
    __shared__ unsigned long long arrival;
    unsigned barrier = __cvta_generic_to_shared(&arrival), to = __cvta_generic_to_shared(tile);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" ::"r"(barrier) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map), "r"(barrier), "r"(0), "r"(1)
                     : "memory");
    }
    __syncthreads();
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    out[threadIdx.x] = tile[threadIdx.x];
}

extern "C" __global__ void refuse_negatives(const float *in, unsigned *status) {
    if (in[threadIdx.x] < 0.0f) *status = 1;
}
